"""Regression tests for bugs that users of other converters have reported."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import darknet2trt
from darknet2trt import Detector, InputError, MachineError
from darknet2trt.compiler.onnxruntime_session import create_infer_function
from darknet2trt.compiler.pipeline import BuildConfig, build_graph
from darknet2trt.engine.manifest import get_manifest_path
from darknet2trt.options import Precision
from darknet2trt.reference.preprocess import preprocess_image
from tests.model_fixtures import (
    SHAPES_CFG,
    SHAPES_IMAGE,
    create_model,
    create_random_input,
    format_cfg,
    write_cfg,
    write_weights,
)
from tests.runners import (
    ALL_BACKENDS,
    ENGINE_BACKENDS,
    assert_close,
    compute_outputs,
    convert_to_corners,
)

parametrize_backends = pytest.mark.parametrize("backend", ALL_BACKENDS)
HEAD_CONVOLUTION = "[conv] filters=6 activation=linear"
CELL_POOLING = "[maxpool] stride=8 padding=0"
ZEROS = [0] * 6


def compute_sigmoid(x):
    return 1 / (1 + np.exp(-x))


@pytest.fixture(params=["cpu", *ENGINE_BACKENDS])
def create_detector(request, tmp_path):
    def open_detector(model, batch=1):
        if request.param == "cpu":
            return Detector(model)
        engine_path = tmp_path / "model.engine"
        return Detector(
            model.build(engine_path, precision=request.param, batch=batch, check=False).path
        )

    return open_detector


def create_white_pixel_model(
    directory, anchors="8,8", cfg_prefix="", channels=1, **input_dimensions
):
    """Create a model that detects each white pixel, or each white 8x8 cell with CELL_POOLING."""
    layers = f"{cfg_prefix} {HEAD_CONVOLUTION} [yolo] classes=1 anchors={anchors}"
    kernel = np.zeros((6, channels))
    kernel[4] = 20 / channels
    return create_model(
        directory, layers, [0, 0, 0, 0, -15, 9], kernel, channels=channels, **input_dimensions
    )


@parametrize_backends
def test_new_coords_applies_one_sigmoid(backend, tmp_path):
    layers = "[conv] filters=6 activation=logistic [yolo] classes=1 anchors=2,4 new_coords=1"
    model = create_model(tmp_path, layers, [0, 0, 0, 0, -5, 3], ZEROS, channels=1)
    outputs = compute_outputs(backend, model, create_random_input(model))
    np.testing.assert_allclose(
        outputs["scores"], compute_sigmoid(-5) * compute_sigmoid(3), rtol=0.01
    )
    assert_close(
        backend, outputs["boxes"][0, :1], convert_to_corners(np.array([0.5, 0.5, 2, 4]) / 8)
    )


@parametrize_backends
def test_yolo_heads_use_their_own_scale_x_y(backend, tmp_path):
    head_prefix = "[yolo] classes=1 anchors=1,1 scale_x_y="
    layers = f"{HEAD_CONVOLUTION} {head_prefix}1.2 [route] layers=0 {head_prefix}1.05"
    model = create_model(tmp_path, layers, [4, 0, 0, 0, 0, 0], ZEROS, width=1, height=1, channels=1)
    centers = compute_outputs(backend, model, create_random_input(model))["boxes"][0, :, ::2].mean(
        1
    )
    np.testing.assert_allclose(
        centers, [scale * compute_sigmoid(4) - (scale - 1) / 2 for scale in (1.2, 1.05)], atol=1e-3
    )


@pytest.mark.parametrize("is_color", [False, True])
def test_detector_locates_object_with_non_square_gray_input(is_color, create_detector, tmp_path):
    model = create_white_pixel_model(tmp_path, cfg_prefix=CELL_POOLING, width=96, height=64)
    image = np.zeros((64, 96, 3) if is_color else (64, 96), np.uint8)
    image[8:16, 72:80] = 255
    np.testing.assert_allclose(create_detector(model)(image).xyxy, [[72, 8, 80, 16]], atol=0.01)


@parametrize_backends
def test_grouped_route_splits_each_source(backend, tmp_path):
    group_options = "groups=2 group_id=1"
    layers = "[dropout] [upsample] stride=1 scale=-1"
    layers += f" [route] layers=0 {group_options} [route] layers=0,1 {group_options}"
    model = create_model(tmp_path, layers, width=1, height=1, channels=4)
    outputs = compute_outputs(backend, model, np.float32([1, 2, 3, 4]).reshape(1, 4, 1, 1), [2, 3])
    assert [output.ravel().tolist() for output in outputs.values()] == [[3, 4], [3, 4, -3, -4]]


@parametrize_backends
def test_maxpool_size_2_stride_1_preserves_size_and_ignores_padding(backend, tmp_path):
    model = create_model(tmp_path, "[maxpool] size=2 stride=1", width=3, height=2, channels=1)
    output = compute_outputs(backend, model, -np.float32([[[[1, 5, 3], [4, 2, 6]]]]))["output"]
    assert output.tolist() == [[[[-1, -2, -3], [-2, -2, -6]]]]


def test_load_ignores_batch_normalize_value_formatting_and_file_name(tmp_path):
    text = format_cfg("[conv] batch_normalize=1 filters=21 [yolo] classes=2 num=3", 64, 64)
    (tmp_path / "clean.cfg").write_text(text)
    variant_text = text.replace("normalize=1", "normalize=2").replace("=21", "=21 # 3 * 7").rstrip()
    (tmp_path / "yolov2-608.cfg").write_text(variant_text)
    baseline, variant = (
        darknet2trt.load(tmp_path / f"{name}.cfg", random_weights=True)
        for name in ("clean", "yolov2-608")
    )
    assert (variant.layers, variant.signature.input_shape) == (baseline.layers, (3, 64, 64))


@parametrize_backends
@pytest.mark.parametrize("strides", [[4], [8, 2], [16, 8, 4, 2, 1]])
def test_heads_decode_for_any_count_and_stride(backend, strides, tmp_path):
    heads = (
        f"[route] layers=1 [upsample] stride={16 // stride} [yolo] classes=1 anchors=4,2"
        for stride in strides
    )
    layers = f"{HEAD_CONVOLUTION} [maxpool] stride=16 {' '.join(heads)}"
    model = create_model(tmp_path, layers, ZEROS, ZEROS, width=32, height=16, channels=1)
    expected_boxes = [
        (x + stride / 2, y + stride / 2, 4, 2)
        for stride in strides
        for y in range(0, 16, stride)
        for x in range(0, 32, stride)
    ]
    assert_close(
        backend,
        compute_outputs(backend, model, create_random_input(model))["boxes"][0],
        convert_to_corners(expected_boxes) / (32, 16, 32, 16),
    )


@pytest.mark.parametrize(
    ("extra_value_count", "cause"), [(-1, "truncated"), (1, "another cfg"), (8, r"classes=3\D*1")]
)
def test_load_reports_both_sizes_and_cause_of_weights_mismatch(extra_value_count, cause, tmp_path):
    cfg_path = write_weights(
        write_cfg(tmp_path, f"{HEAD_CONVOLUTION} [yolo] classes=1"), [0] * (24 + extra_value_count)
    )
    with pytest.raises(InputError, match=f" {116 + 4 * extra_value_count} bytes.* 116: .*{cause}"):
        darknet2trt.load(cfg_path)


def test_detector_clips_box_that_overlaps_letterbox_padding(create_detector, tmp_path):
    model = create_white_pixel_model(
        tmp_path, "16,16", f"letter_box=1 {CELL_POOLING}", width=32, height=32
    )
    image = np.zeros((16, 32), np.uint8)
    image[:8, :8] = 255
    np.testing.assert_allclose(create_detector(model)(image).xyxy, [[0, 0, 12, 12]], atol=0.01)


def test_detector_returns_subpixel_boxes(create_detector, tmp_path):
    image = np.zeros((8, 8), np.uint8)
    image[2, 5] = 255
    detections = create_detector(create_white_pixel_model(tmp_path, "0.5,0.25"))(image)
    np.testing.assert_allclose(detections.xyxy, [[5.25, 2.375, 5.75, 2.625]], atol=1e-3)


def test_preprocess_image_resizes_with_aligned_corners(tmp_path):
    checkerboard = (np.indices((15, 15)).sum(0) % 2 * 255).astype(np.uint8)
    # Aligned corners sample every second pixel, all black; OpenCV would interpolate.
    assert not preprocess_image(checkerboard, create_white_pixel_model(tmp_path).signature).any()


@parametrize_backends
def test_batchnorm_uses_darknet_epsilon_for_small_variance(backend, tmp_path):
    model = create_model(
        tmp_path, "[conv] batch_normalize=1 activation=linear", [0, 1, 0, 1e-6, 1], channels=1
    )
    x = create_random_input(model)
    assert_close(backend, compute_outputs(backend, model, x)["output"], x / np.sqrt(1.1e-5))


def test_detector_returns_all_boxes_in_dense_image(create_detector, tmp_path):
    image = np.full((80, 80), 128, np.uint8)
    image[-1, -1] = 255
    detections = create_detector(create_white_pixel_model(tmp_path, "1,1", width=80, height=80))(
        image, threshold=0.001
    )
    assert len(detections) == 6400
    np.testing.assert_allclose(detections.xyxy[0], [79, 79, 80, 80], atol=0.01)


@pytest.mark.parametrize("backend", ["onnx", *ENGINE_BACKENDS])
def test_fp16_graph_keeps_layer_in_fp32_if_folded_weight_overflows(backend, tmp_path):
    layers = "[conv] batch_normalize=1 activation=linear [conv] activation=linear"
    model = create_model(tmp_path, layers, [0, 1, 0, 0, 300, 0, 1e-3], channels=1)
    graph, x = build_graph(model, BuildConfig(Precision.FP16)), create_random_input(model)
    assert {node.dtype for node in graph.get_sorted_nodes() if node.layer == 0} == {"float32"}
    outputs = (
        create_infer_function(graph)(x) if backend == "onnx" else compute_outputs(backend, model, x)
    )
    assert_close(backend, outputs["output"], x * 0.3 / np.sqrt(1e-5))


def create_white_pixel_images(image_count):
    images = np.zeros((image_count, 8, 8), np.uint8)
    images[range(image_count), 0, range(image_count)] = 255
    return images, [[[x, 0, x + 1, 1]] for x in range(image_count)]


def test_detector_returns_separate_result_per_batch_image(create_detector, tmp_path):
    images, expected_boxes = create_white_pixel_images(3)
    results = create_detector(create_white_pixel_model(tmp_path, "1,1"), batch=3).stream(images)
    np.testing.assert_allclose(
        [detections.xyxy for detections in results], expected_boxes, atol=0.01
    )


def test_detector_works_across_threads(create_detector, tmp_path):
    images, expected_boxes = create_white_pixel_images(8)
    with ThreadPoolExecutor(1) as creation_executor, ThreadPoolExecutor(2) as inference_executor:
        detector = creation_executor.submit(
            create_detector, create_white_pixel_model(tmp_path, "1,1")
        ).result()
        np.testing.assert_allclose(
            [detections.xyxy for detections in inference_executor.map(detector, images)],
            expected_boxes,
            atol=0.01,
        )


def test_detector_rejects_engine_from_other_release_or_truncated(tmp_path):
    build = darknet2trt.load(SHAPES_CFG).build(tmp_path / "model.engine", check=False)
    manifest_path, installed_version = (
        get_manifest_path(build.path),
        build.manifest.tensorrt_version,
    )
    manifest_path.write_text(manifest_path.read_text().replace(installed_version, "0.9.1"))
    with pytest.raises(MachineError) as exc_info:
        Detector(build.path)
    assert "0.9.1" in exc_info.value.cause
    assert installed_version in exc_info.value.cause
    build.path.write_bytes(build.path.read_bytes()[:-1])
    with pytest.raises(
        InputError, match=r"(?=.*model\.engine\b(?!\.json))(?=.*model\.engine\.json)"
    ):
        Detector(build.path)


def test_validate_detects_changed_weights(cli, tmp_path):
    cfg_path, weights_path = (
        shutil.copy(SHAPES_CFG.with_suffix(suffix), tmp_path) for suffix in (".cfg", ".weights")
    )
    assert cli("build", cfg_path).status == 0
    with open(weights_path, "r+b") as file:  # noqa: PTH123
        file.seek(-4, 2)
        file.write(bytes(4))
    status, _, stderr = cli("validate", tmp_path / "shapes.engine", SHAPES_IMAGE)
    assert (status, "shapes.engine" in stderr, "shapes.weights" in stderr) == (1, True, True)
