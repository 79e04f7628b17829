"""Infer, without a GPU, how close the errors measured on a GPU are to the validation limits."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

import darknet2trt
from benchmarks.models import CONFIGS
from benchmarks.results import Row
from darknet2trt.compiler.pipeline import BuildConfig
from darknet2trt.model.network import Network
from darknet2trt.options import Precision
from darknet2trt.reference.forward import (
    compute_final_outputs,
    compute_layer_outputs,
    get_image_outputs,
    run_layer,
)
from darknet2trt.workflows.validation.baseline import Baseline, iter_baselines
from darknet2trt.workflows.validation.precision_model import create_precision_model
from darknet2trt.workflows.validation.validator import compare_outputs

# The largest relative L2 errors of head tensors, with TensorRT-RTX 1.6 on an H100.
TRAINED_HEAD_ERRORS = {Precision.FP32: 0.0015, Precision.FP16: 0.003}
RANDOM_WEIGHTS_HEAD_ERROR = 0.007
_RANDOM_WEIGHTS_MODELS = "yolov2", "yolov3", "yolov4"
MAX_UNREFINED_RATIO = 0.5
"""Above this ratio, a correct file's limit is taken from all simulated runs, as on a failure."""


def compute_noise_limit_ratio(baseline: Baseline, head_error: float) -> float:
    """Return the highest ratio of error to limit if each head's input has the error `head_error`.

    The noise enters before the last convolution, as nearly all of an engine's rounding error does.
    """
    network, generator = baseline.network, np.random.default_rng(0)
    outputs = compute_layer_outputs(network, baseline.tensor)
    for head in network.heads:
        convolution = network.layers[head.sources[0]]
        features, expected = outputs[convolution.sources[0]], outputs[convolution.index]
        noisy_features = features * (1 + generator.standard_normal(features.shape, np.float32))
        noise = run_layer(convolution, noisy_features).output - expected
        noise *= head_error * np.linalg.norm(expected) / np.linalg.norm(noise)
        outputs[head.index] = run_layer(head, expected + noise).output
    actual = get_image_outputs(compute_final_outputs(network, outputs))
    while True:
        limit_ratio = max(compare_outputs(baseline, actual).limit_ratios.values())
        if limit_ratio <= MAX_UNREFINED_RATIO or baseline.is_simulation_complete:
            return limit_ratio
        baseline.add_simulated_run()


def _measure_model(
    name: str, network: Network, precision: Precision, head_error: float, images: Sequence[Path]
) -> Row:
    precision_model = create_precision_model(network, BuildConfig(precision), is_engine=True)
    baselines = chain(
        iter_baselines(network, precision_model),
        iter_baselines(network, precision_model, map(darknet2trt.read_image, images)),
    )
    limit_ratio = max(compute_noise_limit_ratio(baseline, head_error) for baseline in baselines)
    title = f"{precision.name} head error of {head_error:g} injected into {name}"
    return Row(title, 100 * limit_ratio, target=100, unit="% of limit")


def measure_margins(cfg_paths: Sequence[Path], image_paths: Sequence[Path]) -> Iterator[Row]:
    """Yield rows for the trained detectors in `cfg_paths`, and for models with random weights."""
    for cfg_path in cfg_paths:
        if (network := darknet2trt.load(cfg_path)).signature.is_detector:
            for precision, error in TRAINED_HEAD_ERRORS.items():
                yield _measure_model(cfg_path.parent.name, network, precision, error, image_paths)
    for name in _RANDOM_WEIGHTS_MODELS:
        network = darknet2trt.load(CONFIGS / f"{name}.cfg", random_weights=True, size="256x256")
        yield _measure_model(name, network, Precision.FP16, RANDOM_WEIGHTS_HEAD_ERROR, [])
