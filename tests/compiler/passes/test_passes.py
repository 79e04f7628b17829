from collections import Counter

import numpy as np
import pytest

import darknet2trt
from darknet2trt.compiler.graph import ops
from darknet2trt.compiler.onnxruntime_session import create_infer_function
from darknet2trt.compiler.passes.fp16_overflow import find_overflowing_layers
from darknet2trt.compiler.pipeline import BuildConfig, build_cpu_graph, build_graph
from darknet2trt.options import Precision, Rewrite
from tests.model_fixtures import (
    NARROW_WTS_PATH,
    SHAPES_CFG,
    create_model,
    create_random_input,
    create_random_model,
)
from tests.runners import ENGINE_BACKENDS, assert_close, compute_outputs


def count_op_kinds(graph):
    return Counter(
        getattr(node.op, "kind", type(node.op).__name__) for node in graph.get_sorted_nodes()
    )


def find_fp32_layers(model):
    graph = build_graph(model, BuildConfig(Precision.FP16))
    return {
        node.layer
        for node in graph.get_sorted_nodes()
        if node.inputs and node.dtype == "float32" and not isinstance(node.op, ops.Cast)
    }


def test_speed_passes_fold_batchnorm_and_expand_softplus(tmp_path):
    model = create_random_model(tmp_path, "[conv] batch_normalize=1 activation=mish")
    unoptimized_counts, optimized_counts = (
        count_op_kinds(build_graph(model, BuildConfig(optimize=optimize)))
        for optimize in (False, True)
    )
    assert (unoptimized_counts["Scale"], unoptimized_counts["softplus"]) == (1, 1)
    assert (optimized_counts["Scale"], optimized_counts["softplus"], optimized_counts["exp"]) == (
        0,
        0,
        1,
    )


def test_fp16_graph_keeps_only_decoding_and_outputs_in_fp32():
    model = darknet2trt.load(SHAPES_CFG)
    assert find_fp32_layers(model) == {16}
    graph = build_graph(model, BuildConfig(Precision.FP16))
    assert {node.dtype for node in (graph.input, *graph.outputs.values())} == {"float32"}
    images = create_random_input(model)
    for name, output in create_infer_function(graph)(images).items():
        np.testing.assert_allclose(output, model.predict(images)[name], atol=0.02)


LINEAR_CONV = "[conv] activation=linear "
OVERFLOW_CASES = {  # the cfg, each convolution's bias and weight, and the expected FP32 layers
    "values": (LINEAR_CONV * 4, [0, 1000, 0, 1000, 0, 1e-6, 0, 1], {1, 2}),
    "values before the activation": (
        f"{LINEAR_CONV} [conv] activation=relu {LINEAR_CONV}",
        [1, 99, 0, -999, 1, 1],
        {1},
    ),
    "weights": (LINEAR_CONV * 3, [0, 1e-3, 0, 1e5, 0, 1], {1}),
}


@pytest.mark.parametrize("case_name", OVERFLOW_CASES)
def test_fp16_graph_keeps_overflowing_layers_in_fp32(case_name, tmp_path):
    layers, weights, expected_fp32_layers = OVERFLOW_CASES[case_name]
    assert (
        find_fp32_layers(create_model(tmp_path, layers, weights, channels=1))
        == expected_fp32_layers
    )


@pytest.mark.parametrize("backend", ENGINE_BACKENDS)
@pytest.mark.parametrize("case_name", OVERFLOW_CASES)
def test_engine_with_overflowing_layers_matches_reference(case_name, backend, tmp_path):
    model = create_model(tmp_path, *OVERFLOW_CASES[case_name][:2], channels=1)
    images = create_random_input(model)
    assert_close(
        backend, compute_outputs(backend, model, images)["output"], model.predict(images)["output"]
    )


def list_node_shapes_and_sizes(graph):
    return [(node.shape, getattr(node.op, "size", None)) for node in graph.get_sorted_nodes()]


@pytest.mark.parametrize("rewrite", Rewrite)
def test_rewrite_changes_graph_and_preserves_outputs(rewrite, tmp_path):
    needs_conv_stem = rewrite is Rewrite.PAD_INPUT
    model = darknet2trt.load(SHAPES_CFG if needs_conv_stem else NARROW_WTS_PATH, size="256x64")
    rewritten_graph, default_graph = (
        build_graph(model, BuildConfig(rewrites=(rewrite,))),
        build_graph(model, BuildConfig()),
    )
    assert list_node_shapes_and_sizes(rewritten_graph) != list_node_shapes_and_sizes(default_graph)
    images = create_random_input(model, batch=2)
    for output_name, output in create_infer_function(rewritten_graph)(images).items():
        assert_close("onnx", output, model.predict(images)[output_name])
    build_result = model.build(tmp_path / "model.engine", rewrites=[rewrite])
    assert build_result.manifest.recipe.rewrites == (rewrite,)


@pytest.mark.parametrize("gain", [1, 2000, 50_000])
def test_find_overflowing_layers_is_independent_of_input_size(gain, tmp_path):
    layers = "[conv] activation=linear [conv] activation=linear [maxpool] size=2 stride=2"
    for input_size in (4, 64):
        model = create_model(
            tmp_path, layers, [0], [gain] * 3, [0], [1e-4], width=input_size, height=input_size
        )
        assert find_overflowing_layers(model) == ({0, 1} if gain > 2000 else set())


def test_sigmoid_mish_matches_reference_over_full_range(tmp_path):
    model = create_model(
        tmp_path, "[conv] activation=mish", [0], [1], width=2001, height=1, channels=1
    )
    input_tensor = np.float32([*np.linspace(-30, 30, 1997), -1e4, -100, 100, 1e4]).reshape(
        1, 1, 1, -1
    )
    actual_output = create_infer_function(build_cpu_graph(model))(input_tensor)["output"]
    np.testing.assert_allclose(
        actual_output, model.predict(input_tensor)["output"], rtol=1e-5, atol=2e-5
    )


def test_cpu_graph_pads_channels_and_preserves_outputs(tmp_path):
    layers = """
        [conv] filters=4 activation=logistic
        [conv] filters=4 groups=4 size=3 pad=1 batch_normalize=1 activation=leaky
        [shortcut] from=-2 activation=logistic
        [maxpool] size=2 stride=2
        [conv] filters=8 groups=4 activation=leaky
        [conv] filters=6 activation=mish
        [conv] filters=6 activation=leaky
        [route] layers=-1,3
        [conv] filters=5 activation=leaky
        [conv] filters=20 activation=leaky
    """
    model = create_random_model(tmp_path, " ".join(layers.split()), height=8, width=6)
    graph, images = build_cpu_graph(model), create_random_input(model, batch=2)
    filter_counts = [
        node.shape[0] for node in graph.get_sorted_nodes() if isinstance(node.op, ops.Conv)
    ]
    assert filter_counts == [16, 16, 8, 16, 16, 16, 20]
    assert_close(
        "onnx", create_infer_function(graph)(images)["output"], model.predict(images)["output"]
    )


@pytest.mark.parametrize(("height", "width"), [(1, 1), (4, 6), (5, 4), (7, 7)])
def test_winograd_matches_reference_convolution(height, width, tmp_path):
    layers = "[conv] batch_normalize=1 filters=272 size=3 pad=1 activation=leaky"
    model = create_random_model(tmp_path, layers, height=height, width=width, channels=260)
    graph, images = build_cpu_graph(model), create_random_input(model, batch=2)
    assert any(isinstance(node.op, ops.Deconv) for node in graph.get_sorted_nodes())
    assert_close(
        "onnx", create_infer_function(graph)(images)["output"], model.predict(images)["output"]
    )
