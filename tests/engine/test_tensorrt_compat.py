"""TensorRT-RTX builds some layers that it does not support, so they must not be emitted."""

import pytest

from darknet2trt.compiler.onnxruntime_session import create_infer_function
from darknet2trt.compiler.pipeline import BuildConfig, build_graph
from darknet2trt.engine import tensorrt_compat
from darknet2trt.engine.builder import define_network
from darknet2trt.options import Batch, TensorRTVariant
from tests.model_fixtures import create_random_input, create_random_model
from tests.runners import assert_close


def iter_network_layers(model):
    tensorrt = tensorrt_compat.load_tensorrt(TensorRTVariant.RTX)
    builder = tensorrt.create_object("Builder")
    emitter = define_network(build_graph(model, BuildConfig()), Batch(), tensorrt, builder)
    for layer in map(emitter.definition.get_layer, range(emitter.definition.num_layers)):
        if layer.type == tensorrt.api.LayerType.CONVOLUTION:
            layer.__class__ = tensorrt.api.IConvolutionLayer
        yield layer.type.name, layer


@pytest.mark.parametrize("stride_options", ["stride=2", "stride=3", "stride_x=2 stride_y=1"])
def test_legalize_graph_splits_strided_dilated_convolution(stride_options, tmp_path):
    layers = f"[conv] filters=4 size=3 pad=1 dilation=2 {stride_options} activation=leaky"
    model = create_random_model(tmp_path, layers, width=11, height=10)
    convolutions = [
        (tuple(layer.stride_nd), tuple(layer.dilation_nd))
        for layer_type, layer in iter_network_layers(model)
        if layer_type == "CONVOLUTION"
    ]
    assert convolutions == [((1, 1), (2, 2))]
    graph = tensorrt_compat.load_tensorrt(TensorRTVariant.RTX).legalize_graph(
        build_graph(model, BuildConfig())
    )
    images = create_random_input(model)
    assert_close(
        "onnx", create_infer_function(graph)(images)["output"], model.predict(images)["output"]
    )


def test_local_layer_emits_no_matrix_multiply(tmp_path):
    layer_types = {
        layer_type
        for layer_type, _ in iter_network_layers(
            create_random_model(tmp_path, "[local] filters=2 size=3")
        )
    }
    assert ("CONVOLUTION" in layer_types, "MATRIX_MULTIPLY" in layer_types) == (True, False)
