"""INT8 validation, tested on graphs that simulate an engine's FP16 rounding."""

from dataclasses import replace

import pytest

from darknet2trt.compiler.graph import Node, ops
from darknet2trt.compiler.onnxruntime_session import create_infer_function
from darknet2trt.compiler.pipeline import build_fp32_graph
from darknet2trt.workflows.validation.validator import validate_runner
from tests.model_fixtures import TRAINED_MODELS, get_third_party_path, load_trained_model
from tests.workflows.calibration.calibration_fixtures import read_build_config


class RoundedGraphRunner:
    """A Runner for the INT8 graph, with FP16 convolution outputs and optional fault injection."""

    is_engine = True

    def __init__(self, model, config, inject_fault=lambda node: None):
        self.config = config
        self.graph = (
            build_fp32_graph(model, config).rewrite(inject_fault).rewrite(self.round_to_fp16)
        )
        self.run = create_infer_function(self.graph)

    @staticmethod
    def round_to_fp16(node):
        if isinstance(node.op, ops.Conv):
            for dtype in "float16", "float32":
                node = Node(ops.Cast(), (node,), node.shape, dtype)
        return node

    def run_kernels(self, image, threshold):
        return None

    def run_layerwise(self, images):
        return create_infer_function(self.graph.mark_all_outputs())(images)


def test_int8_validation_accepts_rounding_error(shapes_model, shapes_onnx_path):
    runner = RoundedGraphRunner(shapes_model, read_build_config(shapes_onnx_path, shapes_model))
    report = validate_runner(shapes_model, runner)
    assert report.passed
    assert report.detections.matched
    assert report.precision == "INT8"


@pytest.mark.parametrize("fault_type", ["scale", "kernel"])
def test_int8_validation_reports_faulty_layer(fault_type, shapes_model, shapes_onnx_path):
    config = read_build_config(shapes_onnx_path, shapes_model)
    layer_index = config.calibration.int8_layers[2].index

    def inject_fault(node):
        if (
            node.layer == layer_index
            and fault_type == "scale"
            and isinstance(node.op, ops.Quantize)
        ):
            return replace(node, op=ops.Quantize(node.op.scale / 8))
        if node.layer == layer_index and fault_type == "kernel" and isinstance(node.op, ops.Conv):
            return replace(node, op=replace(node.op, kernel=node.op.kernel[..., ::-1]))
        return None

    report = validate_runner(shapes_model, RoundedGraphRunner(shapes_model, config, inject_fault))
    assert not report.passed
    assert report.divergence[0].index == layer_index


@pytest.mark.slow
@pytest.mark.parametrize("model_name", TRAINED_MODELS)
def test_int8_validation_accepts_rounding_error_on_trained_models(model_name, tmp_path):
    model, onnx_path = load_trained_model(model_name), tmp_path / "int8.onnx"
    model.export_onnx(
        onnx_path, precision="int8", calibrate=get_third_party_path("images"), budget=0.5
    )
    runner = RoundedGraphRunner(model, read_build_config(onnx_path, model))
    assert validate_runner(model, runner).passed
