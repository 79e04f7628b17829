"""Insert Q/DQ (quantize, dequantize) pairs where TensorRT can fuse them into INT8 convolutions."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from darknet2trt.compiler.graph import Graph, Node, ops
from darknet2trt.compiler.quantization.calibration_table import RECALIBRATE_HINT, Calibration
from darknet2trt.compiler.quantization.equalization import equalize_graph
from darknet2trt.compiler.quantization.graph_analysis import (
    find_consumers,
    find_convolutions,
    find_nearest_upstream,
)
from darknet2trt.errors import InputError

AmaxByLayer = Mapping[int, float]
"""Maps a cfg layer's index to the amax (maximum absolute value) of its convolution's input."""

_INT8_MAX = 127
_COPY_OPS = ops.Concat, ops.MaxPool, ops.Resize, ops.Slice, ops.Reshape, ops.Transpose


def apply_calibration(graph: Graph, calibration: Calibration) -> Graph:
    """Equalize and quantize `graph` as `calibration` specifies."""
    _check_calibration_layers(graph, calibration)
    amax_by_layer = {layer.index: layer.reach for layer in calibration.int8_layers}
    return quantize_graph(equalize_graph(graph, calibration.equalized_layers), amax_by_layer)


def _check_calibration_layers(graph: Graph, calibration: Calibration) -> None:
    filter_counts = {layer: node.shape[0] for layer, node in find_convolutions(graph).items()}
    for key, indices in (
        ("int8_layers", [layer.index for layer in calibration.int8_layers]),
        ("equalized_layers", [layer.index for layer in calibration.equalized_layers]),
    ):
        for index in indices:
            if index not in filter_counts:
                raise InputError(
                    f"the calibration is damaged: `{key}` has the index {index}, expected that "
                    "of a layer with a convolution",
                    RECALIBRATE_HINT,
                )
    for layer in calibration.equalized_layers:
        if len(layer.doublings) != filter_counts[layer.index]:
            raise InputError(
                f"the calibration is damaged: `doublings` of layer {layer.index} in "
                f"`equalized_layers` has length {len(layer.doublings)}, expected "
                f"{filter_counts[layer.index]} (one digit per filter)",
                RECALIBRATE_HINT,
            )


def quantize_graph(graph: Graph, amax_by_layer: AmaxByLayer) -> Graph:
    """Quantize the inputs and kernels of the convolutions in `amax_by_layer` to INT8.

    A convolution's output is quantized only if a consumer requires it.
    """
    convs = find_convolutions(graph)
    scales = {
        convs[layer_index]: float(_compute_scale(amax))
        for layer_index, amax in propagate_amax(graph, amax_by_layer).items()
    }
    input_scales, int8_convs = _find_inputs_to_quantize(graph, scales), {conv.op for conv in scales}
    qdq_by_tensor: dict[Node, Node] = {}

    def insert_qdq(node: Node) -> Node:
        op, inputs = node.op, list(node.inputs)
        for index, scale in input_scales.get(op, {}).items():
            tensor = inputs[index]
            qdq = tensor.apply_op(ops.Quantize(scale)).assign_layer(node.layer)
            inputs[index] = qdq_by_tensor.setdefault(tensor, qdq)
        if isinstance(op, ops.Conv) and op in int8_convs:
            op = _quantize_kernel(op)
        return replace(node, op=op, inputs=tuple(inputs))

    return graph.rewrite(insert_qdq)


def propagate_amax(graph: Graph, amax_by_layer: AmaxByLayer) -> AmaxByLayer:
    """Assign one amax to all layers that consume copies of one tensor, as through a Concat.

    TensorRT moves quantization upstream across such copies, and a convolution's output can have
    only one scale.
    """
    convs = find_convolutions(graph)
    groups: list[tuple[set[Node], set[int]]] = []
    for layer_index in amax_by_layer:
        producers = find_nearest_upstream(
            convs[layer_index].inputs, lambda node: not isinstance(node.op, _COPY_OPS)
        )
        layer_indices = {layer_index}
        for group in [group for group in groups if group[0] & producers]:
            groups.remove(group)
            producers, layer_indices = producers | group[0], layer_indices | group[1]
        groups.append((producers, layer_indices))
    return {
        layer_index: max(amax_by_layer[member_index] for member_index in layer_indices)
        for _, layer_indices in groups
        for layer_index in layer_indices
    }


def _find_inputs_to_quantize(
    graph: Graph, scales: Mapping[Node, float]
) -> dict[ops.Op, dict[int, float]]:
    """Map each op to {input index: scale} for the inputs to quantize.

    The keys are ops because `Graph.rewrite` replaces nodes but preserves their ops.
    """
    consumers, int8_layers = find_consumers(graph), {conv.layer for conv in scales}
    input_scales = {conv.op: {0: scale} for conv, scale in scales.items()}
    scale_by_tensor = {conv.inputs[0]: scale for conv, scale in scales.items()}
    for node in graph.get_sorted_nodes():
        match node.op:
            case ops.Concat() if node in scale_by_tensor and all(
                consumer in scales for consumer in consumers[node]
            ):
                # Each input's producer can then write INT8 directly into the Concat's output.
                input_scales[node.op] = dict.fromkeys(
                    range(len(node.inputs)), scale_by_tensor[node]
                )
            case ops.Binary("add"):
                # A convolution that is fused with a residual sum can write INT8 only if the
                # other summand is INT8 too.
                for index, skip_input in enumerate(node.inputs):
                    branch = node.inputs[1 - index]
                    can_fuse = branch.layer in int8_layers and consumers[branch] == [node]
                    if can_fuse and skip_input in scale_by_tensor:
                        input_scales[node.op] = {index: scale_by_tensor[skip_input]}
    return input_scales


def _compute_scale(amax: ArrayLike) -> ops.Values:
    """Return the INT8 scale for `amax`: a normal FP16 number, so it is exact in FP16 and FP32."""
    fp16_limits = np.finfo(np.float16)
    scale = np.clip(
        np.divide(amax, _INT8_MAX), float(fp16_limits.smallest_normal), float(fp16_limits.max)
    )
    return np.asarray(scale, np.float16).astype(np.float32)


def _quantize_kernel(conv: ops.Conv) -> ops.Conv:
    """Return `conv` with per-filter scales, and its kernel rounded to multiples of them.

    Rounding here, in FP32, makes the result independent of the precision in which a runtime
    quantizes the kernel again.
    """
    scales = _compute_scale(np.abs(conv.kernel).max((1, 2, 3)))
    filter_scales = scales.reshape(-1, 1, 1, 1)
    return replace(conv, kernel=np.rint(conv.kernel / filter_scales) * filter_scales, scales=scales)
