"""Fold BatchNorm into the preceding convolution."""

from dataclasses import replace

import numpy as np

from darknet2trt.compiler.graph import Graph, Node, ops
from darknet2trt.parallel import parallel_for


def fold_batchnorm(graph: Graph) -> Graph:
    """Fold each Scale into the kernel and bias of its input convolution in the same layer."""
    multiplications: list[tuple[ops.Values, ops.Values, ops.Values]] = []

    def fold_scale(node: Node) -> Node | None:
        if not isinstance(scale_op := node.op, ops.Scale):
            return None
        (input_node,) = node.inputs
        # A convolution in another cfg layer may have other consumers.
        if (
            not isinstance(conv := input_node.op, ops.Conv | ops.Deconv)
            or input_node.layer != node.layer
        ):
            return None
        broadcast_shape = (-1, 1, 1, 1) if isinstance(conv, ops.Conv) else (1, -1, 1, 1)
        kernel = np.empty_like(conv.kernel)  # filled in parallel after the rewrite
        multiplications.append((conv.kernel, scale_op.scale.reshape(broadcast_shape), kernel))
        bias = scale_op.shift if conv.bias is None else conv.bias * scale_op.scale + scale_op.shift
        return replace(input_node, op=replace(conv, kernel=kernel, bias=bias))

    folded_graph = graph.rewrite(fold_scale)
    parallel_for(lambda operands: np.multiply(*operands), multiplications)
    return folded_graph
