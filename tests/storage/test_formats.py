"""Files written by released versions must load without loss. Never edit data/formats."""

import json
import shutil
from dataclasses import asdict

import darknet2trt
from darknet2trt.compiler.quantization.calibration_table import read_calibration
from darknet2trt.engine.manifest import read_manifest
from tests.model_fixtures import DATA, SHAPES_CFG

FORMATS = DATA / "formats"


def assert_contains_fields(actual, expected):
    """Assert that `actual` has every field of `expected`. Later releases may add fields."""
    if isinstance(expected, dict):
        for key in expected.keys() - {"format_version"}:
            assert_contains_fields(actual[key], expected[key])
    elif isinstance(expected, list):
        for element_pair in zip(actual, expected, strict=True):
            assert_contains_fields(*element_pair)
    else:
        assert actual == expected


def test_read_manifest_reads_format_version_1(tmp_path):
    (tmp_path / "old.engine").touch()  # the stored hash is that of an empty plan
    manifest_path = shutil.copy(FORMATS / "engine-1.json", tmp_path / "old.engine.json")
    assert_contains_fields(
        asdict(read_manifest(tmp_path / "old.engine")), json.loads(manifest_path.read_text())
    )


def test_read_calibration_reads_format_version_1(tmp_path):
    calibration_path, model = FORMATS / "calibration-1.json", darknet2trt.load(SHAPES_CFG)
    assert_contains_fields(
        asdict(read_calibration(calibration_path, model)), json.loads(calibration_path.read_text())
    )
    model.export_onnx(tmp_path / "model.onnx", precision="int8", calibrate=calibration_path)
    assert b"DequantizeLinear" in (tmp_path / "model.onnx").read_bytes()
