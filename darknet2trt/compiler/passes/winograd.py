"""Winograd's F(2x2, 3x3) convolution (Lavin and Gray, 2016), which ONNX Runtime lacks on a CPU.

Each 4x4 input tile and each kernel is transformed into 16 values. Their 16 products give 2x2
outputs, for which a direct convolution needs 36 multiplications.
"""

import numpy as np

from darknet2trt.compiler.graph import Graph, Node, concat, ops

_MIN_CHANNEL_COUNT = 256
"""With fewer channels, the transforms cost more time than the saved multiplications."""


def _create_2d_transform(matrix: list[list[float]]) -> ops.Values:
    return np.kron(matrix, matrix).astype(np.float32)


_INPUT_TRANSFORM = _create_2d_transform([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
_KERNEL_TRANSFORM = _create_2d_transform([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
_OUTPUT_TRANSFORM = _create_2d_transform([[1, 1, 1, 0], [0, 1, -1, -1]])
_BIAS_INDEX = 5
"""The index of the product that all four outputs add exactly once. The bias is added to it."""


def apply_winograd(graph: Graph) -> Graph:
    """Apply Winograd's algorithm to dense 3x3 convolutions of stride 1 with many channels."""

    def rewrite_conv(node: Node) -> Node | None:
        match node.op:
            case ops.Conv(kernel, stride=(1, 1), before=1, after=1, dilation=1, groups=1) if (
                kernel.shape[2:] == (3, 3) and min(kernel.shape[:2]) >= _MIN_CHANNEL_COUNT
            ):
                return _create_winograd_conv(node.inputs[0], node.op)
        return None

    return graph.rewrite(rewrite_conv)


def _create_winograd_conv(x: Node, conv: ops.Conv) -> Node:
    (channel_count, height, width), filter_count = x.shape, len(conv.kernel)
    # Only the last tile of an odd height or width reads the second pixel of end padding.
    tiles = [
        x.conv(
            ops.Conv(
                np.tile(taps, (channel_count, 1, 1, 1)), None, (2, 2), 1, 2, groups=channel_count
            )
        )
        for taps in _INPUT_TRANSFORM.reshape(16, 4, 4)
    ]
    kernels = (_KERNEL_TRANSFORM @ conv.kernel.reshape(-1, 9).T).reshape(-1, channel_count, 1, 1)
    bias = np.zeros((16, filter_count), np.float32)
    bias[_BIAS_INDEX] = 0 if conv.bias is None else conv.bias
    products = concat(tiles).conv(ops.Conv(kernels, bias.ravel(), groups=16))

    # Stack the filters along the height axis, so that one transposed convolution applies the
    # output transform and interleaves the 2x2 outputs.
    _, tile_row_count, tile_column_count = products.shape
    output_transform = ops.Deconv(
        _OUTPUT_TRANSFORM.T.reshape(16, 1, 2, 2), None, stride=2, padding=0
    )
    stacked_outputs = products.reshape(16, -1, tile_column_count).apply_op(
        output_transform, (1, filter_count * 2 * tile_row_count, 2 * tile_column_count)
    )
    return stacked_outputs.reshape(filter_count, 2 * tile_row_count, -1)[:, :height, :width]
