"""Tests the DeepStream parser and, if DeepStream's headers exist, the exported library."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import darknet2trt
from darknet2trt.options import ResizeMode
from darknet2trt.reference.postprocess import postprocess_outputs
from tests.deploy.nvinfer import map_to_frame, preprocess_with_black_padding, read_config, run_onnx
from tests.model_fixtures import DATA, SHAPES_CFG, SHAPES_IMAGE, get_third_party_path
from tests.plugins.programs import (
    RejectedError,
    compile_program,
    run_header_check,
    run_program,
    to_rows,
)
from tests.runtime.test_kernels import SIGNATURE, create_random_outputs

FRAME_SIZES = [
    (1920, 1080),
    (1280, 720),
    (640, 480),
    (704, 576),
    (1080, 1920),
    (3840, 1080),
    (30, 30),
]


def run_parser(signature, layers, thresholds=None):
    thresholds = [0.25] * signature.classes if thresholds is None else thresholds
    arguments = signature.width, signature.height, 0.45, signature.nms_beta
    return run_header_check("parse", *arguments, thresholds=thresholds, **layers).reshape(-1, 6)


def assert_rows_close(actual, expected, box_atol=0.02, score_atol=0):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual[:, :4], expected[:, :4], rtol=0, atol=box_atol)
    np.testing.assert_allclose(actual[:, 4:], expected[:, 4:], rtol=0, atol=score_atol)


@pytest.mark.parametrize("nms_beta", [None, 0.6])
@pytest.mark.parametrize("resize_mode", [ResizeMode.STRETCH, ResizeMode.LETTERBOX])
def test_parser_matches_reference_for_boxes_outside_frame(resize_mode, nms_beta):
    signature = replace(SIGNATURE, width=416, height=352, fit=resize_mode, nms_beta=nms_beta)
    for seed, frame_size in enumerate(FRAME_SIZES):
        outputs, transform = (
            create_random_outputs(signature, seed),
            signature.get_resize_transform(*frame_size),
        )
        expected = to_rows(postprocess_outputs(outputs, signature, transform, 0.25, 0.45))
        assert (expected[:, 1] == 0).any()
        assert (expected[:, 3] == frame_size[1]).any()
        if resize_mode is ResizeMode.LETTERBOX:
            outputs["picture"] = transform.x.resized, transform.y.resized
        assert_rows_close(map_to_frame(run_parser(signature, outputs), transform), expected)


def test_parser_applies_configured_classes_and_thresholds():
    objects = run_parser(SIGNATURE, create_random_outputs(SIGNATURE), [0.9, 0.5])
    assert set(objects[:, 5]) == {0, 1}
    min_scores = [objects[objects[:, 5] == class_id, 4].min() for class_id in (0, 1)]
    assert min_scores == pytest.approx([0.9, 0.5], abs=0.02)


def test_parser_raises_class_tree_confidence_to_threshold():
    outputs = create_random_outputs(SIGNATURE) | {"objectness": np.ones(SIGNATURE.boxes)}
    objects = run_parser(SIGNATURE, outputs, [0.75] * SIGNATURE.classes)
    assert len(objects) == len(run_parser(SIGNATURE, outputs)) > 0
    assert objects[:, 4].min() == 0.75


def test_parser_returns_no_objects_for_black_frame():
    assert len(run_parser(SIGNATURE, create_random_outputs(SIGNATURE) | {"picture": [0, 0]})) == 0


@pytest.mark.parametrize(
    ("layers", "pattern"),
    [
        ({"boxes": []}, "FP32.*`boxes`"),
        ({"scores": [1] * 501}, r"`scores`.*\b500\b.*\b501\b"),
        ({"scores": [1]}, r"`scores`.*\b1\b"),
        ({"objectness": [1]}, r"`objectness`.*\b500\b.*\b1\b"),
        ({"picture": [41, 24]}, r"`picture`.*40x24.*\b41\b"),
        ({"picture": [40, np.nan]}, "`picture`.*40x24.*nan"),
    ],
)
def test_parser_rejects_invalid_output_layers(layers, pattern):
    with pytest.raises(RejectedError, match=pattern):
        run_parser(SIGNATURE, create_random_outputs(SIGNATURE) | layers)


@pytest.fixture
def include_directories(tensorrt_root):
    """The include directories of DeepStream, TensorRT and CUDA."""
    data_directory = os.environ.get("DARKNET2TRT_TEST_DATA", "/nonexistent")
    deepstream_directory = Path(
        os.environ.get("DARKNET2TRT_TEST_DEEPSTREAM") or f"{data_directory}/deepstream/includes"
    )
    if not deepstream_directory.is_dir():
        pytest.skip("DARKNET2TRT_TEST_DEEPSTREAM names no directory of DeepStream's headers")
    if "kPREFER_PRECISION_CONSTRAINTS" not in (tensorrt_root / "include" / "NvInfer.h").read_text():
        pytest.skip("no DeepStream release uses this TensorRT version")
    return [str(deepstream_directory), str(tensorrt_root / "include"), "/usr/local/cuda/include"]


@pytest.fixture
def build_library(run_tool, include_directories, tmp_path):
    """A function that builds the export in `tmp_path`, and returns a wrapper of its parser."""

    def run_make(*make_variables):
        # TensorRT's libraries are unavailable. Only the engine builder function needs them.
        default_variables = (
            f"INCLUDES={' '.join(include_directories)}",
            "LDLIBS=",
            "CXXFLAGS=-O3 -Wall -Wextra -Werror",
        )
        run_tool("make", "-C", tmp_path, *default_variables, *make_variables)
        properties = read_config(tmp_path)["property"]
        library_path = tmp_path / properties["custom-lib-path"]
        if function_name := properties.get("engine-create-func-name"):
            assert f" T {function_name}\n" in run_tool("nm", "-D", library_path)
        program_path = compile_program(
            "deepstream_check.cpp",
            "-ldl",
            *(f"-isystem{include_directory}" for include_directory in include_directories),
        )
        _, height, width = properties["infer-dims"].split(";")
        arguments = library_path, properties["parse-bbox-func-name"], width, height
        return lambda **arrays: run_program(program_path, *arguments, **arrays).reshape(-1, 6)

    return run_make


@pytest.fixture(
    params=[
        "shapes",
        "region_tree",
        "yolo-fastest-1.1",
        "yolo-fastest-1.1 letterbox",
        "yolo-lite-voc",
    ]
)
def exported_model(request, cli, tmp_path):
    """A model that is exported to `tmp_path`, and its test frames."""
    model_name, _, resize_mode = request.param.partition(" ")
    if model_name in ("shapes", "region_tree"):
        cfg_path = (
            SHAPES_CFG if model_name == "shapes" else DATA / "cases" / model_name / "model.cfg"
        )
        image_paths = [SHAPES_IMAGE]
    else:
        cfg_path = get_third_party_path("models", model_name, "model.cfg")
        image_paths = [
            get_third_party_path("images", f"{stem}.jpg") for stem in ("dog", "horses", "person")
        ]
    model = darknet2trt.load(cfg_path, fit=resize_mode or None)
    cli_options = "--fit", model.signature.fit, "--precision", "fp16"
    assert (
        cli("export", cfg_path, "--format", "deepstream", "-o", tmp_path, *cli_options).status == 0
    )
    return model, [darknet2trt.read_image(path) for path in image_paths]


def assert_matches_detector(model, frames, export_directory, parse_objects):
    signature = model.signature
    threshold = float(read_config(export_directory)["class-attrs-all"]["pre-cluster-threshold"])
    outputs = run_onnx(
        export_directory, [preprocess_with_black_padding(frame, signature) for frame in frames]
    )
    for frame_index, frame in enumerate(frames):
        layers = {name: batch_output[frame_index] for name, batch_output in outputs.items()}
        objects = parse_objects(thresholds=[threshold] * signature.classes, **layers)
        expected = to_rows(darknet2trt.Detector(model)(frame))
        assert len(expected)
        # ONNX Runtime's outputs differ from the reference outputs by rounding error.
        actual = map_to_frame(objects, signature.get_resize_transform(*frame.shape[1::-1]))
        assert_rows_close(actual, expected, score_atol=1e-4)


def test_parser_matches_detector_on_exported_model(exported_model, tmp_path):
    model, frames = exported_model

    def parse_objects(thresholds, **layers):
        return run_parser(model.signature, layers, thresholds)

    assert_matches_detector(model, frames, tmp_path, parse_objects)


def test_exported_library_matches_detector(build_library, exported_model, tmp_path):
    assert_matches_detector(*exported_model, tmp_path, build_library())


def test_exported_library_uses_model_nms_beta_and_make_nms(build_library, cli, tmp_path):
    cfg_path = DATA / "cases" / "yolo_new_coords_diounms" / "model.cfg"
    cli("export", cfg_path, "--format", "deepstream", "-o", tmp_path, "--fit", "stretch")
    signature = replace(darknet2trt.load(cfg_path, fit="stretch").signature, boxes=500)
    outputs, transform = create_random_outputs(signature), signature.get_resize_transform(640, 480)
    thresholds = [0.25] * signature.classes
    for make_variables, nms_options in ([], [0.45]), (["NMS=0.2", "AGNOSTIC_NMS=1"], [0.2, True]):
        parse_objects = build_library(*make_variables)
        expected = to_rows(postprocess_outputs(outputs, signature, transform, 0.25, *nms_options))
        assert_rows_close(
            map_to_frame(parse_objects(thresholds=thresholds, **outputs), transform), expected
        )
    outputs["scores"][0, 0] = np.nan  # an exception must not reach nvinfer
    assert len(parse_objects(thresholds=thresholds, **outputs)) == 0
