import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import darknet2trt
from darknet2trt.options import ResizeMode
from darknet2trt.reference.preprocess import preprocess_image
from tests.model_fixtures import DATA, SHAPES_CFG

GOLDEN_ARRAYS = np.load(DATA / "preprocess.npz")
SIGNATURE = darknet2trt.load(SHAPES_CFG).signature


def create_signature(shape, resize_mode):
    return replace(
        SIGNATURE, channels=shape[0], height=shape[1], width=shape[2], fit=ResizeMode(resize_mode)
    )


@pytest.mark.parametrize(
    "golden_key", [golden_key for golden_key in GOLDEN_ARRAYS if not golden_key.endswith("_image")]
)
def test_preprocess_image_matches_darknet_exactly(golden_key):
    case_name, resize_mode = golden_key.split("_")[:2]
    (expected,) = GOLDEN_ARRAYS[golden_key]
    actual = preprocess_image(
        GOLDEN_ARRAYS[f"{case_name}_image"], create_signature(expected.shape, resize_mode)
    )
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("worker_state", ["idle", "busy", "shut down"])
def test_preprocess_image_gives_same_result_without_blocking_on_worker(worker_state):
    image = np.random.default_rng(0).integers(0, 256, (700, 900, 3), np.uint8)
    large_signature, release_event = create_signature((3, 608, 608), "letterbox"), threading.Event()
    with ThreadPoolExecutor(1) as worker:
        if worker_state == "busy":
            worker.submit(release_event.wait)
        elif worker_state == "shut down":
            worker.shutdown()
        actual = preprocess_image(image, large_signature, worker=worker).copy()
        release_event.set()
    np.testing.assert_array_equal(actual, preprocess_image(image, large_signature))


def test_crop_resizes_by_short_side_and_takes_center():
    image = GOLDEN_ARRAYS["down_image"][:20, :30]
    stretched_image = preprocess_image(image, create_signature((3, 10, 15), "stretch"))
    np.testing.assert_array_equal(
        preprocess_image(image, create_signature((3, 10, 10), "crop")), stretched_image[:, :, 2:12]
    )


@pytest.mark.parametrize(
    ("resize_mode", "expected_box"),
    [("stretch", [50, 25, 150, 50]), ("letterbox", [50, 0, 150, 50]), ("crop", [75, 25, 125, 50])],
)
def test_resize_transform_maps_boxes_to_image_pixels(resize_mode, expected_box):
    transform = create_signature((3, 40, 40), resize_mode).get_resize_transform(200, 100)
    box = np.float32([[0.25, 0.25, 0.75, 0.5]])
    np.testing.assert_allclose(transform.map_to_pixels(box), [expected_box], atol=1e-4)
