"""INT8 accuracy on images that were not used for calibration."""

import numpy as np
import onnx
import pytest

import darknet2trt
from darknet2trt.workflows.evaluation.metrics.agreement import compute_ap50
from tests.model_fixtures import (
    SHAPES_IMAGE,
    create_model,
    get_third_party_path,
    load_trained_model,
)
from tests.workflows.calibration.calibration_fixtures import (
    create_crops,
    detect_with_onnxruntime,
    read_build_config,
    save_images,
)


def read_sample_images(*image_names):
    return [
        darknet2trt.read_image(get_third_party_path("images", f"{name}.jpg"))
        for name in image_names
    ]


def compute_ap50_against_fp32(int8_onnx_path, model, images, output_directory):
    model.export_onnx(output_directory / "fp32.onnx")
    ground_truth = detect_with_onnxruntime(output_directory / "fp32.onnx", model, images, 0.25)
    assert any(map(len, ground_truth))
    return compute_ap50(ground_truth, detect_with_onnxruntime(int8_onnx_path, model, images, 0.005))


def compute_int8_flop_fraction(onnx_path, model):
    """Return the FLOP fraction of the convolutions whose input and kernel are both dequantized."""
    nodes = onnx.load(onnx_path).graph.node
    dequantized_names = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    int8_convolutions = [
        node for node in nodes if node.op_type == "Conv" and {*node.input[:2]} <= dequantized_names
    ]
    layer_indices = [
        int(node.name.split("/")[0].removeprefix("layer")) for node in int8_convolutions
    ]
    return sum(model.layers[layer_index].flops for layer_index in layer_indices) / model.flops


@pytest.mark.slow
@pytest.mark.parametrize(
    "model_name", ["yolo-fastest-1.1", "mobilenetv2-yolov3-nano-coco", "yolo-lite-voc"]
)
def test_int8_preserves_detections_of_trained_models(model_name, tmp_path):
    model, onnx_path = load_trained_model(model_name), tmp_path / "int8.onnx"
    image_directory = save_images(
        tmp_path / "images", create_crops(read_sample_images("dog", "eagle", "giraffe"), 96, seed=0)
    )
    model.export_onnx(onnx_path, precision="int8", calibrate=image_directory)

    held_out_images = list(
        create_crops(read_sample_images("person", "horses", "kite"), 200, seed=1)
    )
    flop_fraction, held_out_ap50 = (
        compute_int8_flop_fraction(onnx_path, model),
        compute_ap50_against_fp32(onnx_path, model, held_out_images, tmp_path),
    )
    calibration = read_build_config(onnx_path, model).calibration
    print(
        f"{model_name}: {flop_fraction:.1%} in INT8, AP50 {calibration.agreement:.3f} "
        f"and {held_out_ap50:.3f} held out"
    )
    assert flop_fraction == pytest.approx(calibration.int8_share)
    assert flop_fraction >= 0.7
    assert held_out_ap50 >= 0.9


def test_int8_preserves_detections_of_shapes_model(shapes_model, shapes_onnx_path, tmp_path):
    held_out_images = list(create_crops([darknet2trt.read_image(SHAPES_IMAGE)[::-1]], 50, seed=1))
    calibration = read_build_config(shapes_onnx_path, shapes_model).calibration
    assert compute_int8_flop_fraction(shapes_onnx_path, shapes_model) == pytest.approx(
        calibration.int8_share
    )
    assert calibration.int8_share >= 0.7
    assert (
        compute_ap50_against_fp32(shapes_onnx_path, shapes_model, held_out_images, tmp_path) >= 0.9
    )


def create_outlier_detector(directory):
    """Return a detector of white pixels (rare, large activations) and gray pixels (small ones).

    Layer 2 reads both activations in one channel, so no INT8 scale represents both: a small
    scale clips the white pixels, and a large scale rounds the gray pixels to 0.
    """
    layers = """
        [conv] filters=2 size=1 activation=relu
        [conv] filters=1 size=1 activation=linear
        [conv] filters=2 size=1 activation=relu
        [conv] filters=7 size=1 activation=linear
        [yolo] classes=2 num=1 anchors=1,1
    """
    head_kernel = [[0, 0]] * 4 + [[0, 24], [1, 0], [-1, 24]]
    weight_arrays = (
        [-0.9, -0.25],
        [1, 1],
        [0],
        [4000, 1],
        [-100, 0],
        [1, 1],
        [0, 0, 0, 0, -3, -20, -3],
        head_kernel,
    )
    return create_model(directory, layers, *weight_arrays, width=16, height=16, channels=1)


def create_outlier_images(image_count, seed):
    generator = np.random.default_rng(seed)
    for image_index in range(image_count):
        image = generator.integers(0, 60, (16, 16), np.uint8)
        image[tuple(generator.integers(16, size=2))] = 160 if image_index % 20 else 255
        yield image


def test_calibration_measures_and_bounds_loss_from_outlier_logits(tmp_path):
    model = create_outlier_detector(tmp_path)
    image_directory = save_images(tmp_path / "images", create_outlier_images(256, seed=0))
    held_out_images = list(create_outlier_images(100, seed=1))

    def export_and_measure_ap50(file_name, **export_options):
        model.export_onnx(
            tmp_path / file_name, precision="int8", calibrate=image_directory, **export_options
        )
        held_out_ap50 = compute_ap50_against_fp32(
            tmp_path / file_name, model, held_out_images, tmp_path
        )
        return read_build_config(tmp_path / file_name, model).calibration, held_out_ap50

    loose_calibration, held_out_ap50 = export_and_measure_ap50("loose.onnx", budget=0.9)
    assert loose_calibration.sensitive_layers == ()
    assert held_out_ap50 < 0.7
    assert loose_calibration.agreement == pytest.approx(held_out_ap50, abs=0.05)

    default_calibration, held_out_ap50 = export_and_measure_ap50("default.onnx")
    assert 2 in default_calibration.sensitive_layers
    assert default_calibration.final_layers == (3,)
    assert min(default_calibration.agreement, held_out_ap50) >= 1 - default_calibration.budget
