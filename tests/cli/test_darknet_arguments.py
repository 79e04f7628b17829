"""Darknet's argument order: `obj.data model.cfg model.weights image`."""

import json
import shutil

import pytest

import darknet2trt
from tests.model_fixtures import SHAPES_CFG, SHAPES_IMAGE


@pytest.fixture
def model_arguments(tmp_path):
    (tmp_path / "obj.names").write_text("x\ny\nz\n")
    (tmp_path / "valid.txt").write_text(str(SHAPES_IMAGE))
    (tmp_path / "obj.data").write_text("names=obj.names\nvalid=valid.txt\n")
    cfg_path = shutil.copy(SHAPES_CFG, tmp_path)
    return tmp_path / "obj.data", cfg_path, SHAPES_CFG.with_suffix(".weights")


def test_run_reads_names_from_leading_data_file(cli, model_arguments):
    command_result = cli("run", "--json", "-", *model_arguments, SHAPES_IMAGE)
    detections = json.loads(command_result.out)["detections"]
    assert {detection["name"] for detection in detections} == {"x", "y", "z"}


def test_inspect_and_export_read_names_from_leading_data_file(cli, model_arguments, tmp_path):
    assert "(x, y, z)" in cli("inspect", *model_arguments).out
    assert cli("export", *model_arguments, "-o", tmp_path / "model.onnx").status == 0
    assert darknet2trt.Detector(tmp_path / "model.onnx").names == ["x", "y", "z"]


def test_eval_reads_annotations_from_leading_data_file(cli, model_arguments):
    assert json.loads(cli("eval", *model_arguments, "--json=-").out)["ap50"] == 1


def test_bench_reads_trailing_image(cli, model_arguments, tmp_path):
    command_result = cli("bench", *model_arguments, tmp_path / "missing.jpg")
    assert (command_result.status, "Usage" in command_result.err) == (2, False)
    assert "missing.jpg" in command_result.err


def test_inspect_rejects_leading_data_file_with_names_option(cli, model_arguments):
    command_result = cli("inspect", *model_arguments, "--names=other.names")
    assert command_result.status == 2
    assert "obj.data and --names" in command_result.err


@pytest.mark.parametrize(
    ("arguments", "expected_hint"),
    [("detector test m.cfg", "`run`"), ("run m.cfg a.jpg -thresh 0.5", "--threshold")],
)
def test_darknet_syntax_is_rejected_with_its_equivalent(cli, arguments, expected_hint):
    status, _, stderr = cli(*arguments.split())
    assert (status, expected_hint in stderr) == (2, True)
