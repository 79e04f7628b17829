import pytest

import darknet2trt
from darknet2trt.compiler.quantization.calibration_table import get_calibration_path
from darknet2trt.reference.synthetic_inputs import create_synthetic_image
from tests.model_fixtures import SHAPES_CFG, SHAPES_IMAGE
from tests.workflows.calibration.calibration_fixtures import save_images


@pytest.fixture(scope="session")
def shapes_model():
    return darknet2trt.load(SHAPES_CFG)


@pytest.fixture(scope="session")
def shapes_onnx_path(shapes_model, tmp_path_factory):
    onnx_path = tmp_path_factory.mktemp("int8") / "shapes.onnx"
    shapes_model.export_onnx(onnx_path, precision="int8", calibrate=SHAPES_IMAGE)
    return onnx_path


@pytest.fixture(scope="session")
def shapes_calibration_path(shapes_onnx_path):
    return get_calibration_path(shapes_onnx_path)


@pytest.fixture(scope="session")
def synthetic_image_directory(tmp_path_factory):
    images = (create_synthetic_image(24, 32, seed=seed) for seed in range(4))
    return save_images(tmp_path_factory.mktemp("int8") / "images", images)
