"""Measure how closely one model's detections reproduce another's."""

from collections.abc import Sequence

from darknet2trt.model.results import Detections
from darknet2trt.workflows.evaluation.boxes import Boxes, convert_to_boxes
from darknet2trt.workflows.evaluation.metrics.average_precision import compute_curves


def compute_ap50(ground_truth: Sequence[Detections], predicted: Sequence[Detections]) -> float:
    """Return COCO's mAP at IoU 0.5. Each argument has one Detections per image.

    Identical arguments give 1. Only the classes in `ground_truth` count. If it has no boxes, the
    result is 1 if `predicted` has none either, and otherwise 0.
    """
    if len(ground_truth) != len(predicted):
        raise ValueError(
            f"predicted has {len(predicted)} images, expected {len(ground_truth)} "
            "as in ground_truth"
        )
    ground_truth_boxes, predicted_boxes = (
        _convert_to_nonempty_boxes(ground_truth),
        _convert_to_nonempty_boxes(predicted),
    )
    if not len(ground_truth_boxes):
        return float(not len(predicted_boxes))
    max_detection_count = max(1, *map(len, predicted))
    return float(
        compute_curves(
            ground_truth_boxes, predicted_boxes, [0.5], ["all"], max_detection_count
        ).precision.mean()
    )


def _convert_to_nonempty_boxes(image_detections: Sequence[Detections]) -> Boxes:
    """Drop zero-area boxes (clipped from the padding), which have IoU 0 even with themselves."""
    boxes = convert_to_boxes(image_detections)
    return boxes[boxes["area"] > 0]
