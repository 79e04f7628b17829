"""Compare nine trained models with the original Darknet's results on real images."""

import json
from dataclasses import replace

import numpy as np
import pytest

import darknet2trt
from darknet2trt.reference.postprocess import compute_iou, postprocess_outputs
from darknet2trt.reference.preprocess import preprocess_image
from darknet2trt.workflows.validation.rounding_simulation import FP16, FloatSimulation
from tests.model_fixtures import (
    TRAINED_MODELS,
    get_third_party_path,
    load_trained_model,
    read_pixels,
)
from tests.runners import (
    ALL_BACKENDS,
    CPU_BACKENDS,
    assert_layer_close,
    compute_outputs,
    convert_to_corners,
)

RESIZE_MODES = {"stretch": "stretch", "letterbox": "letterbox", "min_side_center_crop": "crop"}


@pytest.mark.parametrize("backend", ALL_BACKENDS)
@pytest.mark.parametrize("name", TRAINED_MODELS)
def test_layer_outputs_match_darknet(name, backend):
    golden_outputs = np.load(get_third_party_path("golden", f"{name}.npz"))
    golden_fork = json.loads(get_third_party_path("golden", f"{name}.json").read_text())["npz"][
        "fork"
    ]
    # The golden outputs come from CPU builds, and pjreddie's build has its own BatchNorm formula.
    model = load_trained_model(name, fork="pjreddie-cpu" if golden_fork == "pjreddie" else None)
    keys_by_layer_index = {
        int(key.removeprefix("layer_")): key for key in golden_outputs if "layer" in key
    }
    actual = compute_outputs(backend, model, golden_outputs["input"], keys_by_layer_index)
    for index, key in keys_by_layer_index.items():
        assert_layer_close(backend, model.layers[index], actual[str(index)], golden_outputs[key])


def run_inference(backend, model_name, golden_run, engine_directory):
    """Return the result on `backend` for `golden_run`, and the input image."""
    model = load_trained_model(model_name, fit=RESIZE_MODES[golden_run["resize"]])
    if golden_run.get("nms_kind") == "default":  # pjreddie's Darknet ignores the cfg's NMS kind
        model = replace(model, signature=replace(model.signature, nms_beta=None))
    read_image = darknet2trt.read_image if backend in CPU_BACKENDS else read_pixels
    image, signature = (
        read_image(get_third_party_path("images", golden_run["image"])),
        model.signature,
    )
    if backend == "onnx":
        outputs = compute_outputs(backend, model, preprocess_image(image, signature)[None])
        image_outputs = {key: batch_output[0] for key, batch_output in outputs.items()}
        return postprocess_outputs(
            image_outputs,
            signature,
            signature.get_resize_transform(*image.shape[1::-1]),
            0.25,
            0.45,
        ), image
    source = model
    if backend != "reference":
        source = engine_directory / f"{signature.fit}-{signature.nms_beta}.engine"
        if not source.exists():
            model.build(source, precision=backend)
    with darknet2trt.Detector(source, reference=backend == "reference") as detector:
        return detector(image), image


def estimate_rounding_error(model_name, golden_run, image):
    """Return the largest score change on `image` that simulated FP16 or TF32 rounding causes."""
    model = load_trained_model(model_name, fit=RESIZE_MODES[golden_run["resize"]])
    images = preprocess_image(image, model.signature)[None]
    reference_scores = model.predict(images)["scores"]
    simulation = FloatSimulation(model, FP16)
    simulated_outputs = (simulation.compute_outputs(images, run_index) for run_index in range(8))
    return max(np.abs(outputs["scores"] - reference_scores).max() for outputs in simulated_outputs)


def find_mismatches(expected, actual, tolerance):
    return find_unmatched_rows(expected, actual, tolerance) + find_unmatched_rows(
        actual, expected, tolerance
    )


def find_unmatched_rows(rows, candidate_rows, tolerance):
    """Return the `rows` that have no match in `candidate_rows`.

    A row is x1, y1, x2, y2, score and class. Rows near the score threshold of 0.25 need no match.
    """
    return [
        row
        for row in rows[rows[:, 4] > 0.26 + tolerance]
        if not (
            (candidate_rows[:, 5] == row[5])
            & (np.abs(candidate_rows[:, 4] - row[4]) <= tolerance)
            & (compute_iou(row[:4, None], candidate_rows[:, :4].T) > 0.5)
        ).any()
    ]


@pytest.mark.parametrize("backend", ALL_BACKENDS)
@pytest.mark.parametrize("name", TRAINED_MODELS)
def test_image_results_match_darknet(name, backend, tmp_path):
    for golden_run in json.loads(get_third_party_path("golden", f"{name}.json").read_text())[
        "runs"
    ]:
        result, image = run_inference(backend, name, golden_run, tmp_path)
        message = f"{golden_run['fork']}, {golden_run['image']}, {golden_run['resize']}"
        if "top5" in golden_run:
            scores = dict(zip(result.class_id.tolist(), result.confidence, strict=True))
            for entry in golden_run["top5"]:
                assert (
                    abs(scores.get(entry["class_id"], result.confidence[-1]) - entry["score"])
                    <= 0.04
                ), message
            assert golden_run["top5"][0]["class_id"] in scores, message
            continue
        boxes = convert_to_corners([entry["box"] for entry in golden_run["detections"]]).clip(0, 1)
        scores_and_class_ids = np.reshape(
            [(entry["score"], entry["class_id"]) for entry in golden_run["detections"]], (-1, 2)
        )
        expected = np.hstack([boxes * (image.shape[1::-1] * 2), scores_and_class_ids])
        actual = np.column_stack([result.xyxy, result.confidence, result.class_id])
        tolerance = 0.04
        if backend not in CPU_BACKENDS and find_mismatches(expected, actual, tolerance):
            tolerance = max(tolerance, estimate_rounding_error(name, golden_run, image))
        assert find_mismatches(expected, actual, tolerance) == [], message


@pytest.mark.parametrize(
    ("name", "resize_mode"),
    [("yolo-fastest-1.1", "stretch"), ("tiny-darknet", "crop"), ("mnist-lenet", "letterbox")],
)
def test_load_selects_default_resize_mode(name, resize_mode):
    assert load_trained_model(name).signature.fit == resize_mode
