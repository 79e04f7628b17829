"""Benchmarks a Detector on the CPU against OpenCV 4's DNN module, the common alternative."""

import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np

import darknet2trt
from benchmarks.cpu import save_tuned_model
from benchmarks.models import create_scene
from benchmarks.results import Row
from darknet2trt.runtime.timing import measure_median_latency

_ROUND_COUNT = 3

# OpenCV 5 has no Darknet importer, so OpenCV 4 runs in a subprocess.
_OPENCV_SCRIPT = """
import sys, cv2, numpy
from darknet2trt.runtime.timing import measure_median_latency
cfg, weights, frame, width, height, seconds = sys.argv[1:]
model, image = cv2.dnn.DetectionModel(cfg, weights), numpy.load(frame)
model.setInputParams(1 / 255, (int(width), int(height)), swapRB=True)
print(measure_median_latency(lambda: model.detect(image, 0.25, 0.45), float(seconds)))
"""


def _prepare_models(
    directory: Path, input_sizes: dict[str, int], trained_model_names: list[str]
) -> dict[str, Path]:
    cfg_paths = {}
    if data_directory := os.environ.get("DARKNET2TRT_TEST_DATA"):
        cfg_paths = {
            name: Path(data_directory, "darknet/models", name, "model.cfg")
            for name in trained_model_names
        }
    for name, input_size in input_sizes.items():
        save_tuned_model(name, input_size, directory)
        cfg_paths[f"{name}-{input_size}"] = directory / f"{name}.cfg"
    return cfg_paths


def _prepare_primary_models(directory: Path) -> dict[str, Path]:
    input_sizes = {"yolov4-tiny": 416, "yolov2": 416, "yolov4": 608}
    return _prepare_models(directory, input_sizes, ["yolo-fastest-1.1"])


def _compare_with_opencv(
    cfg_paths: dict[str, Path], directory: Path, seconds: float, target: float | None
) -> Iterator[Row]:
    install_arguments = ["pip", "install", "--quiet", "--no-deps", "--target", directory / "opencv"]
    subprocess.run(
        [sys.executable, "-m", *install_arguments, "opencv-python-headless==4.12.*"], check=True
    )
    python_path = os.pathsep.join([str(directory / "opencv"), *sys.path])
    frame = create_scene()
    np.save(directory / "frame.npy", frame[:, :, ::-1])
    for name, cfg_path in cfg_paths.items():
        detector = darknet2trt.Detector(darknet2trt.load(cfg_path, fit="stretch"))
        input_size = detector.signature.width, detector.signature.height
        arguments = (
            cfg_path,
            cfg_path.with_suffix(".weights"),
            directory / "frame.npy",
            *input_size,
            seconds,
        )
        command = [sys.executable, "-c", _OPENCV_SCRIPT, *map(str, arguments)]
        latencies_ms, baseline_latencies_ms = [], []
        for _ in range(_ROUND_COUNT):
            latencies_ms.append(measure_median_latency(partial(detector, frame), seconds))
            output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": python_path})
            baseline_latencies_ms.append(float(output))
        yield Row(
            f"CPU, {name}",
            statistics.median(latencies_ms),
            statistics.median(baseline_latencies_ms),
            target,
        )


def benchmark_opencv(directory: Path, seconds: float) -> Iterator[Row]:
    """Time the primary models against OpenCV, and add their geometric mean."""
    rows = list(
        _compare_with_opencv(_prepare_primary_models(directory), directory, seconds, target=1.3)
    )
    yield from rows
    mean_ms = statistics.geometric_mean(row.value for row in rows)
    baseline_mean_ms = statistics.geometric_mean(row.baseline for row in rows)
    yield Row("CPU, their geometric mean", mean_ms, baseline_mean_ms, 2)


def benchmark_opencv_secondary_models(directory: Path, seconds: float) -> Iterator[Row]:
    """Time models and input sizes that the code was not tuned for."""
    input_sizes = {"yolov3-tiny": 608, "yolov3": 320, "yolov2-tiny": 416}
    trained_model_names = [
        "mobilenetv2-yolov3-nano-coco",
        "yolo-lite-voc",
        "yoloface-500k",
        "yoloface-50k",
    ]
    return _compare_with_opencv(
        _prepare_models(directory, input_sizes, trained_model_names),
        directory,
        seconds,
        target=None,
    )


@contextmanager
def _saturate_cpu_cores() -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(os.cpu_count() or 1):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"]))
            stack.callback(process.kill)
        yield


def benchmark_cpu_contention(directory: Path, seconds: float) -> Iterator[Row]:
    """Time the default thread count against one thread, while other processes load every core.

    Threads that spin-wait slow down severely when they share cores.
    """
    frame = create_scene()
    for name, cfg_path in _prepare_primary_models(directory).items():
        detectors = darknet2trt.Detector(cfg_path), darknet2trt.Detector(cfg_path, threads=1)
        with _saturate_cpu_cores():
            default_ms, single_thread_ms = (
                measure_median_latency(partial(detector, frame), seconds) for detector in detectors
            )
        title = f"CPU with every core busy, {name}, against one thread"
        yield Row(title, default_ms / single_thread_ms, target=1.5, unit="times")
