"""Compare tiny networks with golden outputs from the PyTorch projects' own code.

`ultralytics` comes from the archive branch of ultralytics/yolov3; PyTorch_YOLOv4's u3_preview gives
the same outputs. `scaled_yolov4` comes from ScaledYOLOv4's yolov4-csp branch; PyTorch_YOLOv4's
master gives the same outputs. `yolor` comes from YOLOR's main branch, with the implicit values
added to the saved file. The weights are random, with small variances so that epsilon is measurable.
"""

import shutil

import numpy as np
import pytest

import darknet2trt
from darknet2trt.reference.preprocess import preprocess_image
from tests.model_fixtures import (
    DATA,
    create_model,
    create_random_input,
    create_random_model,
    write_cfg,
    write_weights,
)
from tests.runners import (
    ALL_BACKENDS,
    CPU_BACKENDS,
    assert_close,
    compute_outputs,
    convert_to_corners,
)

FORK_BY_CASE = {"ultralytics": "ultralytics", "scaled_yolov4": "scaled-yolov4", "yolor": None}


def load_golden_case(case_name):
    case_directory = DATA / "pytorch" / case_name
    model = darknet2trt.load(case_directory / "model.cfg", fork=FORK_BY_CASE[case_name])
    return model, dict(np.load(case_directory / "expected.npz"))


@pytest.mark.parametrize("backend", CPU_BACKENDS)
@pytest.mark.parametrize("case_name", FORK_BY_CASE)
def test_layer_outputs_match_pytorch(case_name, backend):
    model, golden_arrays = load_golden_case(case_name)
    layer_indices = [int(key.removeprefix("layer_")) for key in golden_arrays if "layer" in key]
    actual_outputs = compute_outputs(backend, model, golden_arrays["input"], layer_indices)
    for layer_index in layer_indices:
        assert_close(
            backend,
            actual_outputs[str(layer_index)],
            golden_arrays[f"layer_{layer_index:03}"],
            layer_index,
        )


@pytest.mark.parametrize("backend", ALL_BACKENDS)
@pytest.mark.parametrize("case_name", FORK_BY_CASE)
def test_boxes_and_scores_match_pytorch_within_a_batch(case_name, backend):
    model, golden_arrays = load_golden_case(case_name)
    images = np.concatenate([create_random_input(model), golden_arrays["input"]])
    outputs, expected_rows = (
        compute_outputs(backend, model, images),
        golden_arrays["predictions"][0],
    )
    assert_close(
        backend,
        outputs["boxes"][1],
        convert_to_corners(expected_rows[:, :4]) / np.float32([48, 32, 48, 32]),
    )
    assert_close(backend, outputs["scores"][1], expected_rows[:, 4:5] * expected_rows[:, 5:])


@pytest.mark.parametrize("case_name", FORK_BY_CASE)
def test_pytorch_fork_uses_letterbox_114_and_plain_nms(case_name):
    signature = load_golden_case(case_name)[0].signature
    input_tensor = preprocess_image(np.zeros((32, 32, 3), np.uint8), signature)
    np.testing.assert_allclose(
        input_tensor[0, 0] * 255, [114] * 8 + [0] * 32 + [114] * 8, atol=1e-4
    )
    assert (signature.nms_kind, signature.nms_beta) == ("default", None)


def test_load_requires_fork_if_implicit_values_are_missing(tmp_path):
    trained_model, golden_arrays = load_golden_case("yolor")
    cfg_path = shutil.copy(DATA / "pytorch/yolor/model.cfg", tmp_path / "model.cfg")
    convolutions = [layer for layer in trained_model.layers if "kernel" in layer.arrays]
    write_weights(
        cfg_path,
        *(layer.weights[array_name] for layer in convolutions for array_name in layer.arrays),
    )
    with pytest.raises(darknet2trt.InputError, match=r"(?s)\[implicit_\w+\].*save_weights.*fork="):
        darknet2trt.load(cfg_path)
    model = darknet2trt.load(cfg_path, fork="scaled-yolov4")
    layer_outputs = model.layer_outputs(golden_arrays["input"])
    assert "save_weights" in model.notes[0]
    assert np.array_equal(layer_outputs[9], layer_outputs[8])
    assert np.array_equal(layer_outputs[13], layer_outputs[12])


@pytest.mark.parametrize(
    ("activation", "yolo_keys"), [("logistic", "new_coords=1"), ("linear", "new_coords=1")]
)
def test_scaled_yolov4_with_new_coords_applies_one_sigmoid(activation, yolo_keys, tmp_path):
    def compute_predictions(activation, yolo_keys):
        layers = (
            f"[conv] filters=6 activation={activation} [yolo] classes=1 anchors=2,3 {yolo_keys}"
        )
        cfg_path = write_cfg(tmp_path, layers)
        model = darknet2trt.load(cfg_path, random_weights=True, fork="scaled-yolov4")
        return model.predict(create_random_input(model))

    for output_name, output in compute_predictions(activation, yolo_keys).items():
        assert_close("reference", output, compute_predictions("linear", "")[output_name])


def test_load_rejects_activation_that_detected_fork_lacks(tmp_path):
    with pytest.raises(darknet2trt.InputError, match=r'(?s)activation=relu.*fork="scaled-yolov4"'):
        create_random_model(tmp_path, "[implicit_add] filters=2 [conv] activation=relu")


def test_load_rejects_operand_that_cannot_broadcast(tmp_path):
    with pytest.raises(darknet2trt.InputError, match=r"2x1x1.*3x8x8"):
        create_model(
            tmp_path, "[dropout] [implicit_add] filters=2 [route] layers=0 [shift_channels] from=1"
        )
