"""Interpret the emitted TensorRT network definitions in NumPy, and compare with golden outputs."""

import numpy as np
import pytest

import darknet2trt
from darknet2trt.compiler.onnxruntime_session import create_infer_function
from darknet2trt.compiler.passes.convert_fp16 import convert_to_fp16
from darknet2trt.compiler.pipeline import BuildConfig, build_graph
from darknet2trt.compiler.quantization.graph_analysis import find_convolutions
from darknet2trt.compiler.quantization.insert_qdq import quantize_graph
from darknet2trt.options import Batch
from tests.model_fixtures import (
    DATA,
    NARROW_WTS_PATH,
    NORMAL_CASES,
    SHAPES_CFG,
    create_random_input,
    load_case,
)
from tests.runners import (
    INTERPRETER_BACKENDS,
    assert_close,
    assert_layer_close,
    compute_outputs,
    convert_to_corners,
    read_network_definition,
)
from tests.trt_interpreter.interpreter import Interpreter


@pytest.fixture(params=[True, False], ids=["optimized", "plain"])
def optimize(request):
    return request.param


@pytest.fixture(params=["1", "2", "1:2:4"])
def batch_spec(request):
    return request.param


@pytest.fixture(params=INTERPRETER_BACKENDS)
def backend(request):
    return request.param


@pytest.fixture
def infer_in_batch(backend, optimize, batch_spec):
    """A function like `compute_outputs` that runs one image as the last of a random batch."""

    def infer_image(model, image, layer_indices=None):
        images = np.concatenate(
            [create_random_input(model, Batch.parse(batch_spec).max - 1), image]
        )
        outputs = compute_outputs(
            backend, model, images, layer_indices, optimize=optimize, batch=batch_spec
        )
        return {name: values[-1:] for name, values in outputs.items()}

    return infer_image


@pytest.mark.parametrize("case_name", NORMAL_CASES)
def test_definition_layers_match_darknet_and_outputs_match_reference(
    case_name, backend, infer_in_batch
):
    model, golden_arrays = load_case(case_name)
    golden_by_layer = {
        int(key.removeprefix("layer_")): golden_arrays[key]
        for key in golden_arrays
        if "layer" in key
    }
    layer_outputs = infer_in_batch(model, golden_arrays["input"], golden_by_layer)
    for layer_index, golden_output in golden_by_layer.items():
        assert_layer_close(
            backend, model.layers[layer_index], layer_outputs[str(layer_index)], golden_output
        )

    outputs, reference_outputs = (
        infer_in_batch(model, golden_arrays["input"]),
        model.predict(golden_arrays["input"]),
    )
    assert outputs.keys() == reference_outputs.keys()
    for output_name, values in outputs.items():
        assert_close(backend, values, reference_outputs[output_name], output_name)


def test_narrow_yolov5_definition_matches_ultralytics(backend, infer_in_batch):
    model = darknet2trt.load(NARROW_WTS_PATH, size=(256, 64))
    golden_arrays = np.load(DATA / "narrow/expected.npz")
    outputs, decoded_rows = (
        infer_in_batch(model, golden_arrays["input"]),
        golden_arrays["decoded"][0],
    )
    assert_close(
        backend, outputs["boxes"][0], convert_to_corners(decoded_rows[:, :4]) / (256, 64, 256, 64)
    )
    assert_close(backend, outputs["scores"][0], decoded_rows[:, 4:5] * decoded_rows[:, 5:])


def quantize_all_convolutions(graph):
    """Quantize every convolution with amax 1.5, so that Q/DQ pairs clamp as well as round."""
    return quantize_graph(graph, dict.fromkeys(find_convolutions(graph), 1.5))


@pytest.mark.parametrize("case_name", NORMAL_CASES)
def test_int8_definition_matches_onnx_runtime(case_name):
    model, golden_arrays = load_case(case_name)
    graph = quantize_all_convolutions(build_graph(model, BuildConfig()))
    outputs = Interpreter(read_network_definition(graph, Batch.parse("1:2:4")))(
        golden_arrays["input"]
    )
    for output_name, expected_output in create_infer_function(graph)(
        golden_arrays["input"]
    ).items():
        assert_close("definition-fp32", outputs[output_name], expected_output, output_name)


def test_int8_definition_in_fp16_quantizes_convolution_input_and_kernel():
    model = darknet2trt.load(SHAPES_CFG)
    images = (2 * create_random_input(model)).astype(np.float16).astype(np.float32)
    fp32_graph = build_graph(model, BuildConfig())
    quantized_graph = quantize_all_convolutions(fp32_graph)
    definition = read_network_definition(
        convert_to_fp16(quantized_graph, ()).mark_layer_outputs([0]), Batch()
    )
    producers = {layer.output.name: layer for layer in definition.layers}
    (convolution,) = (layer for layer in definition.layers if layer.kind == "CONVOLUTION")
    assert [producers[name].kind for name in convolution.inputs] == ["DEQUANTIZE"] * 2

    actual_output = Interpreter(definition)(images)["0"]
    assert_close(
        "definition-fp16",
        actual_output,
        create_infer_function(quantized_graph.mark_layer_outputs([0]))(images)["0"],
    )
    with pytest.raises(AssertionError):
        assert_close(
            "definition-fp16",
            actual_output,
            create_infer_function(fp32_graph.mark_layer_outputs([0]))(images)["0"],
        )


def test_interpreter_tf32_error_is_comparable_to_fp16():
    model = darknet2trt.load(SHAPES_CFG)
    definition = read_network_definition(
        build_graph(model, BuildConfig()).mark_layer_outputs([0]), Batch()
    )
    exact_output, rounded_output = (
        Interpreter(definition, tf32)(create_random_input(model))["0"] for tf32 in (False, True)
    )
    assert (
        2**-14
        < np.linalg.norm(rounded_output - exact_output) / np.linalg.norm(exact_output)
        < 2**-9
    )
