"""Benchmarks that need a GPU. All use FP16 and, unless stated otherwise, 1280x720 frames."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np

import darknet2trt
from benchmarks import baselines
from benchmarks.equivalence import check_same_boxes
from benchmarks.models import (
    CONFIGS,
    CROWDED_OBJECT_COUNT,
    DEFAULT_OBJECT_COUNT,
    create_scene,
    create_tuned_model,
)
from benchmarks.processes import CLI_COMMAND, measure_cost
from benchmarks.results import Row
from benchmarks.workload import Workload
from darknet2trt.compiler.graph import Graph
from darknet2trt.compiler.pipeline import BuildConfig, build_graph
from darknet2trt.options import DEFAULT_NMS, Precision, Rewrite
from darknet2trt.runtime.backend import Thresholds
from darknet2trt.runtime.cuda_profiler import measure_gpu_time
from darknet2trt.runtime.timing import measure_median_latency
from darknet2trt.workflows.benchmark import measure_stream_time

# The cfg, its size, and the targets for latency, pinned latency and throughput.
PRIMARY_MODELS = (
    (CONFIGS / "yolov4.cfg", 608, 2.7, 3.3, 6),
    (CONFIGS / "yolov2.cfg", 608, 3.5, 5, 10),
    (CONFIGS / "yolov4-tiny.cfg", 416, 3.5, 5, 10),
)
ENGINE_TARGETS = {
    "yolov4": 1.5,
    "yolov2": 1.15,
    "yolov3": 1.15,
    "yolov4-tiny": 1.15,
    "yolov5s": 1.15,
}
PUBLISHED_ENGINE_TARGETS = {
    "alexeyab/yolov7.cfg": 1.15,
    "community/yolo-fastest/yolo-fastest-1.1.cfg": 1,
    "pjreddie/resnet50.cfg": 1,
}
YOLOV4 = CONFIGS / "yolov4.cfg"
JPEG_COUNT = 2000
LARGE_BATCH_SIZE = 16

_WARM_START_SCRIPT = """
import sys, time, numpy
from darknet2trt import Detector
start = time.perf_counter()
Detector(sys.argv[1])(numpy.zeros((720, 1280, 3), numpy.uint8))
print(time.perf_counter() - start)
"""


def _create_detector_and_baseline(
    model: darknet2trt.Model, engine_path: Path, batch_size: int = 1
) -> tuple[darknet2trt.Detector, baselines.ClassicLoop]:
    """Return a Detector and the classic loop, after checking that their boxes match."""
    detector = darknet2trt.Detector(model.build(engine_path, batch=batch_size, check=False).path)
    baseline_loop = baselines.ClassicLoop(model, baselines.create_baseline_infer_function(model))
    check_same_boxes(detector, baseline_loop)
    return detector, baseline_loop


def _convert_to_bgr(frame: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(frame, cv2.COLOR_RGB2BGR)


def _create_named_model(
    workload: Workload, cfg_path: Path, input_size: int, object_count: int = DEFAULT_OBJECT_COUNT
) -> tuple[str, darknet2trt.Model]:
    """Return the model's name in the table, and the tuned model."""
    cfg_path, input_size = workload.select_network(cfg_path, input_size)
    return f"{cfg_path.stem}-{input_size}", create_tuned_model(cfg_path, input_size, object_count)


def benchmark_latency(directory: Path, seconds: float, workload: Workload) -> Iterator[Row]:
    """Time one frame, from pageable and from pinned memory, against the classic loop."""
    frame = create_scene()
    for cfg_path, input_size, pageable_target, pinned_target, _ in PRIMARY_MODELS:
        if not workload.includes_model(cfg_path):
            continue
        model_name, model = _create_named_model(workload, cfg_path, input_size)
        detector, baseline_loop = _create_detector_and_baseline(model, directory / "model.engine")
        baseline_time = measure_median_latency(
            partial(baseline_loop, _convert_to_bgr(frame)), seconds
        )
        pinned_frame = detector.pinned_frame(*frame.shape[:2])
        pinned_frame[:] = frame
        for metric_name, image, target in (
            ("Latency", frame, pageable_target),
            ("Pinned latency", pinned_frame, pinned_target),
        ):
            measured_time = measure_median_latency(partial(detector, image), seconds)
            yield Row(
                f"{metric_name}, {model_name}",
                measured_time,
                baseline_time,
                workload.select_target(target),
            )


def benchmark_throughput(directory: Path, seconds: float, workload: Workload) -> Iterator[Row]:
    """Time `Detector.stream` against the classic loop, and against the engine alone."""
    frame, batch_size = create_scene(), workload.limit_count(LARGE_BATCH_SIZE)
    for cfg_path, input_size, _, _, target in PRIMARY_MODELS:
        if not workload.includes_model(cfg_path):
            continue
        model_name, model = _create_named_model(workload, cfg_path, input_size)
        detector, baseline_loop = _create_detector_and_baseline(
            model, directory / "model.engine", batch_size
        )
        baseline_time = measure_median_latency(
            partial(baseline_loop, _convert_to_bgr(frame)), seconds
        )
        with detector:
            measured_time = measure_stream_time(
                detector, [frame.copy() for _ in range(batch_size)], seconds
            )
            context = detector.backend.loaded_engine.create_context(batch_size)
            engine_time = measure_gpu_time(context, context.enqueue, seconds) / batch_size
        yield Row(
            f"Stream, {model_name}, batch {batch_size}",
            measured_time,
            baseline_time,
            workload.select_target(target),
        )
        engine_ratio_target = 0.9 if cfg_path == YOLOV4 else None
        yield Row(
            "The same, against the engine alone",
            measured_time,
            engine_time,
            workload.select_target(engine_ratio_target),
        )


def benchmark_jpeg_directory(directory: Path, seconds: float, workload: Workload) -> Iterator[Row]:
    """Time `run` on a directory of JPEGs, including startup, against the classic loop."""
    (jpeg_directory := directory / "jpegs").mkdir()
    frame, image_count = _convert_to_bgr(create_scene()), workload.limit_count(JPEG_COUNT)
    for index in range(image_count):
        cv2.imwrite(str(jpeg_directory / f"{index:04}.jpg"), np.roll(frame, index % 8, axis=1))
    model_name, model = _create_named_model(workload, YOLOV4, 608)
    detector, baseline_loop = _create_detector_and_baseline(
        model, engine_path := directory / "model.engine", workload.limit_count(8)
    )
    detector.close()
    start_time = time.perf_counter()
    for path in sorted(jpeg_directory.iterdir()):
        baseline_loop(cv2.imread(str(path)))
    baseline_time = time.perf_counter() - start_time
    # A warm-up run fills the kernel caches.
    measure_cost(*CLI_COMMAND, "run", engine_path, jpeg_directory / "0000.jpg")
    measured_time = measure_cost(
        *CLI_COMMAND, "run", engine_path, jpeg_directory, "--json", "-"
    ).seconds
    title = f"`run` on {image_count:,} JPEGs, {model_name}, with its start"
    yield Row(title, measured_time, baseline_time, workload.select_target(6), "s")


def _measure_engine_time(graph: Graph, batch_size: int, seconds: float) -> float:
    context = baselines.create_execution_context(graph, batch_size)
    context(np.random.default_rng(0).random((1, *graph.input.shape), np.float32))
    return measure_gpu_time(context, context.enqueue, seconds)


def _iter_engine_models(workload: Workload) -> Iterator[tuple[str, darknet2trt.Model, float]]:
    targets = {
        CONFIGS / f"{model_name}.cfg": target for model_name, target in ENGINE_TARGETS.items()
    }
    if data_directory := os.environ.get("DARKNET2TRT_TEST_DATA"):
        targets |= {
            Path(data_directory, "darknet/cfg", cfg_path): target
            for cfg_path, target in PUBLISHED_ENGINE_TARGETS.items()
        }
    for requested_cfg_path in filter(workload.includes_model, targets):
        cfg_path, _ = workload.select_network(requested_cfg_path)
        model = darknet2trt.load(cfg_path, random_weights=True)
        yield f"{cfg_path.stem}-{model.signature.width}", model, targets[requested_cfg_path]


def benchmark_engines(directory: Path, seconds: float, workload: Workload) -> Iterator[Row]:
    """Time the optimized engine against one that only has BatchNorm folded."""
    for model_name, model, target in _iter_engine_models(workload):
        plain_graph = baselines.convert_model_graph_to_fp16(
            baselines.build_plain_graph(model), model
        )
        graphs = build_graph(model, BuildConfig(Precision.FP16)), plain_graph
        for batch_size in (1, workload.limit_count(LARGE_BATCH_SIZE)):
            measured_time, baseline_time = (
                _measure_engine_time(graph, batch_size, seconds) for graph in graphs
            )
            yield Row(
                f"Engine alone, {model_name}, batch {batch_size}",
                measured_time,
                baseline_time,
                workload.select_target(target),
            )


def _get_topology(graph: Graph) -> list[object]:
    """Return each node's shape and input indices, which do not depend on the weights."""
    node_indices = {node: index for index, node in enumerate(graph.get_sorted_nodes())}
    return [
        (node.shape, [node_indices[input_node] for input_node in node.inputs])
        for node in node_indices
    ]


def benchmark_rewrites(directory: Path, seconds: float, workload: Workload) -> Iterator[Row]:
    """Time each optional rewrite against the default engine."""
    batch_sizes = 1, workload.limit_count(LARGE_BATCH_SIZE)
    for model_name, model, _ in _iter_engine_models(workload):
        default_graph = build_graph(model, BuildConfig(Precision.FP16))
        default_times = {
            batch_size: _measure_engine_time(default_graph, batch_size, seconds)
            for batch_size in batch_sizes
        }
        for rewrite in Rewrite:
            graph = build_graph(model, BuildConfig(Precision.FP16, rewrites=(rewrite,)))
            if _get_topology(graph) != _get_topology(default_graph):
                for batch_size, baseline_time in default_times.items():
                    measured_time = _measure_engine_time(graph, batch_size, seconds)
                    yield Row(
                        f"{rewrite}, {model_name}, batch {batch_size}", measured_time, baseline_time
                    )


def benchmark_kernels(directory: Path, seconds: float, workload: Workload) -> Iterator[Row]:
    """Time the preprocessing and NMS kernels, and startup with warm caches."""
    model_name, model = _create_named_model(workload, YOLOV4, 608)
    engine_path = model.build(directory / "model.engine", check=False).path
    with darknet2trt.Detector(engine_path) as detector:
        for threshold, target_ms in ((0.25, 0.1), (0.001, 1)):
            thresholds = Thresholds(threshold, DEFAULT_NMS)
            stage_times = detector.backend.measure_profile(
                create_scene(), thresholds, seconds / 4
            ).stages
            measured_time = stage_times["fit"] + stage_times["threshold, NMS and download"]
            title = f"Resize and NMS kernels, {model_name}, threshold {threshold}"
            yield Row(title, measured_time, target=workload.select_target(target_ms))
    warm_start_output = subprocess.check_output(
        [sys.executable, "-c", _WARM_START_SCRIPT, engine_path]
    )
    yield Row(
        f"Second start, {model_name}",
        float(warm_start_output),
        target=workload.select_target(1),
        unit="s",
    )


def benchmark_secondary_workloads(
    directory: Path, seconds: float, workload: Workload
) -> Iterator[Row]:
    """Time input sizes and scenes that the code was not tuned for."""
    for input_size, object_count, frame, title_suffix in (
        (608, CROWDED_OBJECT_COUNT, create_scene(), f", {CROWDED_OBJECT_COUNT} objects"),
        (1280, DEFAULT_OBJECT_COUNT, create_scene(), ""),
        (608, DEFAULT_OBJECT_COUNT, create_scene(2160, 3840), ", 4K frames"),
    ):
        model_name, model = _create_named_model(workload, YOLOV4, input_size, object_count)
        detector, baseline_loop = _create_detector_and_baseline(model, directory / "model.engine")
        measured_time = measure_median_latency(partial(detector, frame), seconds)
        baseline_time = measure_median_latency(
            partial(baseline_loop, _convert_to_bgr(frame)), seconds
        )
        yield Row(f"Latency, {model_name}{title_suffix}", measured_time, baseline_time)
