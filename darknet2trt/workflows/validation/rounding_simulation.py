"""Simulate on the CPU the rounding error of a precision, for one model and one input."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from math import sqrt
from typing import NamedTuple, Protocol

import numpy as np

from darknet2trt.compiler.graph import Graph
from darknet2trt.compiler.onnxruntime_session import InferFunction, create_infer_function
from darknet2trt.model.layers import Array, Convolutional, Layer, Route
from darknet2trt.model.network import Network
from darknet2trt.reference.forward import (
    LayerResult,
    Outputs,
    compute_final_outputs,
    iter_layer_results,
    run_layer,
)
from darknet2trt.workflows.validation.tolerances import FLOAT_MARGIN, INT8_MARGIN

_INPUT_SCALE_STEP = 5e-4
"""On the order of FP16's error, which is enough to change INT8 rounding."""
_TENSOR_CORE_DEPTH = 16
"""The number of products that a tensor core sums before it rounds its accumulator."""
_XNOR_ERROR_ULPS = 4
"""A bound on the accumulated error of an xnor layer's input, in units in the last place."""
_MISH_SATURATION = 20
"""Above this value, mish(x) equals x in FP32."""
_CHUNK_SIZE = 2**15
"""The number of values to round at once, so that the intermediates stay in the CPU cache."""
_SUBNORMAL_OFFSET = 0.75
"""FP32 numbers near this value are 2**-24 apart, as FP16's subnormal numbers are."""


class FloatFormat(NamedTuple):
    """A floating-point format to simulate in FP32."""

    name: str
    dropped_bit_count: int
    """The number of FP32's mantissa bits that the format lacks."""


FP32 = FloatFormat("FP32", 2)  # not 0, because the error of a sum depends on its order
TF32 = FloatFormat("TF32", 13)
FP16 = FloatFormat("FP16", 13)


class Simulation(Protocol):
    """Produces correct results that have the rounding error of `precision`."""

    precision: str
    margin: float
    """The multiple of the simulated error that a correct runner may have."""

    def compute_outputs(self, images: Array, run_index: int) -> Outputs:
        """Return the outputs for `images`. Each `run_index` has different rounding errors."""

    def compute_layer_outputs(self, images: Array) -> list[Array]:
        """Return every layer's output from run 0 on `images`."""


class FloatSimulation:
    """The reference, with all weights and layer inputs rounded to `float_format`.

    Run 0 rounds the weights as a runtime does, so it reproduces their systematic error. The
    simulation shares no code with the compiler, so a compiler bug cannot raise its own limit.
    """

    margin = FLOAT_MARGIN

    def __init__(
        self, network: Network, float_format: FloatFormat, *, is_folded: bool = True
    ) -> None:
        """If `is_folded`, BatchNorm is folded into each convolution before rounding."""
        self.precision = float_format.name
        self._network = network
        self._format = float_format
        self._is_folded = is_folded

    def compute_outputs(self, images: Array, run_index: int) -> Outputs:
        return compute_final_outputs(self._network, self._iter_layer_outputs(images, run_index))

    def compute_layer_outputs(self, images: Array) -> list[Array]:
        return list(self._iter_layer_outputs(images, run_index=0))

    @cached_property
    def _first_run_network(self) -> Network:
        return self._round_weights(run_index=0)

    def _iter_layer_outputs(self, images: Array, run_index: int) -> Iterator[Array]:
        network = self._round_weights(run_index) if run_index else self._first_run_network
        run_rounded_layer = partial(self._run_rounded_layer, run_index)
        return (result.output for result in iter_layer_results(network, images, run_rounded_layer))

    def _round_weights(self, run_index: int) -> Network:
        def round_layer(layer: Layer) -> Layer:
            weights = {
                name: self._round_values(values, run_index)
                for name, values in layer.weights.items()
            }
            return replace(layer, weights=weights)

        layers = self._network.layers
        folded_layers = map(_fold_batchnorm, layers) if self._is_folded else layers
        return replace(self._network, layers=tuple(map(round_layer, folded_layers)))

    def _run_rounded_layer(self, run_index: int, layer: Layer, *inputs: Array) -> LayerResult:
        if isinstance(layer, Route):  # it only copies, and its consumers round its output
            return run_layer(layer, *inputs)
        if is_xnor_layer(layer) and run_index:
            # Sign flips are too rare to occur in a few runs, so flip every input that is near 0.
            (x,) = inputs
            max_error = _XNOR_ERROR_ULPS * 2.0 ** (self._format.dropped_bit_count - 23) * x.std()
            return run_layer(layer, np.where(np.abs(x) < max_error, -x, x))
        # Independent errors add in quadrature. A relative error in the inputs of a sum has the
        # same effect as one in its partial sums.
        error_factor = sqrt(2 + (_count_accumulations(layer) / 2 if self._format is FP16 else 0))
        rounded_inputs = (self._round_values(x, run_index, error_factor) for x in inputs)
        if self._format is not FP16 or layer.activation != "mish" or layer.blur:
            return run_layer(layer, *rounded_inputs)
        # An FP16 engine rounds 1 + exp(x), which loses most bits of exp(x) for a negative x.
        x = run_layer(replace(layer, activation="linear"), *rounded_inputs).output
        rounded_sum = self._round_values(1 + np.exp(np.minimum(x, _MISH_SATURATION)), run_index)
        return LayerResult(layer, x, x * np.tanh(np.log(rounded_sum)))

    def _round_values(self, values: Array, run_index: int, error_factor: float = 1) -> Array:
        """Round `values` with `error_factor` times the format's error."""
        grid_scale = 2 ** (run_index / np.pi % 1)  # in [1, 2), so that each run rounds differently
        splitter = np.float32(error_factor * 2**self._format.dropped_bit_count + 1)
        flat_values, rounded = values.ravel(), np.empty(values.size, np.float32)
        with np.errstate(all="ignore"):
            for start in range(0, values.size, _CHUNK_SIZE):
                x, y = (array[start : start + _CHUNK_SIZE] for array in (flat_values, rounded))
                x = x * np.float32(grid_scale) if run_index else x
                # Veltkamp's splitting. A cast would overflow in a layer that stays in FP32.
                np.multiply(x, splitter, out=y)
                y -= y - x
                if self._format is FP16:
                    y += _SUBNORMAL_OFFSET
                    y -= _SUBNORMAL_OFFSET
                if run_index:
                    y /= grid_scale
        return rounded.reshape(values.shape)


def is_xnor_layer(layer: Layer) -> bool:
    """Return True if `layer` uses only the signs of its inputs."""
    return isinstance(layer, Convolutional) and layer.xnor_border is not None


def _count_accumulations(layer: Layer) -> float:
    """Return how often a kernel with an FP16 accumulator rounds it for one output of `layer`."""
    if "kernel" not in layer.weights:
        return 0
    product_count = layer.flops / 2 / int(np.prod(layer.shape))
    is_depthwise = isinstance(layer, Convolutional) and layer.weights["kernel"].shape[1] == 1
    return product_count if is_depthwise else product_count / _TENSOR_CORE_DEPTH


def _fold_batchnorm(layer: Layer) -> Layer:
    if not isinstance(layer, Convolutional) or not layer.epsilon or layer.binary_kernel:
        return layer
    weights, epsilon = layer.weights, layer.epsilon
    gain = weights["scale"] / (
        np.sqrt(weights["variance"] + epsilon.under_root) + epsilon.after_root
    )
    folded_weights = {
        "kernel": weights["kernel"] * gain[:, None, None, None],
        "bias": weights["bias"] - weights["mean"] * gain,
    }
    return replace(layer, weights=folded_weights, epsilon=None)


class Int8Simulation:
    """The quantized graph in ONNX Runtime."""

    precision = "INT8"
    margin = INT8_MARGIN

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    @cached_property
    def _infer(self) -> InferFunction:
        return create_infer_function(self._graph)

    def compute_outputs(self, images: Array, run_index: int) -> Outputs:
        step_count = (run_index + 1) // 2 * (-1) ** run_index  # 0, -1, 1, -2, ...
        return self._infer(images * np.float32(1 + step_count * _INPUT_SCALE_STEP))

    def compute_layer_outputs(self, images: Array) -> list[Array]:
        outputs = create_infer_function(self._graph.mark_all_outputs())(images)
        return [outputs[str(layer_index)] for layer_index in sorted(self._graph.layer_outputs)]
