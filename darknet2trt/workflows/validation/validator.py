"""Run a Runner and the reference on the same inputs, and locate the first divergence."""

import logging
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

import numpy as np

from darknet2trt.model.image import Image
from darknet2trt.model.network import Network
from darknet2trt.model.results import Detections, Result
from darknet2trt.options import DEFAULT_NMS, Precision
from darknet2trt.reference.forward import Outputs, compute_final_outputs, get_image_outputs
from darknet2trt.reference.postprocess import postprocess_outputs
from darknet2trt.workflows.validation.baseline import Baseline, iter_baselines
from darknet2trt.workflows.validation.detection_matching import (
    Agreement,
    compare_detections,
    find_unmatched_detections,
)
from darknet2trt.workflows.validation.error_metrics import (
    Errors,
    are_finite,
    compute_output_errors,
    is_score_output,
    undo_threshold_crossings,
)
from darknet2trt.workflows.validation.layerwise import iter_layer_errors
from darknet2trt.workflows.validation.precision_model import create_precision_model
from darknet2trt.workflows.validation.report import ValidationReport
from darknet2trt.workflows.validation.rounding_simulation import is_xnor_layer
from darknet2trt.workflows.validation.runners import Runner
from darknet2trt.workflows.validation.tolerances import FP32_TOLERANCE

log = logging.getLogger(__name__)

_KERNEL_SCORE_TOLERANCE = 1e-3


class Comparison(NamedTuple):
    """The comparison of the outputs for one input. See ValidationReport for the fields."""

    errors: Errors
    limits: Errors
    limit_ratios: dict[str, float]
    rounding: Errors
    detections: Agreement

    @property
    def passed(self) -> bool:
        return max(self.limit_ratios.values()) <= 1 and not self.detections.differ


def validate_runner(
    network: Network,
    runner: Runner,
    images: Iterable[Image] | None = None,
    *,
    max_inputs: int | None = None,
) -> ValidationReport:
    """Compare `runner` with the reference on `images`, or on synthetic inputs if it is None."""
    log.info("Comparing with the reference")
    precision_model = create_precision_model(network, runner.config, is_engine=runner.is_engine)
    baselines = iter_baselines(network, precision_model, images)
    return compare_with_baselines(runner, islice(baselines, max_inputs))


def compare_with_baselines(runner: Runner, baselines: Iterable[Baseline]) -> ValidationReport:
    """Run `runner` on the input of each of `baselines`, and compare the outputs and the layers."""
    report = ValidationReport()
    for baseline in baselines:
        network, is_first_failure = baseline.network, report.outputs_match
        report.inputs += 1
        report.precision = baseline.precision_model.simulations[0].precision
        log.debug("Comparing with the reference on input %d", report.inputs)
        actual = get_image_outputs(runner.run(baseline.tensor))
        comparison = compare_outputs(baseline, actual)
        if (is_first_failure and not comparison.passed) or (
            report.inputs == 1 and _requires_layer_check(network, runner)
        ):
            _check_layers(report, baseline, runner)
        _add_comparison(report, comparison)
        report.kernels_agree &= _verify_kernels(baseline, runner, actual)
    return report


def compare_outputs(baseline: Baseline, actual: Outputs) -> Comparison:
    """Compare `actual` with `baseline`, and add simulated runs while the comparison fails."""
    network, errors = baseline.network, baseline.compute_errors(actual)
    while True:
        limits = baseline.limits
        limit_ratios = {
            name: max(
                error.relative / limits[name].relative,
                error.largest / limits[name].largest if is_score_output(network, name) else 0,
            )
            for name, error in errors.items()
        }
        detections = _compare_detections(baseline, actual, limits)
        comparison = Comparison(errors, limits, limit_ratios, baseline.rounding, detections)
        if comparison.passed or baseline.is_simulation_complete:
            return comparison
        baseline.add_simulated_run()


def _requires_layer_check(network: Network, runner: Runner) -> bool:
    """Return True if the layers are checked even though the outputs match.

    For an engine, the check needs a second build, so it runs only if the limits are very wide.
    """
    is_int8 = runner.config.precision is Precision.INT8
    return not runner.is_engine or is_int8 or any(map(is_xnor_layer, network.layers))


def _check_layers(report: ValidationReport, baseline: Baseline, runner: Runner) -> None:
    """Record the first wrong layer or decoded output in `report`."""
    log.info("Checking each layer")
    network, min_limit = baseline.network, baseline.precision_model.tolerance.layer
    debug_outputs = runner.run_layerwise(baseline.tensor)
    layer_outputs = [debug_outputs[str(layer.index)] for layer in network.layers]
    decoded_outputs = get_image_outputs(compute_final_outputs(network, layer_outputs))
    layer_errors = iter_layer_errors(network, baseline.tensor, layer_outputs)
    for layer, errors in zip(network.layers, layer_errors, strict=True):
        # The first comparison usually avoids the simulation that `layer_limits` runs.
        if errors.max() > min_limit and (errors > baseline.layer_limits[layer.index]).any():
            report.divergence = layer, float(errors.max())
            return
    # Decoding runs in FP32, but an engine may fuse it with the rounding of the preceding layer.
    decoding_limit = min_limit if runner.is_engine else FP32_TOLERANCE.layer
    decoding_errors = compute_output_errors(
        network, decoded_outputs, get_image_outputs(debug_outputs)
    )
    report.wrong_decoding = next(
        (name for name, error in decoding_errors.items() if error.relative > decoding_limit), None
    )


def _add_comparison(report: ValidationReport, comparison: Comparison) -> None:
    report.detections += comparison.detections
    for name, ratio in comparison.limit_ratios.items():
        if ratio >= report.limit_ratios.get(name, 0):
            report.limit_ratios[name] = ratio
            report.errors[name] = comparison.errors[name]
            report.limits[name] = comparison.limits[name]
            report.rounding[name] = comparison.rounding[name]


def _compare_detections(baseline: Baseline, actual: Outputs, limits: Errors) -> Agreement:
    image, expected, signature = baseline.image, baseline.expected, baseline.network.signature
    if image is None or not are_finite(actual):
        return Agreement()
    actual = undo_threshold_crossings(baseline.network, expected, actual)
    expected_result, actual_result = (
        _compute_result(baseline, image, outputs) for outputs in (expected, actual)
    )
    if not (isinstance(expected_result, Detections) and isinstance(actual_result, Detections)):
        return Agreement()
    transform = signature.get_resize_transform(image.shape[1], image.shape[0])
    return compare_detections(
        (expected_result, expected), (actual_result, actual), transform, limits
    )


def _compute_result(baseline: Baseline, image: Image, outputs: Outputs) -> Result:
    signature = baseline.network.signature
    transform = signature.get_resize_transform(image.shape[1], image.shape[0])
    return postprocess_outputs(outputs, signature, transform, baseline.threshold, DEFAULT_NMS)


def _verify_kernels(baseline: Baseline, runner: Runner, actual: Outputs) -> bool:
    if (image := baseline.image) is None or not are_finite(actual):
        return True
    if (kernel_result := runner.run_kernels(image, baseline.threshold)) is None:
        return True
    expected_result = _compute_result(baseline, image, actual)
    if isinstance(expected_result, Detections) and isinstance(kernel_result, Detections):
        return not any(
            find_unmatched_detections(expected_result, kernel_result, _KERNEL_SCORE_TOLERANCE)
        )
    return np.allclose(
        expected_result.confidence, kernel_result.confidence, atol=_KERNEL_SCORE_TOLERANCE
    )
