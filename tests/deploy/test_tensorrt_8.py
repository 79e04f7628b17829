"""Exported ONNX files must be valid for the parsers of TensorRT 8.2 and 8.5 (JetPack 4 and 5).

The rules are read from `builtin_op_importers.cpp` of onnx-tensorrt, at release/8.2-GA and
release/8.5-GA. Those parsers need a GPU, and are not run here.
"""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import darknet2trt
from darknet2trt.compiler.onnx_file import serialize_onnx
from darknet2trt.compiler.pipeline import BuildConfig
from darknet2trt.engine import tensorrt_compat
from darknet2trt.model.layers.activations import CONVOLUTION_ACTIVATIONS
from darknet2trt.options import Batch, Precision
from tests.model_fixtures import (
    NARROW_WTS_PATH,
    NORMAL_CASES,
    SHAPES_CFG,
    SHAPES_IMAGE,
    create_random_model,
    load_case,
)

FLOAT, HALF, INT8 = TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.INT8
FLOAT_TYPES, INTEGER_TYPES = {FLOAT, HALF}, {TensorProto.INT32, TensorProto.INT64}
ANY = None

# For each operator: the attributes that both parsers read, and the inputs after the first.
# A set of types denotes an initializer, whose bytes the parsers read as one of those types.
WINDOW_ATTRIBUTES = {"kernel_shape", "strides", "pads"}
OPERATORS = {
    "Add": (set(), [ANY]),
    "Cast": ({"to"}, []),
    "Clip": (set(), [{FLOAT}, {FLOAT}]),
    "Concat": ({"axis"}, [ANY] * 100),
    "Conv": (WINDOW_ATTRIBUTES | {"dilations", "group"}, [ANY, FLOAT_TYPES]),
    "ConvTranspose": (WINDOW_ATTRIBUTES, [FLOAT_TYPES, FLOAT_TYPES]),
    "DequantizeLinear": ({"axis"}, [{FLOAT}, {INT8}]),
    "Div": (set(), [ANY]),
    "Elu": ({"alpha"}, []),
    "Exp": (set(), []),
    "Floor": (set(), []),
    "Gather": ({"axis"}, [INTEGER_TYPES]),
    "Greater": (set(), [ANY]),
    "Identity": (set(), []),
    "LeakyRelu": ({"alpha"}, []),
    "Log": (set(), []),
    "MaxPool": (WINDOW_ATTRIBUTES, []),
    "Mul": (set(), [ANY]),
    "Pow": (set(), [ANY]),
    "QuantizeLinear": ({"axis"}, [{FLOAT}, {INT8}]),
    "ReduceMax": ({"axes"}, []),
    "ReduceMean": ({"axes"}, []),
    "ReduceSum": (set(), [INTEGER_TYPES]),
    "Relu": (set(), []),
    "Reshape": (set(), [INTEGER_TYPES]),
    # 8.2 treats any fourth input as `sizes`, even an empty one.
    "Resize": ({"mode", "coordinate_transformation_mode", "nearest_mode"}, [ANY, {FLOAT}]),
    "Sigmoid": (set(), []),
    "Slice": (set(), [INTEGER_TYPES] * 4),
    "Softmax": ({"axis"}, []),
    "Softplus": (set(), []),
    "Sqrt": (set(), []),
    "Sub": (set(), [ANY]),
    "Tanh": (set(), []),
    "Transpose": ({"perm"}, []),
}


def assert_onnx_supported(onnx_bytes):
    model = onnx.load_from_string(onnx_bytes)
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 13)]
    assert model.ir_version <= 7
    onnx.checker.check_model(model, full_check=True)
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    tensor_types = {
        value.name: value.type.tensor_type
        for value in (*graph.input, *graph.value_info, *graph.output)
    }
    for name, tensor in constants.items():
        assert tensor.raw_data, name  # FP16 in any other field is misread
        if tensor.data_type == TensorProto.INT64:  # INT64 values are clamped to 32 bits
            assert np.abs(numpy_helper.to_array(tensor)).max() < 2**31, name
    for name, tensor in tensor_types.items():
        assert 1 <= len(tensor.shape.dim) <= 8, name
        assert all(dim.dim_value > 0 for dim in tensor.shape.dim[1:]), name
    for node in graph.node:
        assert_node_supported(node, constants, tensor_types)
    # An input that is also an output gets renamed, and so does a tensor that is two outputs.
    producers = {node.output[0]: node.op_type for node in graph.node}
    assert {producers[output.name] for output in graph.output} == {"Identity"}


def assert_node_supported(node, constants, tensor_types):
    allowed_attributes, extra_input_types = OPERATORS[node.op_type]
    attributes = {
        attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute
    }
    assert set(attributes) <= allowed_attributes, node
    assert len(node.output) == 1, node
    assert len(node.input) <= 1 + len(extra_input_types), node
    for name, allowed_types in zip(node.input[1:], extra_input_types, strict=False):
        assert allowed_types is ANY or constants[name].data_type in allowed_types, node
    if any(
        tensor_types[name].elem_type == TensorProto.BOOL
        for name in node.input
        if name in tensor_types
    ):
        assert node.op_type == "Cast", node

    def get_input_values(input_index):
        return numpy_helper.to_array(constants[node.input[input_index]])

    match node.op_type:
        case "Cast":
            assert attributes["to"] in FLOAT_TYPES, node
        case "Conv" if node.input[1] not in constants:
            assert "DequantizeLinear" in node.input[1], node
            assert "kernel_shape" in attributes, node
        case "Gather":
            assert get_input_values(1).min() >= 0, node
        case "QuantizeLinear" | "DequantizeLinear":
            assert (get_input_values(1) > 0).all(), node
            assert not get_input_values(2).any(), node
            assert get_input_values(1).size == 1 or attributes["axis"] == 0, node
        case "Reshape":  # 0 copies the input's dimension, which is valid only for the batch
            assert (get_input_values(1)[1:] > 0).all(), node
        case "Resize":
            assert attributes["mode"] == b"nearest", node
            assert attributes["coordinate_transformation_mode"] == b"asymmetric", node


def assert_all_build_configs_supported(model):
    for precision, batch in (Precision.FP32, Batch()), (Precision.FP16, Batch(1, 2, 4)):
        for optimize in True, False:
            assert_onnx_supported(serialize_onnx(model, BuildConfig(precision, optimize), batch))


@pytest.mark.parametrize("case_name", NORMAL_CASES)
def test_tensorrt_8_supports_golden_cases(case_name):
    assert_all_build_configs_supported(load_case(case_name)[0])


def test_tensorrt_8_supports_every_activation(tmp_path):
    layers = " ".join(
        f"[conv] filters=4 activation={activation}" for activation in CONVOLUTION_ACTIVATIONS
    )
    assert_all_build_configs_supported(create_random_model(tmp_path, layers))


def test_tensorrt_8_supports_yolov5():
    assert_all_build_configs_supported(darknet2trt.load(NARROW_WTS_PATH))


def test_tensorrt_8_supports_int8(tmp_path):
    onnx_path = tmp_path / "shapes.onnx"
    darknet2trt.load(SHAPES_CFG).export_onnx(onnx_path, precision="int8", calibrate=SHAPES_IMAGE)
    assert b"QuantizeLinear" in onnx_path.read_bytes()
    assert_onnx_supported(onnx_path.read_bytes())


@pytest.mark.parametrize("precision", [Precision.FP32, Precision.FP16])
@pytest.mark.parametrize("case_name", NORMAL_CASES)
def test_installed_tensorrt_parses_golden_cases(case_name, precision):
    model, tensorrt = load_case(case_name)[0], tensorrt_compat.select_for_building()
    builder = tensorrt.api.Builder(tensorrt.logger)
    network = tensorrt.create_network(builder)
    parser = tensorrt.api.OnnxParser(network, tensorrt.logger)
    assert parser.parse(serialize_onnx(model, BuildConfig(precision), Batch(1, 2, 4)))
    outputs = map(network.get_output, range(network.num_outputs))
    shapes = {output.name: tuple(output.shape)[1:] for output in outputs}
    assert shapes == model.signature.output_shapes
