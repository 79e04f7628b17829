"""Calibrate a network: measure ranges, equalize channels, and select the INT8 layers."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from math import ceil, prod
from pathlib import Path

import numpy as np

from darknet2trt.compiler.graph import Graph, ops
from darknet2trt.compiler.onnxruntime_session import create_infer_function
from darknet2trt.compiler.pipeline import BuildConfig, build_graph
from darknet2trt.compiler.quantization.calibration_table import (
    Calibration,
    Fingerprint,
    Int8Layer,
    Sensitivity,
)
from darknet2trt.compiler.quantization.equalization import equalize_graph, plan_equalization
from darknet2trt.compiler.quantization.graph_analysis import (
    find_convolutions,
    find_nearest_upstream,
)
from darknet2trt.compiler.quantization.insert_qdq import quantize_graph
from darknet2trt.errors import CheckError, InputError, format_option, format_option_name
from darknet2trt.media.image.reader import read_image_or_error
from darknet2trt.media.prefetch import prefetch_map
from darknet2trt.model.layers import Array, Connected, Convolutional
from darknet2trt.model.network import Network
from darknet2trt.model.results import create_non_finite_error
from darknet2trt.reference.preprocess import require_image_input
from darknet2trt.workflows.calibration.data_loader import Sample, load_samples, subsample_evenly
from darknet2trt.workflows.calibration.evaluator import QuantizationEvaluator
from darknet2trt.workflows.calibration.precision_search import SearchResult, select_fallback_layers
from darknet2trt.workflows.calibration.sensitivity import measure_sensitivities

log = logging.getLogger(__name__)

MAX_IMAGE_COUNT = 512
_EVALUATION_FLOP_BUDGET = 4e12
_MAX_EVALUATION_BYTES = 1e9
_SENSITIVITY_FLOP_BUDGET = 4e12


def calibrate_network(
    network: Network, image_paths: Sequence[Path], budget: float, bit_depth: int | None = None
) -> Calibration:
    """Return an INT8 calibration whose agreement with FP32 is at least `1 - budget`.

    Uses at most MAX_IMAGE_COUNT of `image_paths`. Raises CheckError if no layer selection meets
    `budget`.
    """
    signature = network.signature
    require_image_input(signature)
    graph = build_graph(network, BuildConfig())
    candidate_indices, final_layer_indices = _split_layers(network, graph)
    image_paths = _filter_readable_images(subsample_evenly(image_paths, MAX_IMAGE_COUNT), bit_depth)
    sample_count = _compute_sample_count(network)

    log.info("Running FP32 on %d inputs", sample_count)
    samples = list(load_samples(image_paths, signature, sample_count, seed=0, bit_depth=bit_depth))
    evaluator = QuantizationEvaluator(network, graph, samples)
    range_sample_count = max(len(image_paths), sample_count)
    log.info("Measuring ranges on %d inputs", range_sample_count)
    range_samples = load_samples(
        image_paths, signature, range_sample_count, seed=1, bit_depth=bit_depth
    )
    channel_amax = _measure_input_amax(graph, candidate_indices, range_samples)
    equalized_layers, amax_by_layer = plan_equalization(graph, channel_amax)
    graph = equalize_graph(graph, equalized_layers)
    flops_by_layer = {
        layer_index: network.layers[layer_index].flops for layer_index in candidate_indices
    }

    def evaluate_layers(int8_layers: Sequence[int]) -> SearchResult:
        int8_flop_fraction = (
            sum(flops_by_layer[layer_index] for layer_index in int8_layers) / network.flops
        )
        int8_amax = {layer_index: amax_by_layer[layer_index] for layer_index in int8_layers}
        agreement = evaluator.measure_agreement(quantize_graph(graph, int8_amax))
        log.info(
            "With %.0f%% of FLOPs in INT8, %s is %.3f",
            100 * int8_flop_fraction,
            evaluator.metric,
            agreement,
        )
        return SearchResult(int8_layers, int8_flop_fraction, agreement)

    best_result, sensitivities = evaluate_layers(candidate_indices), {}
    if best_result.agreement < 1 - budget:
        log.info("Measuring the sensitivity of %d layers", len(candidate_indices))
        sensitivities = measure_sensitivities(
            graph,
            amax_by_layer,
            _select_sensitivity_inputs(network, samples, len(candidate_indices)),
        )
        best_result = select_fallback_layers(
            sensitivities, flops_by_layer, evaluate_layers, best_result, 1 - budget
        )
    if best_result.agreement < 1 - budget:
        raise CheckError(
            f"{format_option_name('budget')} is {budget:g}, so "
            f"{evaluator.metric} against FP32 must be "
            f"at least {1 - budget:g}, got {best_result.agreement:.3f} "
            "with only the least sensitive layer in INT8",
            f"increase {format_option('budget')}, or use {format_option('precision', 'fp16')}",
        )
    return Calibration(
        model=Fingerprint.from_network(network),
        images=len(image_paths),
        budget=budget,
        measure=evaluator.metric,
        agreement=best_result.agreement,
        trials=sample_count,
        int8_share=best_result.int8_flop_fraction,
        final_layers=tuple(final_layer_indices),
        sensitive_layers=tuple(
            layer_index
            for layer_index in candidate_indices
            if layer_index not in best_result.int8_layers
        ),
        sensitivities=tuple(Sensitivity(*entry) for entry in sensitivities.items()),
        int8_layers=tuple(
            Int8Layer(layer_index, amax_by_layer[layer_index])
            for layer_index in sorted(best_result.int8_layers)
        ),
        equalized_layers=equalized_layers,
    )


def _filter_readable_images(image_paths: Sequence[Path], bit_depth: int | None) -> list[Path]:
    decode_image = partial(read_image_or_error, bit_depth=bit_depth)
    results = zip(image_paths, prefetch_map(decode_image, image_paths), strict=True)
    read_errors = {path: result for path, result in results if isinstance(result, InputError)}
    if not (readable_paths := [path for path in image_paths if path not in read_errors]):
        raise read_errors[image_paths[0]]
    for error in read_errors.values():
        log.warning("excluded from the calibration: %s", error.cause, extra={"skipped": True})
    return readable_paths


def _split_layers(network: Network, graph: Graph) -> tuple[list[int], list[int]]:
    """Return the indices of the INT8 candidates, and of the final layers, which are never INT8."""
    trainable_indices = [
        layer_index
        for layer_index in sorted(find_convolutions(graph))
        if isinstance(network.layers[layer_index], Convolutional | Connected)
    ]
    final_nodes = find_nearest_upstream(
        graph.outputs.values(), lambda node: node.layer in trainable_indices
    )
    final_layer_indices = sorted({node.layer for node in final_nodes})
    if candidate_indices := [
        layer_index for layer_index in trainable_indices if layer_index not in final_layer_indices
    ]:
        return candidate_indices, final_layer_indices
    raise InputError(
        "INT8 requires a [convolutional] or [connected] layer before the final one, "
        "but the model has none",
        f"use {format_option('precision', 'fp16')}",
    )


def _compute_sample_count(network: Network) -> int:
    """Return the number of evaluation samples. They stay in memory and run in every search step."""
    budgeted_count = np.clip(_EVALUATION_FLOP_BUDGET / network.flops, 32, 256)
    return ceil(
        min(budgeted_count, _MAX_EVALUATION_BYTES / (4 * prod(network.signature.input_shape)))
    )


def _select_sensitivity_inputs(
    network: Network, samples: Sequence[Sample], layer_count: int
) -> list[Array]:
    input_count = min(
        ceil(_SENSITIVITY_FLOP_BUDGET / (network.flops * layer_count)), ceil(len(samples) / 32)
    )
    return [sample.tensor for sample in subsample_evenly(samples, input_count)]


def _measure_input_amax(
    graph: Graph, layer_indices: list[int], samples: Iterable[Sample]
) -> dict[int, ops.Values]:
    """Return the maximum absolute value in each input channel of the layers in `layer_indices`.

    Outliers are not clipped, because the rare large activations are those that signal an object.
    """
    convolutions = find_convolutions(graph)
    input_nodes = {
        str(layer_index): convolutions[layer_index].inputs[0] for layer_index in layer_indices
    }
    infer = create_infer_function(replace(graph, outputs=input_nodes))
    channel_amax: dict[int, ops.Values] = {
        layer_index: np.zeros(input_nodes[str(layer_index)].shape[0], np.float32)
        for layer_index in layer_indices
    }
    for sample_number, sample in enumerate(samples, start=1):
        for name, values in infer(sample.tensor).items():
            channels, amax = values.reshape(values.shape[1], -1), channel_amax[int(name)]
            np.maximum(amax, np.maximum(channels.max(1), -channels.min(1)), out=amax)
        log.debug("Measuring ranges: input %d", sample_number)
    if not all(np.isfinite(amax).all() for amax in channel_amax.values()):
        raise create_non_finite_error()
    return channel_amax
