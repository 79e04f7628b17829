"""COCO's precision-recall curves, from faster-coco-eval."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darknet2trt.errors import MachineError
from darknet2trt.workflows.evaluation.boxes import Boxes

RECALLS = np.linspace(0, 1, 101)
IOUS = tuple(np.linspace(0.5, 0.95, 10).tolist())
AREAS = {"all": (0, 1e10), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e10)}
MAX_DETECTION_COUNT = 100
"""The maximum number of detections evaluated per image and class."""


@dataclass(frozen=True, eq=False)
class Curves:
    """Precision-recall curves, sampled at RECALLS."""

    class_ids: list[int]
    """The classes that have ground-truth objects. AP is undefined for the others."""
    precision: NDArray[np.float64]
    """Shape (class, IoU, recall, area). NaN where a class has no object in that area range."""


def require_evaluator() -> Any:
    """Return the `faster_coco_eval` module. Raises MachineError if it is not installed."""
    try:
        import faster_coco_eval
    except ImportError:
        cause = "computing mAP requires faster-coco-eval, which is not installed"
        raise MachineError(cause, "run `pip install faster-coco-eval`") from None
    return faster_coco_eval


def compute_curves(
    objects: Boxes,
    predicted: Boxes,
    ious: Sequence[float] = IOUS,
    areas: Sequence[str] = tuple(AREAS),
    max_detection_count: int = MAX_DETECTION_COUNT,
) -> Curves:
    """Return the precision-recall curves of `predicted` against the ground-truth `objects`.

    Classes are evaluated one at a time to limit memory, since the evaluator needs a dict per box.
    """
    coco_module = require_evaluator()
    class_ids = np.unique(objects["class_id"][~objects["is_crowd"]]).tolist()
    precision = np.empty((len(class_ids), len(ious), len(RECALLS), len(areas)))
    predicted_class_ids = predicted["class_id"].copy()  # contiguous, for the many scans below
    for row_index, class_id in enumerate(class_ids):
        class_boxes = (
            objects[objects["class_id"] == class_id],
            predicted[predicted_class_ids == class_id],
        )
        evaluator = coco_module.COCOeval_faster(
            *(coco_module.COCO(_convert_to_coco_dataset(boxes)) for boxes in class_boxes), "bbox"
        )
        params = evaluator.params
        params.imgIds = np.union1d(*(boxes["image"] for boxes in class_boxes)).tolist()
        params.iouThrs, params.maxDets = np.array(ious), [max_detection_count]
        params.areaRng, params.areaRngLbl = [list(AREAS[name]) for name in areas], list(areas)
        evaluator.evaluate()
        precision[row_index] = evaluator.eval["precision"][:, :, 0, :, 0]
    return Curves(class_ids, np.where(precision < 0, np.nan, precision))


def _convert_to_coco_dataset(boxes: Boxes) -> dict[str, Any]:
    columns = (boxes[name].tolist() for name in ("image", "xywh", "area", "score", "is_crowd"))
    annotations = [
        {
            "id": annotation_id,
            "image_id": image_id,
            "category_id": 1,
            "bbox": bbox,
            "area": area,
            "score": score,
            "iscrowd": is_crowd,
        }
        # Ids start at 1, because the evaluator treats id 0 as "no match".
        for annotation_id, (image_id, bbox, area, score, is_crowd) in enumerate(
            zip(*columns, strict=True), 1
        )
    ]
    return {"annotations": annotations, "categories": [{"id": 1}]}
