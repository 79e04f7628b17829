"""Each program runs in a subprocess, because Ray reads its settings at import time."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec

import cv2
import pytest

import darknet2trt
from tests import fake_cuda
from tests.assertions import ENGINE_TOLERANCE, assert_same_records
from tests.deploy.local_ray import create_ray_environment
from tests.model_fixtures import CONFIGS, ROOT, SHAPES_CFG, SHAPES_IMAGE, write_cfg

pytestmark = pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra")

PRELUDE = """
import json, os, pathlib, ray, darknet2trt
from darknet2trt.deploy.ray_data import detect_images

ray.init(include_dashboard=False, object_store_memory=200_000_000)
assert ray.util.get_node_ip_address() in ("127.0.0.1", "::1")

def save_result(name, *arguments, **options):
    try:
        result = detect_images(*arguments, **options).take_all()
    except darknet2trt.Error as error:
        result = f"{type(error).__name__}: {error}"
    pathlib.Path(f"{name}.json").write_text(json.dumps(result))
"""

CPU_PROGRAM = """
darknet2trt.load("configs/shapes.cfg").export_onnx("strict.onnx", threshold=1)
save_result("stored threshold", "strict.onnx", ["images/0.png"])
save_result("directory", "configs/shapes.cfg", "images", threshold=0.1)
save_result("agnostic", "configs/shapes.cfg", "images", threshold=0.001, agnostic_nms=True)
classifier = darknet2trt.load("model.cfg", random_weights=True)
paths = ["gone.jpg", os.fsdecode(b"caf\\xe9.jpg"), "images/0.png"]
save_result("list", classifier, paths, actors=1)
save_result("12 bits", "configs/shapes.cfg", ["sensor.png"], bit_depth=12)
save_result("no model", "gone.cfg", "images")
save_result("no images", classifier, [])
save_result("percent", classifier, "images", threshold=25)
"""


def run_with_ray(ray_directory, program):
    python_path = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
    environment = os.environ | create_ray_environment(ray_directory) | {"PYTHONPATH": python_path}
    if fake_cuda.is_active():  # Ray does not detect the fake CUDA driver
        resources = json.loads(environment["RAY_OVERRIDE_RESOURCES"])
        environment["RAY_OVERRIDE_RESOURCES"] = json.dumps(resources | {"GPU": 1})
    process = subprocess.run(
        [sys.executable, "-c", program],
        cwd=ray_directory,
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.fixture(scope="module")
def ray_directory(tmp_path_factory):
    """A directory with 40 distinct images, one blank image and one corrupt image."""
    ray_directory = tmp_path_factory.mktemp("ray")
    shutil.copytree(CONFIGS, ray_directory / "configs")
    (ray_directory / "images").mkdir()
    image = cv2.imread(str(SHAPES_IMAGE))[::2, ::2]
    for image_index in range(40):
        cv2.imwrite(
            str(ray_directory / f"images/{image_index}.png"),
            image[2 * image_index :, 3 * image_index :],
        )
    cv2.imwrite(str(ray_directory / "images/blank.png"), image * 0 + 128)
    (ray_directory / "images/20-damaged.png").write_bytes(b"\x89PNG")
    cv2.imwrite(str(ray_directory / "sensor.png"), image.astype("uint16") * 16)
    write_cfg(ray_directory, "[conv] filters=7 size=1 activation=linear [avgpool] [softmax]")
    return ray_directory


@pytest.fixture(scope="module")
def saved_result(ray_directory):
    """A function that returns a result by name. Ray starts slowly, so the results share a run."""
    run_with_ray(ray_directory, PRELUDE + CPU_PROGRAM)
    return lambda result_name: json.loads((ray_directory / f"{result_name}.json").read_text())


@pytest.fixture
def cli_records(cli, ray_directory, monkeypatch):
    def run_cli(*arguments):
        monkeypatch.chdir(ray_directory)
        lines = cli("run", *arguments, "--json", "-").out.splitlines()
        return [json.loads(line) | {"error": None} for line in lines]

    return run_cli


def select_readable_rows(rows):
    return sorted((row for row in rows if not row["error"]), key=lambda row: row["source"])


def test_detect_images_applies_bit_depth(saved_result, cli_records):
    expected = cli_records(SHAPES_CFG, "sensor.png", "--bit-depth", "12")
    assert expected[0]["detections"]
    assert_same_records(saved_result("12 bits"), expected)


def test_detect_images_matches_cli_run(saved_result, cli_records):
    expected = cli_records(SHAPES_CFG, "images", "--threshold", "0.1")
    assert len(expected) == 41
    assert {bool(row["detections"]) for row in expected} == {True, False}
    assert_same_records(select_readable_rows(saved_result("directory")), expected)


def test_detect_images_applies_agnostic_nms(saved_result, cli_records):
    arguments = SHAPES_CFG, "images", "--threshold", "0.001"
    expected = cli_records(*arguments, "--agnostic-nms")
    assert expected != cli_records(*arguments)
    assert_same_records(select_readable_rows(saved_result("agnostic")), expected)


def test_detect_images_reports_corrupt_image_in_its_row(saved_result):
    (row,) = (row for row in saved_result("directory") if row["error"])
    assert (row["source"], row["detections"]) == ("images/20-damaged.png", None)
    assert "20-damaged.png" in row["error"]


def test_detect_images_accepts_loaded_classifier_and_missing_files(saved_result, cli_records):
    rows = saved_result("list")
    assert_same_records(
        select_readable_rows(rows), cli_records("model.cfg", "images/0.png", "--random-weights")
    )
    assert {row["source"] for row in rows if row["error"]} == {"gone.jpg", "caf\\xe9.jpg"}


@pytest.mark.parametrize(
    ("result_name", "pattern"),
    [("no model", "gone.cfg"), ("no images", r"images\b.*\b0"), ("percent", r"threshold\b.*\b25")],
)
def test_detect_images_rejects_invalid_arguments_before_starting_actors(
    saved_result, result_name, pattern
):
    assert re.match(f"InputError: .*{pattern}", saved_result(result_name))


def test_documented_ray_example_runs(ray_directory):
    (program,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/scale-out.md").read_text(), re.S)
    assert "configs/shapes.jpg 6" in run_with_ray(ray_directory, program)
    assert list(ray_directory.glob("detections/*.parquet"))


def build_and_run_engine(ray_directory):
    darknet2trt.load(SHAPES_CFG).build(ray_directory / "shapes.engine")
    run_with_ray(ray_directory, PRELUDE + 'save_result("engine", "shapes.engine", "images")')
    return json.loads((ray_directory / "engine.json").read_text())


@pytest.mark.usefixtures("without_gpu")
def test_detect_images_rejects_engine_without_gpu(ray_directory):
    assert re.match(r"MachineError: .*GPU.*Ray cluster", build_and_run_engine(ray_directory))


@pytest.mark.gpu
def test_detect_images_on_gpu_matches_cli_run(ray_directory, cli_records):
    rows = select_readable_rows(build_and_run_engine(ray_directory))
    assert_same_records(rows, cli_records("shapes.engine", "images"), ENGINE_TOLERANCE)


def test_detect_images_uses_stored_threshold(saved_result):
    assert [row["detections"] for row in saved_result("stored threshold")] == [[]]
