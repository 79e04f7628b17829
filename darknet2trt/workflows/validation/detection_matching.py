"""Match the detections of two runs. No network runs here."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from darknet2trt.model.layers import Array
from darknet2trt.model.resize_transform import ResizeTransform
from darknet2trt.model.results import Detections
from darknet2trt.reference.forward import Outputs
from darknet2trt.reference.postprocess import compute_iou
from darknet2trt.workflows.validation.error_metrics import TensorError

_MATCH_IOU_THRESHOLD = 0.7


@dataclass(frozen=True)
class Agreement:
    """Detection counts from comparing actual with expected detections."""

    matched: int = 0
    missing: int = 0
    extra: int = 0
    borderline: int = 0
    """The number of detections that both runs predict, but the threshold or NMS removes in one."""

    @property
    def differ(self) -> bool:
        return bool(self.missing or self.extra)

    def __add__(self, other: "Agreement") -> "Agreement":
        return Agreement(
            self.matched + other.matched,
            self.missing + other.missing,
            self.extra + other.extra,
            self.borderline + other.borderline,
        )


def find_unmatched_detections(
    expected: Detections, actual: Detections, score_tolerance: float
) -> tuple[list[int], list[int]]:
    """Return the unmatched indices of `expected` and of `actual`.

    Detections are matched by class, IoU and score.
    """
    is_unmatched_actual, unmatched_expected = np.ones(len(actual), bool), []
    for index in range(len(expected)):
        is_score_close = np.abs(actual.confidence - expected.confidence[index]) <= score_tolerance
        (candidate_indices,) = np.nonzero(
            is_unmatched_actual & is_score_close & (actual.class_id == expected.class_id[index])
        )
        ious = _compute_padded_iou(expected.xyxy[index], actual.xyxy[candidate_indices])
        if len(candidate_indices) and ious.max() > _MATCH_IOU_THRESHOLD:
            is_unmatched_actual[candidate_indices[ious.argmax()]] = False
        else:
            unmatched_expected.append(index)
    return unmatched_expected, np.flatnonzero(is_unmatched_actual).tolist()


def _compute_padded_iou(box: Array, boxes: Array) -> Array:
    """Return IoUs after padding by one pixel, so that thin and zero-area boxes can match."""
    corner_offsets = np.array([[-1], [-1], [1], [1]], np.float32)
    sorted_corners = (
        np.sort(corners.reshape(-1, 2, 2), 1).reshape(-1, 4).T for corners in (box, boxes)
    )
    padded_box, padded_boxes = (corners + corner_offsets for corners in sorted_corners)
    return compute_iou(padded_box, padded_boxes)


def compare_detections(
    expected: tuple[Detections, Outputs],
    actual: tuple[Detections, Outputs],
    transform: ResizeTransform,
    limits: Mapping[str, TensorError],
) -> Agreement:
    """Compare one image's results. `expected` and `actual` are (detections, raw outputs) pairs."""
    axes = transform.x, transform.y
    score_tolerance = limits["scores"].largest
    max_shift = limits["boxes"].largest * max(axis.source * axis.scale for axis in axes)

    def count_mismatches(detections: Detections, indices: list[int], other_outputs: Outputs) -> int:
        boxes, mismatch_count = transform.map_to_pixels(other_outputs["boxes"]), 0
        for index in indices:
            score, class_scores = (
                detections.confidence[index],
                other_outputs["scores"][:, detections.class_id[index]],
            )
            # With a class tree, the same box may have a parent or child class.
            candidate_mask = (np.abs(class_scores - score) <= score_tolerance) | (
                "objectness" in other_outputs
            )
            box = detections.xyxy[index]
            is_overlapping = _compute_padded_iou(box, boxes[candidate_mask]) > _MATCH_IOU_THRESHOLD
            is_near = np.abs(boxes[candidate_mask] - box).max(1) < max_shift
            if not (is_overlapping | is_near).any():
                mismatch_count += 1
        return mismatch_count

    unmatched_expected, unmatched_actual = find_unmatched_detections(
        expected[0], actual[0], score_tolerance
    )
    missing_count, extra_count = (
        count_mismatches(expected[0], unmatched_expected, actual[1]),
        count_mismatches(actual[0], unmatched_actual, expected[1]),
    )
    borderline_count = len(unmatched_expected) + len(unmatched_actual) - missing_count - extra_count
    return Agreement(
        len(expected[0]) - len(unmatched_expected), missing_count, extra_count, borderline_count
    )
