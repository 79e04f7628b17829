"""Times several ways of processing the same frames."""

import statistics
import time
from collections.abc import Callable, Sequence

_MIN_ROUND_COUNT = 3


def measure_frame_times(functions: Sequence[Callable[[], int]], seconds: float) -> list[float]:
    """Return the median milliseconds per frame of each function, which returns its frame count.

    The functions alternate for `seconds`, so that background load affects them equally.
    """
    rounds: list[list[float]] = []
    deadline = time.perf_counter() + seconds
    while len(rounds) < _MIN_ROUND_COUNT or time.perf_counter() < deadline:
        rounds.append([])
        for function in functions:
            start_time = time.perf_counter()
            frame_count = function()
            rounds[-1].append(1000 * (time.perf_counter() - start_time) / frame_count)
    return [statistics.median(times) for times in zip(*rounds, strict=True)]
