"""Darknet's score threshold and per-class NMS. `runtime/kernels/nms.cu` is the GPU equivalent."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from darknet2trt.model.layers import Array
from darknet2trt.model.network import Signature
from darknet2trt.model.resize_transform import ResizeTransform
from darknet2trt.model.results import Detections, Result, create_non_finite_error, rank_classes

Indices = NDArray[np.intp]

_TILE_SIZE = 64
"""The number of boxes that NMS compares in one vectorized step."""


def postprocess_outputs(
    outputs: Mapping[str, Array],
    signature: Signature,
    transform: ResizeTransform,
    score_threshold: float,
    iou_threshold: float,
    is_agnostic: bool = False,
) -> Result:
    """Return one image's detections or classes from its `outputs`, which have no batch axis.

    If `is_agnostic`, each box has only its best class, and NMS compares the boxes of all classes.
    """
    if not signature.is_detector:
        return rank_classes(outputs["output"], signature)
    if not all(np.isfinite(output).all() for output in outputs.values()):
        raise create_non_finite_error()
    boxes, scores = outputs["boxes"], outputs["scores"]
    box_indices, class_ids = filter_candidates(outputs, score_threshold)
    group_ids = class_ids
    if is_agnostic:
        is_best_class = class_ids == scores.argmax(1)[box_indices]
        box_indices, class_ids = box_indices[is_best_class], class_ids[is_best_class]
        group_ids = np.zeros_like(class_ids)
    # The center distance depends on the coordinate system, and Darknet uses image coordinates.
    keep_mask = apply_nms(
        transform.map_to_image(boxes[box_indices]), group_ids, iou_threshold, signature.nms_beta
    )
    box_indices, class_ids = box_indices[keep_mask], class_ids[keep_mask]
    return Detections(
        transform.map_to_pixels(boxes[box_indices]),
        scores[box_indices, class_ids],
        class_ids.astype(np.int64),
    )


def filter_candidates(
    outputs: Mapping[str, Array], score_threshold: float
) -> tuple[Indices, Indices]:
    """Return the box and class indices of the scores that pass `score_threshold`.

    The indices are sorted by descending score, and ties keep their order.
    """
    scores, threshold_fp32 = outputs["scores"], np.float32(score_threshold)
    if "objectness" in outputs:
        candidate_mask = (scores > 0) & (outputs["objectness"] > threshold_fp32)[:, None]
    else:
        candidate_mask = scores > threshold_fp32
    box_indices, class_ids = np.divmod(np.flatnonzero(candidate_mask), scores.shape[1])
    sort_indices = np.argsort(-scores[box_indices, class_ids], kind="stable")
    return box_indices[sort_indices], class_ids[sort_indices]


def apply_nms(
    boxes: Array, class_ids: Indices, iou_threshold: float, beta: float | None
) -> NDArray[np.bool_]:
    """Return a mask of the `boxes` that greedy per-class NMS keeps.

    `boxes` must be sorted by descending score. See `compute_iou` for `beta`.
    """
    sort_indices = np.argsort(class_ids, kind="stable")
    corners, class_ids = boxes[sort_indices].T.copy(), class_ids[sort_indices]
    keep_mask = np.ones(len(sort_indices), bool)
    for tile_start in range(0, len(sort_indices), _TILE_SIZE):
        tile_indices = np.arange(tile_start, min(tile_start + _TILE_SIZE, len(sort_indices)))
        # Only the tile's first class can have kept boxes in earlier tiles.
        class_start = np.searchsorted(class_ids, class_ids[tile_start])
        kept_indices = class_start + np.flatnonzero(keep_mask[class_start:tile_start])
        suppressor_indices = np.concatenate([kept_indices, tile_indices])[:, None]
        suppression_mask = compute_iou(
            corners[:, suppressor_indices], corners[:, None, tile_indices], beta
        ) > np.float32(iou_threshold)
        suppression_mask &= (class_ids[suppressor_indices] == class_ids[tile_indices]) & (
            suppressor_indices < tile_indices
        )
        intra_tile_mask, tile_keep_mask = (
            suppression_mask[len(kept_indices) :],
            keep_mask[tile_start : tile_start + _TILE_SIZE],
        )
        tile_keep_mask &= ~suppression_mask[: len(kept_indices)].any(0)
        for index in np.flatnonzero(tile_keep_mask & intra_tile_mask.any(1)):
            if tile_keep_mask[index]:
                tile_keep_mask &= ~intra_tile_mask[index]
    input_order_mask: NDArray[np.bool_] = keep_mask[np.argsort(sort_indices)]
    return input_order_mask


def compute_iou(boxes_a: Array, boxes_b: Array, beta: float | None = None) -> Array:
    """Return the IoU of `boxes_a` and `boxes_b`, whose axis 0 is x1, y1, x2, y2.

    If `beta` is set, subtract the DIoU center-distance penalty raised to the power `beta`.
    """
    with np.errstate(all="ignore"):
        overlap_size = np.maximum(
            np.minimum(boxes_a[2:], boxes_b[2:]) - np.maximum(boxes_a[:2], boxes_b[:2]), 0
        )
        intersection = overlap_size[0] * overlap_size[1]
        union = (
            (boxes_a[2] - boxes_a[0]) * (boxes_a[3] - boxes_a[1])
            + (boxes_b[2] - boxes_b[0]) * (boxes_b[3] - boxes_b[1])
            - intersection
        )
        iou: Array = np.where(intersection > 0, intersection / union, 0)
        if beta is None:
            return iou
        squared_diagonal = np.square(
            np.maximum(boxes_a[2:], boxes_b[2:]) - np.minimum(boxes_a[:2], boxes_b[:2])
        ).sum(0)
        squared_distance = np.square(
            (boxes_a[:2] + boxes_a[2:] - boxes_b[:2] - boxes_b[2:]) / 2
        ).sum(0)
        return np.where(
            squared_diagonal > 0, iou - (squared_distance / squared_diagonal) ** beta, iou
        )
