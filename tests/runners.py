"""Run a model on any back end through one interface, and compare with that back end's tolerance."""

import numpy as np
import pytest

from darknet2trt.compiler.onnxruntime_session import create_infer_function
from darknet2trt.compiler.pipeline import BuildConfig, build_graph
from darknet2trt.engine import cuda, tensorrt_compat
from darknet2trt.engine.builder import build_plan, define_network
from darknet2trt.options import Batch, Precision
from darknet2trt.runtime.execution_context import LoadedEngine
from tests.trt_interpreter.interpreter import Interpreter
from tests.trt_interpreter.network_reader import read_network

ENGINE_BACKENDS = [pytest.param(precision, marks=pytest.mark.gpu) for precision in ("fp32", "fp16")]
CPU_BACKENDS = ["reference", "onnx"]
ALL_BACKENDS = [*CPU_BACKENDS, *ENGINE_BACKENDS]
INTERPRETER_BACKENDS = ["definition-fp32", "definition-fp16"]
"""The TensorRT network definition, interpreted in NumPy as the fake CUDA driver's engines are."""

_FULL_PRECISION_BACKENDS = [*CPU_BACKENDS, "definition-fp32"]


def compute_outputs(backend, model, images, layers=None, *, optimize=True, batch=None):
    """Return the model's outputs by name or, given `layers`, their outputs by str(index)."""
    if backend == "reference":
        if layers is None:
            return model.predict(images)
        outputs = model.layer_outputs(images)
        return {str(index): outputs[index] for index in layers}
    precision = Precision.FP16 if backend.endswith("fp16") else Precision.FP32
    graph = build_graph(model, BuildConfig(precision, optimize))
    if layers is not None:
        graph = graph.mark_layer_outputs(layers)
    if backend == "onnx":
        return create_infer_function(graph)(images)
    batch = Batch.parse(batch or len(images))
    if backend in INTERPRETER_BACKENDS:
        return Interpreter(read_network_definition(graph, batch))(images)
    tensorrt, device = tensorrt_compat.select_for_building(), cuda.Device()
    plan = build_plan(graph, batch, tensorrt, device)
    return LoadedEngine(plan, tensorrt, device).create_context(len(images))(images)


def read_network_definition(graph, batch):
    """Emit `graph` into a TensorRT network definition, and read that back as plain data."""
    tensorrt = tensorrt_compat.select_for_building()
    builder = tensorrt.api.Builder(tensorrt.logger)
    emitter = define_network(graph, batch, tensorrt, builder)
    return read_network(tensorrt.api, emitter.definition)


def assert_close(backend, actual, expected, message=""):
    """Compare within Darknet's FP32 tolerance, or 1% relative L2 error for FP16 and TF32."""
    assert actual.shape == expected.shape, message
    assert actual.dtype == np.float32, message
    if backend in _FULL_PRECISION_BACKENDS:
        assert np.abs(actual - expected).max() <= 1e-4 * max(1, np.abs(expected).max()), message
    else:
        assert np.linalg.norm(actual - expected) <= 0.01 * np.linalg.norm(expected), message


def assert_layer_close(backend, layer, actual, expected):
    """Like `assert_close`, but first convert a [region] output from AlexeyAB's layout."""
    if layer.sections[0] == "region" and expected.shape[1:] != layer.shape:
        _, row_count, column_count = layer.shape
        fields = (
            expected.reshape(row_count, column_count, len(layer.anchors), -1)
            .transpose(2, 3, 0, 1)
            .copy()
        )
        fields[:, :2] = 1 / (1 + np.exp(-fields[:, :2]))
        expected = fields.reshape(actual.shape)
    assert_close(backend, actual, expected, str(layer))


def convert_to_corners(centers_and_sizes):
    """Convert boxes from (center x, center y, width, height) to (x1, y1, x2, y2)."""
    centers, sizes = np.split(np.reshape(centers_and_sizes, (-1, 4)), 2, axis=1)
    return np.hstack([centers - sizes / 2, centers + sizes / 2])
