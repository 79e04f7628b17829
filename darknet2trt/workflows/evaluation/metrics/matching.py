"""Count true and false positives, with the matching rule of `darknet detector map`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darknet2trt.reference.postprocess import compute_iou
from darknet2trt.workflows.evaluation.boxes import Boxes

MATCH_RESULT = np.dtype(
    [
        ("image", np.int32),
        ("class_id", np.int32),
        ("xywh", np.float32, 4),
        ("score", np.float32),
        ("object", np.int32),
        ("is_tp", bool),
    ]
)
MatchResults = NDArray[np.void]
"""One MATCH_RESULT row per detection, by image and then by descending score.

`is_tp` marks the true positives. `object` is the index of the matched object. If no object of the
detection's class matches, it is that of the object of another class that would, or else -1.
"""

_IOU_THRESHOLD = 0.5
_PAIR_CHUNK_SIZE = 1_000_000


@dataclass(frozen=True)
class Counts:
    """The numbers of true positives, false positives and false negatives."""

    tp: int
    fp: int
    fn: int

    @property
    def precision(self) -> float:
        return self.tp / max(self.tp + self.fp, 1)

    @property
    def recall(self) -> float:
        return self.tp / max(self.tp + self.fn, 1)

    @property
    def f1(self) -> float:
        return 2 * self.tp / max(2 * self.tp + self.fp + self.fn, 1)


def match_detections(predicted: Boxes, objects: Boxes) -> MatchResults:
    """Match each of one image's detections to the object of its class with the highest IoU.

    An object's highest-scoring match is a true positive. Unlike in COCO's AP, its other matches are
    not reassigned to another object. An unmatched detection inside a crowd region is omitted.
    """
    predicted = predicted[np.argsort(-predicted["score"], kind="stable")]
    object_indices, any_class_indices = np.full((2, len(predicted)), -1)
    is_in_crowd = np.zeros(len(predicted), bool)
    for row_slice, predicted_corners, object_corners in _iter_corner_chunks(predicted, objects):
        is_same_class = predicted["class_id"][row_slice, None] == objects["class_id"]
        is_crowd = is_same_class & objects["is_crowd"]
        ious = np.where(objects["is_crowd"], 0, compute_iou(predicted_corners, object_corners))
        any_class_indices[row_slice] = _find_best_overlaps(ious)
        object_indices[row_slice] = _find_best_overlaps(np.where(is_same_class, ious, 0))
        if is_crowd.any():
            overlap_sizes = np.minimum(predicted_corners[2:], object_corners[2:]) - np.maximum(
                predicted_corners[:2], object_corners[:2]
            )
            is_inside = (
                overlap_sizes.clip(0).prod(axis=0)
                > _IOU_THRESHOLD * predicted["area"][row_slice, None]
            )
            is_in_crowd[row_slice] = (is_crowd & is_inside).any(axis=1)

    results = np.zeros(len(predicted), MATCH_RESULT)
    for field_name in ("image", "class_id", "xywh", "score"):
        results[field_name] = predicted[field_name]
    results["object"] = np.where(object_indices >= 0, object_indices, any_class_indices)
    matched_object_indices, first_match_indices = np.unique(object_indices, return_index=True)
    results["is_tp"][first_match_indices[matched_object_indices >= 0]] = True
    counted_results: MatchResults = results[(object_indices >= 0) | ~is_in_crowd]
    return counted_results


def _find_best_overlaps(ious: NDArray[Any]) -> NDArray[np.intp]:
    """Return the column of each row's highest IoU, or -1 if that IoU is too low to match."""
    columns: NDArray[np.intp] = ious.argmax(axis=1)
    return np.where(ious[np.arange(len(ious)), columns] > _IOU_THRESHOLD, columns, -1)


def _iter_corner_chunks(
    predicted: Boxes, objects: Boxes
) -> Iterator[tuple[slice, NDArray[Any], NDArray[Any]]]:
    """Yield (row slice, corners of those `predicted` rows, corners of `objects`), broadcastable."""
    if len(objects):
        row_count = max(1, _PAIR_CHUNK_SIZE // len(objects))
        for start_index in range(0, len(predicted), row_count):
            row_slice = slice(start_index, start_index + row_count)
            yield (
                row_slice,
                _convert_to_corners(predicted[row_slice])[:, :, None],
                _convert_to_corners(objects)[:, None, :],
            )


def _convert_to_corners(boxes: Boxes) -> NDArray[Any]:
    left, top, width, height = boxes["xywh"].T
    return np.array([left, top, left + width, top + height])


def count_matches(results: MatchResults, object_count: int, threshold: float) -> Counts:
    """Count the `results` with a score above `threshold`, against `object_count` objects."""
    is_tp = results["is_tp"][results["score"] > np.float32(threshold)]
    tp_count = int(is_tp.sum())
    return Counts(tp_count, len(is_tp) - tp_count, object_count - tp_count)


def compute_f1_curve(
    results: MatchResults, object_count: int, thresholds: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the F1 score at each of `thresholds`. `object_count` must be at least 1."""
    detection_counts, tp_counts = (
        len(scores) - np.searchsorted(np.sort(scores), thresholds.astype(np.float32), "right")
        for scores in (results["score"], results["score"][results["is_tp"]])
    )
    return 2 * tp_counts / (detection_counts + object_count)


def find_best_threshold(
    results: MatchResults, object_count: int, min_threshold: float
) -> float | None:
    """Return the threshold that maximizes F1, rounded to the fewest digits that preserve it.

    Return None if there is no true positive. The detector dropped scores below `min_threshold`, so
    lower thresholds are not considered.
    """
    if not results["is_tp"].any():
        return None
    ranked_indices = np.argsort(-results["score"])
    scores = np.append(results["score"][ranked_indices], np.float32(0))
    tp_counts = results["is_tp"][ranked_indices].cumsum()
    f1_scores = 2 * tp_counts / (np.arange(1, len(results) + 1) + object_count)
    f1_scores[scores[1:] == scores[:-1]] = 0  # no threshold separates equal scores
    last_kept_index = int(f1_scores.argmax())
    kept_score, dropped_score = (
        scores[last_kept_index],
        max(scores[last_kept_index + 1], np.float32(min_threshold)),
    )
    if dropped_score >= kept_score:  # with a class tree, min_threshold applies to other scores
        dropped_score = scores[last_kept_index + 1]
    midpoint = (float(kept_score) + float(dropped_score)) / 2
    for digit_count in range(2, 10):
        if dropped_score <= np.float32(round(midpoint, digit_count)) < kept_score:
            return round(midpoint, digit_count)
    return float(dropped_score)
