"""Emit a Graph into a strongly typed TensorRT network definition."""

from collections.abc import Callable
from functools import singledispatchmethod
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from darknet2trt.compiler.graph import Graph, Node, ops
from darknet2trt.options import Batch

Tensor = Any
"""An ITensor. TensorRT's bindings carry no type information."""

_ACTIVATION_NAMES = {"leaky": "LEAKY_RELU"}
_ELEMENTWISE_NAMES = {"add": "SUM", "mul": "PROD"}
_REDUCTION_NAMES = {"mean": "AVG"}


class RejectedError(Exception):
    """TensorRT rejected a node. The reason is in TensorRT's log."""


class NetworkEmitter:
    """Adds a Graph's nodes to the INetworkDefinition `definition`.

    Keep the emitter alive until the build ends: it owns the arrays and plugins that `definition`
    references.
    """

    node: Node

    def __init__(
        self,
        trt: ModuleType,
        definition: Any,
        batch: Batch,
        create_plugin: Callable[[int, int, int], Any],
    ) -> None:
        self.trt = trt
        self.definition = definition
        self.batch = batch
        self.create_plugin = create_plugin
        self._referenced_objects: list[object] = []

    def write(self, graph: Graph) -> None:
        """Add every node of `graph` to the definition, and mark the graph's outputs."""
        tensors: dict[Node, Tensor] = {}
        for node in graph.get_sorted_nodes():
            self.node = node
            tensors[node] = self.emit(node.op, *(tensors[input_node] for input_node in node.inputs))
            self._check_shape(tensors[node])
        for name, node in graph.outputs.items():
            # A tensor has only one name, but may be the input or several outputs: name a copy.
            output = self.add_tensor("identity", tensors[node])
            output.name = name
            self.definition.mark_output(output)

    def _check_shape(self, tensor: Tensor) -> None:
        shape = tensor.shape
        if shape.__len__() < 0 or tuple(shape)[1:] != self.node.shape:  # len() rejects -1
            raise RejectedError(f"{type(self.node.op).__name__} in layer {self.node.layer}")

    def add_layer(self, kind: str, *arguments: Any, **attributes: Any) -> Any:
        """Call the definition's `add_<kind>`, set `attributes` on the layer, and return it."""
        layer = getattr(self.definition, f"add_{kind}")(*arguments)
        if layer is None:
            raise RejectedError(f"{kind} in layer {self.node.layer}")
        layer.name = f"layer{self.node.layer}/{kind}_{self.definition.num_layers}"
        for name, value in attributes.items():
            setattr(layer, name, value)
        return layer

    def add_tensor(self, kind: str, *arguments: Any, **attributes: Any) -> Tensor:
        """Call `add_layer`, and return the layer's output tensor."""
        return self.add_layer(kind, *arguments, **attributes).get_output(0)

    @property
    def dtype(self) -> Any:
        return getattr(self.trt, self.node.dtype)

    def create_weights(self, values: ArrayLike | None, dtype: str | None = None) -> Any:
        """Wrap `values` in a `Weights` object. None gives empty weights."""
        if values is None:
            return self.trt.Weights(self.dtype)
        array = np.ascontiguousarray(values, dtype or self.node.dtype)
        self._referenced_objects.append(array)
        return self.trt.Weights(array)

    def add_constant(self, values: ArrayLike, dtype: str | None = None) -> Tensor:
        """Add a constant layer. `dtype` defaults to the current node's dtype."""
        return self.add_tensor("constant", np.shape(values), self.create_weights(values, dtype))

    def add_qdq(self, x: Tensor, scales: ArrayLike, **axis: int) -> Tensor:
        """Add a quantize and dequantize pair on `x`."""
        scale = self.add_constant(scales)
        quantized = self.add_tensor("quantize", x, scale, self.trt.int8, **axis)
        return self.add_tensor("dequantize", quantized, scale, self.dtype, **axis)

    @staticmethod
    def compute_axis_mask(*axes: int) -> int:
        """Return TensorRT's bit mask for the graph axes `axes`. Bit 0 is the batch axis."""
        return sum(2 << axis for axis in axes)

    @singledispatchmethod
    def emit(self, op: ops.Op, *inputs: Tensor) -> Tensor:
        """Add the TensorRT layers for `op`, and return the output tensor."""
        raise NotImplementedError(type(op))

    @emit.register
    def _emit_input(self, op: ops.Input) -> Tensor:
        shape = self.batch.fixed_size or -1, *self.node.shape
        return self.definition.add_input(op.name, self.dtype, shape)

    @emit.register
    def _emit_constant(self, op: ops.Constant) -> Tensor:
        return self.add_constant(op.values[None])

    @emit.register
    def _emit_conv(self, op: ops.Conv, x: Tensor) -> Tensor:
        quantized_kernel = None
        if op.scales is not None:
            quantized_kernel = self.add_qdq(self.add_constant(op.kernel), op.scales, axis=0)
        layer = self.add_layer(
            "convolution_nd",
            x,
            len(op.kernel),
            op.kernel.shape[2:],
            self.create_weights(op.kernel if quantized_kernel is None else None),
            self.create_weights(op.bias),
            stride_nd=op.stride,
            pre_padding=(op.before, op.before),
            post_padding=(op.after, op.after),
            dilation_nd=(op.dilation, op.dilation),
            num_groups=op.groups,
        )
        if quantized_kernel is not None:
            layer.set_input(1, quantized_kernel)
        return layer.get_output(0)

    @emit.register
    def _emit_deconv(self, op: ops.Deconv, x: Tensor) -> Tensor:
        return self.add_tensor(
            "deconvolution_nd",
            x,
            op.kernel.shape[1],
            op.kernel.shape[2:],
            self.create_weights(op.kernel),
            self.create_weights(op.bias),
            stride_nd=(op.stride, op.stride),
            padding_nd=(op.padding, op.padding),
        )

    @emit.register
    def _emit_maxpool(self, op: ops.MaxPool, x: Tensor) -> Tensor:
        return self.add_tensor(
            "pooling_nd",
            x,
            self.trt.PoolingType.MAX,
            (op.size, op.size),
            stride_nd=op.stride,
            pre_padding=(op.before, op.before),
            post_padding=(op.after, op.after),
        )

    @emit.register
    def _emit_scale(self, op: ops.Scale, x: Tensor) -> Tensor:
        # `power` must be empty: an array of ones gives NaN.
        shift, scale, power = map(self.create_weights, (op.shift, op.scale, None))
        return self.add_tensor("scale_nd", x, self.trt.ScaleMode.CHANNEL, shift, scale, power, 1)

    @emit.register
    def _emit_activation(self, op: ops.Activation, x: Tensor) -> Tensor:
        kind = getattr(self.trt.ActivationType, _ACTIVATION_NAMES.get(op.kind, op.kind.upper()))
        return self.add_tensor("activation", x, kind, alpha=op.alpha, beta=op.beta)

    @emit.register
    def _emit_unary(self, op: ops.Unary, x: Tensor) -> Tensor:
        return self.add_tensor("unary", x, getattr(self.trt.UnaryOperation, op.kind.upper()))

    @emit.register
    def _emit_binary(self, op: ops.Binary, a: Tensor, b: Tensor) -> Tensor:
        kind = getattr(
            self.trt.ElementWiseOperation, _ELEMENTWISE_NAMES.get(op.kind, op.kind.upper())
        )
        result = self.add_tensor("elementwise", a, b, kind)
        return self.emit(ops.Cast(), result) if op.kind == "greater" else result

    @emit.register
    def _emit_reduce(self, op: ops.Reduce, x: Tensor) -> Tensor:
        kind = getattr(self.trt.ReduceOperation, _REDUCTION_NAMES.get(op.kind, op.kind.upper()))
        return self.add_tensor("reduce", x, kind, self.compute_axis_mask(*op.axes), True)

    @emit.register
    def _emit_softmax(self, op: ops.Softmax, x: Tensor) -> Tensor:
        return self.add_tensor("softmax", x, axes=self.compute_axis_mask(op.axis))

    @emit.register
    def _emit_slice(self, op: ops.Slice, x: Tensor) -> Tensor:
        output_shape = self.batch.fixed_size or 1, *self.node.shape
        layer = self.add_layer("slice", x, (0, *op.starts), output_shape, (1, *op.steps))
        if not self.batch.fixed_size:
            batch_size = self.add_tensor("slice", self.add_tensor("shape", x), (0,), (1,), (1,))
            sample_shape = self.add_constant(self.node.shape, "int64")
            layer.set_input(2, self.add_tensor("concatenation", [batch_size, sample_shape], axis=0))
        return layer.get_output(0)

    @emit.register
    def _emit_gather(self, op: ops.Gather, x: Tensor) -> Tensor:
        return self.add_tensor("gather", x, self.add_constant(op.indices, "int32"), op.axis + 1)

    @emit.register
    def _emit_concat(self, op: ops.Concat, *inputs: Tensor) -> Tensor:
        return self.add_tensor("concatenation", list(inputs), axis=op.axis + 1)

    @emit.register
    def _emit_reshape(self, op: ops.Reshape, x: Tensor) -> Tensor:
        return self.add_tensor("shuffle", x, reshape_dims=(0, *self.node.shape))

    @emit.register
    def _emit_transpose(self, op: ops.Transpose, x: Tensor) -> Tensor:
        return self.add_tensor("shuffle", x, first_transpose=(0, *(axis + 1 for axis in op.order)))

    @emit.register
    def _emit_resize(self, op: ops.Resize, x: Tensor) -> Tensor:
        return self.add_tensor(
            "resize",
            x,
            resize_mode=self.trt.InterpolationMode.NEAREST,
            scales=(1, 1, op.factor, op.factor),
        )

    @emit.register
    def _emit_cast(self, op: ops.Cast, x: Tensor) -> Tensor:
        return self.add_tensor("cast", x, self.dtype)

    @emit.register
    def _emit_quantize(self, op: ops.Quantize, x: Tensor) -> Tensor:
        return self.add_qdq(x, op.scale)

    @emit.register
    def _emit_reorg_plugin(self, op: ops.ReorgPlugin, x: Tensor) -> Tensor:
        plugin = self.create_plugin(op.mode, op.stride, op.extra)
        self._referenced_objects.append(plugin)
        return self.add_tensor("plugin_v2", [x], plugin)
