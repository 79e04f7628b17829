"""The array format of labeled objects and detections."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from darknet2trt.model.results import Detections

BOX = np.dtype(
    [
        ("image", np.int64),
        ("class_id", np.int64),
        ("xywh", np.float64, 4),
        ("area", np.float64),
        ("score", np.float64),
        ("is_crowd", bool),
    ]
)
Boxes = NDArray[np.void]
"""Ground-truth objects or detections, with one BOX row each."""


def convert_to_boxes(image_detections: Sequence[Detections]) -> Boxes:
    """Concatenate `image_detections` into BOX rows, whose `image` field is the image index."""
    detection_counts = [len(detections) for detections in image_detections]
    boxes = np.zeros(sum(detection_counts), BOX)
    if len(boxes):
        coordinates = np.concatenate(
            [detections.xyxy for detections in image_detections], dtype=np.float64
        )
        coordinates[:, 2:] -= coordinates[:, :2]
        boxes["image"] = np.repeat(np.arange(len(image_detections)), detection_counts)
        boxes["class_id"] = np.concatenate([detections.class_id for detections in image_detections])
        boxes["xywh"] = coordinates
        boxes["area"] = coordinates[:, 2] * coordinates[:, 3]
        boxes["score"] = np.concatenate([detections.confidence for detections in image_detections])
    return boxes
