"""Cross-layer equalization: balance the ranges of channels that share one INT8 scale.

Each filter is multiplied by a power of two, and the weights that consume its output are divided by
the same factor, so the network's outputs do not change.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from darknet2trt.compiler.graph import Graph, Node, ops
from darknet2trt.compiler.quantization.calibration_table import MAX_LOG2_SCALE, EqualizedLayer
from darknet2trt.compiler.quantization.graph_analysis import (
    ConsumerMap,
    find_consumers,
    find_convolutions,
)


def plan_equalization(
    graph: Graph, channel_amax: Mapping[int, ops.Values]
) -> tuple[tuple[EqualizedLayer, ...], dict[int, float]]:
    """Return the layers to equalize, and each layer's input amax after equalization.

    `channel_amax` maps a layer index to the amax of each of its input channels.
    """
    convs, consumers = find_convolutions(graph), find_consumers(graph)
    measured_convs = {convs[layer_index] for layer_index in channel_amax}
    amax_by_layer = {layer_index: float(amax.max()) for layer_index, amax in channel_amax.items()}
    equalized_layers = []
    for layer_index, producer in sorted(convs.items()):
        absorbing_convs = _find_absorbing_convs(producer, consumers)
        if not absorbing_convs or not measured_convs.issuperset(absorbing_convs):
            continue
        amax = np.max([channel_amax[node.layer] for node in absorbing_convs], 0)
        log2_scales = _compute_log2_scales(amax, all(map(_is_depthwise, absorbing_convs)))
        if log2_scales.any():
            equalized_layers.append(
                EqualizedLayer(layer_index, "".join(map(str, log2_scales.astype(int))))
            )
            for node in absorbing_convs:
                amax_by_layer[node.layer] = float(
                    (channel_amax[node.layer] * np.exp2(log2_scales)).max()
                )
    return tuple(equalized_layers), amax_by_layer


def _compute_log2_scales(channel_amax: ops.Values, is_depthwise: bool) -> ops.Values:
    log2_ratio = np.log2(max(float(channel_amax.max()), 1e-12) / channel_amax.clip(1e-12))
    # A depthwise filter has its own scale, so it absorbs a gain with no loss of precision. Other
    # filters get coarser weights, so only half of the log2 ratio is applied.
    log2_scales: ops.Values = np.floor(log2_ratio if is_depthwise else (log2_ratio + 1) / 2)
    return log2_scales.clip(0, MAX_LOG2_SCALE)


def _is_depthwise(node: Node) -> bool:
    return isinstance(node.op, ops.Conv) and node.op.kernel.shape[1] == 1


def _commutes_with_gain(op: ops.Op) -> bool:
    if isinstance(op, ops.Activation):
        return op.kind in ("relu", "leaky")
    return isinstance(op, ops.MaxPool | ops.Resize)


def _find_absorbing_convs(producer: Node, consumers: ConsumerMap) -> list[Node]:
    """Return the convolutions that can cancel a gain on the filters of `producer`.

    Returns an empty list if the gain would reach any other op that does not commute with it.
    """
    convs, stack = [], [producer]
    while stack:
        for node in consumers[stack.pop()]:
            if isinstance(node.op, ops.Conv):
                convs.append(node)
            elif _commutes_with_gain(node.op):
                stack.append(node)
            else:
                return []
    return convs


def equalize_graph(graph: Graph, layers: Iterable[EqualizedLayer]) -> Graph:
    """Apply the per-filter gains of `layers`, and cancel them in the consuming convolutions."""
    convs = find_convolutions(graph)
    gains = {
        convs[layer.index].op: np.exp2([*map(int, layer.doublings)]).astype(np.float32)
        for layer in layers
    }
    # An inverse Scale cancels each gain, and moves downstream until a convolution absorbs it.
    inverse_scales: set[ops.Op] = set()

    def apply_gain(node: Node) -> Node | None:
        op, gain = node.op, gains.get(node.op)
        if node.inputs and (inverse_op := node.inputs[0].op) in inverse_scales:
            assert isinstance(inverse_op, ops.Scale)
            if _commutes_with_gain(op):
                return replace(node, inputs=node.inputs[0].inputs).apply_op(inverse_op)
            if isinstance(op, ops.Conv):
                op = replace(op, kernel=op.kernel * _broadcast_to_kernel(op, inverse_op.scale))
                node = replace(node, op=op, inputs=node.inputs[0].inputs)
        if gain is None:
            return node
        assert isinstance(op, ops.Conv)
        bias = None if op.bias is None else op.bias * gain
        scaled_conv = replace(op, kernel=op.kernel * gain.reshape(-1, 1, 1, 1), bias=bias)
        inverse_scales.add(inverse_op := ops.Scale(1 / gain, np.zeros_like(gain)))
        return replace(node, op=scaled_conv).apply_op(inverse_op)

    return graph.rewrite(apply_gain)


def _broadcast_to_kernel(conv: ops.Conv, channel_values: ops.Values) -> ops.Values:
    """Reshape the per-input-channel values `channel_values` to broadcast against `conv.kernel`."""
    values_per_filter = channel_values.reshape(conv.groups, -1).repeat(
        len(conv.kernel) // conv.groups, 0
    )
    return values_per_filter[:, :, None, None]
