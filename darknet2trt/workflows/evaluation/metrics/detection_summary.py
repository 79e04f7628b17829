"""Summarize an Evaluation as mAP, precision, recall and F1."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from darknet2trt.model.network import Signature
from darknet2trt.workflows.evaluation.metrics.average_precision import AREAS, IOUS
from darknet2trt.workflows.evaluation.metrics.confusion import (
    count_confusions,
    create_confusion_matrix,
)
from darknet2trt.workflows.evaluation.metrics.detection import Evaluation
from darknet2trt.workflows.evaluation.metrics.matching import (
    MatchResults,
    count_matches,
    find_best_threshold,
)


def compute_metrics(
    evaluation: Evaluation, signature: Signature, score_threshold: float
) -> dict[str, Any]:
    """Return the metrics in the format of `eval --json`.

    TP, FP and FN are counted above `score_threshold`. The mAP of an area range without objects is
    None.
    """
    curves, results = evaluation.curves, evaluation.match_results
    object_counts = evaluation.object_counts
    score_threshold = max(score_threshold, evaluation.threshold)

    def compute_threshold_metrics(results: MatchResults, object_count: int) -> dict[str, Any]:
        best_threshold = find_best_threshold(results, object_count, evaluation.threshold)
        best_f1 = None
        if best_threshold is not None:
            best_metrics = _compute_count_metrics(results, object_count, best_threshold)
            best_f1 = {"score": best_threshold} | best_metrics
        return _compute_count_metrics(results, object_count, score_threshold) | {"best_f1": best_f1}

    def compute_class_metrics(class_id: int) -> dict[str, Any]:
        class_results = results[results["class_id"] == class_id]
        class_fields = {"class_id": class_id, "name": signature.get_class_name(class_id)}
        return (
            class_fields
            | {"objects": object_counts[class_id]}
            | compute_threshold_metrics(class_results, object_counts[class_id])
        )

    detected_class_ids = np.unique(
        results["class_id"][results["score"] > np.float32(score_threshold)]
    ).tolist()
    return {
        **_compute_ap_metrics(curves.precision),
        **{
            f"ap_{area}": _compute_mean_precision(curves.precision[..., index])
            for index, area in enumerate(AREAS)
            if area != "all"
        },
        "most_detections": evaluation.max_detection_count,
        "score": score_threshold,
        **compute_threshold_metrics(results, sum(object_counts)),
        "images": evaluation.image_count,
        "objects": sum(object_counts),
        "classes": [
            compute_class_metrics(class_id) | _compute_ap_metrics(precision)
            for class_id, precision in zip(curves.class_ids, curves.precision, strict=True)
        ],
        "classes_without_objects": [
            compute_class_metrics(class_id)
            for class_id in detected_class_ids
            if not object_counts[class_id]
        ],
        "confusion_matrix": create_confusion_matrix(
            count_confusions(evaluation, score_threshold), signature
        ),
    }


def _compute_count_metrics(
    results: MatchResults, object_count: int, score_threshold: float
) -> dict[str, Any]:
    counts = count_matches(results, object_count, score_threshold)
    ratios = {"precision": counts.precision, "recall": counts.recall, "f1": counts.f1}
    return vars(counts) | {name: round(ratio, 6) for name, ratio in ratios.items()}


def _compute_ap_metrics(precision: NDArray[np.float64]) -> dict[str, float | None]:
    return {
        "ap": _compute_mean_precision(precision[..., 0]),
        "ap50": _compute_mean_precision(precision[..., IOUS.index(0.5), :, 0]),
        "ap75": _compute_mean_precision(precision[..., IOUS.index(0.75), :, 0]),
    }


def _compute_mean_precision(precision: NDArray[np.float64]) -> float | None:
    return None if np.isnan(precision).all() else round(float(np.nanmean(precision)), 6)
