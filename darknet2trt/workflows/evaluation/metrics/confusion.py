"""Count which classes a model confuses with each other and with the background."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from darknet2trt.model.network import Signature
from darknet2trt.workflows.evaluation.metrics.detection import Evaluation

BACKGROUND = -1
ConfusionCounts = dict[tuple[int, int], int]
"""The nonzero counts by (labeled class id, predicted class id). Either id may be BACKGROUND."""

_MAX_MATRIX_CLASS_COUNT = 2000


def count_confusions(evaluation: Evaluation, score_threshold: float) -> ConfusionCounts:
    """Pair the objects with the detections above `score_threshold`, and count each pair of classes.

    True positives are paired first. Each remaining object is paired with the highest-scoring false
    positive that would match it if its class were right.
    """
    results, objects = evaluation.match_results, evaluation.objects
    results = results[results["score"] > np.float32(score_threshold)]
    results = results[np.argsort(~results["is_tp"], kind="stable")]
    object_indices, result_indices = np.unique(results["object"], return_index=True)
    result_indices, object_indices = (
        indices[object_indices >= 0] for indices in (result_indices, object_indices)
    )
    labeled_ids = np.full(len(results), BACKGROUND)
    labeled_ids[result_indices] = objects["class_id"][object_indices]
    is_missed = ~objects["is_crowd"]
    is_missed[object_indices] = False
    missed_ids = objects["class_id"][is_missed]
    return count_pairs(
        np.concatenate([labeled_ids, missed_ids]),
        np.concatenate([results["class_id"], np.full(len(missed_ids), BACKGROUND)]),
    )


def count_pairs(
    labeled_ids: NDArray[np.integer], predicted_ids: NDArray[np.integer]
) -> ConfusionCounts:
    """Count the distinct pairs in the parallel arrays `labeled_ids` and `predicted_ids`."""
    radix = int(predicted_ids.max(initial=0)) + 2
    keys, counts = np.unique((labeled_ids + 1) * radix + predicted_ids + 1, return_counts=True)
    return {
        (key // radix - 1, key % radix - 1): count
        for key, count in zip(keys.tolist(), counts.tolist(), strict=True)
    }


def create_confusion_matrix(counts: ConfusionCounts, signature: Signature) -> dict[str, Any] | None:
    """Return the `confusion_matrix` of `eval --json`, for the classes that occur in `counts`.

    A detector's matrix ends with the background. Returns None if there are too many classes.
    """
    class_ids = sorted({class_id for pair in counts for class_id in pair} - {BACKGROUND})
    if len(class_ids) > _MAX_MATRIX_CLASS_COUNT:
        return None
    names = list(map(signature.get_class_name, class_ids))
    if signature.is_detector:
        class_ids.append(BACKGROUND)
        names.append("background")
    return {
        "class_ids": class_ids,
        "names": names,
        "counts": [[counts.get((row, column), 0) for column in class_ids] for row in class_ids],
    }
