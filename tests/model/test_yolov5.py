"""Importing YOLOv5 v4.0 from a .wts file."""

import numpy as np
import pytest

import darknet2trt
from darknet2trt.compiler.pipeline import BuildConfig, build_graph
from darknet2trt.engine import tensorrt_compat
from darknet2trt.engine.builder import define_network
from darknet2trt.model.layers import Normalized
from darknet2trt.model.wts import read_tensors
from darknet2trt.options import Batch
from darknet2trt.reference.preprocess import preprocess_image
from tests.model_fixtures import CONFIGS, DATA, NARROW_WTS_PATH, save_weights
from tests.runners import ALL_BACKENDS, assert_close, compute_outputs, convert_to_corners

MODEL_VARIANTS = {  # depth, width, tensor count, parameter count
    "s": (0.33, 0.50, 362, 7_276_605),
    "m": (0.67, 0.75, 506, 21_375_645),
    "l": (1.00, 1.00, 650, 47_056_765),
    "x": (1.33, 1.25, 794, 87_775_965),
}
ANCHORS = [10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326]


def write_wts(wts_path, tensors):
    with wts_path.open("w") as file:
        print(len(tensors), file=file)
        for name, values in tensors.items():
            print(name, len(values), "", np.asarray(values, ">f4").tobytes().hex(" ", 4), file=file)
    return wts_path


def create_release_tensors(depth_multiplier, width_multiplier):
    """Create the tensors of a released model from its depth and width multipliers."""
    tensors, generator = {}, np.random.default_rng(0)

    def scale_width(base_channel_count):
        return int(np.ceil(base_channel_count * width_multiplier / 8) * 8)

    def add_conv_block(module_name, input_channels, output_channels, kernel_size=1):
        weight_bound = (3 / (input_channels * kernel_size * kernel_size)) ** 0.5
        kernel = (
            generator.random(
                output_channels * input_channels * kernel_size * kernel_size, np.float32
            )
            * 2
            - 1
        ) * weight_bound
        tensors[f"model.{module_name}.conv.weight"] = kernel
        for parameter_name, value in {
            "weight": 1,
            "bias": 0,
            "running_mean": 0,
            "running_var": 1,
        }.items():
            tensors[f"model.{module_name}.bn.{parameter_name}"] = np.full(output_channels, value)
        tensors[f"model.{module_name}.bn.num_batches_tracked"] = [1]

    add_conv_block("0.conv", 12, scale_width(64), 3)
    convolutions = [(1, 64, 128, 3), (3, 128, 256, 3), (5, 256, 512, 3), (7, 512, 1024, 3)]
    convolutions += [(10, 1024, 512, 1), (14, 512, 256, 1), (18, 256, 256, 3), (21, 512, 512, 3)]
    for module_name, input_channels, output_channels, kernel_size in [
        *convolutions,
        ("8.cv1", 1024, 512, 1),
        ("8.cv2", 2048, 1024, 1),
    ]:
        add_conv_block(
            module_name, scale_width(input_channels), scale_width(output_channels), kernel_size
        )
    c3_blocks = [(2, 128, 128, 3), (4, 256, 256, 9), (6, 512, 512, 9), (9, 1024, 1024, 3)]
    c3_blocks += [(13, 1024, 512, 3), (17, 512, 256, 3), (20, 512, 512, 3), (23, 1024, 1024, 3)]
    for module_name, input_channels, output_channels, repeat_count in c3_blocks:
        hidden_channels = scale_width(output_channels) // 2
        add_conv_block(f"{module_name}.cv1", scale_width(input_channels), hidden_channels)
        add_conv_block(f"{module_name}.cv2", scale_width(input_channels), hidden_channels)
        add_conv_block(f"{module_name}.cv3", 2 * hidden_channels, 2 * hidden_channels)
        for repeat_index in range(max(round(repeat_count * depth_multiplier), 1)):
            add_conv_block(f"{module_name}.m.{repeat_index}.cv1", hidden_channels, hidden_channels)
            add_conv_block(
                f"{module_name}.m.{repeat_index}.cv2", hidden_channels, hidden_channels, 3
            )
    tensors["model.24.anchors"] = tensors["model.24.anchor_grid"] = ANCHORS
    for head_index, input_channels in enumerate((256, 512, 1024)):
        tensors[f"model.24.m.{head_index}.weight"] = generator.normal(
            0, 0.02, 255 * scale_width(input_channels)
        )
        tensors[f"model.24.m.{head_index}.bias"] = np.full(255, -4)
    return tensors


@pytest.mark.parametrize("backend", ALL_BACKENDS)
def test_narrow_model_matches_ultralytics(backend):
    model, golden_arrays = (
        darknet2trt.load(NARROW_WTS_PATH, size=(256, 64)),
        np.load(DATA / "narrow/expected.npz"),
    )
    layer_indices = [0, *(head.index - 1 for head in model.heads)]
    focus_output, *head_outputs = compute_outputs(
        backend, model, golden_arrays["input"], layer_indices
    ).values()
    assert_close(backend, focus_output, golden_arrays["focus"])
    for head_index, head in enumerate(head_outputs):
        assert_close(backend, head, 1 / (1 + np.exp(-golden_arrays[f"head_{head_index}"])))

    outputs, decoded_rows = (
        compute_outputs(backend, model, golden_arrays["input"]),
        golden_arrays["decoded"][0],
    )
    assert_close(
        backend, outputs["boxes"][0], convert_to_corners(decoded_rows[:, :4]) / (256, 64, 256, 64)
    )
    assert_close(backend, outputs["scores"][0], decoded_rows[:, 4:5] * decoded_rows[:, 5:])


def test_wts_defaults_to_640_letterbox_padded_with_114():
    signature = darknet2trt.load(NARROW_WTS_PATH).signature
    input_tensor = preprocess_image(np.zeros((10, 20, 3), np.uint8), signature)
    assert input_tensor.shape == (3, 640, 640)
    assert (input_tensor[:, :160] == np.float32(114 / 255)).all()
    assert (input_tensor[:, 160:480] == 0).all()


@pytest.mark.parametrize(
    "variant", ["s", *(pytest.param(variant, marks=pytest.mark.slow) for variant in "mlx")]
)
def test_released_size_has_expected_parameter_count_and_builds(variant, tmp_path):
    depth_multiplier, width_multiplier, tensor_count, parameter_count = MODEL_VARIANTS[variant]
    tensors = create_release_tensors(depth_multiplier, width_multiplier)
    assert len(tensors) == tensor_count
    model = darknet2trt.load(write_wts(tmp_path / "model.wts", tensors))
    batchnorm_statistic_count = sum(
        2 * layer.shape[0]
        for layer in model.layers
        if isinstance(layer, Normalized) and layer.epsilon
    )
    assert model.parameters - batchnorm_statistic_count == parameter_count
    assert model.build(tmp_path / "model.engine").path.stat().st_size > parameter_count


def test_yolov5s_cfg_with_darknet_weights_equals_wts_import(tmp_path):
    wts_model = darknet2trt.load(
        write_wts(tmp_path / "s.wts", create_release_tensors(0.33, 0.5)), size=64
    )
    weights_path = save_weights(tmp_path / "s.cfg", wts_model).with_suffix(".weights")
    cfg_model = darknet2trt.load(CONFIGS / "yolov5s.cfg", weights_path, size=64)
    assert cfg_model.layers == wts_model.layers
    assert vars(cfg_model.signature) == vars(wts_model.signature) | {
        "names": cfg_model.signature.names
    }
    images = np.full((1, 3, 64, 64), 0.3)
    assert np.array_equal(cfg_model.predict(images)["boxes"], wts_model.predict(images)["boxes"])


def test_unoptimized_network_definition_has_unfused_layers():
    tensorrt = tensorrt_compat.select_for_building()
    api, builder = tensorrt.api, tensorrt.api.Builder(tensorrt.logger)
    graph = build_graph(darknet2trt.load(NARROW_WTS_PATH), BuildConfig(optimize=False))
    emitter = define_network(graph, Batch(), tensorrt, builder)
    layers = [emitter.definition.get_layer(i) for i in range(emitter.definition.num_layers)]
    layer_types = [layer.type.name for layer in layers]
    assert layer_types[:9] == [
        *["SLICE"] * 4,
        "CONCATENATION",
        "CONVOLUTION",
        "SCALE",
        "ACTIVATION",
        "ELEMENTWISE",
    ]
    assert layer_types.count("SCALE") == 59

    for layer in layers[:4]:
        layer.__class__ = api.ISliceLayer
    assert [tuple(layer.start)[2:] for layer in layers[:4]] == [(0, 0), (1, 0), (0, 1), (1, 1)]
    assert {tuple(layer.stride) for layer in layers[:4]} == {(1, 1, 2, 2)}
    scale_layer, sigmoid_layer, product_layer = layers[6:9]
    sigmoid_layer.__class__, product_layer.__class__ = api.IActivationLayer, api.IElementWiseLayer
    assert (sigmoid_layer.type, product_layer.op) == (
        api.ActivationType.SIGMOID,
        api.ElementWiseOperation.PROD,
    )
    factor_names = {product_layer.get_input(i).name for i in range(2)}
    assert factor_names == {scale_layer.get_output(0).name, sigmoid_layer.get_output(0).name}


def test_wts_import_preserves_fractional_anchors(tmp_path):
    tensors, _ = read_tensors(NARROW_WTS_PATH)
    tensors["model.24.anchor_grid"] = np.add(ANCHORS, 0.375)
    model = darknet2trt.load(write_wts(tmp_path / "model.wts", tensors))
    assert model.heads[0].anchors[0] == (10.375 / 640, 13.375 / 640)


def test_read_tensors_accepts_bom_and_crlf(tmp_path):
    wts_path = tmp_path / "model.wts"
    wts_path.write_bytes(
        b"\xef\xbb\xbf" + NARROW_WTS_PATH.read_bytes().replace(b"\n", b"\r\n") + b"\r\n"
    )
    expected_tensors, actual_tensors = read_tensors(NARROW_WTS_PATH)[0], read_tensors(wts_path)[0]
    assert all(
        np.array_equal(actual_tensors[name], values) for name, values in expected_tensors.items()
    )


@pytest.mark.parametrize(
    ("tensor_overrides", "error_pattern"),
    [
        ({"model.4.m.1.cv2.bn.running_var": None}, "missing.* model.4.m.1.cv2.bn.running_var"),
        ({"model.3.conv.weight": [0] * 7}, "model.3.conv.weight .* 7 values"),
        ({"model.0.conv.weight": [0]}, "model.0.conv.weight.* v6.0"),
        ({"model.2.cv4.conv.weight": [0]}, "model.2.cv4.conv.weight.* v3.1"),
        ({"model.9.attention.weight": [0]}, "model.9.attention.weight.* v4.0"),
        ({"model.24.strides": [4, 8, 16]}, r"model.24.strides .*\[8, 16, 32\].*\[4"),
        ({"model.1.bn.bias": [np.nan] * 8}, "NaN.* bias"),
    ],
)
def test_wts_import_rejects_invalid_tensor(tensor_overrides, error_pattern, tmp_path):
    tensors = {**read_tensors(NARROW_WTS_PATH)[0], **tensor_overrides}
    wts_path = write_wts(
        tmp_path / "model.wts",
        {name: values for name, values in tensors.items() if values is not None},
    )
    with pytest.raises(darknet2trt.InputError, match=error_pattern):
        darknet2trt.load(wts_path)


@pytest.mark.parametrize(
    ("corrupt_bytes", "error_pattern"),
    [
        (lambda wts_bytes: wts_bytes[:-100], "model.24.m.2.bias .* 24 values"),
        (lambda wts_bytes: wts_bytes.replace(b"362", b"363", 1), " 363 tensors.* 362"),
        (lambda wts_bytes: b"<html>" + wts_bytes, "web page"),
        (lambda wts_bytes: b"x" + wts_bytes, "tensor count"),
    ],
)
def test_wts_import_rejects_corrupt_file(corrupt_bytes, error_pattern, tmp_path):
    wts_path = tmp_path / "model.wts"
    wts_path.write_bytes(corrupt_bytes(NARROW_WTS_PATH.read_bytes()))
    with pytest.raises(darknet2trt.InputError, match=error_pattern):
        darknet2trt.load(wts_path)


def test_wts_import_rejects_size_not_multiple_of_32():
    with pytest.raises(darknet2trt.InputError, match=r"(?s)640x360.*stride\D*32\b"):
        darknet2trt.load(NARROW_WTS_PATH, size="640x360")


def test_wts_import_accepts_strides_tensor(tmp_path):
    tensors = {**read_tensors(NARROW_WTS_PATH)[0], "model.24.strides": [8, 16, 32]}
    model = darknet2trt.load(write_wts(tmp_path / "model.wts", tensors))
    assert model.layers == darknet2trt.load(NARROW_WTS_PATH).layers


def test_wts_import_rejects_other_network(tmp_path):
    wts_path = write_wts(tmp_path / "model.wts", {"module_list.0.Conv2d.weight": [1]})
    with pytest.raises(darknet2trt.InputError, match=r"(?s)module_list\.0.*\.cfg and \.weights"):
        darknet2trt.load(wts_path)
