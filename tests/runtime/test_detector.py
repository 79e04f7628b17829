"""The Detector's public behavior, on the CPU and on a GPU."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import darknet2trt
from darknet2trt import CheckError, Detector, InputError, MachineError
from darknet2trt.reference.postprocess import compute_iou
from darknet2trt.runtime.backend import Thresholds
from darknet2trt.runtime.cpu_backend import ReferenceBackend
from darknet2trt.runtime.request_pool import InferRequestPool
from tests.model_fixtures import (
    SHAPES_CFG,
    SHAPES_IMAGE,
    create_model,
    create_random_input,
    load_case,
    read_pixels,
)
from tests.runners import convert_to_corners

IMAGE = read_pixels(SHAPES_IMAGE)
VIEWS = [IMAGE, IMAGE[:, ::-1], IMAGE[::-1], IMAGE[::2, ::2], IMAGE[:, :200], IMAGE[:1, :1]]
ENGINE_BATCHES = [pytest.param(batch, marks=pytest.mark.gpu) for batch in ("1", "4", "1:3:8")]


@pytest.fixture(scope="module", params=["cpu", *ENGINE_BATCHES])
def source(request, tmp_path_factory):
    model = darknet2trt.load(SHAPES_CFG)
    if request.param == "cpu":
        return model
    return model.build(
        tmp_path_factory.mktemp("engine") / "shapes.engine", batch=request.param
    ).path


@pytest.fixture
def detector(source):
    with Detector(source) as detector:
        yield detector


def assert_detections_close(actual, expected):
    """Compare with FP16 tolerance, ignoring order: boxes with similar scores may swap."""
    assert len(actual) == len(expected)
    actual_order, expected_order = (
        np.lexsort((detections.xyxy[:, 0], detections.class_id))
        for detections in (actual, expected)
    )
    np.testing.assert_array_equal(actual.class_id[actual_order], expected.class_id[expected_order])
    np.testing.assert_allclose(
        actual.confidence[actual_order], expected.confidence[expected_order], atol=0.04
    )
    assert (compute_iou(actual.xyxy[actual_order].T, expected.xyxy[expected_order].T) > 0.7).all()


def assert_results_match_reference(results, images):
    reference_detector = Detector(SHAPES_CFG, reference=True)
    for actual, image in zip(results, images, strict=True):
        assert_detections_close(actual, reference_detector(image.copy()))


def test_detector_finds_ground_truth_shapes(detector):
    ground_truth = np.loadtxt(SHAPES_IMAGE.with_suffix(".txt"))
    boxes = convert_to_corners(ground_truth[:, 1:]) * (640, 480, 640, 480)
    actual = detector(IMAGE)
    assert_detections_close(
        actual, darknet2trt.Detections(boxes, np.ones(6), ground_truth[:, 0].astype(int))
    )
    assert (actual.xyxy.dtype, actual.confidence.dtype, actual.class_id.dtype) == ("f4", "f4", "i8")
    assert (np.diff(actual.confidence) <= 0).all()
    assert detector.names == ["circle", "square", "triangle"]


def test_call_overrides_thresholds(detector):
    assert len(detector(IMAGE, threshold=1)) == 0
    assert len(detector(IMAGE, threshold=0, nms=1)) > 300
    assert len(detector(IMAGE)) == 6
    with pytest.raises(InputError, match=r"threshold.*got 25"):
        detector(IMAGE, threshold=25)


def test_stream_preserves_order_across_image_sizes(detector):
    images = VIEWS * 4 + VIEWS[:1]
    assert_results_match_reference(detector.stream(iter(images)), images)
    assert list(detector.stream([])) == []


@pytest.mark.parametrize("is_pinned", [False, True])
def test_detector_accepts_reused_buffer(detector, is_pinned):
    buffer = detector.pinned_frame(480, 640) if is_pinned else np.empty_like(IMAGE)
    images = [IMAGE, IMAGE[:, ::-1], IMAGE * 0] * 4

    def iter_reused_buffer():
        for image in images:
            buffer[:] = image
            yield buffer

    assert_results_match_reference(list(detector.stream(iter_reused_buffer())), images)
    assert_results_match_reference(map(detector, iter_reused_buffer()), images)


@pytest.mark.parametrize("is_pinned", [False, True])
def test_stream_without_copy_matches_reference(detector, is_pinned):
    images = [view.copy() for view in VIEWS * 2]
    if is_pinned:
        images = [detector.pinned_frame(*image.shape[:2]) for image in images]
        for image, view in zip(images, VIEWS * 2, strict=True):
            image[:] = view
    assert_results_match_reference(list(detector.stream(iter(images), copy=False)), images)


def test_agnostic_nms_returns_one_box_per_object(source):
    def count_overlaps(detections):
        corners = detections.xyxy.T
        return np.triu(compute_iou(corners[:, :, None], corners[:, None]) > 0.9, 1).sum()

    with Detector(source) as detector:
        assert count_overlaps(detector(IMAGE, threshold=1e-5)) > 0
    with Detector(source, agnostic_nms=True) as detector:
        assert count_overlaps(detector(IMAGE, threshold=1e-5)) == 0
        assert_results_match_reference(detector.stream([IMAGE]), [IMAGE])


def test_agnostic_nms_rejects_classifier():
    with pytest.raises(InputError, match=r"agnostic_nms.*classifier"):
        Detector(load_case("softmax_tree_pj")[0], agnostic_nms=True)


def test_detector_is_usable_after_abandoned_stream(detector):
    for _ in range(3):
        for actual in itertools.islice(detector.stream(itertools.repeat(IMAGE)), 5):
            assert_detections_close(actual, detector(IMAGE))
    assert_results_match_reference(detector.stream(VIEWS), VIEWS)


def test_stream_yields_pending_results_before_source_error(detector):
    def iter_then_raise():
        yield from VIEWS[:5]
        raise ConnectionError

    results = []
    with pytest.raises(ConnectionError):
        results.extend(detector.stream(iter_then_raise()))
    assert_results_match_reference(results, VIEWS[:5])
    assert_results_match_reference(detector.stream(VIEWS), VIEWS)


def test_detector_is_thread_safe(detector):
    def run_detector(task_index):
        images = VIEWS[task_index % 3 :] * 2
        return images, list(detector.stream(images) if task_index % 2 else map(detector, images))

    with ThreadPoolExecutor(8) as pool:
        for images, results in pool.map(run_detector, range(16)):
            assert_results_match_reference(results, images)


@pytest.mark.parametrize(
    ("image", "pattern"),
    [
        (IMAGE / 255, "dtype.*got float64"),
        (IMAGE.astype(np.uint16), "dtype.*got uint16"),
        (IMAGE.transpose(2, 0, 1), r"channels.*\(3, 480, 640\)"),
        (IMAGE[None], r"dimensions.*\(1, 480, 640, 3\)"),
        (IMAGE[:0], r"empty.*\(0, 640, 3\)"),
        (SHAPES_IMAGE.read_bytes(), "(?s)got bytes.*read_image"),
        (None, "image.*got NoneType"),
    ],
    ids=range(7),
)
def test_call_rejects_invalid_array(detector, image, pattern):
    with pytest.raises(InputError, match=pattern):
        detector(image)


def test_stream_rejects_single_image(detector):
    with pytest.raises(InputError, match=r"images.*\(480, 640, 3\)"):
        detector.stream(IMAGE)


def test_call_rejects_closed_detector(detector):
    detector.close()
    with pytest.raises(InputError, match="closed"):
        detector(IMAGE)


@pytest.mark.parametrize(
    ("seconds_per_frame", "expected_read_count", "expected_request_count"),
    [(0.1, 16, 3), (9, 8, 1)],
)
def test_stream_bounds_read_ahead_by_source_speed(
    seconds_per_frame, expected_read_count, expected_request_count, monkeypatch
):
    backend, read_frames, requests, finished_requests = (
        ReferenceBackend(darknet2trt.load(SHAPES_CFG)),
        [],
        [],
        [],
    )
    backend.opt_batch_size, backend.max_in_flight, create_request = 4, 3, backend.create_request
    # On this clock a batch runs in one second.
    clock = SimpleNamespace(
        perf_counter=lambda: seconds_per_frame * len(read_frames) + len(finished_requests)
    )
    monkeypatch.setattr("darknet2trt.runtime.request_pool.time", clock)

    def create_never_done_request(batch_size):
        requests.append(request := create_request(batch_size))
        request.is_done, wait_for_results = lambda: False, request.wait_for_results
        request.wait_for_results = lambda: finished_requests.append(request) or wait_for_results()
        return request

    backend.create_request = create_never_done_request
    images = VIEWS * 5
    stream = InferRequestPool(backend).stream(
        (read_frames.append(image) or image for image in images), Thresholds(0.25, 0.45)
    )
    first_results = list(itertools.islice(stream, 5))
    assert len(read_frames) == expected_read_count
    assert_results_match_reference([*first_results, *stream], images)
    assert len(requests) == expected_request_count


@pytest.mark.parametrize("fork", ["alexeyab", "pjreddie"])
def test_tree_classifier_multiplies_ancestor_probabilities(fork):
    model, _ = load_case("softmax_tree_pj", fork=fork)
    image = np.full((5, 9, 3), 255, np.uint8)
    probabilities = model.predict(np.ones((1, 3, 5, 9)))["output"][0]
    leaf_scores = {
        2: probabilities[0] * probabilities[2],
        4: probabilities[0] * probabilities[4],
        5: probabilities[1] * probabilities[5],
        6: probabilities[1] * probabilities[6],
    }
    leaf_scores |= {
        7: probabilities[0] * probabilities[3] * probabilities[7],
        8: probabilities[0] * probabilities[3] * probabilities[8],
    }
    scores = (
        leaf_scores
        if fork == "pjreddie"
        else leaf_scores
        | {0: probabilities[0], 1: probabilities[1], 3: probabilities[0] * probabilities[3]}
    )
    top_class_ids = sorted(scores, key=scores.get, reverse=True)[:5]
    actual = Detector(model)(image)
    assert actual.class_id.tolist() == top_class_ids
    np.testing.assert_allclose(
        actual.confidence, [scores[class_id] for class_id in top_class_ids], rtol=1e-5
    )


@pytest.mark.parametrize("head_section", ["[softmax]", "[yolo] classes=1"])
def test_call_rejects_non_finite_output(head_section, tmp_path):
    layers = f"[conv] activation=linear [conv] activation=linear filters=6 {head_section}"
    model = create_model(tmp_path, layers, [1e30, 0], [0] * 6, [1e30] * 6, channels=1)
    with pytest.raises(CheckError, match="NaN"):
        Detector(model)(IMAGE)


def test_layer_outputs_rejects_channels_last_tensor():
    model = darknet2trt.load(SHAPES_CFG)
    with pytest.raises(InputError, match=r"\(N, 3, 160, 160\)"):
        model.layer_outputs(create_random_input(model).transpose(0, 2, 3, 1))


def test_detector_rejects_engine_without_gpu(without_gpu, tmp_path):
    with pytest.raises(MachineError, match="GPU"):
        Detector(darknet2trt.load(SHAPES_CFG).build(tmp_path / "model.engine").path)
