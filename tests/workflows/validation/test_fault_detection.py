"""Validation fails a file with correct sources and one convolution scaled by 1.1."""

import re
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import darknet2trt
from darknet2trt.compiler.pipeline import BuildConfig
from darknet2trt.options import Precision
from darknet2trt.reference.forward import get_image_outputs
from darknet2trt.workflows.validation.baseline import iter_baselines
from darknet2trt.workflows.validation.precision_model import create_precision_model
from darknet2trt.workflows.validation.runners import GraphRunner
from darknet2trt.workflows.validation.validator import compare_outputs
from tests.model_fixtures import SHAPES_CFG, SHAPES_IMAGE, create_model, load_trained_model

FAULT_SCALE = 1.1


def scale_layer(model, layer_index):
    layers = list(model.layers)
    weights = dict(layers[layer_index].weights)
    for name in ("scale" if "scale" in weights else "kernel", "bias"):
        weights[name] = weights[name] * np.float32(FAULT_SCALE)
    layers[layer_index] = replace(layers[layer_index], weights=weights)
    return replace(model, layers=tuple(layers))


def scale_onnx_convolution(onnx_path, layer_index):
    """Scale the kernel and bias in the file. An INT8 kernel is scaled with its Q/DQ scales."""
    onnx_model = onnx.load(onnx_path)
    producers = {node.output[0]: node for node in onnx_model.graph.node}
    conv = next(node for name, node in producers.items() if f"layer{layer_index}/Conv" in name)
    names = set(conv.input[1:])
    if dequantize_node := producers.get(conv.input[1]):
        names |= set(producers[dequantize_node.input[0]].input[:2])
    for tensor in onnx_model.graph.initializer:
        if tensor.name in names:
            tensor.raw_data = (numpy_helper.to_array(tensor) * FAULT_SCALE).tobytes()
    onnx.save(onnx_model, onnx_path)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_validate_names_scaled_layer_in_onnx_file(precision, cli, tmp_path):
    onnx_path, calibration_image = (
        tmp_path / "m.onnx",
        SHAPES_IMAGE if precision == "int8" else None,
    )
    darknet2trt.load(SHAPES_CFG).export_onnx(
        onnx_path, precision=precision, calibrate=calibration_image
    )
    assert cli("validate", onnx_path).status == 0
    scale_onnx_convolution(onnx_path, 6)
    exit_status, _, stderr = cli("validate", onnx_path)
    assert (exit_status, "layer 6 [convolutional]" in stderr) == (1, True)


def test_validate_checks_layers_of_file_optimized_by_onnx_runtime(tmp_path):
    darknet2trt.load(SHAPES_CFG).export_onnx(onnx_path := tmp_path / "a.onnx", precision="fp16")
    session_options = onnxruntime.SessionOptions()
    session_options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    session_options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(onnx_path, session_options)
    assert darknet2trt.validate(tmp_path / "optimized.onnx").passed
    scale_onnx_convolution(onnx_path, 6)
    onnxruntime.InferenceSession(onnx_path, session_options)
    assert darknet2trt.validate(tmp_path / "optimized.onnx", check=False).divergence[0].index == 6


def validate_with_replaced_layer(model, layer, onnx_path):
    layers = tuple(layer if other.index == layer.index else other for other in model.layers)
    replace(model, layers=layers).export_onnx(onnx_path, precision="fp16")
    return darknet2trt.validate(onnx_path, check=False)


def test_validate_detects_wrong_bias_in_one_channel_of_many(tmp_path):
    layers = "[conv] filters=255 activation=linear"
    model = create_model(tmp_path, layers, np.full(255, 5), np.zeros(765))
    (layer,) = model.layers
    weights = {**layer.weights, "bias": np.float32([5.1] + [5] * 254)}
    report = validate_with_replaced_layer(
        model, replace(layer, weights=weights), tmp_path / "a.onnx"
    )
    assert report.divergence[1] == pytest.approx(0.02, abs=0.001)


def test_validate_detects_slightly_wrong_anchor(tmp_path):
    layers = "[conv] filters=6 activation=linear [yolo] classes=1 anchors=1,1"
    model = create_model(tmp_path, layers, np.zeros(6), np.zeros(18), width=32, height=32)
    head = replace(model.heads[0], anchors=((1.03 / 32, 1 / 32),))
    assert validate_with_replaced_layer(model, head, tmp_path / "a.onnx").wrong_decoding == "boxes"


def test_validate_checks_outputs_of_onnx_file_with_unknown_tensor_names(cli, tmp_path):
    onnx_path = tmp_path / "model.onnx"
    darknet2trt.load(SHAPES_CFG).export_onnx(onnx_path, precision="fp16")
    correct_bytes = onnx_path.read_bytes()
    scale_onnx_convolution(onnx_path, 6)
    for onnx_bytes, expected_status in (onnx_path.read_bytes(), 1), (correct_bytes, 0):
        onnx_path.write_bytes(re.sub(rb"layer(\d+)/", rb"block\1/", onnx_bytes))
        exit_status, _, stderr = cli("validate", onnx_path)
        assert (exit_status, "tensor names" in stderr) == (expected_status, True)


@pytest.mark.gpu
def test_validate_fails_engine_whose_debug_build_is_correct(cli, tmp_path):
    engine_path = tmp_path / "model.engine"
    scale_layer(darknet2trt.load(SHAPES_CFG), 6).build(engine_path, check=False)
    exit_status, stdout, _ = cli("validate", engine_path)
    assert (exit_status, "TOO LARGE" in stdout) == (1, True)


def test_outputs_alone_reveal_scaled_layers_of_trained_model():
    """A small version of `python -m benchmarks validation`."""
    model, config = load_trained_model("yolo-fastest-1.1"), BuildConfig(Precision.FP16)
    baselines = list(iter_baselines(model, create_precision_model(model, config, is_engine=True)))

    def passes_validation(converted_model):
        runner = GraphRunner(converted_model, config)
        return all(
            compare_outputs(baseline, get_image_outputs(runner.run(baseline.tensor))).passed
            for baseline in baselines
        )

    assert passes_validation(model)
    indices = [layer.index for layer in model.layers if "kernel" in layer.weights][::7]
    missed_indices = [index for index in indices if passes_validation(scale_layer(model, index))]
    assert (len(indices), len(missed_indices) <= 1) == (12, True), missed_indices


def test_iter_baselines_skips_noise_that_overflows_the_reference(tmp_path):
    layers = "[conv] filters=6 size=2 activation=linear [yolo] classes=1 anchors=9,9"
    kernel = np.zeros((6, 3, 2, 2))
    kernel[2] = 35 * np.array([[1, -1], [-1, 1]])  # the box width responds to a checkerboard
    model = create_model(tmp_path, layers, np.zeros(6), kernel, width=640, height=360)
    precision_model = create_precision_model(model, BuildConfig(), is_engine=False)
    assert 1 <= len(list(iter_baselines(model, precision_model))) < 3


def test_iter_baselines_limits_candidates_on_noise(tmp_path):
    layers = "[conv] filters=6 activation=linear [yolo] classes=1 anchors=1,1"
    model = create_model(tmp_path, layers, np.ones(6), np.ones(18), width=32, height=32)
    baselines = iter_baselines(model, create_precision_model(model, BuildConfig(), is_engine=False))
    counts = [(baseline.expected["scores"] > baseline.threshold).sum() for baseline in baselines]
    assert (counts[0], 0 < max(counts[1:]) <= 100) == (32 * 32, True)
