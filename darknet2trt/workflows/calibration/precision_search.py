"""Search for the smallest set of layers that must fall back from INT8 to floating point.

Layers are ranked by descending squared error per FLOP, and each step excludes a prefix of that
ranking. Evaluating a step is expensive, so the search minimizes the number of steps.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

_FLOP_FRACTION_TOLERANCE = 0.05
"""Bisection stops when its bounds differ by at most this fraction of the network's FLOPs."""
_MAX_REMAINING_ERROR_FRACTION = 0.7
"""Each step leaves at most this fraction of the squared error. Noise would hide a smaller gain."""


class SearchResult(NamedTuple):
    """A selection of INT8 layers, and its measured agreement with FP32."""

    int8_layers: Sequence[int]
    int8_flop_fraction: float
    """The fraction of the network's FLOPs that are in `int8_layers`."""
    agreement: float


def select_fallback_layers(
    sensitivities: Mapping[int, float],
    flops_by_layer: Mapping[int, int],
    evaluate_layers: Callable[[Sequence[int]], SearchResult],
    all_int8_result: SearchResult,
    min_agreement: float,
) -> SearchResult:
    """Exclude sensitive layers from INT8 until the agreement reaches `min_agreement`.

    If it never does, return the last result, which has one INT8 layer.
    """
    # Squared errors are additive, so this order removes the most error for the fewest FLOPs.
    ranked_layers = sorted(
        sensitivities,
        key=lambda layer_index: -(sensitivities[layer_index] ** 2) / flops_by_layer[layer_index],
    )
    squared_errors = [sensitivities[layer_index] ** 2 for layer_index in ranked_layers]

    def count_fallback_layers(result: SearchResult) -> int:
        return len(ranked_layers) - len(result.int8_layers)

    # Extrapolate until a result reaches min_agreement.
    failing_result = latest_result = all_int8_result
    while latest_result.agreement < min_agreement:
        if len(latest_result.int8_layers) <= 1:
            return latest_result
        failing_result = latest_result
        # Assume that 1 - agreement is proportional to the error.
        remaining_fraction = min(
            ((1 - min_agreement) / (1 - failing_result.agreement)) ** 2,
            _MAX_REMAINING_ERROR_FRACTION,
        )
        fallback_count = _increase_fallback_count(
            squared_errors, count_fallback_layers(failing_result), remaining_fraction
        )
        latest_result = evaluate_layers(ranked_layers[fallback_count:])

    # The last step may have excluded more layers than necessary, so bisect it.
    passing_result = latest_result
    while (
        count_fallback_layers(passing_result) - count_fallback_layers(failing_result) > 1
        and failing_result.int8_flop_fraction - passing_result.int8_flop_fraction
        > _FLOP_FRACTION_TOLERANCE
    ):
        midpoint_result = evaluate_layers(
            ranked_layers[
                (count_fallback_layers(failing_result) + count_fallback_layers(passing_result))
                // 2 :
            ]
        )
        if midpoint_result.agreement >= min_agreement:
            passing_result = midpoint_result
        else:
            failing_result = midpoint_result
    return passing_result


def _increase_fallback_count(
    squared_errors: Sequence[float], fallback_count: int, remaining_fraction: float
) -> int:
    """Return the fallback count that leaves `remaining_fraction` of the current squared error.

    The result is greater than `fallback_count`, and leaves at least one layer in INT8.
    """
    max_squared_error = remaining_fraction * sum(squared_errors[fallback_count:])
    fallback_count += 1
    while (
        fallback_count < len(squared_errors) - 1
        and sum(squared_errors[fallback_count:]) > max_squared_error
    ):
        fallback_count += 1
    return fallback_count
