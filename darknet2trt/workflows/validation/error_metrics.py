"""Error metrics for comparing two sets of outputs. No network runs here."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from darknet2trt.model.layers import Array, Region, Softmax
from darknet2trt.model.network import Network
from darknet2trt.reference.forward import Outputs
from darknet2trt.workflows.validation.tolerances import FP32_SIGMOID_ERROR

SCORE_OFFSET = 1e-5
"""Added to scores before the logarithm, because runtimes flush very small scores to 0."""

_MIN_NORM = 1e-6
_MAX_THRESHOLD_SCORE = 0.55
_MAX_THRESHOLD_CROSSING_FRACTION = 0.05


class TensorError(NamedTuple):
    """The relative error of a tensor, and the largest absolute difference of one element."""

    relative: float = 0.0
    largest: float = 0.0


Errors = Mapping[str, TensorError]
"""The error of each output, by name."""


def compute_max_errors(errors_by_run: Iterable[Errors]) -> dict[str, TensorError]:
    """Return the field-wise maximum of each output's errors in `errors_by_run`."""
    max_errors: dict[str, TensorError] = {}
    for errors in errors_by_run:
        for name, error in errors.items():
            max_errors[name] = TensorError(*map(max, error, max_errors.get(name, error)))
    return max_errors


def compute_l2_error(expected: Array, actual: Array) -> TensorError:
    """Return the relative L2 error of `actual`, or infinity if it is not finite."""
    with np.errstate(all="ignore"):
        difference = np.abs(actual.ravel().astype(float) - expected.ravel())
    if not np.isfinite(difference).all():
        return TensorError(np.inf, np.inf)
    scale = max(float(np.linalg.norm(expected.ravel().astype(float))), _MIN_NORM)
    return TensorError(float(np.linalg.norm(difference)) / scale, float(difference.max()))


def compute_log_error(
    expected: Array, actual: Array, sigmoid_error: float = FP32_SIGMOID_ERROR
) -> TensorError:
    """Return the RMS error of `log(score + SCORE_OFFSET)`, or infinity if it is not finite.

    Every score contributes equally, so an image without objects also reveals a wrong layer. The
    first `sigmoid_error` of each difference is not counted.
    """
    with np.errstate(all="ignore"):
        difference = np.abs(actual - expected)
        # This form of |log(a) - log(b)| also accepts the negative scores of a linear head.
        log_difference = np.log1p(
            np.maximum(difference - sigmoid_error, 0)
            / (np.minimum(np.abs(expected), np.abs(actual)) + SCORE_OFFSET)
        )
    if not np.isfinite(difference).all():
        return TensorError(np.inf, np.inf)
    return TensorError(float(np.sqrt(np.mean(log_difference**2))), float(difference.max()))


def is_score_output(network: Network, output_name: str) -> bool:
    """Return True if the output `output_name` of `network` holds probabilities."""
    if network.signature.is_detector:
        return output_name != "boxes"
    return isinstance(network.output_layer, Softmax)


def compute_output_errors(
    network: Network, expected: Outputs, actual: Outputs, sigmoid_error: float = FP32_SIGMOID_ERROR
) -> Errors:
    """Return the error of each output of one image."""
    actual = undo_threshold_crossings(network, expected, actual)

    def compute_error(name: str) -> TensorError:
        if is_score_output(network, name):
            return compute_log_error(expected[name], actual[name], sigmoid_error)
        if name == "boxes":
            # Sizes are exponentials, so one outlier far outside the image would dominate the norm.
            return compute_l2_error(expected[name].clip(-1, 2), actual[name].clip(-1, 2))
        return compute_l2_error(expected[name], actual[name])

    return {name: compute_error(name) for name in expected}


def undo_threshold_crossings(network: Network, expected: Outputs, actual: Outputs) -> Outputs:
    """Return `actual` with the expected scores for the few boxes that crossed a head's threshold.

    A class tree and `classfix=-1` set scores to 0 at probability 0.5, which rounding can cross.
    """
    if not any(
        isinstance(head, Region) and (head.tree or head.drops_low_objectness)
        for head in network.heads
    ):
        return actual
    scores = np.stack([expected["scores"], actual["scores"]])
    is_zero_in_one_run = (scores == 0).sum(0) == 1
    has_crossed = (is_zero_in_one_run & (scores.max(0) < _MAX_THRESHOLD_SCORE)).any(-1)
    if has_crossed.sum() > 1 + _MAX_THRESHOLD_CROSSING_FRACTION * len(has_crossed):
        return actual
    return {**actual, "scores": np.where(has_crossed[:, None], scores[0], scores[1])}


def are_finite(outputs: Outputs) -> bool:
    return all(np.isfinite(output).all() for output in outputs.values())
