import numpy as np
import pytest

from darknet2trt.model.results import Detections
from darknet2trt.workflows.evaluation.metrics.agreement import compute_ap50


def create_detections(*rows):
    """Return Detections from rows of (left, top, right, bottom, score, class id)."""
    table = np.array(rows, np.float32).reshape(-1, 6)
    return Detections(table[:, :4], table[:, 4], table[:, 5].astype(np.int64))


BOX_A, BOX_B, UNMATCHED_BOX = (0, 0, 10, 10), (20, 0, 30, 10), (50, 50, 60, 60)
GROUND_TRUTH = [create_detections((*BOX_A, 0.9, 0)), create_detections((*BOX_B, 0.8, 0))]


@pytest.mark.parametrize(
    ("predictions", "expected_ap50"),
    [
        (GROUND_TRUTH, 1),
        ([create_detections(), create_detections()], 0),
        (GROUND_TRUTH[::-1], 0),
        ([GROUND_TRUTH[0], create_detections()], 51 / 101),
        ([GROUND_TRUTH[0], create_detections((*BOX_B, 0.8, 1))], 51 / 101),
        ([GROUND_TRUTH[0], create_detections((*BOX_B, 0.8, 0), (*UNMATCHED_BOX, 0.1, 0))], 1),
        (
            [GROUND_TRUTH[0], create_detections((*UNMATCHED_BOX, 0.85, 0), (*BOX_B, 0.8, 0))],
            (51 + 50 * 2 / 3) / 101,
        ),
        ([GROUND_TRUTH[0], create_detections((20, 0, 25.1, 10, 0.8, 0))], 1),
        ([GROUND_TRUTH[0], create_detections((20, 0, 24.9, 10, 0.8, 0))], 51 / 101),
    ],
)
def test_compute_ap50_matches_analytic_values(predictions, expected_ap50):
    assert compute_ap50(GROUND_TRUTH, predictions) == pytest.approx(expected_ap50)


def test_compute_ap50_weights_classes_equally():
    ground_truth = [create_detections((*BOX_A, 0.9, 0), (*BOX_B, 0.9, 0), (*UNMATCHED_BOX, 0.9, 7))]
    assert compute_ap50(
        ground_truth, [create_detections((*UNMATCHED_BOX, 0.9, 7))]
    ) == pytest.approx(0.5)


def test_compute_ap50_is_1_for_identical_dense_and_zero_area_boxes():
    rows = [(20 * index, 0, 20 * index + 10, 10, 0.5, 0) for index in range(300)]
    predictions = [create_detections(*rows, (5, 0, 9, 0, 0.9, 1))]
    assert compute_ap50(predictions, predictions) == pytest.approx(1)


def test_compute_ap50_with_empty_ground_truth_requires_no_detections():
    assert compute_ap50([], []) == 1
    assert compute_ap50([create_detections()], [create_detections()]) == 1
    assert compute_ap50([create_detections()], GROUND_TRUTH[:1]) == 0


def test_compute_ap50_rejects_different_image_counts():
    with pytest.raises(ValueError, match=r"predicted has 1 .* 2"):
        compute_ap50(GROUND_TRUTH, GROUND_TRUTH[:1])
