"""Report the causes of poor results for which the predictions are evidence."""

import logging
from collections import Counter

import numpy as np

from darknet2trt.errors import InputError, format_option
from darknet2trt.workflows.evaluation.datasets.class_mapping import format_names
from darknet2trt.workflows.evaluation.datasets.dataset import Dataset
from darknet2trt.workflows.evaluation.metrics.classification import ClassifierEvaluation
from darknet2trt.workflows.evaluation.metrics.confusion import (
    BACKGROUND,
    ConfusionCounts,
    count_confusions,
)
from darknet2trt.workflows.evaluation.metrics.detection import Evaluation

log = logging.getLogger(__name__)

_EVIDENCE_THRESHOLD = 0.25
_MIN_MATCH_RATIO = 4
"""How many times more objects a permutation must match, in the classes that it changes."""
_MIN_GAIN_FRACTION, _MIN_GAIN_BOUNDS = 0.2, (3, 20)
"""The further matches that it needs, as a fraction of the objects. Few errors are no evidence."""
_MIN_PRECISION = 0.1
"""The fraction of a class's detections that must match the class that is mapped to it."""
_MIN_MATCH_FRACTION = 0.01


def count_evidence(evaluation: Evaluation | ClassifierEvaluation) -> ConfusionCounts:
    """Return the confusions on which the checks are based. They do not depend on `score`."""
    if isinstance(evaluation, ClassifierEvaluation):
        return evaluation.count_confusions()
    return count_confusions(evaluation, _EVIDENCE_THRESHOLD)


def compute_localization_f1(counts: ConfusionCounts) -> float:
    """Return the F1 score that `counts` would have if every class were predicted correctly."""
    match_count = sum(count for pair, count in counts.items() if BACKGROUND not in pair)
    return 2 * match_count / (match_count + sum(counts.values()))


def check_localization(evaluation: Evaluation) -> None:
    """Log a warning if almost no detection matches an object of any class."""
    counts = count_evidence(evaluation)
    detection_count = sum(count for pair, count in counts.items() if pair[1] != BACKGROUND)
    match_count = sum(count for pair, count in counts.items() if BACKGROUND not in pair)
    if match_count > _MIN_MATCH_FRACTION * detection_count:
        return
    if detection_count:
        message = (
            "%d of the %d detections above %g match a labeled box of any class, so the model may "
            "be untrained, or the labels may be wrong; %s draws both"
        )
        threshold = max(_EVIDENCE_THRESHOLD, evaluation.threshold)
        log.warning(message, match_count, detection_count, threshold, format_option("save"))
    elif evaluation.threshold <= _EVIDENCE_THRESHOLD:
        message = (
            "no detection scores above %.3f, so the model may be untrained, or trained on "
            "other objects; `darknet2trt inspect` shows how many images it has seen"
        )
        log.warning(message, evaluation.match_results["score"].max(initial=evaluation.threshold))


def check_class_order(counts: ConfusionCounts, dataset: Dataset) -> None:
    """Report a permutation of the class ids that matches far more objects than the labels do.

    Raises InputError if the labels' class order was assumed. Otherwise the model may be at fault,
    so this logs a warning.
    """
    moves = _find_permutation(counts)
    changed_ids = {*moves, *moves.values()}
    current_count = sum(counts.get((class_id, class_id), 0) for class_id in changed_ids)
    permuted_count = sum(counts[pair] for pair in moves.items())
    object_count = sum(count for pair, count in counts.items() if pair[0] != BACKGROUND)
    min_gain = np.clip(_MIN_GAIN_FRACTION * object_count, *_MIN_GAIN_BOUNDS)
    if permuted_count < _MIN_MATCH_RATIO * current_count + min_gain:
        return
    get_name = dataset.signature.get_class_name
    # With a names file, the label files' ids are not the model's.
    format_source = get_name if dataset.names_path or not dataset.assumed_order_directory else str
    moves_text = format_names(
        (
            f"{format_source(source)} -> {get_name(target)}"
            for source, target in sorted(moves.items())
        ),
        max_count=100,
    )
    cause = (
        f"the labels seem to use another class order than the model: {permuted_count} objects "
        f"would match instead of {current_count} if the labels were read as {moves_text}"
    )
    if not dataset.assumed_order_directory:
        log.warning("%s; check the class names of both", cause)
        return
    raise InputError(
        cause,
        "write the labels' class names, one per line in class id order, to "
        f"{dataset.assumed_order_directory / 'classes.txt'}; if the model's names are missing or "
        f"wrong, pass them with {format_option('names')}",
    )


def _find_permutation(counts: ConfusionCounts) -> dict[int, int]:
    """Map each labeled class to the other class as which it is consistently predicted.

    A weak model spreads a class over many predictions, predicts one class for everything, or
    matches objects by chance among many boxes. None of these is a permutation.
    """
    located_counts, predicted_counts = Counter[int](), Counter[int]()
    for (source, target), count in counts.items():
        predicted_counts[target] += count
        located_counts[source] += count if target != BACKGROUND else 0
    majority_ids = {
        source: target
        for (source, target), count in counts.items()
        if BACKGROUND not in (source, target) and 2 * count > located_counts[source]
    }
    sources_by_target = {
        target: source
        for source, target in sorted(majority_ids.items(), key=counts.__getitem__)
        if majority_ids.get(target) != target
        and counts[source, target] >= _MIN_PRECISION * predicted_counts[target]
    }
    return {source: target for target, source in sources_by_target.items()}
