from pathlib import Path

import numpy as np
import pytest

import darknet2trt
from darknet2trt.workflows.evaluation.boxes import BOX
from darknet2trt.workflows.evaluation.metrics import matching
from darknet2trt.workflows.evaluation.metrics.matching import (
    MATCH_RESULT,
    count_matches,
    find_best_threshold,
    match_detections,
)
from tests.model_fixtures import SHAPES_CFG


def create_boxes(*rows):
    """Return boxes of height 1, from rows of (class id, left, width, score, is_crowd)."""
    return np.array(
        [
            (0, class_id, (left, 0, width, 1), width, score, is_crowd)
            for class_id, left, width, score, is_crowd in rows
        ],
        BOX,
    )


@pytest.mark.parametrize("pair_chunk_size", [1, 1000])
def test_match_detections_follows_darknet_rules(monkeypatch, pair_chunk_size):
    monkeypatch.setattr(matching, "_PAIR_CHUNK_SIZE", pair_chunk_size)
    objects = create_boxes(
        (0, 0, 10, 0, 0), (0, 2, 10, 0, 0), (1, 50, 10, 0, 0), (0, 100, 99, 0, 1)
    )
    predicted_boxes = create_boxes(
        (0, 0.5, 10, 0.8, 0),  # the highest-IoU object is already matched; no reassignment
        (0, 0, 10, 0.9, 0),
        (0, 50, 10, 0.7, 0),  # the overlapping object has a different class id
        (1, 50, 5, 0.6, 0),  # an IoU of exactly 0.5 does not match
        (1, 50, 6, 0.5, 0),
        (0, 110, 5, 0.4, 0),  # ignored: inside a crowd region of its class
        (1, 110, 5, 0.3, 0),
    )
    match_results = match_detections(predicted_boxes, objects)
    assert match_results["score"] == pytest.approx([0.9, 0.8, 0.7, 0.6, 0.5, 0.3])
    assert match_results["is_tp"].tolist() == [True, False, False, False, True, False]
    assert vars(count_matches(match_results, 3, 0.5)) == {"tp": 1, "fp": 3, "fn": 2}


@pytest.mark.parametrize("seed", range(20))
def test_find_best_threshold_maximizes_f1(seed):
    generator = np.random.default_rng(seed)
    match_results = np.zeros(60, MATCH_RESULT)
    match_results["score"] = generator.uniform(0.1, 1, 60).round(1 + seed % 5)  # includes ties
    match_results["is_tp"] = generator.random(60) < match_results["score"]
    f1_scores = [
        count_matches(match_results, 70, score).f1 for score in (0.05, *match_results["score"])
    ]
    best_threshold = find_best_threshold(match_results, 70, 0.05)
    assert best_threshold >= 0.05
    assert count_matches(match_results, 70, best_threshold).f1 == max(f1_scores)


def get_match_counts(metrics):
    return [metrics[key] for key in ("tp", "fp", "fn")]


def test_eval_reports_tp_fp_and_fn(get_eval_metrics, cli, baseline_metrics):
    assert (
        get_match_counts(baseline_metrics),
        baseline_metrics["score"],
        baseline_metrics["f1"],
    ) == ([6, 0, 0], 0.25, 1)
    # Remove the square's label, and add two labels for circles that are not in the image.
    label_lines = [line for line in Path("a.txt").read_text().splitlines() if line[0] != "1"]
    Path("a.txt").write_text("\n".join([*label_lines, "0 .01 .01 .01 .01", "0 .03 .01 .01 .01"]))
    report = get_eval_metrics("valid.txt")
    assert [get_match_counts(entry) for entry in report["classes"]] == [[2, 0, 2], [3, 0, 0]]
    assert [get_match_counts(entry) for entry in report["classes_without_objects"]] == [[0, 1, 0]]
    ratios = [report[key] for key in ("precision", "recall", "f1")]
    assert ratios == pytest.approx([5 / 6, 5 / 7, 10 / 13], abs=1e-6)
    best_f1_result = report["best_f1"]
    assert (
        best_f1_result.items()
        <= get_eval_metrics("valid.txt", "--score", best_f1_result["score"]).items()
    )
    assert get_match_counts(get_eval_metrics("valid.txt", "--score", "1")) == [0, 0, 7]
    assert get_eval_metrics("valid.txt", "--threshold", "0.5")["score"] == 0.5
    table_lines = cli("eval", SHAPES_CFG, "--annotations", "valid.txt")[1].splitlines()
    assert table_lines[3].split() == ["square", "0", "-", "-", "-", "0", "1", "0"]


def test_eval_ignores_detections_of_unlabeled_classes(coco_dataset, get_eval_metrics):
    coco_dataset["categories"] = [
        entry for entry in coco_dataset["categories"] if entry["name"] == "circle"
    ]
    coco_dataset["annotations"] = [
        entry for entry in coco_dataset["annotations"] if entry["category_id"] == 17
    ]
    assert get_match_counts(get_eval_metrics(coco_dataset)) == [2, 0, 0]


def test_eval_removes_detection_limit_above_100_objects(coco_dataset, get_eval_metrics):
    model = darknet2trt.load(SHAPES_CFG, random_weights=True)
    detections = darknet2trt.Detector(model, threshold=0, nms=0.2)(darknet2trt.read_image("a.jpg"))
    boxes = detections.xyxy[detections.class_id == 0].astype(float)
    boxes[:, 2:] -= boxes[:, :2]
    coco_dataset["annotations"] = [
        {"image_id": 42, "category_id": 17, "bbox": box} for box in boxes.tolist() if min(box[2:])
    ]
    assert len(coco_dataset["annotations"]) > 100
    report = get_eval_metrics(
        coco_dataset, "--random-weights", "--threshold", "0", "--nms", "0.2", "--score", "0"
    )
    assert (report["ap50"], report["recall"], report["most_detections"]) == (1, 1, None)
