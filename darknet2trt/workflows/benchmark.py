"""Latency, throughput and profile measurements for `bench`. Times are in milliseconds."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from darknet2trt.model.image import Image
from darknet2trt.model.results import Result
from darknet2trt.runtime.detector import Detector
from darknet2trt.runtime.timing import measure_latencies, measure_time_per_frame

log = logging.getLogger(__name__)

_PROFILE_TIME_FRACTION = 0.1
_WARMUP_TIME_FRACTION = 0.2


@dataclass(frozen=True)
class BenchmarkResult:
    """The result of `run_benchmark`. The field names are the keys of `bench --json`."""

    device: str
    runtime: str
    detections: int
    latency_ms: dict[str, float]
    frames_per_second: float
    stages_ms: dict[str, float]
    layers_ms: dict[str, float]


def run_benchmark(
    detector: Detector[Result], image: Image, duration_seconds: float
) -> BenchmarkResult:
    """Measure latency and throughput on `image` for `duration_seconds` each.

    The backend is then profiled.
    """
    log.info("Measuring latency")
    latencies_ms = measure_latencies(lambda: detector(image), duration_seconds)
    log.info("Measuring throughput")
    ms_per_frame = measure_stream_time(detector, [image], duration_seconds)
    log.info("Profiling")
    backend = detector.backend
    profile = backend.measure_profile(
        image, detector.thresholds, _PROFILE_TIME_FRACTION * duration_seconds
    )
    return BenchmarkResult(
        device=backend.device_name,
        runtime=backend.runtime_name,
        detections=len(detector(image)),
        latency_ms={
            f"p{percentile}": float(np.percentile(latencies_ms, percentile))
            for percentile in (50, 90, 99)
        },
        frames_per_second=1000 / ms_per_frame,
        stages_ms=profile.stages,
        layers_ms=profile.layers,
    )


def measure_stream_time(
    detector: Detector[Result], frames: Sequence[Any], duration_seconds: float
) -> float:
    """Return the milliseconds per frame of `detector.stream`, measured after a warm-up."""
    # Inference requests are created lazily, and creating one can take longer than a short run.
    for _ in range(detector.backend.max_in_flight):
        measure_time_per_frame(detector.stream, frames, _WARMUP_TIME_FRACTION * duration_seconds)
    return measure_time_per_frame(detector.stream, frames, duration_seconds)
