"""Emit a Graph as an ONNX model."""

from functools import singledispatchmethod
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from darknet2trt.compiler.graph import Graph, Node, ops
from darknet2trt.errors import InputError
from darknet2trt.options import Batch

# The newest opset that TensorRT 8.2 (JetPack 4) can parse.
OPSET = 13
_IR_VERSION = 7
_MAX_WEIGHT_BYTES = 2**31 - 2**24
_MIN_EXTERNAL_WEIGHT_BYTES = 100_000


def convert_to_onnx(
    graph: Graph, batch: Batch, external_weights: dict[str, ops.Values] | None = None
) -> onnx.ModelProto:
    """Convert `graph` to an ONNX model.

    If `external_weights` is given, large weights are stored in it by name, and the model holds only
    references to them.
    """
    nodes = graph.get_sorted_nodes()
    weight_bytes = sum(values.nbytes for node in nodes for values in node.op.weights.values())
    if external_weights is None and weight_bytes > _MAX_WEIGHT_BYTES:
        raise InputError(
            f"the model's weights take {weight_bytes} bytes, expected at most {_MAX_WEIGHT_BYTES} "
            "(an ONNX file is limited to 2 GB)",
            "use FP16",
        )

    def create_value_info(name: str, node: Node) -> onnx.ValueInfoProto:
        shape = [batch.fixed_size or "batch", *node.shape]
        return helper.make_tensor_value_info(name, _get_element_type(node), shape)

    inputs = [
        create_value_info(node.op.name, node) for node in nodes if isinstance(node.op, ops.Input)
    ]
    outputs = [create_value_info(name, node) for name, node in graph.outputs.items()]
    model = helper.make_model(
        helper.make_graph([], "darknet2trt", inputs, outputs),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="darknet2trt",
    )
    emitter = _Emitter(model.graph, external_weights)
    tensor_names: dict[Node, str] = {}
    for node in nodes:
        emitter.node = node
        tensor_names[node] = emitter.emit(
            node.op, *(tensor_names[input_node] for input_node in node.inputs)
        )
    for name, node in graph.outputs.items():
        model.graph.node.append(helper.make_node("Identity", [tensor_names[node]], [name]))
    return model


def _get_element_type(node: Node) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(node.dtype))


class _Emitter:
    """Appends the ONNX nodes for `node` to `graph`. Tensors are identified by name."""

    node: Node

    def __init__(
        self, graph: onnx.GraphProto, external_weights: dict[str, ops.Values] | None
    ) -> None:
        self.graph = graph
        self.external_weights = external_weights

    def add_node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"layer{self.node.layer}/{op_type}_{len(self.graph.node)}"
        self.graph.node.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def add_constant(self, values: ArrayLike, dtype: str | None = None) -> str:
        name = f"layer{self.node.layer}/constant_{len(self.graph.initializer)}"
        array = np.asarray(values, dtype or self.node.dtype)
        if self.external_weights is None or array.nbytes < _MIN_EXTERNAL_WEIGHT_BYTES:
            self.graph.initializer.append(numpy_helper.from_array(array, name))
            return name
        self.external_weights[name] = np.ascontiguousarray(array)
        self.graph.initializer.add(
            name=name,
            data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
            dims=array.shape,
            data_location=onnx.TensorProto.EXTERNAL,
            external_data=[onnx.StringStringEntryProto(key="location", value="memory")],
        )
        return name

    def add_int64_constant(self, values: ArrayLike) -> str:
        return self.add_constant(values, "int64")

    def add_kernel_and_bias(self, op: ops.Conv | ops.Deconv) -> list[str]:
        kernel = self.add_constant(op.kernel)
        if isinstance(op, ops.Conv) and op.scales is not None:
            kernel = self.add_qdq(kernel, op.scales, axis=0)
        return [kernel] if op.bias is None else [kernel, self.add_constant(op.bias)]

    def add_qdq(self, x: str, scales: ArrayLike, **axis: int) -> str:
        """Add a QuantizeLinear and DequantizeLinear pair on `x`."""
        scale = self.add_constant(scales)
        # The zero point's dtype, int8, selects signed quantization.
        zero_point = self.add_constant(np.zeros_like(scales), "int8")
        quantized = self.add_node("QuantizeLinear", x, scale, zero_point, **axis)
        return self.add_node("DequantizeLinear", quantized, scale, zero_point, **axis)

    def add_clip(self, x: str, minimum: float, maximum: float) -> str:
        bounds = self.add_constant(minimum, "float32"), self.add_constant(maximum, "float32")
        if self.node.dtype == "float32":
            return self.add_node("Clip", x, *bounds)
        # TensorRT 8.2 silently reads a Clip's bounds as FP32, whatever their dtype.
        x_fp32 = self.add_node("Cast", x, to=onnx.TensorProto.FLOAT)
        return self.emit(ops.Cast(), self.add_node("Clip", x_fp32, *bounds))

    @singledispatchmethod
    def emit(self, op: ops.Op, *inputs: str) -> str:
        """Add the ONNX nodes for `op`, and return the name of the output tensor."""
        raise NotImplementedError(type(op))

    @emit.register
    def _emit_input(self, op: ops.Input) -> str:
        return op.name

    @emit.register
    def _emit_constant(self, op: ops.Constant) -> str:
        return self.add_constant(op.values[None])

    @emit.register
    def _emit_conv(self, op: ops.Conv, x: str) -> str:
        return self.add_node(
            "Conv",
            x,
            *self.add_kernel_and_bias(op),
            kernel_shape=op.kernel.shape[2:],
            strides=op.stride,
            pads=[op.before, op.before, op.after, op.after],
            dilations=[op.dilation] * 2,
            group=op.groups,
        )

    @emit.register
    def _emit_deconv(self, op: ops.Deconv, x: str) -> str:
        weights = self.add_kernel_and_bias(op)
        return self.add_node(
            "ConvTranspose", x, *weights, strides=[op.stride] * 2, pads=[op.padding] * 4
        )

    @emit.register
    def _emit_maxpool(self, op: ops.MaxPool, x: str) -> str:
        pads = [op.before, op.before, op.after, op.after]
        return self.add_node("MaxPool", x, kernel_shape=[op.size] * 2, strides=op.stride, pads=pads)

    @emit.register
    def _emit_scale(self, op: ops.Scale, x: str) -> str:
        scale, shift = (self.add_constant(values[:, None, None]) for values in (op.scale, op.shift))
        return self.add_node("Add", self.add_node("Mul", x, scale), shift)

    @emit.register
    def _emit_activation(self, op: ops.Activation, x: str) -> str:
        if op.kind == "clip":
            return self.add_clip(x, op.alpha, op.beta)
        if op.kind in ("leaky", "elu"):
            return self.add_node(
                "LeakyRelu" if op.kind == "leaky" else "Elu", x, alpha=float(op.alpha)
            )
        return self.add_node(op.kind.capitalize(), x)

    @emit.register
    def _emit_unary(self, op: ops.Unary, x: str) -> str:
        return self.add_node(op.kind.capitalize(), x)

    @emit.register
    def _emit_binary(self, op: ops.Binary, a: str, b: str) -> str:
        result = self.add_node(op.kind.capitalize(), a, b)
        return self.emit(ops.Cast(), result) if op.kind == "greater" else result

    @emit.register
    def _emit_reduce(self, op: ops.Reduce, x: str) -> str:
        axes = [axis + 1 for axis in op.axes]
        if op.kind == "sum":  # in this opset, the only reduction whose axes are an input
            return self.add_node("ReduceSum", x, self.add_int64_constant(axes))
        return self.add_node(f"Reduce{op.kind.capitalize()}", x, axes=axes)

    @emit.register
    def _emit_softmax(self, op: ops.Softmax, x: str) -> str:
        return self.add_node("Softmax", x, axis=op.axis + 1)

    @emit.register
    def _emit_slice(self, op: ops.Slice, x: str) -> str:
        ends = np.add(op.starts, np.multiply(op.steps, self.node.shape))
        slice_arguments: list[ArrayLike] = [op.starts, ends, range(1, len(ends) + 1), op.steps]
        return self.add_node("Slice", x, *map(self.add_int64_constant, slice_arguments))

    @emit.register
    def _emit_gather(self, op: ops.Gather, x: str) -> str:
        return self.add_node("Gather", x, self.add_int64_constant(op.indices), axis=op.axis + 1)

    @emit.register
    def _emit_concat(self, op: ops.Concat, *inputs: str) -> str:
        return self.add_node("Concat", *inputs, axis=op.axis + 1)

    @emit.register
    def _emit_reshape(self, op: ops.Reshape, x: str) -> str:
        return self.add_node("Reshape", x, self.add_int64_constant([0, *self.node.shape]))

    @emit.register
    def _emit_transpose(self, op: ops.Transpose, x: str) -> str:
        return self.add_node("Transpose", x, perm=[0, *(axis + 1 for axis in op.order)])

    @emit.register
    def _emit_resize(self, op: ops.Resize, x: str) -> str:
        scales = self.add_constant([1, 1, op.factor, op.factor], "float32")
        return self.add_node(
            "Resize",
            x,
            "",
            scales,
            mode="nearest",
            coordinate_transformation_mode="asymmetric",
            nearest_mode="floor",
        )

    @emit.register
    def _emit_cast(self, op: ops.Cast, x: str) -> str:
        return self.add_node("Cast", x, to=_get_element_type(self.node))

    @emit.register
    def _emit_quantize(self, op: ops.Quantize, x: str) -> str:
        return self.add_qdq(x, op.scale)
