"""Tests the exports on the real Triton server, which `.ci/triton` installs."""

import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import darknet2trt
from darknet2trt.compiler.pipeline import BuildConfig
from darknet2trt.deploy.export import FORMATS, export_model
from darknet2trt.media.image.reader import encode_image
from tests.deploy.triton.configs import edit_config
from tests.model_fixtures import DATA, ROOT, SHAPES_CFG, SHAPES_IMAGE, create_random_input
from tests.runners import assert_close

if not os.environ.get("DARKNET2TRT_TEST_TRITON"):
    pytest.skip("needs the Triton server: run .ci/triton", allow_module_level=True)

from tritonclient.grpc import InferenceServerClient
from tritonclient.utils import InferenceServerException

from tests.deploy.triton.server import (
    ServerError,
    create_input,
    create_upload_input,
    move_to_python_backend,
    run_server,
)

CLASSIFIER_CFG = DATA / "cases" / "classifier_pj" / "model.cfg"
LOAD_OPTIONS = {"size": "192x128", "fit": "stretch"}
EXPECTED_BATCH_COUNTS = {1: 1, 8: 12}


def export_copy(
    repository, model_name, cfg_path=SHAPES_CFG, format_name="triton-python", **load_options
):
    """Export a temporary copy of `cfg_path` as `model_name`. Return the model directory."""
    copied_cfg_path = repository.with_name(f"{repository.name}-{model_name}") / f"{model_name}.cfg"
    copied_cfg_path.parent.mkdir()
    for suffix in ".cfg", ".weights":
        shutil.copy(cfg_path.with_suffix(suffix), copied_cfg_path.with_suffix(suffix))
    export_model(
        darknet2trt.load(copied_cfg_path, **load_options),
        FORMATS[format_name],
        repository,
        BuildConfig(),
    )
    shutil.rmtree(copied_cfg_path.parent)
    return repository / model_name


def set_preferred_batch_size(model_directory):
    """Make Triton wait for 8 requests, so that batch sizes do not depend on timing."""
    batching_config = (
        "dynamic_batching { preferred_batch_size: [8] max_queue_delay_microseconds: 5000000 }"
    )
    edit_config(model_directory, "dynamic_batching { }", batching_config)


@pytest.fixture(scope="module")
def server_address(tmp_path_factory):
    repository = tmp_path_factory.mktemp("triton") / "models"
    export_copy(repository, "shapes")
    set_preferred_batch_size(export_copy(repository, "delayed"))
    export_copy(repository, "classifier", CLASSIFIER_CFG)
    tuned_directory = export_copy(repository, "tuned", **LOAD_OPTIONS)
    edit_config(tuned_directory, '"0.25"', '"0.01"')
    edit_config(tuned_directory, '"0.45"', '"0.8"')
    agnostic_directory = export_copy(repository, "agnostic")
    edit_config(agnostic_directory, '"0.25"', '"0.001"')
    edit_config(agnostic_directory, '"false"', '"true"')
    move_to_python_backend(export_copy(repository, "network", format_name="triton"))
    with run_server(repository) as server_address:
        yield server_address


@pytest.fixture
def client(server_address):
    with InferenceServerClient(server_address) as client:
        yield client


@pytest.fixture(scope="module")
def image_paths(tmp_path_factory):
    """Eight image files that differ in format, size and content. The last one is black."""
    image_directory, image = tmp_path_factory.mktemp("images"), darknet2trt.read_image(SHAPES_IMAGE)
    views = [
        image[:, ::-1],
        image[::-1],
        image[::2, ::2],
        *(image[offset:, offset:] for offset in (0, 9, 30, 70)),
    ]
    for index, view in enumerate([*views, np.zeros((40, 50, 3), np.uint8)]):
        suffix = ".png" if index % 2 else ".jpg"
        (image_directory / f"{index}{suffix}").write_bytes(
            encode_image(np.ascontiguousarray(view), suffix)
        )
    return sorted(image_directory.iterdir())


@pytest.fixture
def cli_results(cli, image_paths):
    """A function that returns the results of `darknet2trt run` for each image."""

    def run_cli(model_path, *cli_options):
        command_result = cli("run", model_path, *image_paths, "--json", "-", *cli_options)
        assert command_result.status == 0
        records = map(json.loads, command_result.out.splitlines())
        return [record.get("detections", record.get("classes")) for record in records]

    return run_cli


def assert_response_matches(response, entries, box_atol=0.002, score_atol=1e-5):
    """Compare `response` with JSON `entries`, by default to the precision that `run` prints."""
    assert response.as_numpy("class_id").tolist() == [[entry["class_id"] for entry in entries]]
    scores = [[entry["score"] for entry in entries]]
    np.testing.assert_allclose(response.as_numpy("confidence"), scores, atol=score_atol)
    if not entries or "xyxy" in entries[0]:
        boxes = np.reshape([entry["xyxy"] for entry in entries], (1, -1, 4))
        np.testing.assert_allclose(response.as_numpy("xyxy"), boxes, atol=box_atol)


@pytest.mark.parametrize(
    ("model_name", "cli_arguments"),
    [
        ("shapes", [SHAPES_CFG]),
        ("classifier", [CLASSIFIER_CFG]),
        ("tuned", [SHAPES_CFG, "--size=192x128", "--fit=stretch", "--threshold=.01", "--nms=.8"]),
        ("agnostic", [SHAPES_CFG, "--threshold=.001", "--agnostic-nms"]),
    ],
)
def test_server_results_match_cli_run(client, image_paths, cli_results, model_name, cli_arguments):
    expected = cli_results(*cli_arguments)
    assert all(expected[:-1])
    for path, entries in zip(image_paths, expected, strict=True):
        assert_response_matches(
            client.infer(model_name, [create_upload_input(path.read_bytes())]), entries
        )


def run_concurrent_clients(server_address, model_name, image_paths, expected, **tolerances):
    """Send every image and some invalid files from 8 clients. Return the batch count per size."""
    encoded_images = [path.read_bytes() for path in image_paths]
    invalid_uploads = [
        b"",
        b"not an image",
        bytes(100),
        encoded_images[0][: len(encoded_images[0]) // 2],
    ]
    requests = [
        *zip(encoded_images, expected, strict=True),
        *((upload_bytes, None) for upload_bytes in invalid_uploads),
    ]

    def run_client(seed):
        with InferenceServerClient(server_address) as client:
            for index in np.random.default_rng(seed).permutation(len(requests)):
                upload_bytes, entries = requests[index]
                if entries is None:
                    with pytest.raises(InferenceServerException, match=r"INVALID_ARG.*the upload"):
                        client.infer(model_name, [create_upload_input(upload_bytes)])
                else:
                    assert_response_matches(
                        client.infer(model_name, [create_upload_input(upload_bytes)]),
                        entries,
                        **tolerances,
                    )

    with ThreadPoolExecutor(8) as executor:
        list(executor.map(run_client, range(8)))
    with InferenceServerClient(server_address) as client:
        (statistics,) = client.get_inference_statistics(model_name).model_stats
    return {
        batch_statistics.batch_size: batch_statistics.compute_infer.count
        for batch_statistics in statistics.batch_stats
    }


def test_server_batches_concurrent_clients_and_isolates_errors(
    server_address, image_paths, cli_results
):
    expected = cli_results(SHAPES_CFG)
    run_concurrent_clients(server_address, "shapes", image_paths, expected)
    assert (
        run_concurrent_clients(server_address, "delayed", image_paths, expected)
        == EXPECTED_BATCH_COUNTS
    )


@pytest.mark.gpu
def test_server_runs_engine_for_concurrent_clients(cli, image_paths, cli_results, tmp_path):
    engine_path, repository = tmp_path / "shapes.engine", tmp_path / "models"
    darknet2trt.load(SHAPES_CFG).build(engine_path, precision="fp32", batch="1:4:4", check=False)
    assert cli("export", engine_path, "--format", "triton-python", "-o", repository).status == 0
    set_preferred_batch_size(repository / "shapes")
    tolerances = {"box_atol": 0.5, "score_atol": 0.005}  # kernels may differ by batch size
    with run_server(repository) as server_address:
        batch_counts = run_concurrent_clients(
            server_address, "shapes", image_paths, cli_results(engine_path), **tolerances
        )
    assert batch_counts == EXPECTED_BATCH_COUNTS


def test_server_rejects_two_images_in_one_request(client):
    image_bytes = np.fromfile(SHAPES_IMAGE, np.uint8)
    with pytest.raises(InferenceServerException, match=r"INVALID_ARG.*2 images"):
        client.infer("shapes", [create_input("image", np.stack([image_bytes, image_bytes]))])


def test_documented_client_matches_detector(server_address):
    markdown_text = (ROOT / "docs" / "deploying.md").read_text("utf-8")
    (code,) = re.findall(r"needs: triton-server -->\n```python\n(.*?)```", markdown_text, re.DOTALL)
    assert len(code.splitlines()) <= 10
    assert code.count("localhost:8001") == 1
    command = [sys.executable, "-c", code.replace("localhost:8001", server_address)]
    stdout = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    expected = darknet2trt.Detector(SHAPES_CFG)(darknet2trt.read_image(SHAPES_IMAGE))
    assert [int(line.split()[0]) for line in stdout.splitlines()] == expected.class_id.tolist()


@pytest.mark.skipif(np.__version__.startswith("1."), reason="needs NumPy 2")
def test_server_fails_to_start_with_numpy_1_stub_under_numpy_2(tmp_path):
    repository = export_copy(tmp_path / "models", "shapes").parent
    with (
        pytest.raises(ServerError, match=r"NumPy 2.*numpy<2"),
        run_server(repository, with_numpy_1=False),
    ):
        pass


def test_server_rejects_non_numeric_threshold(tmp_path):
    edit_config(export_copy(tmp_path / "models", "shapes"), '"0.25"', '"25 %"')
    with pytest.raises(ServerError, match=r"`threshold`.*25 %"), run_server(tmp_path / "models"):
        pass


def test_server_parses_network_config_until_backend_lookup(tmp_path):
    repository = export_copy(tmp_path / "models", "shapes", format_name="triton").parent
    with pytest.raises(ServerError, match=r"find backend .*onnxruntime"), run_server(repository):
        pass


def test_server_runs_network_export_through_python_backend(client):
    optimization = client.get_model_config("network").config.optimization
    assert optimization.execution_accelerators.gpu_execution_accelerator[0].name == "tensorrt"
    model = darknet2trt.load(SHAPES_CFG)
    images = create_random_input(model, 3)
    response = client.infer("network", [create_input("images", images)])
    for output_name, expected in model.predict(images).items():
        assert_close("onnx", response.as_numpy(output_name), expected, output_name)
