"""The limits follow each model's simulated rounding error."""

import sys
from dataclasses import replace

import numpy as np
import pytest

import darknet2trt
from darknet2trt.compiler import pipeline
from darknet2trt.compiler.graph import ops
from darknet2trt.compiler.pipeline import BuildConfig
from darknet2trt.options import Precision
from darknet2trt.workflows.validation.rounding_simulation import FP16, FloatSimulation
from darknet2trt.workflows.validation.runners import GraphRunner
from darknet2trt.workflows.validation.validator import validate_runner
from tests.model_fixtures import create_model, create_random_model, load_trained_model

XNOR_LAYERS = (
    "[conv] filters=16 size=3 pad=1 activation=leaky"
    + " [conv] xnor=1 batch_normalize=1 filters=32 size=3 pad=1 activation=leaky" * 5
    + " [conv] filters=7 activation=linear [yolo] classes=2 anchors=9,9"
)


@pytest.fixture(params=["onnx", pytest.param("engine", marks=pytest.mark.gpu)])
def validate_in_fp16(request, tmp_path):
    def validate_model(model):
        if request.param == "onnx":
            report = validate_runner(model, GraphRunner(model, BuildConfig(Precision.FP16)))
            return report if report.passed else report.diagnosis
        try:
            return model.build(tmp_path / "model.engine").report
        except darknet2trt.CheckError as error:
            return error.cause

    return validate_model


@pytest.fixture
def xnor_model(tmp_path):
    return create_random_model(tmp_path, XNOR_LAYERS, width=48, height=48)


@pytest.fixture
def ill_conditioned_model(tmp_path):
    """A model whose second layer subtracts two large, nearly equal values."""
    layers = "[conv] filters=2 activation=linear [conv] filters=1 activation=linear"
    return create_model(tmp_path, layers, [300, 300], [1, 0, 0, 0, 1, 0], [0], [1, -1])


def inject_fault(monkeypatch, layer_index, rewrite):
    def rewrite_node(node):
        return rewrite(node) if node.layer == layer_index else None

    passes = (*pipeline.SPEED_PASSES, lambda graph: graph.rewrite(rewrite_node))
    monkeypatch.setattr(pipeline, "SPEED_PASSES", passes)


def increase_leaky_slope(node):
    is_leaky = isinstance(node.op, ops.Activation) and node.op.kind == "leaky"
    return replace(node, op=replace(node.op, alpha=0.12)) if is_leaky else None


def test_validation_accepts_xnor_network(xnor_model, validate_in_fp16):
    assert validate_in_fp16(xnor_model).passed


def test_limits_scale_with_condition_number(ill_conditioned_model, validate_in_fp16, tmp_path):
    well_conditioned_model = create_model(
        tmp_path, "[conv] filters=1 activation=linear", [0], [1, 2, 3]
    )
    narrow_limit, wide_limit = (
        validate_in_fp16(model).limits["output"].relative
        for model in (well_conditioned_model, ill_conditioned_model)
    )
    assert narrow_limit < 0.005
    assert wide_limit > 0.1


@pytest.mark.parametrize("weight", [0.1234567, 3.21e-7], ids=["normal", "subnormal"])
def test_first_simulated_run_rounds_weights_to_fp16(weight, tmp_path):
    model = create_model(tmp_path, "[conv] filters=1 activation=linear", [weight], [0, 0, 0])
    outputs = FloatSimulation(model, FP16).compute_outputs(np.ones((1, 3, 8, 8), np.float32), 0)
    assert (outputs["output"] == np.float32(np.float16(weight))).all()


def test_validation_reports_slightly_faulty_layer_in_xnor_network(
    xnor_model, validate_in_fp16, monkeypatch
):
    inject_fault(monkeypatch, 3, increase_leaky_slope)
    assert "layer 3 [convolutional]" in validate_in_fp16(xnor_model)


@pytest.mark.parametrize("output_name", ["boxes", "scores"])
def test_validation_reports_incorrect_decoding(
    output_name, xnor_model, validate_in_fp16, monkeypatch
):
    def scale_output(graph):
        node = graph.outputs[output_name]
        return replace(
            graph, outputs={**graph.outputs, output_name: (node * 0.95).assign_layer(node.layer)}
        )

    monkeypatch.setattr(pipeline, "SPEED_PASSES", (*pipeline.SPEED_PASSES, scale_output))
    assert f"output `{output_name}`" in validate_in_fp16(xnor_model)


@pytest.mark.gpu
def test_build_reports_rounding_error_of_ill_conditioned_model(
    ill_conditioned_model, cli, tmp_path
):
    exit_status, stdout, _ = cli("build", tmp_path / "model.cfg")
    assert (exit_status, "simulated FP16" in stdout) == (0, True)
    assert "simulated FP16" in cli("validate", tmp_path / "model.engine").out


@pytest.mark.gpu
def test_rounding_simulation_does_not_require_onnxruntime(
    ill_conditioned_model, tmp_path, monkeypatch
):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert ill_conditioned_model.build(tmp_path / "model.engine").report.rounding


@pytest.mark.gpu
@pytest.mark.parametrize("layer_index", [2, 20, 40])
def test_build_reports_faulty_layer_in_ill_conditioned_trained_model(
    layer_index, tmp_path, monkeypatch
):
    def scale_kernel(node):
        is_conv = isinstance(node.op, ops.Conv)
        return replace(node, op=replace(node.op, kernel=node.op.kernel * 1.1)) if is_conv else None

    model = load_trained_model("himax-person-gray")
    layer_index = next(
        layer.index for layer in model.layers[layer_index:] if "kernel" in layer.weights
    )
    inject_fault(monkeypatch, layer_index, scale_kernel)
    with pytest.raises(darknet2trt.CheckError, match=f"layer {layer_index} "):
        model.build(tmp_path / "model.engine")
