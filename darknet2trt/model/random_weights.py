"""Seeded random weights, scaled so that activations stay in range even in deep networks."""

from collections.abc import Sequence
from itertools import islice
from math import prod, sqrt

import numpy as np

from darknet2trt.model.layers import (
    AnchoredHead,
    Array,
    Deconvolutional,
    Dropout,
    Layer,
    Local,
    Shape,
    Shortcut,
    yolor,
)
from darknet2trt.model.weights import ArraySource

_UNIT_MEAN_ARRAYS = ("scale", "variance", "mix", "values")
_OBJECTNESS_BIAS = -4.0
_RESIDUAL_GAIN = 0.1


def create_random_arrays(layers: Sequence[Layer]) -> ArraySource:
    """Return an ArraySource that generates deterministic random weights for `layers`."""
    generator = np.random.default_rng(0)

    def sample_uniform(shape: Shape, mean: float, half_range: float) -> Array:
        values = generator.random(shape, np.float32)
        values *= 2 * half_range
        values += mean - half_range
        return values

    def create_array(layer: Layer, array_name: str, shape: Shape) -> Array:
        later_layers = islice(layers, layer.index + 1, None)
        next_layer = next((later for later in later_layers if not isinstance(later, Dropout)), None)
        if array_name == "kernel":
            gain = 1 if layer.activation in ("linear", "logistic") else sqrt(2)
            gain *= _RESIDUAL_GAIN if isinstance(next_layer, Shortcut) else 1
            return sample_uniform(shape, 0, gain * sqrt(3 / _compute_fan_in(layer, shape)))
        if isinstance(layer, yolor.ImplicitAdd):
            return sample_uniform(shape, layer.initial_value, 0.2)
        values = sample_uniform(shape, 1 if array_name in _UNIT_MEAN_ARRAYS else 0, 0.2)
        if array_name == "bias" and isinstance(next_layer, AnchoredHead):
            # As in a trained network, most cells must have low objectness.
            fields = values.reshape(
                len(next_layer.anchors), next_layer.box_field_count + 1 + next_layer.class_count, -1
            )
            fields[:, next_layer.box_field_count] = _OBJECTNESS_BIAS
        return values

    return create_array


def _compute_fan_in(layer: Layer, kernel_shape: Shape) -> int:
    if isinstance(layer, Local):
        return layer.patch_size
    return prod(kernel_shape) // kernel_shape[1 if isinstance(layer, Deconvolutional) else 0]
