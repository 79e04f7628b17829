"""INT8 engine builds. They need classic TensorRT, or the TensorRT-RTX 1.7 from `.ci/int8`."""

import json

import pytest

import darknet2trt
from darknet2trt.compiler.passes.convert_fp16 import convert_to_fp16
from darknet2trt.compiler.pipeline import BuildConfig, build_graph
from darknet2trt.compiler.quantization.graph_analysis import find_convolutions
from darknet2trt.compiler.quantization.insert_qdq import quantize_graph
from darknet2trt.engine import tensorrt_compat
from darknet2trt.engine.builder import build_plan
from darknet2trt.engine.manifest import read_manifest
from darknet2trt.options import Batch, Precision, ReorgMethod
from tests.model_fixtures import (
    NORMAL_CASES,
    SHAPES_CFG,
    SHAPES_IMAGE,
    create_random_model,
    get_third_party_path,
    load_case,
    load_trained_model,
)
from tests.workflows.calibration.calibration_fixtures import read_build_config


@pytest.fixture(autouse=True)
def tensorrt():
    installed_tensorrt = tensorrt_compat.select_for_building()
    try:
        installed_tensorrt.check_build_options(Precision.INT8, ReorgMethod.SHUFFLE)
    except darknet2trt.MachineError as error:
        pytest.skip(error.cause)
    return installed_tensorrt


def test_build_and_inspect_report_quantized_layers(cli, shapes_model, tmp_path):
    engine_path = tmp_path / "shapes.engine"
    command_result = cli(
        "build", SHAPES_CFG, "-o", engine_path, "--precision=int8", "--calibrate", SHAPES_IMAGE
    )
    assert command_result.status == 0
    config = read_build_config(engine_path, shapes_model)
    assert read_manifest(engine_path).recipe == config
    for stdout in command_result.out, cli("inspect", engine_path).out:
        assert f"{config.calibration.int8_share:.1%} of FLOPs" in stdout
        assert "kept in FP16  final: layer" in stdout
        assert f"AP50 {config.calibration.agreement:.3f}" in stdout
    metadata = json.loads(cli("inspect", engine_path, "--json").out)
    assert metadata["recipe"]["calibration"]["agreement"] == config.calibration.agreement


@pytest.mark.parametrize("build_options", [{"batch": "1:2:4"}, {"optimize": False}])
def test_build_reuses_saved_calibration_with_other_options(
    build_options, shapes_model, shapes_calibration_path, tmp_path
):
    engine_path = tmp_path / "shapes.engine"
    build_result = shapes_model.build(
        engine_path, precision="int8", calibrate=shapes_calibration_path, **build_options
    )
    assert build_result.manifest.recipe.calibration.int8_layers
    assert {path.name for path in tmp_path.iterdir()} == {"shapes.engine", "shapes.engine.json"}


def test_int8_debug_engine_builds(shapes_model, shapes_onnx_path, tensorrt):
    graph = build_graph(shapes_model, read_build_config(shapes_onnx_path, shapes_model))
    assert len(build_plan(graph.mark_layer_outputs(graph.layer_outputs), Batch(), tensorrt))


def test_int8_engine_stores_one_byte_per_weight(synthetic_image_directory, tmp_path):
    wide_layers = "[conv] filters=512 size=3 pad=1 activation=leaky " * 4
    model = create_random_model(tmp_path, f"{wide_layers} [conv] filters=8", width=4, height=4)
    build_result = model.build(
        tmp_path / "a.engine", precision="int8", calibrate=synthetic_image_directory, budget=0.5
    )
    assert model.parameters < build_result.path.stat().st_size < 1.5 * model.parameters


@pytest.mark.parametrize("case_name", NORMAL_CASES)
def test_int8_engine_builds_with_every_layer_type(case_name, tensorrt):
    graph = build_graph(load_case(case_name)[0], BuildConfig())
    quantized_graph = quantize_graph(graph, dict.fromkeys(find_convolutions(graph), 4))
    assert len(build_plan(convert_to_fp16(quantized_graph, ()), Batch(), tensorrt))


@pytest.mark.parametrize(
    "model_name", ["yolo-fastest-1.1", "mobilenetv2-yolov3-nano-coco", "yolo-lite-voc"]
)
def test_int8_engine_builds_for_trained_detectors(model_name, tmp_path):
    image_paths = [
        get_third_party_path("images", f"{image_name}.jpg")
        for image_name in ("dog", "eagle", "giraffe")
    ]
    build_result = load_trained_model(model_name).build(
        tmp_path / "int8.engine", precision="int8", calibrate=image_paths
    )
    assert build_result.manifest.recipe.calibration.int8_share >= 0.7


@pytest.mark.gpu
def test_int8_engine_validates_and_detects(cli, shapes_model, shapes_calibration_path, tmp_path):
    engine_path, image = tmp_path / "shapes.engine", darknet2trt.read_image(SHAPES_IMAGE)
    assert shapes_model.build(
        engine_path, precision="int8", calibrate=shapes_calibration_path
    ).report.passed
    assert cli("validate", engine_path, SHAPES_IMAGE).status == 0
    with (
        darknet2trt.Detector(engine_path) as int8_detector,
        darknet2trt.Detector(shapes_model) as reference_detector,
    ):
        assert sorted(int8_detector(image).class_id) == sorted(reference_detector(image).class_id)
