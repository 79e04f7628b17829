"""The `threshold` and `nms` of a build or an export become that file's defaults."""

import json
import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import darknet2trt
from darknet2trt.engine.source_model import load_source_network
from darknet2trt.runtime.backend_factory import read_metadata
from tests.deploy import nvinfer
from tests.deploy.triton import configs
from tests.model_fixtures import ROOT, SHAPES_CFG, SHAPES_IMAGE, create_random_model, read_pixels

THRESHOLD_ARGUMENTS = "--threshold", "0.001", "--nms", "0.9"
RELEASE_0_3_COMMIT = "5717fce0fcc7c9bd3bceba3d08b2fa7518c9c06d"


def read_thresholds(path):
    signature = read_metadata(path).signature
    return signature.threshold, signature.nms


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    """A directory with shapes.engine and shapes.onnx, whose defaults are 0.001 and 0.9."""
    directory, model = tmp_path_factory.mktemp("thresholds"), darknet2trt.load(SHAPES_CFG)
    model.build(directory, threshold=0.001, nms=0.9, check=False)
    model.export_onnx(directory, threshold=np.float64(0.001), nms=0.9)
    return directory


def test_run_uses_stored_thresholds_unless_overridden(cli, output_directory):
    def count_detections(source, *arguments):
        command_result = cli("run", source, SHAPES_IMAGE, "--json", "-", *arguments)
        return len(json.loads(command_result.out)["detections"])

    onnx_path, default_count = output_directory / "shapes.onnx", count_detections(SHAPES_CFG)
    stored_count = count_detections(onnx_path)
    assert stored_count == count_detections(SHAPES_CFG, *THRESHOLD_ARGUMENTS) > default_count
    assert stored_count == len(darknet2trt.Detector(onnx_path)(read_pixels(SHAPES_IMAGE)))
    assert count_detections(onnx_path, "--threshold", "0.25", "--nms", "0.45") == default_count


@pytest.mark.gpu
def test_detector_uses_thresholds_of_engine(cli, tmp_path):
    cli("build", SHAPES_CFG, "-o", tmp_path, "--no-check", *THRESHOLD_ARGUMENTS)
    with darknet2trt.Detector(tmp_path / "shapes.engine", nms=0) as detector:
        assert (detector.thresholds.score, detector.thresholds.nms) == (0.001, 0)


def test_load_source_network_keeps_signature(output_directory):
    metadata = read_metadata(engine_path := output_directory / "shapes.engine")
    assert load_source_network(engine_path, metadata).signature == metadata.signature


def test_export_of_engine_overrides_only_given_threshold(cli, output_directory, tmp_path):
    engine_path = output_directory / "shapes.engine"
    cli("export", engine_path, "--format", "triton-python", "-o", tmp_path, "--threshold", "0.6")
    parameters = configs.read_config(tmp_path / "shapes").parameters
    assert [parameters[key].string_value for key in ("threshold", "nms")] == ["0.6", "0.9"]
    assert read_thresholds(tmp_path / "shapes/1/model.engine") == (0.6, 0.9)


def test_export_writes_thresholds_to_deepstream_files(cli, tmp_path):
    cli("export", SHAPES_CFG, "--format", "deepstream", "-o", tmp_path, *THRESHOLD_ARGUMENTS)
    assert nvinfer.read_config(tmp_path)["class-attrs-all"] == {"pre-cluster-threshold": "0.001"}
    assert "\nNMS = 0.9\n" in (tmp_path / "Makefile").read_text()


@pytest.mark.parametrize("command", ["build", "export"])
@pytest.mark.parametrize(("flag", "value"), [("--threshold", "25.0"), ("--nms", "nan")])
def test_command_rejects_threshold_out_of_range(command, flag, value, cli, tmp_path):
    output_path = tmp_path / ("a.engine" if command == "build" else "a.onnx")
    status, _, stderr = cli(command, SHAPES_CFG, "-o", output_path, flag, value)
    assert (status, flag in stderr, value in stderr) == (2, True, True)
    assert not list(tmp_path.iterdir())


def test_export_onnx_rejects_threshold_for_classifier(tmp_path):
    with pytest.raises(darknet2trt.InputError, match=r"`threshold`.*classifier"):
        create_random_model(tmp_path, "[conv] [softmax]").export_onnx(tmp_path, threshold=0.5)


def test_stored_files_are_compatible_with_release_0_3(output_directory, tmp_path):
    archive_path = tmp_path / "release.zip"
    git_command = ["git", "archive", "-o", archive_path, RELEASE_0_3_COMMIT, "darknet2trt"]
    if subprocess.run(git_command, cwd=ROOT, capture_output=True).returncode:
        pytest.skip("needs the repository's history")
    with zipfile.ZipFile(archive_path) as archive:
        archive.extractall(tmp_path)
    program = f"""
import darknet2trt, pathlib
from darknet2trt.runtime.backend_factory import read_metadata
model = darknet2trt.load({str(SHAPES_CFG)!r})
assert not hasattr(model.signature, "threshold")
for name in "shapes.engine", "shapes.onnx":
    assert read_metadata(pathlib.Path({str(output_directory)!r}, name)).signature == model.signature
model.build(".", check=False)
model.export_onnx(".")
"""
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, check=True)
    for file_name in "shapes.engine", "shapes.onnx":
        assert read_thresholds(tmp_path / file_name) == (0.25, 0.45)
        assert read_thresholds(output_directory / file_name) == (0.001, 0.9)
