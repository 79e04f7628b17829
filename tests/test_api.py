"""The public API: its names, type annotations and docstrings."""

import inspect
import re
import subprocess
import sys
from typing import get_args

import pytest

import darknet2trt
from darknet2trt import api, options
from tests.model_fixtures import CONFIGS, ROOT, SHAPES_CFG

PROGRAM = """
from typing_extensions import assert_type
import darknet2trt
from darknet2trt import Classifications, Detections, Detector

image = darknet2trt.read_image("photo.jpg")
with Detector("yolov4.engine") as detector:
    detections = detector(image)
    assert_type(detections[detections.class_id == 0], Detections)
    print(detections.xyxy, [each.xyxy for each in detector.stream([image])])
    for box, score, class_id in detections:
        assert_type(detector.names[class_id], str)
assert_type(Detector[Classifications]("resnet.engine")(image), Classifications)
model = darknet2trt.load("yolov4.cfg", fit="letterbox")
assert_type(model.build("yolov4.engine", precision="fp32"), darknet2trt.Build)
model.build("yolov4.engine", precision="half")  # type: ignore[arg-type]
"""


def test_user_program_passes_mypy(tmp_path):
    pytest.importorskip("mypy")
    (program_path := tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", program_path]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout


@pytest.mark.parametrize(
    "choice_class",
    [
        choice_class
        for choice_class in options.Choice.__subclasses__()
        if choice_class.__name__ in vars(options)
    ],
)
def test_literal_types_match_choice_enums(choice_class):
    assert set(get_args(getattr(api, f"{choice_class.__name__}Name"))) == set(choice_class)


def test_dir_lists_public_names():
    assert {"Build", "Detector", "load", "read_image"} <= set(dir(darknet2trt))
    assert all(hasattr(darknet2trt, name) for name in dir(darknet2trt))


@pytest.mark.parametrize(
    "function",
    [
        darknet2trt.load,
        darknet2trt.evaluate,
        darknet2trt.Model.build,
        darknet2trt.Model.export_onnx,
        darknet2trt.Detector,
        darknet2trt.Detector.stream,
    ],
)
def test_docstring_documents_arguments_and_errors(function):
    documented_names = set(re.findall(r"^ +(\w+):", function.__doc__, re.MULTILINE))
    assert documented_names >= {*inspect.signature(function).parameters} - {"self"}
    assert "Raises:" in function.__doc__


def test_error_formats_option_as_flag_in_cli_and_keyword_in_api(cli):
    assert "--random-weights" in cli("build", CONFIGS / "yolov4.cfg").err
    with pytest.raises(darknet2trt.InputError, match="random_weights=True"):
        darknet2trt.load(CONFIGS / "yolov4.cfg")
    with pytest.raises(darknet2trt.InputError, match='precision="int8"'):
        darknet2trt.load(SHAPES_CFG).build("unused.engine", budget=0.1)


@pytest.mark.parametrize(
    ("keyword", "value"),
    [("fit", "squash"), ("fork", "squash"), ("size", "0x9")],
)
def test_load_error_names_keyword_and_value(keyword, value):
    with pytest.raises(darknet2trt.InputError, match=f"{keyword}.*'{value}'"):
        darknet2trt.load(SHAPES_CFG, **{keyword: value})


@pytest.mark.parametrize("keyword", ["precision", "tensorrt", "target", "reorg", "batch"])
def test_build_error_names_keyword_and_value(keyword, tmp_path):
    with pytest.raises(darknet2trt.InputError, match=f"{keyword}.*'invalid'"):
        darknet2trt.load(SHAPES_CFG).build(tmp_path, **{keyword: "invalid"})
