"""Checks that a Detector and its baseline find the same boxes, so their times are comparable."""

import cv2
import numpy as np

import darknet2trt
from benchmarks.baselines import ClassicLoop
from benchmarks.models import create_scene
from darknet2trt.options import DEFAULT_THRESHOLD
from darknet2trt.reference.postprocess import compute_iou
from darknet2trt.reference.preprocess import preprocess_image

_MIN_REQUIRED_SCORE = DEFAULT_THRESHOLD + 0.05
_SCORE_TOLERANCE = 0.05


def check_same_boxes(detector: darknet2trt.Detector, baseline_loop: ClassicLoop) -> None:
    """Raise AssertionError unless `detector` and `baseline_loop` find the same boxes.

    They are compared before NMS and at the network's input size, because the classic loop resizes
    differently, supports one kind of NMS, and keeps only the top class of each box.
    """
    resized_image = preprocess_image(create_scene(), detector.signature).transpose(1, 2, 0)
    image = np.rint(resized_image * 255).astype(np.uint8)
    actual, expected = (
        detector(image, nms=1),
        baseline_loop(cv2.cvtColor(image, cv2.COLOR_RGB2BGR), nms=1),
    )
    is_same_box = np.array(
        [compute_iou(box[:, None], expected.xyxy.T) > 0.9 for box in actual.xyxy]
    )
    if not is_same_box.size:
        raise AssertionError(f"expected boxes from both, got {len(actual)} and {len(expected)}")
    is_score_close = np.abs(actual.confidence[:, None] - expected.confidence) <= _SCORE_TOLERANCE
    is_match = is_same_box & is_score_close & (actual.class_id[:, None] == expected.class_id)
    detector_only_mask = (actual.confidence > _MIN_REQUIRED_SCORE) & ~is_same_box.any(1)
    baseline_only_mask = (expected.confidence > _MIN_REQUIRED_SCORE) & ~is_match.any(0)
    if detector_only_mask.any() or baseline_only_mask.any():
        raise AssertionError(
            f"{detector_only_mask.sum()} boxes are found only by the detector, "
            f"and {baseline_only_mask.sum()} only by the baseline"
        )
