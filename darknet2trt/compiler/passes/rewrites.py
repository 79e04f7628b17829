"""Optional passes that preserve the outputs. Each is disabled until it has been timed on a GPU."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from darknet2trt.compiler.graph import Graph, Node, concat, ops
from darknet2trt.options import Rewrite

_TENSOR_CORE_CHANNELS = 8


def _match_dense_conv(node: Node) -> ops.Conv | None:
    op = node.op
    return op if isinstance(op, ops.Conv) and op.groups == 1 and op.dilation == 1 else None


def _match_pointwise_conv(node: Node) -> ops.Conv | None:
    op = _match_dense_conv(node)
    is_pointwise = op and op.kernel.shape[2:] == op.stride == (1, 1) and op.before == op.after == 0
    return op if is_pointwise else None


def _get_bias(conv: ops.Conv) -> ops.Values:
    return np.zeros(len(conv.kernel), np.float32) if conv.bias is None else conv.bias


def _find_focus_offsets(node: Node) -> list[tuple[int, ...]] | None:
    """Return each slice's (row, column) offset if `node` is a Focus layer's concatenation."""
    if not isinstance(node.op, ops.Concat) or node.op.axis != 0:
        return None
    offsets = []
    for slice_node in node.inputs:
        if not (isinstance(slice_node.op, ops.Slice) and slice_node.op.steps == (1, 2, 2)):
            return None
        channel_count, height, width = slice_node.shape
        slice_input = slice_node.inputs[0]
        if slice_input is not node.inputs[0].inputs[0] or slice_input.shape != (
            channel_count,
            2 * height,
            2 * width,
        ):
            return None
        offsets.append(slice_node.op.starts[1:])
    return offsets


def merge_focus(graph: Graph) -> Graph:
    """Merge a Focus layer and its 3x3 convolution into one 6x6 convolution with stride 2."""

    def merge_node(node: Node) -> Node | None:
        conv = _match_dense_conv(node)
        if (
            not conv
            or conv.stride != (1, 1)
            or not (offsets := _find_focus_offsets(node.inputs[0]))
        ):
            return None
        focus_input, kernel_size = node.inputs[0].inputs[0].inputs[0], 2 * conv.kernel.shape[2]
        kernel = np.zeros(
            (len(conv.kernel), focus_input.shape[0], kernel_size, kernel_size), np.float32
        )
        for (row_offset, column_offset), kernel_slice in zip(
            offsets, np.split(conv.kernel, len(offsets), 1), strict=True
        ):
            kernel[:, :, row_offset::2, column_offset::2] += kernel_slice
        return focus_input.conv(
            ops.Conv(kernel, conv.bias, (2, 2), 2 * conv.before, 2 * conv.after)
        )

    return graph.rewrite(merge_node)


def pad_input_channels(graph: Graph) -> Graph:
    """Pad the first convolution's input to eight channels, with zero weights for the new ones."""

    def pad_conv(node: Node) -> Node | None:
        conv, channel_count = _match_dense_conv(node), graph.input.shape[0]
        if not conv or node.inputs[0] is not graph.input or channel_count >= _TENSOR_CORE_CHANNELS:
            return None
        padded_input = graph.input.gather(0, np.arange(_TENSOR_CORE_CHANNELS) % channel_count)
        return padded_input.conv(conv.pad_channels(node.shape[0], _TENSOR_CORE_CHANNELS))

    return graph.rewrite(pad_conv)


def pad_filters(graph: Graph) -> Graph:
    """Pad each filter count to a multiple of eight, and remove the extra output channels."""

    def pad_conv(node: Node) -> Node | None:
        conv, extra_filter_count = _match_dense_conv(node), -node.shape[0] % _TENSOR_CORE_CHANNELS
        if not conv or not extra_filter_count:
            return None
        padded_conv = conv.pad_channels(node.shape[0] + extra_filter_count, conv.kernel.shape[1])
        return node.inputs[0].conv(padded_conv)[: node.shape[0]]

    return graph.rewrite(pad_conv)


def chain_pools(graph: Graph) -> Graph:
    """Replace an SPP block's 9x9 and 13x13 max pools with a chain of 5x5 pools."""
    pool = ops.MaxPool(5, (1, 1), 2, 2)
    pool_by_input: dict[Node, Node] = {}

    def replace_pool(node: Node) -> Node | None:
        match node.op:
            case ops.MaxPool(window_size, (1, 1), padding_before, padding_after) if (
                window_size % 4 == 1 and padding_before == padding_after == window_size // 2
            ):
                (x,) = node.inputs
                for _ in range(window_size // 4):
                    x = pool_by_input.setdefault(x, x.maxpool(pool))
                return x
        return None

    return graph.rewrite(replace_pool)


def merge_siblings(graph: Graph) -> Graph:
    """Merge the 1x1 convolutions that read the same tensor, as in a CSP block."""
    consumers: dict[Node, list[ops.Conv]] = defaultdict(list)
    for node in graph.get_sorted_nodes():
        if conv := _match_pointwise_conv(node):
            consumers[node.inputs[0]].append(conv)
    siblings_by_conv = {
        conv: siblings for siblings in consumers.values() if len(siblings) > 1 for conv in siblings
    }
    merged_nodes: dict[ops.Conv, Node] = {}

    def merge_node(node: Node) -> Node | None:
        if not (conv := _match_pointwise_conv(node)) or not (
            siblings := siblings_by_conv.get(conv)
        ):
            return None
        if siblings[0] not in merged_nodes:
            kernel = np.concatenate([sibling.kernel for sibling in siblings])
            bias = np.concatenate([_get_bias(sibling) for sibling in siblings])
            merged_nodes[siblings[0]] = node.inputs[0].conv(ops.Conv(kernel, bias))
        start_channel = sum(len(sibling.kernel) for sibling in siblings[: siblings.index(conv)])
        return merged_nodes[siblings[0]][start_channel : start_channel + node.shape[0]]

    return graph.rewrite(merge_node)


def move_conv_before_upsample(graph: Graph) -> Graph:
    """Apply a 1x1 convolution to an upsampled input of its concatenation before the upsampling."""

    def move_conv(node: Node) -> Node | None:
        conv = _match_pointwise_conv(node)
        if (
            not conv
            or not isinstance(concat_op := node.inputs[0].op, ops.Concat)
            or concat_op.axis != 0
        ):
            return None
        concat_inputs = node.inputs[0].inputs
        resize_index = next(
            (
                i
                for i, concat_input in enumerate(concat_inputs)
                if isinstance(concat_input.op, ops.Resize)
            ),
            None,
        )
        if resize_index is None:
            return None
        start_channel = sum(concat_input.shape[0] for concat_input in concat_inputs[:resize_index])
        channel_slice = slice(start_channel, start_channel + concat_inputs[resize_index].shape[0])
        low_resolution_conv = (
            concat_inputs[resize_index].inputs[0].conv(ops.Conv(conv.kernel[:, channel_slice]))
        )
        remaining_inputs = concat(concat_inputs[:resize_index] + concat_inputs[resize_index + 1 :])
        remaining_conv = remaining_inputs.conv(
            replace(conv, kernel=np.delete(conv.kernel, channel_slice, 1))
        )
        return remaining_conv + low_resolution_conv.apply_op(
            concat_inputs[resize_index].op, node.shape
        )

    return graph.rewrite(move_conv)


REWRITES: dict[Rewrite, Callable[[Graph], Graph]] = {
    Rewrite.MERGE_FOCUS: merge_focus,
    Rewrite.PAD_INPUT: pad_input_channels,
    Rewrite.CHAIN_POOLS: chain_pools,
    Rewrite.MERGE_SIBLINGS: merge_siblings,
    Rewrite.UPSAMPLE_LAST: move_conv_before_upsample,
    Rewrite.PAD_FILTERS: pad_filters,
}
