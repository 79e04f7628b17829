"""A Detector's inputs other than arrays: paths, Pillow images and a weights file."""

import shutil

import numpy as np
import PIL.Image
import pytest

import darknet2trt
from darknet2trt import Detector, InputError
from tests.model_fixtures import DATA, SHAPES_CFG, SHAPES_IMAGE


@pytest.fixture(scope="module")
def detector():
    return Detector(SHAPES_CFG)


def assert_same_detections(actual, expected):
    assert len(expected)
    for name, values in vars(expected).items():
        np.testing.assert_array_equal(getattr(actual, name), values)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "CMYK"])
def test_detector_reads_path_and_pillow_image(detector, tmp_path, mode):
    pillow_image = PIL.Image.open(SHAPES_IMAGE).convert(mode)
    pillow_image.save(path := tmp_path / "image.tif")
    expected = detector(np.asarray(pillow_image.convert("RGB")))
    for image in (path, str(path), pillow_image):
        assert_same_detections(detector(image), expected)


@pytest.mark.parametrize("create_iterable", [list, iter])
def test_stream_yields_results_before_unreadable_path(detector, create_iterable):
    array = darknet2trt.read_image(SHAPES_IMAGE)[::-1]
    results = detector.stream(
        create_iterable([SHAPES_IMAGE, array, PIL.Image.fromarray(array), "gone.jpg"])
    )
    for expected in map(detector, (SHAPES_IMAGE, array, array)):
        assert_same_detections(next(results), expected)
    with pytest.raises(InputError, match=r"gone\.jpg"):
        next(results)


def test_detector_keeps_alpha_for_four_channel_network():
    directory = DATA / "reports/four-channels"
    detector, path = Detector(directory / "m.cfg"), directory / "in.png"
    expected = detector(darknet2trt.read_image(path, alpha=True))
    for image in (path, PIL.Image.open(path)):
        assert_same_detections(detector(image), expected)


def test_detector_rejects_unusable_inputs(detector, tmp_path):
    (truncated_path := tmp_path / "cut.jpg").write_bytes(SHAPES_IMAGE.read_bytes()[:5000])
    with pytest.raises(InputError, match=r"images .* Pillow"):
        detector.stream(PIL.Image.new("RGB", (8, 8)))
    with pytest.raises(InputError, match="I;16"):
        detector(PIL.Image.new("I;16", (8, 8)))
    with PIL.Image.open(truncated_path) as image, pytest.raises(InputError, match="truncated"):
        detector(image)
    with pytest.raises(InputError, match=r"(?s)video\.mp4.*read_video"):
        detector.stream("video.mp4")


def test_detector_takes_weights_only_for_cfg(detector, tmp_path):
    weights_path = SHAPES_CFG.with_suffix(".weights")
    copied_detector = Detector(shutil.copy(SHAPES_CFG, tmp_path), weights=weights_path)
    assert_same_detections(copied_detector(SHAPES_IMAGE), detector(SHAPES_IMAGE))
    for source in (darknet2trt.load(SHAPES_CFG), "model.onnx"):
        with pytest.raises(InputError, match="`weights`"):
            Detector(source, weights=weights_path)
