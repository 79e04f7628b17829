"""Equalization, Q/DQ insertion and sensitivity, on small graphs."""

import numpy as np
import pytest

from darknet2trt.compiler.graph import ops
from darknet2trt.compiler.onnxruntime_session import create_infer_function
from darknet2trt.compiler.passes.convert_fp16 import convert_to_fp16
from darknet2trt.compiler.pipeline import BuildConfig, build_graph
from darknet2trt.compiler.quantization.equalization import equalize_graph, plan_equalization
from darknet2trt.compiler.quantization.graph_analysis import find_consumers, find_convolutions
from darknet2trt.compiler.quantization.insert_qdq import quantize_graph
from darknet2trt.workflows.calibration.precision_search import SearchResult, select_fallback_layers
from darknet2trt.workflows.calibration.sensitivity import measure_sensitivities
from tests.model_fixtures import (
    NORMAL_CASES,
    create_model,
    create_random_input,
    create_random_model,
    load_case,
)
from tests.runners import assert_close

CONV = "[conv] filters=8 size=3 pad=1 batch_normalize=1 activation=leaky"
RESIDUAL_LAYERS = f"{CONV} {CONV} {CONV} [shortcut] from=-3 {CONV} {CONV}"
CONCAT_LAYERS = f"{CONV} {CONV} [maxpool] size=3 stride=1 [route] layers=0,2 {CONV} {CONV}"


def build_random_graph(directory, layers):
    return build_graph(create_random_model(directory, layers), BuildConfig())


def is_qdq(node):
    return isinstance(node.op, ops.Quantize)


def get_single_node(graph, op_type):
    (node,) = (node for node in graph.get_sorted_nodes() if isinstance(node.op, op_type))
    return node


def test_quantize_applies_to_inputs_and_kernels_but_not_outputs(tmp_path):
    graph = build_random_graph(tmp_path, f"{CONV} {CONV} {CONV}")
    quantized_graph = quantize_graph(graph, {0: 1, 1: 12.7})
    convs, consumers = find_convolutions(quantized_graph), find_consumers(quantized_graph)
    assert [is_qdq(convs[layer_index].inputs[0]) for layer_index in range(3)] == [True, True, False]
    assert convs[1].inputs[0].op.scale == pytest.approx(0.1, rel=1e-3)
    assert all(isinstance(consumers[conv][0].op, ops.Activation) for conv in convs.values())
    assert convs[2].op.scales is None
    assert convs[1].inputs[0].layer == 1

    scales = convs[1].op.scales.reshape(8, 1, 1, 1)
    integer_weights = convs[1].op.kernel / scales
    assert np.allclose(integer_weights, integer_weights.round(), atol=1e-4)
    assert (np.abs(integer_weights).max((1, 2, 3)).round() == 127).all()
    assert (
        np.abs(convs[1].op.kernel - find_convolutions(graph)[1].op.kernel) <= 0.501 * scales
    ).all()


def test_quantize_shares_qdq_between_residual_and_convolution(tmp_path):
    graph = build_random_graph(tmp_path, RESIDUAL_LAYERS)
    quantized_graph = quantize_graph(graph, dict.fromkeys([0, 1, 2, 4], 4))
    branch_input, skip_input = get_single_node(quantized_graph, ops.Binary).inputs
    assert is_qdq(skip_input)
    assert skip_input is find_convolutions(quantized_graph)[1].inputs[0]
    assert not is_qdq(branch_input)

    fp16_branch_graph = quantize_graph(graph, dict.fromkeys([0, 1, 4], 4))
    assert not any(map(is_qdq, get_single_node(fp16_branch_graph, ops.Binary).inputs))


def test_quantize_uses_one_scale_for_concat_and_its_input_consumers(tmp_path):
    quantized_graph = quantize_graph(
        build_random_graph(tmp_path, CONCAT_LAYERS), {0: 1, 1: 2, 4: 6}
    )
    convs, concat_inputs = (
        find_convolutions(quantized_graph),
        get_single_node(quantized_graph, ops.Concat).inputs,
    )
    assert concat_inputs[0] is convs[1].inputs[0]
    (scale,) = {qdq.op.scale for qdq in (*concat_inputs, convs[4].inputs[0])}
    assert scale == pytest.approx(6 / 127, rel=1e-3)
    assert convs[0].inputs[0].op.scale == pytest.approx(1 / 127, rel=1e-3)


def test_quantize_leaves_inputs_of_float_layers_unquantized(tmp_path):
    quantized_graph = quantize_graph(build_random_graph(tmp_path, CONCAT_LAYERS), {1: 2})
    assert not any(map(is_qdq, get_single_node(quantized_graph, ops.Concat).inputs))


def test_convert_to_fp16_keeps_qdq_adjacent_and_integer_weights_equal(tmp_path):
    quantized_graph = quantize_graph(
        build_random_graph(tmp_path, RESIDUAL_LAYERS), dict.fromkeys([0, 1, 2, 4], 4)
    )
    fp16_convs = find_convolutions(convert_to_fp16(quantized_graph, ()))
    for layer_index in 0, 1, 2, 4:
        assert is_qdq(fp16_convs[layer_index].inputs[0])
        fp32_integer_weights, fp16_integer_weights = (
            np.rint(op.kernel.astype(float) / op.scales.reshape(-1, 1, 1, 1))
            for op in (
                find_convolutions(quantized_graph)[layer_index].op,
                fp16_convs[layer_index].op,
            )
        )
        assert (fp32_integer_weights == fp16_integer_weights).all()


def test_quantize_handles_all_zero_filters_and_inputs(tmp_path):
    model = create_model(tmp_path, "[conv] filters=1 size=1 activation=linear", [0.5], [0, 0, 0])
    quantized_graph = quantize_graph(build_graph(model, BuildConfig()), {0: 0})
    assert (
        create_infer_function(quantized_graph)(create_random_input(model))["output"] == 0.5
    ).all()


@pytest.mark.parametrize("case_name", NORMAL_CASES)
def test_equalize_preserves_layer_outputs(case_name):
    model, golden_arrays = load_case(case_name)
    graph, generator = build_graph(model, BuildConfig()), np.random.default_rng(0)
    channel_amax = {
        layer: generator.lognormal(0, 2, conv.inputs[0].shape[0])
        for layer, conv in find_convolutions(graph).items()
    }
    equalized_graph = equalize_graph(graph, plan_equalization(graph, channel_amax)[0])
    assert len(equalized_graph.get_sorted_nodes()) == len(graph.get_sorted_nodes())
    original_outputs, equalized_outputs = (
        create_infer_function(graph_variant.mark_layer_outputs(graph_variant.layer_outputs))(
            golden_arrays["input"]
        )
        for graph_variant in (graph, equalized_graph)
    )
    for layer in original_outputs:
        assert_close("onnx", equalized_outputs[layer], original_outputs[layer], layer)


def test_equalize_reduces_error_of_low_magnitude_channel(tmp_path):
    layers = """
        [conv] filters=2 size=1 activation=leaky [maxpool] size=1 stride=1
        [conv] filters=2 groups=2 size=1 activation=linear
    """
    model = create_model(tmp_path, layers, [0, 0], [16, 1], [0, 0], [1 / 16, 1], channels=1)
    graph, images = build_graph(model, BuildConfig()), create_random_input(model)
    equalized_layers, amax_by_layer = plan_equalization(graph, {2: np.array([16.0, 1.0])})
    assert [(layer.index, layer.doublings) for layer in equalized_layers] == [(0, "04")]
    original_error, equalized_error = (
        np.abs(
            create_infer_function(quantize_graph(graph_variant, amax_by_layer))(images)["output"]
            - images
        ).max()
        for graph_variant in (graph, equalize_graph(graph, equalized_layers))
    )
    assert equalized_error < 0.005 < 0.05 < original_error


@pytest.mark.parametrize("layers", [RESIDUAL_LAYERS, CONCAT_LAYERS])
def test_measure_sensitivities_matches_full_graph(layers, tmp_path):
    model = create_random_model(tmp_path, layers)
    graph, images = build_graph(model, BuildConfig()), create_random_input(model)

    def compute_output_square_roots(graph_variant):
        return np.sqrt(np.abs(create_infer_function(graph_variant)(images)["output"]))

    sensitivities = measure_sensitivities(graph, dict.fromkeys([0, 1, 4], 50), [images])
    assert list(sensitivities) == [0, 1, 4]
    for layer_index, sensitivity in sensitivities.items():
        difference = compute_output_square_roots(
            quantize_graph(graph, {layer_index: 50})
        ) - compute_output_square_roots(graph)
        assert sensitivity == pytest.approx(
            np.linalg.norm(difference) / np.linalg.norm(compute_output_square_roots(graph)), 0.02
        )


@pytest.mark.parametrize("sensitive_layer_count", [1, 3, 37, 99, 100])
def test_select_fallback_layers_is_near_minimal_in_few_steps(sensitive_layer_count):
    search_results = []

    def evaluate_layers(int8_layers):
        search_results.append(
            SearchResult(
                int8_layers, len(int8_layers) / 100, float(int8_layers[0] >= sensitive_layer_count)
            )
        )
        return search_results[-1]

    error_by_layer, flops_by_layer = (
        {layer_index: 1 / (1 + layer_index) for layer_index in range(100)},
        dict.fromkeys(range(100), 1),
    )
    selected_result = select_fallback_layers(
        error_by_layer, flops_by_layer, evaluate_layers, evaluate_layers(range(100)), 0.9
    )
    assert len(search_results) <= 8
    assert selected_result.agreement == (sensitive_layer_count < 100)
    assert (
        min(sensitive_layer_count, 99)
        <= selected_result.int8_layers[0]
        <= sensitive_layer_count + 5
    )
