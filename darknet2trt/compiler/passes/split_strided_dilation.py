"""Split convolutions that are both strided and dilated, which TensorRT-RTX does not support."""

from dataclasses import replace

from darknet2trt.compiler.graph import Graph, Node, ops


def split_strided_dilation(graph: Graph) -> Graph:
    """Replace each strided, dilated convolution with one of stride 1 and a strided slice."""

    def split_conv(node: Node) -> Node | None:
        if not isinstance(conv := node.op, ops.Conv) or conv.dilation == 1 or conv.stride == (1, 1):
            return None
        stride_y, stride_x = conv.stride
        return node.inputs[0].conv(replace(conv, stride=(1, 1)))[:, ::stride_y, ::stride_x]

    return graph.rewrite(split_conv)
