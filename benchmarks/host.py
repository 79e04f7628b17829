"""Benchmarks the host code alone, with a device that takes no time. These are not GPU figures."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np

import darknet2trt
from benchmarks.host_backend import BATCH_SIZE, create_classic_loop, create_null_detector
from benchmarks.host_run import benchmark_run
from benchmarks.host_timing import measure_frame_times
from benchmarks.models import CONFIGS, CROWDED_OBJECT_COUNT, DEFAULT_OBJECT_COUNT
from benchmarks.results import Row

_STREAM_TARGETS = {(1280, 720): 4, (1920, 1080): 2.5, (3840, 2160): 1.5, (640, 480): None}
_PINNED_TARGET = 40


def benchmark_host(directory: Path, seconds: float) -> Iterator[Row]:
    """Time `Detector.stream` and `run` on YOLOv4-tiny-416, per frame."""
    model = darknet2trt.load(CONFIGS / "yolov4-tiny.cfg", random_weights=True, fit="stretch")
    yield from _benchmark_stream(model, seconds)
    yield from benchmark_run(model, directory, seconds)


def _benchmark_stream(model: darknet2trt.Model, seconds: float) -> Iterator[Row]:
    def compare_with_classic_loop(
        frames: Sequence[np.ndarray], object_count: int, *, is_pinned: bool = False
    ) -> list[float]:
        detector = create_null_detector(model, object_count)
        classic_loop, inputs = create_classic_loop(model, object_count), frames
        if is_pinned:
            inputs = [detector.pinned_frame(*frame.shape[:2]) for frame in frames]
        frame_count = BATCH_SIZE * (64 if is_pinned else 4)

        def run_stream() -> int:
            # An iterator may reuse one buffer, so each frame is copied unless `copy` is False.
            results = detector.stream(islice(cycle(inputs), frame_count), copy=not is_pinned)
            assert len(deque(results, maxlen=1)[0]) == object_count
            return frame_count

        def run_classic_loop() -> int:
            return len([classic_loop(frame) for frame in frames])

        return measure_frame_times([run_stream, run_classic_loop], seconds)

    compare = partial(compare_with_classic_loop, object_count=DEFAULT_OBJECT_COUNT)
    for (width, height), target in _STREAM_TARGETS.items():
        title = f"Host time, `stream`, {width}x{height}, against the classic loop"
        yield Row(title, *compare(_create_frames(width, height)), target)
    frames, title = _create_frames(1280, 720), "Host time, `stream`, pinned 1280x720"
    yield Row(
        f"{title}, against the classic loop", *compare(frames, is_pinned=True), _PINNED_TARGET
    )
    yield Row(
        f"{title}, {CROWDED_OBJECT_COUNT} objects, against the classic loop",
        *compare(frames, object_count=CROWDED_OBJECT_COUNT, is_pinned=True),
    )


def _create_frames(width: int, height: int) -> list[np.ndarray]:
    """Return a batch of frames in separate buffers, so that they do not all fit in a CPU cache."""
    frame = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    return [frame.copy() for _ in range(BATCH_SIZE)]
