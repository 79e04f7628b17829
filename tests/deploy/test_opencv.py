"""OpenCV 5 has no Darknet importer, but its DNN module runs the exported ONNX files."""

import numpy as np
import pytest

import darknet2trt
from darknet2trt.reference.preprocess import preprocess_image
from tests.model_fixtures import (
    NARROW_WTS_PATH,
    NORMAL_CASES,
    TRAINED_MODELS,
    create_random_input,
    get_third_party_path,
    load_case,
    load_trained_model,
)
from tests.runners import assert_close

cv2 = pytest.importorskip("cv2", minversion="5")


@pytest.fixture
def assert_matches_reference(tmp_path):
    def compare_outputs(model, images, **export_options):
        onnx_path = tmp_path / "model.onnx"
        model.export_onnx(onnx_path, **export_options)
        network, expected = cv2.dnn.readNetFromONNX(str(onnx_path)), model.predict(images)
        network.setInput(images)
        for output_name, actual in zip(expected, network.forward(list(expected)), strict=True):
            assert_close("onnx", actual, expected[output_name], output_name)

    return compare_outputs


@pytest.mark.parametrize("case_name", NORMAL_CASES)
def test_opencv_matches_reference_for_single_and_batched_input(assert_matches_reference, case_name):
    model, golden_arrays = load_case(case_name)
    assert_matches_reference(model, golden_arrays["input"])
    assert_matches_reference(model, create_random_input(model, 3), batch="1:2:4")


def test_opencv_matches_reference_for_yolov5(assert_matches_reference):
    model = darknet2trt.load(NARROW_WTS_PATH)
    assert_matches_reference(model, create_random_input(model))


@pytest.mark.parametrize("model_name", TRAINED_MODELS)
def test_opencv_matches_reference_for_trained_models(assert_matches_reference, model_name):
    model = load_trained_model(model_name)
    image = darknet2trt.read_image(get_third_party_path("images", "dog.jpg"))
    assert_matches_reference(
        model, np.ascontiguousarray(preprocess_image(image, model.signature)[None])
    )
