"""Compute each detection head's output tensor, and decode boxes from it as Darknet does."""

from functools import singledispatch
from typing import NamedTuple

import numpy as np

from darknet2trt.model.layers import AnchoredHead, Array, Detection, Head, Region, Yolo
from darknet2trt.reference.activations import ACTIVATIONS, sigmoid, softmax
from darknet2trt.reference.layers import compute_layer, compute_tree_softmax


class DecodedHead(NamedTuple):
    """The decoded boxes and scores of one head."""

    boxes: Array
    """Shape (batch, boxes, 4): x1, y1, x2, y2, normalized to the input size."""
    scores: Array
    """Shape (batch, boxes, classes)."""
    objectness: Array
    """Shape (batch, boxes)."""


def _get_field_view(head: AnchoredHead, x: Array) -> Array:
    """Return a view of `x` with shape (fields, batch, anchors, rows, columns)."""
    return np.moveaxis(x.reshape(len(x), len(head.anchors), -1, *x.shape[2:]), 2, 0)


@compute_layer.register
def _compute_yolo(head: Yolo, x: Array) -> Array:
    y = np.ascontiguousarray(sigmoid(x)) if head.applies_sigmoid else x.copy()
    field_stride = head.box_field_count // 4
    position_indices, size_indices = [0, field_stride], [2 * field_stride, 3 * field_stride]
    fields = _get_field_view(head, y)
    if not head.new_coords:
        fields[size_indices] = _get_field_view(head, x)[size_indices]
    fields[position_indices] = fields[position_indices] * head.scale_x_y - (head.scale_x_y - 1) / 2
    return y


@compute_layer.register
def _compute_region(head: Region, x: Array) -> Array:
    """Use pjreddie's layout. AlexeyAB's layout interleaves the fields but gives the same boxes."""
    y = x.copy()
    fields = _get_field_view(head, y)
    fields[:2] = sigmoid(fields[:2])
    if not head.background:
        fields[4] = sigmoid(fields[4])
    if head.tree:
        fields[5:] = compute_tree_softmax(fields[5:], head.tree, axis=0)
    elif head.class_activation == "softmax":
        start_index = 4 if head.background else 5
        fields[start_index:] = softmax(fields[start_index:], axis=0)
    else:
        fields[5:] = ACTIVATIONS[head.class_activation](fields[5:])
    return y


@compute_layer.register
def _compute_detection(head: Detection, x: Array) -> Array:
    y = x.reshape(len(x), -1).copy()
    if head.softmax:
        class_scores = y[:, : head.side**2 * head.class_count]
        class_scores[:] = softmax(class_scores.reshape(len(x), -1, head.class_count), 2).reshape(
            len(x), -1
        )
    return y


@singledispatch
def decode_head(head: Head, output: Array) -> DecodedHead:
    """Decode boxes and scores from `output`, the output tensor of `head`."""
    raise NotImplementedError(type(head))


def _normalize_centers(x: Array, y: Array) -> tuple[Array, Array]:
    """Convert the offsets `x` and `y` within grid cells to normalized input coordinates."""
    row_count, column_count = x.shape[-2:]
    row_indices, column_indices = np.indices((row_count, column_count), np.float32)
    return (column_indices + x) / column_count, (row_indices + y) / row_count


def _scale_by_anchors(head: AnchoredHead, width: Array, height: Array) -> tuple[Array, Array]:
    anchor_width, anchor_height = np.array(head.anchors, np.float32).T[:, :, None, None]
    return width * anchor_width, height * anchor_height


def _flatten_boxes(
    x: Array, y: Array, w: Array, h: Array, scores: Array, objectness: Array
) -> DecodedHead:
    """Convert centers and sizes to corners, and flatten to one row per anchor and cell."""
    batch_size = len(x)
    corners: Array = np.stack([x - w / 2, y - h / 2, x + w / 2, y + h / 2], axis=-1)
    return DecodedHead(
        corners.reshape(batch_size, -1, 4),
        np.moveaxis(scores, 0, -1).reshape(batch_size, -1, len(scores)),
        objectness.reshape(batch_size, -1),
    )


@decode_head.register
def _decode_yolo(head: Yolo, output: Array) -> DecodedHead:
    fields = _get_field_view(head, output)
    box_fields, objectness, class_scores = np.split(
        fields, [head.box_field_count, head.box_field_count + 1]
    )
    objectness = np.maximum(objectness, 0)  # see Yolo.unbounded
    certainty = 1 - box_fields[1::2].mean(0) if head.box_field_count == 8 else 1
    x, y, w, h = box_fields[:: head.box_field_count // 4]
    x, y = _normalize_centers(x, y)
    w, h = (4 * w * w, 4 * h * h) if head.new_coords else (np.exp(w), np.exp(h))
    w, h = _scale_by_anchors(head, w, h)
    x += head.corner * w / 2
    y += head.corner * h / 2
    return _flatten_boxes(x, y, w, h, objectness * certainty * class_scores, objectness[0])


@decode_head.register
def _decode_region(head: Region, output: Array) -> DecodedHead:
    fields = _get_field_view(head, output)
    (x, y, w, h, objectness), class_scores = fields[:5], fields[5:]
    if head.background:
        objectness = np.ones_like(objectness)
    if head.drops_low_objectness:
        objectness = np.where(objectness >= 0.5, objectness, 0)
    scores = (
        _select_deepest_class(class_scores, head.tree.parents)
        if head.tree
        else objectness * class_scores
    )
    return _flatten_boxes(
        *_normalize_centers(x, y),
        *_scale_by_anchors(head, np.exp(w), np.exp(h)),
        scores,
        objectness,
    )


def _select_deepest_class(conditional_scores: Array, parents: tuple[int, ...]) -> Array:
    """Convert `conditional_scores` to joint probabilities. Keep only the last class above 0.5."""
    joint_scores = conditional_scores.copy()
    for class_id, parent_id in enumerate(parents):
        if parent_id >= 0:
            joint_scores[class_id] *= joint_scores[parent_id]
    threshold_mask = joint_scores > 0.5
    remaining_counts = np.cumsum(threshold_mask[::-1], axis=0)[::-1]
    selected_scores: Array = np.where(threshold_mask & (remaining_counts == 1), joint_scores, 0)
    return selected_scores


@decode_head.register
def _decode_detection(head: Detection, output: Array) -> DecodedHead:
    def reshape_to_grid(values: Array, field_count: int) -> Array:
        """Return `values` with shape (fields, batch, boxes per cell, rows, columns)."""
        return values.reshape(len(output), head.side, head.side, -1, field_count).transpose(
            4, 0, 3, 1, 2
        )

    class_value_count = head.side**2 * head.class_count
    class_scores, confidence, boxes = np.split(
        output, [class_value_count, class_value_count + head.box_count], axis=1
    )
    x, y, w, h = reshape_to_grid(boxes, 4)
    if head.squares_sizes:
        w, h = w * w, h * h
    objectness = reshape_to_grid(confidence, 1)[0]
    return _flatten_boxes(
        *_normalize_centers(x, y),
        w,
        h,
        objectness * reshape_to_grid(class_scores, head.class_count),
        objectness,
    )
