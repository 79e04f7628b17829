"""Classes with Darknet's `dont_show` prefix are evaluated, but not reported."""

import json
import shutil

import pytest

import darknet2trt
from darknet2trt.engine.manifest import read_manifest
from tests.deploy.nvinfer import read_config
from tests.model_fixtures import SHAPES_CFG, SHAPES_IMAGE, read_pixels

NAMES = SHAPES_CFG.with_suffix(".names").read_text().split()


@pytest.fixture
def names_path(tmp_path):
    (path := tmp_path / "hide.names").write_text("dont_show {}\n{}\ndont_show_{}".format(*NAMES))
    return path


@pytest.mark.parametrize("is_exported", [False, True])
def test_detector_omits_hidden_classes_unless_selected(is_exported, names_path, tmp_path):
    source, image = darknet2trt.load(SHAPES_CFG, names=names_path), read_pixels(SHAPES_IMAGE)
    if is_exported:
        source.export_onnx(source := tmp_path / "model.onnx")
    assert darknet2trt.Detector(source).names == NAMES
    for detector_options, expected_class_ids in (
        ({}, {1}),
        ({"classes": NAMES[0]}, {0}),
        ({"names": SHAPES_CFG.with_suffix(".names")}, {0, 1, 2}),
    ):
        detections = darknet2trt.Detector(source, **detector_options)(image)
        assert set(detections.class_id) == expected_class_ids


def test_build_stores_hidden_classes(names_path, tmp_path):
    build = darknet2trt.load(SHAPES_CFG, names=names_path).build(tmp_path, check=False)
    assert read_manifest(build.path).signature.hidden_classes == (0, 2)


def test_deepstream_config_filters_hidden_classes(cli, names_path, tmp_path):
    cli("export", SHAPES_CFG, "--names", names_path, "--format", "deepstream", "-o", tmp_path)
    assert read_config(tmp_path)["property"]["filter-out-class-ids"] == "0;2"


def test_eval_scores_hidden_classes(cli, names_path, tmp_path):
    for path in SHAPES_IMAGE, SHAPES_IMAGE.with_suffix(".txt"):
        shutil.copy(path, tmp_path)
    shutil.copy(names_path, tmp_path / "classes.txt")
    command_result = cli(
        "eval", SHAPES_CFG, "--names", names_path, "--annotations", tmp_path, "--json", "-"
    )
    assert json.loads(command_result.out)["ap50"] == 1
