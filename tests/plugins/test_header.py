"""Tests that darknet2trt.h is bit-identical to the reference, with the sanitizers enabled."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest

import darknet2trt
from darknet2trt.engine import plugin
from darknet2trt.options import ResizeMode
from darknet2trt.reference.postprocess import postprocess_outputs
from darknet2trt.reference.preprocess import preprocess_image
from tests.model_fixtures import (
    CASES,
    DETECTOR_CASES,
    ROOT,
    TRAINED_MODELS,
    get_third_party_path,
    load_case,
    load_trained_model,
)
from tests.plugins.programs import WARNING_FLAGS, RejectedError, run_header_check, to_rows
from tests.runtime.test_kernels import SIGNATURE, create_random_image, create_random_outputs


def get_geometry_arguments(signature, image_size):
    return signature.width, signature.height, signature.fit, *image_size


def run_header_preprocess(signature, pixels, channel_order="rgb", width=None):
    image_size = pixels.shape[1] if width is None else width, len(pixels)
    arguments = channel_order, pixels[0].size, signature.channels, signature.pad_value
    output_values = run_header_check(
        "fit", *get_geometry_arguments(signature, image_size), *arguments, pixels=pixels
    )
    return output_values.reshape(signature.input_shape)


def run_header_postprocess(
    signature, image_size, outputs, thresholds=0.25, nms=0.45, is_agnostic=False
):
    arguments = nms, signature.nms_beta, signature.classes, is_agnostic
    output_values = run_header_check(
        "detect",
        *get_geometry_arguments(signature, image_size),
        *arguments,
        thresholds=thresholds,
        **outputs,
    )
    return output_values.reshape(-1, 6)


def assert_detect_matches_reference(
    signature, image_size, outputs, threshold=0.25, nms=0.45, is_agnostic=False
):
    actual = run_header_postprocess(signature, image_size, outputs, threshold, nms, is_agnostic)
    expected = postprocess_outputs(
        outputs, signature, signature.get_resize_transform(*image_size), threshold, nms, is_agnostic
    )
    np.testing.assert_array_equal(actual, to_rows(expected))
    return actual


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("input_size", [(40, 24), (23, 41), (1, 1)])
@pytest.mark.parametrize("resize_mode", ResizeMode)
def test_fit_matches_reference(resize_mode, input_size, channels):
    width, height = input_size
    signature = replace(SIGNATURE, fit=resize_mode, channels=channels, width=width, height=height)
    for image_size in (1, 1), (1, 300), (300, 1), (8, 13), (24, 40), (97, 31), (720, 1280):
        image = create_random_image(*image_size, 3)
        np.testing.assert_array_equal(
            run_header_preprocess(signature, image), preprocess_image(image, signature)
        )


@pytest.mark.parametrize("channels", [1, 3])
def test_fit_reads_bgr_gray_and_padded_rows(channels):
    signature = replace(SIGNATURE, channels=channels, pad_value=114 / 255)
    image, gray = create_random_image(31, 57, 3), create_random_image(31, 57)
    for actual, equivalent_image in (
        (run_header_preprocess(signature, image[:, :, ::-1], "bgr"), image),
        (run_header_preprocess(signature, image, width=50), image[:, :50]),
        (run_header_preprocess(signature, gray, "gray"), gray),
    ):
        np.testing.assert_array_equal(actual, preprocess_image(equivalent_image, signature))


@pytest.mark.parametrize("case_name", DETECTOR_CASES)
def test_detect_matches_darknet_on_golden_cases(case_name):
    model, golden_arrays = load_case(case_name)
    signature = model.signature
    outputs = {
        output_name: batch_output[0]
        for output_name, batch_output in model.predict(golden_arrays["input"]).items()
    }
    thresholds = CASES[case_name]["thresh"], CASES[case_name]["nms"]
    actual = assert_detect_matches_reference(
        signature, (signature.width, signature.height), outputs, *thresholds
    )
    assert len(actual) == len(golden_arrays["detections"])


@pytest.mark.parametrize("nms", [0.45, 1])
def test_detect_with_agnostic_nms_matches_reference(nms):
    signature = replace(SIGNATURE, boxes=1001)
    arguments = signature, (90, 60), create_random_outputs(signature), 0.25, nms
    per_class_count = len(assert_detect_matches_reference(*arguments))
    assert 0 < len(assert_detect_matches_reference(*arguments, is_agnostic=True)) < per_class_count


@pytest.mark.parametrize("nms_beta", [None, 0.6, 1.0])
@pytest.mark.parametrize("resize_mode", ResizeMode)
def test_detect_applies_nms_in_image_coordinates(resize_mode, nms_beta):
    signature = replace(SIGNATURE, fit=resize_mode, nms_beta=nms_beta, boxes=1001)
    for seed, image_size in enumerate([(90, 11), (20, 83)]):
        assert (
            len(
                assert_detect_matches_reference(
                    signature, image_size, create_random_outputs(signature, seed)
                )
            )
            > 100
        )
    assert (
        len(
            assert_detect_matches_reference(
                signature, (9, 9), create_random_outputs(signature), threshold=1
            )
        )
        == 0
    )


def test_detect_thresholds_objectness_for_class_tree():
    outputs = create_random_outputs(SIGNATURE)
    outputs["scores"] *= outputs["scores"] < 0.3
    outputs["objectness"] = np.random.default_rng(1).random(SIGNATURE.boxes, np.float32).round(1)
    assert len(assert_detect_matches_reference(SIGNATURE, (50, 20), outputs, threshold=0.5)) > 50


def test_detect_applies_per_class_thresholds():
    outputs, thresholds = create_random_outputs(SIGNATURE), [0.9, 0.1, 0.5]
    actual = run_header_postprocess(SIGNATURE, (50, 20), outputs, thresholds)
    for class_id, threshold in enumerate(thresholds):
        single_threshold_rows = assert_detect_matches_reference(
            SIGNATURE, (50, 20), outputs, threshold
        )
        expected = single_threshold_rows[single_threshold_rows[:, 5] == class_id]
        np.testing.assert_array_equal(actual[actual[:, 5] == class_id], expected)


@pytest.mark.parametrize("model_name", TRAINED_MODELS)
def test_header_matches_reference_on_trained_models(model_name):
    model = load_trained_model(model_name)
    signature = model.signature
    image = darknet2trt.read_image(get_third_party_path("images", "person.jpg"))
    tensor = run_header_preprocess(signature, np.asarray(image))
    np.testing.assert_array_equal(tensor, preprocess_image(image, signature))
    if signature.is_detector:
        outputs = {
            output_name: batch_output[0]
            for output_name, batch_output in model.predict(tensor[None]).items()
        }
        assert len(
            assert_detect_matches_reference(signature, image.shape[1::-1], outputs, threshold=0.001)
        )


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("element_index", [0, -1])  # in a full block, and in the remainder
@pytest.mark.parametrize("output_name", ["boxes", "scores", "objectness"])
def test_detect_rejects_non_finite_outputs(output_name, element_index, value):
    outputs = {
        name: np.zeros_like(array) for name, array in create_random_outputs(SIGNATURE).items()
    }
    if output_name == "objectness":
        outputs[output_name] = np.zeros(SIGNATURE.boxes)
    outputs[output_name].flat[element_index] = value
    with pytest.raises(RejectedError, match="NaN or infinity"):
        run_header_postprocess(SIGNATURE, (9, 9), outputs)


def test_header_rejects_invalid_arguments():
    outputs = create_random_outputs(SIGNATURE)
    with pytest.raises(RejectedError, match=r"image\b.*0x9"):
        run_header_postprocess(SIGNATURE, (0, 9), outputs)
    with pytest.raises(RejectedError, match=r"thresholds\b.*\b3\b.*\b2\b"):
        run_header_postprocess(SIGNATURE, (9, 9), outputs, [0.1, 0.2])
    with pytest.raises(RejectedError, match=r"fit\b.*squash"):
        run_header_postprocess(replace(SIGNATURE, fit="squash"), (9, 9), outputs)
    with pytest.raises(RejectedError, match=rf"crop\b.*\b{SIGNATURE.width * 2**27}\b"):
        run_header_postprocess(replace(SIGNATURE, fit=ResizeMode.CROP), (2**27, 1), outputs)
    with pytest.raises(RejectedError, match=r"channels\b.*\b4\b"):
        run_header_preprocess(replace(SIGNATURE, channels=4), create_random_image(9, 9, 3))


def test_run_engine_example_compiles(run_tool, tensorrt_root):
    source_code = "#include <stb/stb_image.h>\n"
    run_tool("g++", "--version")
    process = subprocess.run(
        ["g++", "-xc++", "-M", "-"], input=source_code.encode(), capture_output=True
    )
    if process.returncode:
        pytest.skip("needs Debian's libstb-dev")
    include_flags = f"-I{plugin.HEADER_PATH.parent}", f"-isystem{tensorrt_root / 'include'}"
    example_path = ROOT / "examples" / "run_engine.cpp"
    run_tool(
        "g++",
        *WARNING_FLAGS,
        "-fsyntax-only",
        *include_flags,
        "-isystem/usr/local/cuda/include",
        example_path,
    )
