"""Validation passes correct graphs and engines, and fails faulty ones."""

from dataclasses import replace

import numpy as np
import pytest

import darknet2trt
from darknet2trt.compiler import pipeline
from darknet2trt.compiler.graph import ops
from darknet2trt.compiler.metadata import create_metadata
from darknet2trt.compiler.onnx_file import serialize_onnx
from darknet2trt.compiler.pipeline import BuildConfig
from darknet2trt.options import Batch, Precision
from darknet2trt.reference.postprocess import postprocess_outputs
from darknet2trt.workflows.validation.detection_matching import Agreement, compare_detections
from darknet2trt.workflows.validation.error_metrics import TensorError
from darknet2trt.workflows.validation.runners import GraphRunner, OnnxFileRunner
from darknet2trt.workflows.validation.validator import validate_runner
from tests.model_fixtures import (
    NORMAL_CASES,
    SHAPES_CFG,
    SHAPES_IMAGE,
    TRAINED_MODELS,
    create_random_model,
    get_third_party_path,
    load_case,
)


def inject_kernel_fault(monkeypatch, layer_index):
    """Add a faulty pass that flips the kernel of layer `index` vertically."""

    def flip_kernel(node):
        if node.layer == layer_index and isinstance(node.op, ops.Conv):
            return replace(node, op=replace(node.op, kernel=node.op.kernel[:, :, ::-1]))
        return None

    passes = (*pipeline.SPEED_PASSES, lambda graph: graph.rewrite(flip_kernel))
    monkeypatch.setattr(pipeline, "SPEED_PASSES", passes)


@pytest.mark.parametrize("case_name", NORMAL_CASES)
def test_validate_passes_every_golden_case_as_onnx_file(case_name):
    model, _ = load_case(case_name)
    for config, batch in (BuildConfig(), Batch()), (BuildConfig(Precision.FP16), Batch(2, 2, 2)):
        onnx_bytes, metadata = (
            serialize_onnx(model, config, batch),
            create_metadata(model, config, batch),
        )
        assert validate_runner(model, OnnxFileRunner(model, onnx_bytes, metadata, case_name)).passed


@pytest.mark.gpu
@pytest.mark.parametrize("case_name", NORMAL_CASES)
def test_build_passes_every_golden_case_in_fp16(case_name, tmp_path):
    assert load_case(case_name)[0].build(tmp_path / "model.engine").report.passed


@pytest.mark.parametrize("model_name", TRAINED_MODELS)
def test_validate_passes_trained_models(model_name, cli):
    command_result = cli(
        "validate",
        get_third_party_path("models", model_name, "model.cfg"),
        get_third_party_path("images", "*g.jpg"),
    )
    assert (command_result.status, command_result.out.splitlines()[-1]) == (0, "passed on 1 input")


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("model_name", TRAINED_MODELS)
def test_validate_passes_engines_of_trained_models(model_name, precision, cli, tmp_path):
    engine_path, cfg_path = (
        tmp_path / "model.engine",
        get_third_party_path("models", model_name, "model.cfg"),
    )
    assert (
        "matches the reference"
        in cli("build", cfg_path, "-o", engine_path, "--precision", precision).out
    )
    assert cli("validate", engine_path, get_third_party_path("images")).status == 0


def test_validate_uses_tensors_for_model_without_image_input(tmp_path):
    model = create_random_model(tmp_path, "[conv] filters=2", channels=5)
    report = validate_runner(model, GraphRunner(model))
    assert (report.passed, report.inputs) == (True, 3)


def test_validate_reports_detection_counts(cli):
    command_result = cli("validate", SHAPES_CFG, SHAPES_IMAGE)
    assert "detections: 6 matched, 0 missing, 0 extra" in command_result.out
    assert "runs on the CPU" in command_result.err


def test_validate_skips_and_reports_unreadable_image(cli):
    exit_status, stdout, stderr = cli(
        "validate", SHAPES_CFG, SHAPES_CFG.with_suffix(".names"), SHAPES_IMAGE
    )
    assert (exit_status, "passed on 1 input" in stdout, "skipped: " in stderr) == (1, True, True)


@pytest.mark.parametrize("layer_index", [0, 6, 14])
def test_validate_reports_faulty_layer(layer_index, cli, monkeypatch):
    inject_kernel_fault(monkeypatch, layer_index)
    command_result = cli("validate", SHAPES_CFG, SHAPES_IMAGE)
    assert (command_result.status, "FAILED" in command_result.out) == (1, True)
    assert f"{darknet2trt.load(SHAPES_CFG).layers[layer_index]}" in command_result.err


@pytest.mark.gpu
def test_build_fails_and_reports_faulty_layer(monkeypatch, tmp_path):
    inject_kernel_fault(monkeypatch, 6)
    with pytest.raises(darknet2trt.CheckError, match=r"layer 6 \[convolutional\]"):
        darknet2trt.load(SHAPES_CFG).build(tmp_path / "model.engine")
    assert not list(tmp_path.iterdir())


def test_validate_reports_layer_with_different_weights():
    model = darknet2trt.load(SHAPES_CFG)
    layers = list(model.layers)
    layers[8] = replace(
        layers[8], weights={**layers[8].weights, "bias": layers[8].weights["bias"] + 0.01}
    )
    report = validate_runner(replace(model, layers=tuple(layers)), GraphRunner(model))
    assert (report.passed, report.divergence[0].index) == (False, 8)


LIMITS = {"boxes": TensorError(largest=0.005), "scores": TensorError(largest=0.05)}
BOXES = np.float32([[0.1, 0.1, 0.3, 0.3], [0.11, 0.1, 0.31, 0.3], [0.6, 0.6, 0.9, 0.9]])


@pytest.mark.parametrize(
    ("scores", "expected_agreement"),
    [
        ([0.79, 0.8, 0.26], Agreement(matched=2)),
        ([0.8, 0.79, 0.24], Agreement(matched=1, borderline=1)),
        ([0.8, 0.79, 0.1], Agreement(matched=1, missing=1)),
        ([0.8, 0.79, 0.9], Agreement(matched=1, missing=1, extra=1)),
    ],
)
def test_compare_detections_counts_matched_missing_extra_and_borderline(scores, expected_agreement):
    signature = darknet2trt.load(SHAPES_CFG).signature
    transform, results = signature.get_resize_transform(500, 500), []
    for run_scores in ([0.8, 0.79, 0.26], scores):
        outputs = {"boxes": BOXES, "scores": np.float32(run_scores)[:, None]}
        results.append((postprocess_outputs(outputs, signature, transform, 0.25, 0.45), outputs))
    assert compare_detections(*results, transform, LIMITS) == expected_agreement


@pytest.mark.parametrize(("shift", "missing_count"), [(0.002, 0), (0.02, 1)])
def test_compare_detections_allows_same_shift_for_thin_box(shift, missing_count):
    signature = darknet2trt.load(SHAPES_CFG).signature
    transform, results = signature.get_resize_transform(1000, 1000), []
    for box_left in (0.5, 0.5 + shift):
        outputs = {
            "boxes": np.float32([[box_left, 0, box_left + 0.001, 1]]),
            "scores": np.float32([[0.9]]),
        }
        results.append((postprocess_outputs(outputs, signature, transform, 0.25, 0.45), outputs))
    assert compare_detections(*results, transform, LIMITS).missing == missing_count
