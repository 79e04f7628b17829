"""Measures the wall-clock time of a call or a stream. All results are in milliseconds."""

import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

_MIN_SAMPLE_COUNT = 3
_WARM_UP_FRACTION = 0.2


def _iter_until_deadline(duration_seconds: float) -> Iterator[int]:
    """Yield 0, 1, 2, ... for `duration_seconds`, and at least `_MIN_SAMPLE_COUNT` times."""
    deadline = time.perf_counter() + duration_seconds
    iteration = 0
    while iteration < _MIN_SAMPLE_COUNT or time.perf_counter() < deadline:
        yield iteration
        iteration += 1


def measure_latencies(function: Callable[[], object], duration_seconds: float) -> list[float]:
    """Warm up, then call `function` repeatedly for `duration_seconds`. Return each latency."""
    function()  # the first call may compile kernels, which would consume the warm-up time
    for _ in _iter_until_deadline(_WARM_UP_FRACTION * duration_seconds):
        function()
    latencies_ms = []
    for _ in _iter_until_deadline(duration_seconds):
        start_time = time.perf_counter()
        function()
        latencies_ms.append(1000 * (time.perf_counter() - start_time))
    return latencies_ms


def measure_median_latency(function: Callable[[], object], duration_seconds: float) -> float:
    """Return the median of `measure_latencies`."""
    return statistics.median(measure_latencies(function, duration_seconds))


def measure_time_per_frame(
    stream: Callable[[Iterable[Any]], Iterable[object]],
    frames: Sequence[Any],
    duration_seconds: float,
) -> float:
    """Return the mean time per frame of `stream`, repeating `frames` for `duration_seconds`."""
    start_time = time.perf_counter()
    repeated_frames = (
        frames[iteration % len(frames)] for iteration in _iter_until_deadline(duration_seconds)
    )
    result_count = sum(1 for _ in stream(repeated_frames))
    return 1000 * (time.perf_counter() - start_time) / result_count
