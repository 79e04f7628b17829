"""Pad feature maps to 16 channels, so that ONNX Runtime keeps them in its fast blocked layout."""

from dataclasses import replace

from darknet2trt.compiler.graph import Graph, Node, ops

_BLOCK_SIZE = 16


def pad_channels_to_block_size(graph: Graph) -> Graph:
    """Pad convolution outputs that have fewer than `_BLOCK_SIZE` channels.

    Convolutions read the extra channels with zero weights. Consumers that cannot take the padded
    tensor get a slice of it.
    """
    padded_nodes: dict[Node, Node] = {}

    def pad_node(node: Node) -> Node | None:
        inputs = tuple(padded_nodes.get(input_node, input_node) for input_node in node.inputs)
        inputs_are_padded = all(input_node in padded_nodes for input_node in node.inputs)
        channel_count = node.shape[0]
        match node.op:
            case ops.Conv(groups=1) if inputs_are_padded or channel_count < _BLOCK_SIZE:
                padded_node = inputs[0].conv(
                    node.op.pad_channels(max(channel_count, _BLOCK_SIZE), inputs[0].shape[0])
                )
            case ops.Conv(groups=group_count) if (
                inputs_are_padded and group_count == channel_count == _get_input_channel_count(node)
            ):
                padded_node = inputs[0].conv(
                    replace(node.op.pad_channels(_BLOCK_SIZE, 1), groups=_BLOCK_SIZE)
                )
            case ops.Activation() | ops.MaxPool() | ops.Binary("add") if (
                inputs_are_padded and len({input_node.shape for input_node in node.inputs}) == 1
            ):
                padded_node = replace(node, inputs=inputs, shape=(_BLOCK_SIZE, *node.shape[1:]))
            case _:
                return None
        sliced_node = padded_node[:channel_count]
        if sliced_node is not padded_node:
            padded_nodes[sliced_node] = padded_node
        return sliced_node

    return graph.rewrite(pad_node)


def _get_input_channel_count(node: Node) -> int:
    return node.inputs[0].shape[0]
