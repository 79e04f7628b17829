"""Benchmarks JPEG decoding, and INT8 calibration on a large JPEG."""

import io
import os
import re
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import PIL.Image

from benchmarks.models import CONFIGS
from benchmarks.processes import CLI_COMMAND, measure_median_cost
from benchmarks.results import Row
from darknet2trt import read_image

SMALL_SIZE, LARGE_SIZE = (640, 480), (4000, 3000)
_DECODING_TARGET = 0.87  # at most 15% slower
_CALIBRATION_TARGET = 0.5  # at most twice as long
_STRAY_BYTES_VARIANT = ", with a webcam's stray bytes"


def benchmark_jpeg_decoding(directory: Path, seconds: float) -> Iterator[Row]:
    """Time `read_image` against OpenCV on baseline, progressive and webcam JPEGs."""
    jpeg_path = directory / "photo.jpg"
    for image_size in (SMALL_SIZE, LARGE_SIZE):
        for variant, jpeg_bytes in _encode_jpeg_variants(_create_photo(image_size)).items():
            jpeg_path.write_bytes(jpeg_bytes)
            with _suppress_libjpeg_warnings():
                np.testing.assert_allclose(
                    read_image(jpeg_path), _read_image_with_opencv(jpeg_path), atol=2
                )
                median_times_ms = _measure_interleaved_times(
                    partial(read_image, jpeg_path),
                    partial(_read_image_with_opencv, jpeg_path),
                    seconds,
                )
            title = f"Read a {image_size[0]}x{image_size[1]} JPEG{variant}, against OpenCV"
            # A JPEG with stray bytes is decoded twice, strictly and then leniently.
            target = None if variant == _STRAY_BYTES_VARIANT else _DECODING_TARGET
            yield Row(title, *median_times_ms, target)


def benchmark_calibration(directory: Path, seconds: float) -> Iterator[Row]:
    """Time INT8 calibration on a `LARGE_SIZE` image against a `SMALL_SIZE` image."""

    def measure_calibration_time(image_size: tuple[int, int]) -> float:
        _create_photo(image_size).save(directory / "photo.jpg", quality=90)
        calibration_arguments = "--precision", "int8", "--calibrate", directory / "photo.jpg"
        output_arguments = "--format", "onnx", "-o", directory / "shapes.onnx"
        command = (
            *CLI_COMMAND,
            "export",
            CONFIGS / "shapes.cfg",
            *calibration_arguments,
            *output_arguments,
        )
        return measure_median_cost(*command, run_count=3).seconds

    title = "INT8 calibration on one 4000x3000 photo, against 640x480"
    yield Row(
        title,
        measure_calibration_time(LARGE_SIZE),
        measure_calibration_time(SMALL_SIZE),
        _CALIBRATION_TARGET,
        "s",
    )


def _encode_jpeg_variants(source_image: PIL.Image.Image) -> dict[str, bytes]:
    def encode_jpeg(**encoder_options: object) -> bytes:
        source_image.save(buffer := io.BytesIO(), "JPEG", quality=90, **encoder_options)
        return buffer.getvalue()

    webcam_jpeg = encode_jpeg(subsampling="4:2:2", restart_marker_blocks=10)
    return {
        "": encode_jpeg(),
        ", progressive": encode_jpeg(progressive=True),
        _STRAY_BYTES_VARIANT: re.sub(rb"(?=\xff[\xd0-\xd7])", b"stray", webcam_jpeg),
    }


def _create_photo(image_size: tuple[int, int]) -> PIL.Image.Image:
    """Return the demo image with added sensor noise, which dominates the decoding time."""
    pixels = np.asarray(PIL.Image.open(CONFIGS / "shapes.jpg").resize(image_size))
    noise = np.random.default_rng(0).integers(-6, 7, (*pixels.shape[:2], 1), np.int16)
    return PIL.Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8))


def _read_image_with_opencv(path: Path) -> np.ndarray:
    """Decode `path` with OpenCV, after reading its header as the pixel limit requires."""
    jpeg_bytes = path.read_bytes()
    PIL.Image.open(io.BytesIO(jpeg_bytes))
    bgr_image = cv2.imdecode(np.frombuffer(jpeg_bytes, np.uint8), cv2.IMREAD_COLOR)
    return cv2.cvtColor(bgr_image, cv2.COLOR_BGR2RGB, bgr_image)


@contextmanager
def _suppress_libjpeg_warnings() -> Iterator[None]:
    """Discard standard error, so that OpenCV's warnings about stray bytes are not timed."""
    saved_stderr = os.dup(2)
    with Path(os.devnull).open("wb") as devnull:
        os.dup2(devnull.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved_stderr, 2)
        os.close(saved_stderr)


def _measure_interleaved_times(
    function: Callable[[], object], baseline_function: Callable[[], object], seconds: float
) -> list[float]:
    """Return each function's median time in milliseconds.

    The calls alternate, so that background load affects both equally.
    """
    durations_by_function: dict[Callable[[], object], list[float]] = {
        function: [],
        baseline_function: [],
    }
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        for timed_function, durations in durations_by_function.items():
            start_time = time.perf_counter()
            timed_function()
            durations.append(1000 * (time.perf_counter() - start_time))
    return [statistics.median(durations) for durations in durations_by_function.values()]
