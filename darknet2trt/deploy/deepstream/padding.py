"""Adds graph nodes that replace nvinfer's black letterbox padding with the model's `pad_value`.

nvinfer does not pass the frame's position to the model, and one config may receive frames or crops
of any size. The image region is therefore the smallest centered rectangle that contains every
nonzero pixel. The pixels outside it are replaced only if it spans one axis and more than half of
its pixels are nonzero. Objects on a black background thus keep that background, and dark frames
keep their black padding.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from darknet2trt.compiler.graph import Graph, Node, concat
from darknet2trt.model.layers import NETWORK_INPUT
from darknet2trt.model.network import Signature

IMAGE_REGION = "picture"
"""A detector's extra output: the image region's width and height. The parser clips boxes to it."""


def replace_padding(graph: Graph, signature: Signature) -> Graph:
    """Return `graph` with the padding replaced and, for a detector, the `IMAGE_REGION` output."""
    images = graph.input
    width, column_mask = _measure_extent(images.reduce("max", 0, 1))
    height, row_mask = _measure_extent(images.reduce("max", 0, 2))
    # An odd padding pixel can be on either side, so a full-size region may measure 1 pixel less.
    spans_one_axis = (
        width.greater(signature.width - 1.5) + height.greater(signature.height - 1.5)
    ).greater(0)
    nonzero_count = images.reduce("max", 0).greater(0).reduce("sum", 1, 2)
    is_letterbox = spans_one_axis * nonzero_count.greater(width * height * 0.5)
    padding = (row_mask * column_mask * -1 + 1) * (is_letterbox * signature.pad_value)
    padded_images = (images + padding).assign_layer(NETWORK_INPUT)

    def redirect_input(node: Node) -> Node:
        return replace(node, inputs=tuple(padded_images if x is images else x for x in node.inputs))

    graph = graph.rewrite(redirect_input)
    if not signature.is_detector:  # nvinfer treats each classifier output as a set of classes
        return graph
    region_size = concat([width, height]).reshape(2).assign_layer(NETWORK_INPUT)
    return replace(graph, outputs={**graph.outputs, IMAGE_REGION: region_size})


def _measure_extent(line_maxima: Node) -> tuple[Node, Node]:
    """Return the image region's size on one axis, and a mask that is 1 inside the region.

    `line_maxima` holds the maximum pixel value of each row or column.
    """
    min_sizes = _compute_min_region_sizes(max(line_maxima.shape)).reshape(line_maxima.shape)
    region_size = (line_maxima.greater(0) * min_sizes).reduce("max", 1, 2)
    return region_size, region_size.greater(min_sizes - 0.5)


def _compute_min_region_sizes(line_count: int) -> NDArray[np.int_]:
    """Return, for each row or column, the size of the smallest centered region that contains it.

    A region of `size` lines starts at index `(line_count - size) // 2`.
    """
    indices = np.arange(line_count)
    min_sizes: NDArray[np.int_] = np.maximum(
        line_count - 2 * indices - 1, 2 * indices + 2 - line_count
    )
    return min_sizes
