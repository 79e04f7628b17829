import numpy as np
import pytest

import darknet2trt
from darknet2trt import Detections
from tests.model_fixtures import SHAPES_CFG, SHAPES_IMAGE

DETECTIONS = Detections(
    np.float32([[5, 5, 9, 9], [0, 0, 4, 4], [5, 5, 9, 9]]),
    np.float32([0.75, 0.5, 0.25]),
    np.int64([2, 0, 0]),
)


@pytest.mark.parametrize(
    ("row_selector", "expected_scores"),
    [
        (DETECTIONS.class_id == 0, [0.5, 0.25]),
        (DETECTIONS.class_id == 7, []),
        (slice(2), [0.75, 0.5]),
        ([2, 0], [0.25, 0.75]),
        ([], []),
        (-1, [0.25]),
        (DETECTIONS.confidence.argmax(), [0.75]),
    ],
)
def test_detections_indexing_selects_rows(row_selector, expected_scores):
    selected_detections = DETECTIONS[row_selector]
    assert selected_detections.confidence.tolist() == expected_scores
    assert (selected_detections.xyxy.shape, selected_detections.class_id.shape) == (
        (len(expected_scores), 4),
        (len(expected_scores),),
    )


def test_detections_iteration_yields_rows():
    rows = [(box.tolist(), score, class_id) for box, score, class_id in DETECTIONS]
    assert rows == [([5, 5, 9, 9], 0.75, 2), ([0, 0, 4, 4], 0.5, 0), ([5, 5, 9, 9], 0.25, 0)]


def test_best_class_keeps_each_box_once_and_in_order():
    assert DETECTIONS.best_class().class_id.tolist() == [2, 0]
    assert DETECTIONS[::-1].best_class().confidence.tolist() == [0.5, 0.75]
    assert len(DETECTIONS[:0].best_class()) == 0


def test_to_supervision_works_with_annotators():
    supervision = pytest.importorskip("supervision")
    image, detector = darknet2trt.read_image(SHAPES_IMAGE), darknet2trt.Detector(SHAPES_CFG)
    detections = detector(image)
    supervision_detections = detections.to_supervision(detector.names)
    assert supervision_detections["class_name"].tolist() == [
        detector.names[row.class_id] for row in detections
    ]
    for annotator in supervision.BoxAnnotator(), supervision.LabelAnnotator():
        changed_pixel_mask = (
            annotator.annotate(image.copy(), supervision_detections) != image
        ).any(axis=2)
        for left, top, _, _ in detections.xyxy.astype(int):
            assert changed_pixel_mask[max(top - 4, 0) : top + 4, left : left + 8].any()
        assert (annotator.annotate(image.copy(), detections[:0].to_supervision([])) == image).all()


def test_to_supervision_works_with_tracker():
    tracker = pytest.importorskip("trackers").ByteTrackTracker()
    image, detector = darknet2trt.read_image(SHAPES_IMAGE), darknet2trt.Detector(SHAPES_CFG)
    tracks_per_frame = []
    for shift in range(5):
        tracked_detections = tracker.update(detector(np.roll(image, shift, 1)).to_supervision())
        tracks_per_frame.append(
            set(zip(tracked_detections.tracker_id, tracked_detections.class_id, strict=True))
        )
    assert len(tracks_per_frame[-1]) == 6
    assert tracks_per_frame[-1] == tracks_per_frame[-2]
