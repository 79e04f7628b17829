"""The `run` rows of the `host` group: `run` on a null device, against decoding alone."""

import os
import shutil
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import darknet2trt
from benchmarks import host_media
from benchmarks.host_backend import BATCH_SIZE, create_null_detector
from benchmarks.host_timing import measure_frame_times
from benchmarks.models import DEFAULT_OBJECT_COUNT
from benchmarks.results import Row
from darknet2trt.cli.model_argument import OpenedModel
from darknet2trt.cli.run_output import process_sources
from darknet2trt.media.capture_options import DEFAULT_CAPTURE_OPTIONS
from darknet2trt.media.sources import StreamTimeouts, find_sources
from darknet2trt.parallel import get_core_count
from darknet2trt.workflows.inference import OutputPaths

_JPEG_TARGET, _VIDEO_TARGET, _SAVE_TARGET = 0.91, 0.87, 0.8  # 10%, 15% and 25% slower
_SUBMIT_TARGET_MS = 0.03
_SMALL_VIDEO_COUNT = 8
# The title, frame size, frame count for each core, codec and pixel format.
_OTHER_VIDEOS = (
    ("4K H.264", (3840, 2160), 45, "libx264", "yuv420p"),
    ("1080p H.265", (1920, 1080), 90, "libx265", "yuv420p"),
    ("10-bit 1080p H.265", (1920, 1080), 60, "libx265", "yuv420p10le"),
    ("720p Motion JPEG", (1280, 720), 90, "mjpeg", "yuvj422p"),
)


class _RunCommand:
    """Runs `run --json -` without its startup, and discards the standard output."""

    def __init__(self, model: darknet2trt.Model, paths: Sequence[Path], save: Path | None = None):
        self._model = OpenedModel(create_null_detector(model, DEFAULT_OBJECT_COUNT), [], model)
        self._sources = find_sources(map(str, paths))
        self._outputs = OutputPaths(annotated_directory=save)
        self.submit_times_ms: list[float] = []
        """The CPU time per frame of the thread that submits batches, in each call."""

    def __call__(self, frame_count: int) -> int:
        launch_times = self._model.detector.backend.loaded_engine.launch_times
        launch_times.clear()
        for directory in self._outputs.directories:
            shutil.rmtree(directory, ignore_errors=True)
        with Path(os.devnull).open("w") as null_file, redirect_stdout(null_file):
            skipped_count = process_sources(
                self._model,
                self._sources,
                self._outputs,
                StreamTimeouts(),
                prints_json=True,
                latest=False,
                gpu_decode=False,
                bit_depth=None,
                capture_options=DEFAULT_CAPTURE_OPTIONS,
            )
        assert (skipped_count, len(launch_times)) == (0, -(-frame_count // BATCH_SIZE))
        seconds_per_batch = (launch_times[-1] - launch_times[0]) / (len(launch_times) - 1)
        self.submit_times_ms.append(1000 * seconds_per_batch / BATCH_SIZE)
        return frame_count


def benchmark_run(model: darknet2trt.Model, directory: Path, seconds: float) -> Iterator[Row]:
    """Time `run` on JPEGs and videos. The inputs grow with the cores, so that each run is long."""
    scale = min(get_core_count(), 8)

    def compare(
        title: str,
        paths: Sequence[Path],
        run_baseline: Callable[[], int],
        target: float | None = None,
        save: Path | None = None,
    ) -> Iterator[Row]:
        run_command, frame_count = _RunCommand(model, paths, save), run_baseline()
        times_ms = measure_frame_times([partial(run_command, frame_count), run_baseline], seconds)
        option, baseline = ("--save", "decoding and encoding") if save else ("--json", "decoding")
        title = f"`run {option}`, {title}"
        yield Row(f"Host time, {title}, against {baseline} alone", *times_ms, target)
        if target:
            submit_time_ms = statistics.median(run_command.submit_times_ms)
            yield Row(f"Submitting thread, {title}", submit_time_ms, target=_SUBMIT_TARGET_MS)

    for title, size, file_count, target in (
        ("720p JPEGs", (1280, 720), 400, _JPEG_TARGET),
        ("320x240 JPEGs", (320, 240), 800, None),
        ("12-megapixel JPEGs", (4000, 3000), 16, None),
    ):
        paths = host_media.write_jpegs(directory / title, size, file_count * scale)
        yield from compare(title, paths, partial(host_media.decode_jpegs, paths), target)

    def write_video(name: str, size: tuple[int, int], frame_count: int, *encoding: str) -> Path:
        path = directory / f"{name}.mkv"
        return host_media.write_video(path, size, frame_count * scale, *encoding)

    h264 = "libx264", "yuv420p"
    paths = [write_video("long", (1920, 1080), 300, *h264)]
    yield from compare(
        "1080p H.264", paths, partial(host_media.decode_videos, paths), _VIDEO_TARGET
    )
    paths = [write_video("short", (1920, 1080), 90, *h264)]
    transcode = partial(host_media.transcode_video, paths[0], directory / "transcoded.mp4")
    yield from compare("1080p H.264", paths, transcode, _SAVE_TARGET, directory / "annotated")
    small_video_path = write_video("small", (640, 360), 90, *h264)
    paths = [
        Path(shutil.copy(small_video_path, directory / f"{index}.mkv"))
        for index in range(_SMALL_VIDEO_COUNT)
    ]
    title = f"{_SMALL_VIDEO_COUNT} videos of 360p H.264"
    yield from compare(title, paths, partial(host_media.decode_videos, paths))
    for title, *video_format in _OTHER_VIDEOS:
        paths = [write_video(title, *video_format)]
        yield from compare(title, paths, partial(host_media.decode_videos, paths))
