"""Measure how often `validate` fails a faulty file, and how close a correct file is to failing."""

import multiprocessing
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple
from unittest import mock

import numpy as np

import darknet2trt
from benchmarks.gpu_error_margin import MAX_UNREFINED_RATIO, measure_margins
from benchmarks.models import CONFIGS
from benchmarks.results import Row
from darknet2trt.compiler.metadata import create_metadata
from darknet2trt.compiler.onnx_file import serialize_onnx
from darknet2trt.compiler.pipeline import BuildConfig
from darknet2trt.engine.cuda import get_device_count
from darknet2trt.model.layers import Convolutional
from darknet2trt.model.network import Network
from darknet2trt.options import Batch, Precision
from darknet2trt.parallel import get_core_count
from darknet2trt.reference.forward import get_image_outputs
from darknet2trt.runtime.cuda_backend import open_engine
from darknet2trt.workflows.build import BUILD_INPUT_COUNT, build_engine
from darknet2trt.workflows.calibration.calibrator import calibrate_network
from darknet2trt.workflows.validation.baseline import Baseline, iter_baselines
from darknet2trt.workflows.validation.precision_model import create_precision_model
from darknet2trt.workflows.validation.runners import EngineRunner, OnnxFileRunner, Runner
from darknet2trt.workflows.validation.validator import compare_outputs, compare_with_baselines

FAULT_SCALE = 1.1
FAULT_STRIDE = 3
"""Every third convolution is scaled: over 100 in the third-party models."""
MAX_MISSED_PERCENT = 5
_FAULTS_PER_ENGINE_TASK = 5
_INT8_BUDGET = 0.5
"""Far above the default, so that most layers are quantized."""


class Task(NamedTuple):
    """The files of one model, runtime and precision that one process checks."""

    cfg_path: Path
    is_engine: bool
    precision: Precision
    layer_indices: Sequence[int] = ()
    """Each index gives one faulty file. If there is none, the correct file is checked."""

    @property
    def model_name(self) -> str:
        return self.cfg_path.parent.name if self.cfg_path.stem == "model" else self.cfg_path.stem


class Outcome(NamedTuple):
    """The result for one file."""

    passed: bool
    limit_ratios: list[float]
    """For each input, the highest ratio of an output's error to its limit."""


def scale_convolution(network: Network, layer_index: int) -> Network:
    """Return `network` with one convolution's folded kernel and bias scaled by `FAULT_SCALE`."""
    layers = list(network.layers)
    weights = dict(layers[layer_index].weights)
    for name in ("scale" if "scale" in weights else "kernel", "bias"):
        weights[name] = weights[name] * np.float32(FAULT_SCALE)
    layers[layer_index] = replace(layers[layer_index], weights=weights)
    return replace(network, layers=tuple(layers))


def run_task(task: Task, image_paths: Sequence[Path], directory: Path) -> list[Outcome]:
    """Check the files of `task`. A correct file is also checked on `image_paths`."""
    network, config = _load_model(task.cfg_path), BuildConfig(task.precision)
    if task.precision is Precision.INT8:
        calibration = calibrate_network(network, list(image_paths), _INT8_BUDGET, None)
        config = replace(config, calibration=calibration)

    def create_runner(converted_network: Network) -> Runner:
        if task.is_engine:
            engine_path = directory / f"{os.getpid()}.engine"
            build_engine(converted_network, engine_path, config, Batch(), validate=False)
            return EngineRunner(network, *open_engine(engine_path, 0))
        onnx_bytes = serialize_onnx(converted_network, config, Batch())
        metadata = create_metadata(network, config, Batch())
        return OnnxFileRunner(network, onnx_bytes, metadata, task.model_name)

    precision_model = create_precision_model(network, config, is_engine=task.is_engine)
    baselines = list(iter_baselines(network, precision_model))
    if task.layer_indices:
        faulty_networks = (scale_convolution(network, index) for index in task.layer_indices)
        return [_check_faulty_file(create_runner(faulty), baselines) for faulty in faulty_networks]
    if not network.sources.random_weights:
        baselines += iter_baselines(
            network, precision_model, map(darknet2trt.read_image, image_paths)
        )
    return [_check_correct_file(create_runner(network), baselines)]


def _load_model(cfg_path: Path) -> Network:
    return darknet2trt.load(cfg_path, random_weights=not cfg_path.with_suffix(".weights").exists())


def _compute_limit_ratio(runner: Runner, baseline: Baseline) -> float:
    actual = get_image_outputs(runner.run(baseline.tensor))
    return max(compare_outputs(baseline, actual).limit_ratios.values())


def _check_correct_file(runner: Runner, baselines: Sequence[Baseline]) -> Outcome:
    for baseline in baselines:
        while (
            not baseline.network.sources.random_weights  # these networks are too slow to simulate
            and not baseline.is_simulation_complete
            and _compute_limit_ratio(runner, baseline) > MAX_UNREFINED_RATIO
        ):
            baseline.add_simulated_run()
    passed = compare_with_baselines(runner, baselines).passed
    return Outcome(passed, [_compute_limit_ratio(runner, baseline) for baseline in baselines])


def _check_faulty_file(runner: Runner, baselines: Sequence[Baseline]) -> Outcome:
    limit_ratios = [_compute_limit_ratio(runner, baseline) for baseline in baselines]
    if runner.is_engine or max(limit_ratios) > 1:  # an engine's debug build is not the file
        return Outcome(max(limit_ratios) <= 1, limit_ratios)
    return Outcome(compare_with_baselines(runner, baselines).passed, limit_ratios)


def _create_fault_tasks(cfg_path: Path, is_engine: bool, precision: Precision) -> list[Task]:
    layers = _load_model(cfg_path).layers
    indices = [layer.index for layer in layers if isinstance(layer, Convolutional)][::FAULT_STRIDE]
    chunk_size = _FAULTS_PER_ENGINE_TASK if is_engine else len(indices)
    return [
        Task(cfg_path, is_engine, precision, indices[start : start + chunk_size])
        for start in range(0, len(indices), chunk_size)
    ]


def _measure_runtime(
    pool: Executor, cfg_paths: list[Path], image_paths: list[Path], directory: Path, is_engine: bool
) -> Iterator[Row]:
    """Yield the rows for engines or for ONNX files of the trained models `cfg_paths`."""
    kind = "engine" if is_engine else "ONNX"
    precisions = [Precision.FP16, Precision.FP32, *([] if is_engine else [Precision.INT8])]
    correct_paths = sorted({*CONFIGS.glob("*.cfg"), *cfg_paths}) if is_engine else cfg_paths
    # An FP32 engine has lower limits than an FP16 engine, so its faults are easier to detect.
    fault_precisions = [Precision.FP16] if is_engine else precisions
    tasks = [Task(path, is_engine, precision) for path in correct_paths for precision in precisions]
    for path in cfg_paths:
        for precision in fault_precisions:
            tasks += _create_fault_tasks(path, is_engine, precision)
    futures = [(task, pool.submit(run_task, task, image_paths, directory)) for task in tasks]

    false_alarm_count, limit_ratios = 0, []
    for task, future in futures:
        if not task.layer_indices:
            (outcome,) = future.result()
            false_alarm_count += not outcome.passed
            limit_ratios.append(100 * max(outcome.limit_ratios))
            title = f"Correct {task.precision.name} {kind}, {task.model_name}: error"
            yield Row(
                title + ("" if outcome.passed else " (FAILED)"), limit_ratios[-1], unit="% of limit"
            )
    yield Row(
        f"Correct {kind} files: worst error", max(limit_ratios), target=100, unit="% of limit"
    )
    title = f"Correct {kind} files that fail, of {len(limit_ratios)}"
    yield Row(title, false_alarm_count, target=1 / 2, unit="files")
    for precision in fault_precisions:
        outcomes = [
            outcome
            for task, future in futures
            if task.layer_indices and task.precision is precision
            for outcome in future.result()
        ]
        title = f"Faulty {precision.name} {kind} files that pass, of {len(outcomes)}"
        missed_percent = 100 * fmean(outcome.passed for outcome in outcomes)
        yield Row(title, missed_percent, target=MAX_MISSED_PERCENT, unit="%")
        for command, input_count in ("validate", None), ("build", BUILD_INPUT_COUNT):
            missed_percent = 100 * fmean(
                max(outcome.limit_ratios[:input_count]) <= 1 for outcome in outcomes
            )
            yield Row(f"{title}, by outputs on the inputs of `{command}`", missed_percent, unit="%")


def benchmark_validation(directory: Path, _seconds: float) -> Iterator[Row]:
    """Check engines, if there is a GPU, then ONNX files, and then injected GPU errors.

    The models are the third-party trained models or, if they are unavailable, the demo model.
    """
    cfg_paths, image_paths = [CONFIGS / "shapes.cfg"], [CONFIGS / "shapes.jpg"]
    if data_directory := os.environ.get("DARKNET2TRT_TEST_DATA"):
        cfg_paths = sorted(Path(data_directory).glob("darknet/models/*/model.cfg"))
        image_paths = sorted(Path(data_directory).glob("darknet/images/*"))
    with (
        mock.patch.dict(os.environ, OPENBLAS_NUM_THREADS="1"),  # there is one process per core
        ProcessPoolExecutor(get_core_count(), multiprocessing.get_context("spawn")) as pool,
    ):
        if get_device_count():
            yield from _measure_runtime(pool, cfg_paths, image_paths, directory, is_engine=True)
        yield from _measure_runtime(pool, cfg_paths, image_paths, directory, is_engine=False)
    yield from measure_margins(cfg_paths, image_paths)
