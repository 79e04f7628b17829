"""Run a classifier on a dataset, and measure its top-1 and top-5 accuracy."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darknet2trt.errors import InputError
from darknet2trt.model.network import Signature
from darknet2trt.model.results import Classifications
from darknet2trt.runtime.detector import Detector
from darknet2trt.workflows.evaluation.datasets.dataset import Dataset
from darknet2trt.workflows.evaluation.metrics.confusion import (
    ConfusionCounts,
    count_pairs,
    create_confusion_matrix,
)
from darknet2trt.workflows.evaluation.metrics.detection import create_no_images_error, iter_results

PREDICTION = np.dtype(
    [
        ("image", np.int64),
        ("label", np.int64),
        ("class_id", np.int64),
        ("score", np.float32),
        ("is_in_top5", bool),
    ]
)


@dataclass(frozen=True, eq=False)
class ClassifierEvaluation:
    """The result of `evaluate_classifier`."""

    predictions: NDArray[np.void]
    """One PREDICTION row per image: its labeled class, and the class with the highest score."""
    image_sizes: set[tuple[int, int]]
    skipped: dict[Path, InputError]
    """The images that could not be read."""

    def count_confusions(self) -> ConfusionCounts:
        return count_pairs(self.predictions["label"], self.predictions["class_id"])


def evaluate_classifier(
    classifier: Detector[Any], dataset: Dataset, bit_depth: int | None = None
) -> ClassifierEvaluation:
    """Evaluate `classifier` on `dataset`, which has one object for each image."""
    skip_errors: dict[Path, InputError] = {}
    rows, image_sizes = [], set()
    for image_index, image_size, objects, result in iter_results(
        classifier, dataset, bit_depth, skip_errors
    ):
        assert isinstance(result, Classifications)
        image_sizes.add(image_size)
        label, top_ids = objects["class_id"][0], result.class_id
        rows.append((image_index, label, top_ids[0], result.confidence[0], label in top_ids[:5]))
    if not rows:
        raise create_no_images_error(skip_errors)
    return ClassifierEvaluation(np.array(rows, PREDICTION), image_sizes, skip_errors)


def compute_classifier_metrics(
    evaluation: ClassifierEvaluation, signature: Signature
) -> dict[str, Any]:
    """Return the metrics in the format of `eval --json`."""

    def compute_accuracy(predictions: NDArray[np.void]) -> dict[str, float]:
        return {
            "images": len(predictions),
            "top1": round(float(np.mean(predictions["label"] == predictions["class_id"])), 6),
            "top5": round(float(predictions["is_in_top5"].mean()), 6),
        }

    predictions = evaluation.predictions
    return {
        **compute_accuracy(predictions),
        "classes": [
            {"class_id": class_id, "name": signature.get_class_name(class_id)}
            | compute_accuracy(predictions[predictions["label"] == class_id])
            for class_id in np.unique(predictions["label"]).tolist()
        ],
        "confusion_matrix": create_confusion_matrix(evaluation.count_confusions(), signature),
    }
