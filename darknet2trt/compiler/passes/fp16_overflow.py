"""Find the layers that must stay in FP32 because they could overflow FP16."""

from dataclasses import replace
from math import gcd

import numpy as np

from darknet2trt.compiler.passes.convert_fp16 import FP16_MAX
from darknet2trt.model import layers
from darknet2trt.model.layers import Array, Layer, Shape
from darknet2trt.model.network import Network
from darknet2trt.reference.forward import LayerResult, iter_layer_results
from darknet2trt.reference.synthetic_inputs import create_synthetic_tensor

_SAFETY_FACTOR = 8
"""The factor by which activations on real images may exceed those on the synthetic input."""
_MAX_MAGNITUDE = FP16_MAX / _SAFETY_FACTOR
_SMALL_GRID_SIZE = 4


def find_fp32_only_layers(network: Network) -> set[int]:
    """Return the indices of the layers that always run in FP32, whatever their values."""
    return {layer.index for layer in network.layers if layer.requires_fp32}


def find_overflowing_layers(network: Network) -> set[int]:
    """Return the indices of the layers whose values approach FP16_MAX on a synthetic input.

    The consumers of such a layer's output are included.
    """
    if _passes_small_input_check(network):
        return set()
    large_intermediate_layers, large_output_layers = set(), set()
    for result in iter_layer_results(
        network, create_synthetic_tensor(network.signature.input_shape)
    ):
        if not _compute_amax(result.output) <= _MAX_MAGNITUDE:
            large_output_layers.add(result.layer.index)
        if not _compute_intermediate_amax(result) <= _MAX_MAGNITUDE:
            large_intermediate_layers.add(result.layer.index)
    consumer_layers = {
        layer.index for layer in network.layers if large_output_layers & {*layer.sources}
    }
    return large_intermediate_layers | large_output_layers | consumer_layers


def _passes_small_input_check(network: Network) -> bool:
    """Return True if all values are far below `_MAX_MAGNITUDE` on a small synthetic input.

    Magnitudes barely depend on the input size, so this fast check suffices for most networks.
    """
    channel_count, height, width = network.signature.input_shape
    spatial_sizes = [(height, width), *(layer.shape[1:] for layer in network.layers)]
    if any(len(sizes) != 2 for sizes in spatial_sizes):
        return False
    # The size of the coarsest grid, which divides every layer's height and width.
    row_count, column_count = (gcd(*sizes) for sizes in zip(*spatial_sizes, strict=True))
    if min(row_count, column_count) <= _SMALL_GRID_SIZE:
        return False

    def shrink_shape(shape: Shape) -> Shape:
        return (
            shape[0],
            shape[1] // row_count * _SMALL_GRID_SIZE,
            shape[2] // column_count * _SMALL_GRID_SIZE,
        )

    small_layers = tuple(
        replace(layer, shape=shrink_shape(layer.shape)) for layer in network.layers
    )
    small_input = create_synthetic_tensor(shrink_shape((channel_count, height, width)))
    try:
        return all(
            np.max([_compute_amax(result.output), _compute_intermediate_amax(result)])
            <= _MAX_MAGNITUDE / _SAFETY_FACTOR
            for result in iter_layer_results(replace(network, layers=small_layers), small_input)
        )
    except ValueError:  # a layer such as [local] supports only one input size
        return False


def _compute_intermediate_amax(result: LayerResult) -> float:
    intermediates = result.before_activation, _estimate_batchnorm_input(result.layer)
    return float(np.max([_compute_amax(values) for values in intermediates]))


def _estimate_batchnorm_input(layer: Layer) -> layers.Array:
    """Estimate the magnitude of BatchNorm's input from its running mean and variance."""
    if "mean" not in layer.weights:
        return np.zeros(1, np.float32)
    standard_deviation = np.sqrt(
        layer.weights["variance"].clip(0)
    )  # may be just below 0 from rounding
    magnitude: layers.Array = np.abs(layer.weights["mean"]) + standard_deviation
    return magnitude


def _compute_amax(values: Array) -> float:
    """Return the maximum absolute value, or NaN if `values` contains NaN."""
    return float(np.maximum(values.max(), -values.min()))
