"""Lower detection heads to their output tensor, and to boxes and scores per anchor and cell."""

from functools import singledispatch
from typing import NamedTuple

import numpy as np

from darknet2trt.compiler.graph import Node, concat
from darknet2trt.compiler.lowering.activations import ACTIVATIONS
from darknet2trt.compiler.lowering.trees import lower_sibling_softmax, select_deepest_class
from darknet2trt.model.layers import AnchoredHead, Detection, Head, Region, Yolo


class LoweredHead(NamedTuple):
    """The output nodes of one detection head."""

    output: Node
    """The layer's output in Darknet's layout. It is emitted only if another layer consumes it."""
    boxes: Node
    scores: Node
    objectness: Node


@singledispatch
def lower_head(head: Head, x: Node) -> LoweredHead:
    """Lower `head`, including box decoding. `x` is its input."""
    raise NotImplementedError(type(head))


def _convert_to_rows(head: AnchoredHead, x: Node) -> Node:
    """Convert `x` from (anchors * fields, rows, columns) to (boxes, fields)."""
    cell_count = head.box_count // len(head.anchors)
    return (
        x.reshape(len(head.anchors), -1, cell_count).transpose(0, 2, 1).reshape(head.box_count, -1)
    )


def _convert_to_planes(head: AnchoredHead, fields: list[Node]) -> Node:
    """Concatenate `fields` and convert from (boxes, fields) to (anchors, fields, cells)."""
    rows = concat(fields, 1)
    return rows.reshape(len(head.anchors), -1, rows.shape[1]).transpose(0, 2, 1)


def _compute_centers(offsets: Node, row_count: int, column_count: int) -> Node:
    """Convert `offsets` within grid cells to box centers normalized to the input size."""
    cells = np.stack(np.meshgrid(range(column_count), range(row_count)), axis=-1).reshape(-1, 2)
    cell_origins = np.tile(cells, (offsets.shape[0] // len(cells), 1))
    return (offsets + cell_origins) * (1 / column_count, 1 / row_count)


def _compute_half_sizes(head: AnchoredHead, factors: Node) -> Node:
    half_anchors = [(width / 2, height / 2) for width, height in head.anchors]
    return factors * np.repeat(half_anchors, head.box_count // len(half_anchors), axis=0)


def _compute_corners(centers: Node, half_sizes: Node) -> Node:
    return concat([centers - half_sizes, centers + half_sizes], 1)


@lower_head.register
def _lower_yolo(head: Yolo, x: Node) -> LoweredHead:
    rows, box_field_count = _convert_to_rows(head, x), head.box_field_count
    activate = ACTIVATIONS["logistic" if head.applies_sigmoid else "linear"]
    field_stride = box_field_count // 4
    offsets = (
        activate(rows[:, : 2 * field_stride : field_stride]) * head.scale_x_y
        - (head.scale_x_y - 1) / 2
    )
    sizes = rows[:, 2 * field_stride : box_field_count : field_stride]
    if head.new_coords:
        sizes = activate(sizes)
    objectness, class_scores = (
        activate(rows[:, box_field_count : box_field_count + 1]),
        activate(rows[:, box_field_count + 1 :]),
    )

    box_fields = concat([offsets, sizes], 1)
    confidence = objectness.activation("relu") if head.unbounded else objectness
    if field_stride == 2:
        uncertainty = activate(rows[:, 1:box_field_count:2])
        box_fields = concat([box_fields, uncertainty], 1).gather(1, [0, 4, 1, 5, 2, 6, 3, 7])
        confidence = objectness * (uncertainty.reduce("mean", 1) * -1 + 1)

    half_sizes = _compute_half_sizes(
        head, sizes * sizes * 4 if head.new_coords else sizes.unary("exp")
    )
    centers = _compute_centers(offsets, *x.shape[1:])
    if head.corner:
        centers = centers + half_sizes * head.corner
    output = _convert_to_planes(head, [box_fields, objectness, class_scores])
    return LoweredHead(
        output, _compute_corners(centers, half_sizes), class_scores * confidence, objectness
    )


@lower_head.register
def _lower_region(head: Region, x: Node) -> LoweredHead:
    rows = _convert_to_rows(head, x)
    offsets, sizes, objectness, class_scores = (
        rows[:, :2].sigmoid(),
        rows[:, 2:4],
        rows[:, 4:5],
        rows[:, 5:],
    )
    if head.tree:
        class_scores = lower_sibling_softmax(class_scores, head.tree)
    elif head.class_activation != "softmax":
        class_scores = ACTIVATIONS[head.class_activation](class_scores)
    elif head.background:
        probabilities = rows[:, 4:].softmax(1)
        objectness, class_scores = probabilities[:, :1], probabilities[:, 1:]
    else:
        class_scores = class_scores.softmax(1)
    if not head.background:
        objectness = objectness.sigmoid()
    output = _convert_to_planes(head, [offsets, sizes, objectness, class_scores])

    if head.drops_low_objectness:
        objectness = objectness * objectness.greater(np.nextafter(np.float32(0.5), np.float32(0)))
    if head.tree:
        scores = select_deepest_class(class_scores, head.tree)
    else:
        scores = class_scores if head.background else class_scores * objectness
    boxes = _compute_corners(
        _compute_centers(offsets, *x.shape[1:]), _compute_half_sizes(head, sizes.unary("exp"))
    )
    return LoweredHead(output, boxes, scores, objectness)


@lower_head.register
def _lower_detection(head: Detection, x: Node) -> LoweredHead:
    cell_count, flat_input = head.side**2, x.reshape(-1)
    class_scores = flat_input[: cell_count * head.class_count].reshape(
        1, cell_count, head.class_count
    )
    if head.softmax:
        class_scores = class_scores.softmax(2)
    objectness_and_boxes = flat_input[cell_count * head.class_count :]
    objectness = (
        objectness_and_boxes[: head.box_count].reshape(cell_count, -1, 1).transpose(1, 0, 2)
    )
    box_fields = (
        objectness_and_boxes[head.box_count :]
        .reshape(cell_count, -1, 4)
        .transpose(1, 0, 2)
        .reshape(-1, 4)
    )
    sizes = box_fields[:, 2:]
    half_sizes = (sizes * sizes if head.squares_sizes else sizes) * 0.5
    return LoweredHead(
        concat([class_scores.reshape(-1), objectness_and_boxes]),
        _compute_corners(_compute_centers(box_fields[:, :2], head.side, head.side), half_sizes),
        (class_scores * objectness).reshape(head.box_count, -1),
        objectness.reshape(-1, 1),
    )
