"""Convert a strongly typed graph to FP16: cast the weights, and insert Casts between precisions."""

from collections.abc import Collection
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from darknet2trt.compiler.graph import Graph, Node, ops
from darknet2trt.compiler.graph.node import DType
from darknet2trt.parallel import parallel_for

FP16_MAX = float(np.finfo(np.float16).max)


def find_layers_with_large_weights(graph: Graph) -> set[int]:
    """Return the indices of the cfg layers that have a weight outside the FP16 range."""
    return {
        node.layer
        for node in graph.get_sorted_nodes()
        for values in node.op.weights.values()
        if max(values.max(), -values.min()) > FP16_MAX
    }


def _cast_weights_to_fp16(op: ops.Op) -> ops.Op:
    weights: dict[str, Any] = {
        name: values.astype(np.float16) for name, values in op.weights.items()
    }
    return replace(op, **weights)


def convert_to_fp16(graph: Graph, fp32_layers: Collection[int]) -> Graph:
    """Convert all cfg layers except `fp32_layers` to FP16. The input and outputs stay FP32."""
    fp16_ops: dict[ops.Op, ops.Op] = {}
    ops_to_convert = [node.op for node in graph.get_sorted_nodes() if node.layer not in fp32_layers]
    parallel_for(lambda op: fp16_ops.setdefault(op, _cast_weights_to_fp16(op)), ops_to_convert)

    @cache
    def cast_node(node: Node, dtype: DType) -> Node:
        return node if node.dtype == dtype else Node(ops.Cast(), (node,), node.shape, dtype)

    def convert_node(node: Node) -> Node:
        dtype: DType = "float32" if node.layer in fp32_layers else "float16"
        op = (
            node.op
            if dtype == "float32"
            else fp16_ops.get(node.op) or _cast_weights_to_fp16(node.op)
        )
        return Node(
            op, tuple(cast_node(input_node, dtype) for input_node in node.inputs), node.shape, dtype
        )

    def cast_to_fp32(node: Node) -> Node:
        return cast_node(node, "float32").assign_layer(node.layer)

    fp16_graph = graph.rewrite(convert_node)
    return Graph(
        fp16_graph.input,
        {name: cast_to_fp32(node) for name, node in fp16_graph.outputs.items()},
        {layer_index: cast_to_fp32(node) for layer_index, node in fp16_graph.layer_outputs.items()},
    )
