import numpy as np
import pytest

from darknet2trt.workflows.evaluation.boxes import BOX
from darknet2trt.workflows.evaluation.metrics.average_precision import compute_curves


def create_random_boxes(rng, box_count):
    boxes = np.zeros(box_count, BOX)
    boxes["image"], boxes["class_id"] = (
        rng.integers(12, size=box_count),
        rng.integers(4, size=box_count),
    )
    boxes["xywh"] = rng.random((box_count, 4)) ** 2 * 200 + 2
    boxes["is_crowd"] = rng.random(box_count) < 0.1
    return boxes


@pytest.mark.parametrize("seed", range(3))
def test_compute_curves_matches_pycocotools(seed):
    pytest.importorskip("pycocotools")
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    rng = np.random.default_rng(seed)
    objects = create_random_boxes(rng, 150)
    objects["is_crowd"] |= objects["class_id"] == 1  # a class with no AP
    perturbed_boxes = rng.choice(objects, 500)
    perturbed_boxes["xywh"] *= rng.normal(1, 0.07, (500, 4))
    excess_boxes = create_random_boxes(rng, 600)  # exceeds MAX_DETECTION_COUNT in one image
    excess_boxes["image"] = 3
    predicted_boxes = np.concatenate([perturbed_boxes, excess_boxes, create_random_boxes(rng, 200)])
    predicted_boxes["class_id"][-20:], predicted_boxes["image"][-40:-20] = 9, 12
    predicted_boxes["score"], predicted_boxes["is_crowd"] = (
        rng.random(len(predicted_boxes)).round(2),
        False,
    )
    objects["area"] = objects["xywh"][:, 2:].prod(axis=1) * 0.7  # like a segmentation mask's area
    predicted_boxes["area"] = predicted_boxes["xywh"][:, 2:].prod(axis=1)

    def create_coco_dataset(boxes):
        keys = "image_id", "category_id", "bbox", "area", "score", "iscrowd"
        dataset = COCO()
        dataset.dataset = {
            "images": [{"id": entry_id} for entry_id in range(13)],
            "categories": [{"id": entry_id} for entry_id in range(10)],
            "annotations": [
                {
                    "id": entry_id,
                    **{key: value.tolist() for key, value in zip(keys, row, strict=True)},
                }
                for entry_id, row in enumerate(boxes, 1)
            ],
        }
        dataset.createIndex()
        return dataset

    evaluator = COCOeval(create_coco_dataset(objects), create_coco_dataset(predicted_boxes), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    expected_precision = evaluator.eval["precision"][..., -1].transpose(2, 0, 1, 3)
    curves = compute_curves(objects, predicted_boxes)
    assert (
        curves.class_ids == np.flatnonzero((expected_precision >= 0).any(axis=(1, 2, 3))).tolist()
    )
    assert 0.01 < np.nanmean(curves.precision) < 0.9
    np.testing.assert_allclose(
        np.nan_to_num(curves.precision, nan=-1), expected_precision[curves.class_ids]
    )
