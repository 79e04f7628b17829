"""The public function `validate`."""

import onnx
import pytest

import darknet2trt
from darknet2trt import CheckError, InputError, validate
from tests.model_fixtures import SHAPES_CFG, SHAPES_IMAGE


@pytest.fixture(scope="module")
def model():
    return darknet2trt.load(SHAPES_CFG)


def test_validate_accepts_model_and_lists_unreadable_images(model, tmp_path):
    (empty_path := tmp_path / "empty.jpg").touch()
    report = validate(model, [SHAPES_IMAGE, empty_path])
    assert (report.passed, report.inputs, report.detections.matched) == (True, 1, 6)
    assert ["empty.jpg" in error.cause for error in report.skipped] == [True]


def test_validate_raises_for_wrong_file_unless_check_is_false(model, tmp_path):
    model.export_onnx(path := tmp_path / "model.onnx")
    assert validate(path, SHAPES_IMAGE).passed
    proto = onnx.load(path)
    kernel = next(tensor for tensor in proto.graph.initializer if len(tensor.dims) == 4)
    kernel.raw_data = (onnx.numpy_helper.to_array(kernel) * 1.1).tobytes()
    onnx.save(proto, path)
    assert validate(path, check=False).divergence[0].index == 0
    with pytest.raises(CheckError, match=r"model\.onnx"):
        validate(path)


@pytest.mark.parametrize(
    ("options", "pattern"),
    [({"images": []}, "images"), ({"size": "64x64"}, "`size`"), ({"model": "a.cfg"}, "`model`")],
)
def test_validate_rejects_invalid_arguments(model, options, pattern):
    with pytest.raises(InputError, match=pattern):
        validate(model, **options)
