from dataclasses import replace

import numpy as np
import pytest

from darknet2trt import Detections
from tests.assertions import assert_same_records, assert_same_result

DETECTIONS = Detections(
    np.float32([[10, 20, 30, 40], [50, 60, 70, 100]]), np.float32([0.9, 0.9]), np.array([0, 1])
)


def test_assert_same_result_ignores_rounding_and_order_of_ties():
    assert_same_result(replace(DETECTIONS, xyxy=DETECTIONS.xyxy + 1e-3)[::-1], DETECTIONS)
    assert_same_result(DETECTIONS[:0], DETECTIONS[:0])


@pytest.mark.parametrize(
    "actual",
    [
        replace(DETECTIONS, xyxy=DETECTIONS.xyxy + 0.02),
        replace(DETECTIONS, confidence=DETECTIONS.confidence + 2e-4),
        replace(DETECTIONS, confidence=DETECTIONS.confidence * np.nan),
        replace(DETECTIONS, class_id=DETECTIONS.class_id[::-1]),
        DETECTIONS[[0, 0]],
        DETECTIONS[:1],
    ],
)
def test_assert_same_result_fails_beyond_tolerance(actual):
    with pytest.raises(AssertionError):
        assert_same_result(actual, DETECTIONS)


def test_assert_same_records_tolerates_only_small_float_differences():
    def create_records(source="a.jpg", name="cat", score=0.5):
        return [{"source": source, "classes": [{"class_id": 3, "name": name, "score": score}]}]

    assert_same_records(create_records(score=0.500001), create_records())
    for actual in (
        create_records(source="b.jpg"),
        create_records(name="dog"),
        create_records(score=0.501),
        [],
    ):
        with pytest.raises(AssertionError):
            assert_same_records(actual, create_records())
