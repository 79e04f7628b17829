"""Evaluate each variant of a model on one dataset, and keep the best."""

import logging
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from darknet2trt.errors import CheckError, Error
from darknet2trt.model.network import Network
from darknet2trt.options import ResizeMode
from darknet2trt.runtime.detector import Detector
from darknet2trt.workflows.evaluation.candidates import Candidate, LoadFailure
from darknet2trt.workflows.evaluation.datasets.dataset import Dataset
from darknet2trt.workflows.evaluation.diagnosis import compute_localization_f1, count_evidence
from darknet2trt.workflows.evaluation.metrics.classification import (
    ClassifierEvaluation,
    compute_classifier_metrics,
    evaluate_classifier,
)
from darknet2trt.workflows.evaluation.metrics.confusion import ConfusionCounts
from darknet2trt.workflows.evaluation.metrics.detection import Evaluation, evaluate_detector
from darknet2trt.workflows.evaluation.metrics.detection_summary import compute_metrics
from darknet2trt.workflows.model_source import log_cpu_backend

log = logging.getLogger(__name__)

_RANKING_KEYS = ("ap50", "ap", "top1", "top5")


@dataclass(frozen=True)
class RunSettings:
    """The options of `evaluate` that are the same for every variant."""

    threshold: float
    nms: float
    agnostic_nms: bool
    score: float
    bit_depth: int | None
    device: int


@dataclass(frozen=True)
class Measurement:
    """The results of one variant."""

    candidate: Candidate
    evaluation: Evaluation | ClassifierEvaluation
    metrics: dict[str, Any]

    @property
    def scores(self) -> dict[str, float]:
        """The metrics by which variants are ranked, the most significant first."""
        return {key: self.metrics[key] for key in _RANKING_KEYS if key in self.metrics}


@dataclass(frozen=True)
class Ranking:
    """The result of `rank_candidates`."""

    best: Measurement
    rows: list[dict[str, Any]]
    """The `ranking` of `eval --json`. Equal results keep their order, so a default wins a tie."""
    errors: dict[Path, Error]
    """The weights files that could not be used."""
    evidence: ConfusionCounts
    """From the variant that locates objects best. With a wrong class order, `best` is arbitrary."""


def rank_candidates(
    candidates: Iterable[Candidate | LoadFailure],
    dataset: Dataset,
    settings: RunSettings,
    *,
    has_several_weights: bool,
) -> Ranking:
    """Measure `candidates`. With `has_several_weights`, a file that diverged is skipped."""
    best: Measurement | None = None
    rows, evidence_by_score, errors = [], {}, dict[Path, Error]()
    scores_by_key: dict[object, dict[str, float]] = {}
    for candidate in candidates:
        if isinstance(candidate, LoadFailure):
            errors[candidate.weights_path] = candidate.error
            continue
        weights_path = candidate.weights_path if has_several_weights else None
        description = f"{weights_path or ''} {candidate.flags}".strip()
        if best and (
            scores := scores_by_key.get(_get_result_key(candidate, best.evaluation.image_sizes))
        ):
            log.info("Skipping %s, which computes the same as an earlier variant", description)
            rows.append(_create_row(candidate, scores))
            continue
        if description:
            log.info("Evaluating %s", description)
        try:
            measurement = measure_candidate(candidate, dataset, settings, log_backend=not best)
        except CheckError as error:
            if not weights_path:
                raise
            errors[weights_path] = CheckError(f"{weights_path}: {error.cause}", error.fix)
            continue
        scores, evaluation = measurement.scores, measurement.evaluation
        scores_by_key[_get_result_key(candidate, evaluation.image_sizes)] = scores
        rows.append(_create_row(candidate, scores))
        evidence = count_evidence(evaluation)
        evidence_by_score[compute_localization_f1(evidence), _get_sort_key(scores)] = evidence
        if not best or _get_sort_key(scores) > _get_sort_key(best.scores):
            best = measurement
    if not best:
        raise next(iter(errors.values()))
    rows.sort(key=_get_sort_key, reverse=True)
    return Ranking(best, rows, errors, evidence_by_score[max(evidence_by_score)])


def _get_sort_key(scores: dict[str, Any]) -> tuple[float, ...]:
    """Round `scores` as they are printed, because a smaller difference is not evidence."""
    return tuple(round(scores[key], 3) for key in _RANKING_KEYS if key in scores)


def _create_row(candidate: Candidate, scores: dict[str, float]) -> dict[str, Any]:
    return {
        "weights": candidate.weights_path and str(candidate.weights_path),
        "fork": str(candidate.metadata.fork),
        "fit": str(candidate.metadata.signature.fit),
        "flags": candidate.flags,
        **scores,
    }


def _get_result_key(candidate: Candidate, image_sizes: Collection[tuple[int, int]]) -> object:
    """Return a value that is equal for variants that give the same results at `image_sizes`."""
    if not isinstance(network := candidate.source, Network):
        return network
    signature = network.signature
    transforms = (signature.get_resize_transform(*size) for size in image_sizes)
    if all(axis.resized == axis.network for item in transforms for axis in (item.x, item.y)):
        signature = replace(signature, fit=ResizeMode.STRETCH, pad_value=0)
    # The key must not keep the arrays of every weights file in memory.
    layers = tuple(replace(layer, weights={}) for layer in network.layers)
    return layers, signature, network.sources.weights and network.sources.weights.sha256


def measure_candidate(
    candidate: Candidate,
    dataset: Dataset,
    settings: RunSettings,
    *,
    reference: bool = False,
    log_backend: bool = False,
) -> Measurement:
    """Run `candidate` on `dataset`. With `reference`, it runs in the NumPy reference."""
    with Detector(
        candidate.source,
        threshold=settings.threshold,
        nms=settings.nms,
        agnostic_nms=settings.agnostic_nms,
        device=settings.device,
        reference=reference,
    ) as detector:
        if log_backend and detector.backend.device_name == "CPU":
            log_cpu_backend(candidate.source, detector.backend.runtime_name)
        if dataset.signature.is_detector:
            evaluation = evaluate_detector(detector, dataset, settings.bit_depth)
            metrics = compute_metrics(evaluation, dataset.signature, settings.score)
            return Measurement(candidate, evaluation, metrics)
        predictions = evaluate_classifier(detector, dataset, settings.bit_depth)
    metrics = compute_classifier_metrics(predictions, dataset.signature)
    return Measurement(candidate, predictions, metrics)
