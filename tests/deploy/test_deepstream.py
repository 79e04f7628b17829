from dataclasses import replace

import numpy as np
import onnx
import pytest

import darknet2trt
from darknet2trt import InputError
from darknet2trt.compiler.pipeline import BuildConfig
from darknet2trt.deploy.deepstream import export_deepstream
from darknet2trt.deploy.output_directory import write_directory
from darknet2trt.engine import tensorrt_compat
from darknet2trt.options import Batch, Precision, ReorgMethod, ResizeMode
from darknet2trt.reference.preprocess import preprocess_image
from tests.deploy.nvinfer import (
    preprocess_with_black_padding,
    read_config,
    read_properties,
    run_onnx,
)
from tests.model_fixtures import (
    DATA,
    SHAPES_CFG,
    SHAPES_IMAGE,
    create_random_input,
    write_cfg,
    write_weights,
)
from tests.runners import assert_close

CLASSIFIER = "[conv] filters=3 size=1 [avgpool] [softmax]"


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / 'é "out" #;=\n'


@pytest.fixture
def run_export(cli, output_directory):
    return lambda model, *cli_options: cli(
        "export", model, "--format", "deepstream", "-o", output_directory, *cli_options
    )


def test_deepstream_config_for_detector(run_export, output_directory):
    command_result = run_export(SHAPES_CFG, "--batch", "4")
    assert command_result.status == 0
    assert "run `make`" in command_result.err
    (onnx_path,) = output_directory.glob("*.onnx")
    config = read_config(output_directory)
    assert np.float32(config["property"].pop("net-scale-factor")) * np.float32(255) == 1
    library_name = config["property"].pop("custom-lib-path")
    assert f"LIBRARY = {library_name}\n" in (output_directory / "Makefile").read_text()
    assert config == {
        "property": {
            "gie-unique-id": "1",
            "onnx-file": onnx_path.name,
            "model-engine-file": f"{onnx_path.name}_b4_gpu0_fp32.engine",
            "network-mode": "0",
            "batch-size": "4",
            "infer-dims": "3;160;160",
            "model-color-format": "0",
            "scaling-filter": "1",
            "maintain-aspect-ratio": "1",
            "symmetric-padding": "1",
            "labelfile-path": "labels.txt",
            "network-type": "0",
            "num-detected-classes": "3",
            "parse-bbox-func-name": "NvDsInferParseDarknet",
            "cluster-mode": "4",
            "crop-objects-to-roi-boundary": "1",
        },
        "class-attrs-all": {"pre-cluster-threshold": "0.25"},
    }


@pytest.mark.parametrize("case_name", ["yolov3_two_heads_pj", "region_tree"])
def test_deepstream_onnx_has_dynamic_batch(run_export, output_directory, case_name):
    cfg_path = DATA / "cases" / case_name / "model.cfg"
    run_export(cfg_path, "--fit", "stretch")
    model = darknet2trt.load(cfg_path)
    images = create_random_input(model, 2)
    actual, expected = run_onnx(output_directory, images), model.predict(images)
    assert actual.keys() == expected.keys()
    for output_name in expected:
        assert_close("onnx", actual[output_name], expected[output_name], output_name)


@pytest.mark.parametrize(("resize_mode", "expected_flag"), [("stretch", "0"), ("letterbox", "1")])
def test_deepstream_config_follows_resize_mode(
    run_export, output_directory, resize_mode, expected_flag
):
    run_export(SHAPES_CFG, "--fit", resize_mode, "--size", "96x64")
    property_keys = "maintain-aspect-ratio", "symmetric-padding", "infer-dims"
    assert read_properties(output_directory, *property_keys) == [
        expected_flag,
        expected_flag,
        "3;64;96",
    ]


@pytest.fixture
def identity_model(run_export, output_directory, tmp_path):
    """A function that exports a letterboxed identity model, whose output is the padded input."""

    def export_model(width, height):
        layers = "letter_box_value=114 [conv] filters=1 size=1 activation=linear"
        cfg_path = write_weights(
            write_cfg(tmp_path, layers, "echo", width=width, height=height, channels=1), [0], [1]
        )
        assert run_export(cfg_path, "--fit", "letterbox").status == 0
        signature = darknet2trt.load(cfg_path, fit="letterbox").signature
        return signature, lambda images: run_onnx(output_directory, images)["output"]

    return export_model


@pytest.mark.parametrize("input_size", [(12, 9), (7, 16)])
def test_replace_padding_matches_reference_for_every_aspect_ratio(identity_model, input_size):
    signature, run_model = identity_model(*input_size)
    frame_sizes = [(40, side_length) for side_length in range(2, 90)] + [
        (side_length, 40) for side_length in range(2, 90)
    ]
    frames = [
        np.full(frame_size, 1, np.uint8) for frame_size in frame_sizes
    ]  # the smallest nonzero pixel value
    actual = run_model([preprocess_with_black_padding(frame, signature) for frame in frames])
    np.testing.assert_array_equal(actual, [preprocess_image(frame, signature) for frame in frames])


def test_replace_padding_preserves_black_image_content(identity_model):
    _, run_model = identity_model(12, 12)
    frames = np.zeros((5, 1, 12, 12), np.float32)
    frames[0, 0, 3:9, 3:9] = 1  # an object on a black background
    frames[1, 0, 4:8, :2] = frames[1, 0, 4:8, -2:] = 1  # two objects at opposite edges
    frames[2, 0, 4:] = 1  # black rows at the top only
    frames[3, 0, 0, 0] = 1
    np.testing.assert_array_equal(run_model(frames), frames)


def test_letterboxed_detector_outputs_reference_tensors_and_region_size(
    run_export, output_directory
):
    run_export(SHAPES_CFG)
    model, image = darknet2trt.load(SHAPES_CFG), darknet2trt.read_image(SHAPES_IMAGE)
    frames = image[:135, :240], image[:200, :100]
    actual = run_onnx(
        output_directory,
        [preprocess_with_black_padding(frame, model.signature) for frame in frames],
    )
    assert actual.pop("picture").tolist() == [[160, 90], [80, 160]]
    expected = model.predict(
        np.stack([preprocess_image(frame, model.signature) for frame in frames])
    )
    for output_name in expected:
        assert_close("onnx", actual[output_name], expected[output_name], output_name)


def test_fp16_export_keeps_heads_and_overflowing_layers_in_fp32(
    run_export, output_directory, tmp_path
):
    linear_conv = "[conv] filters=6 size=1 activation=linear"
    head = "[yolo] classes=1 num=1 anchors=2,2"
    cfg_path = write_cfg(tmp_path, f"{linear_conv} {linear_conv} {linear_conv} {head}")
    kernels = np.full(18, 1e5), np.full(36, 1e-6), np.full(36, 0.1)
    write_weights(cfg_path, *(array for kernel in kernels for array in (np.zeros(6), kernel)))
    run_export(cfg_path, "--precision", "fp16", "--fit", "letterbox")
    property_keys = "network-mode", "engine-create-func-name", "strongly-typed"
    assert read_properties(output_directory, *property_keys) == ["2", "NvDsInferBuildDarknet", None]
    assert "darknet_engine.cpp" in (output_directory / "Makefile").read_text()

    onnx_file_name, precision_entries = read_properties(
        output_directory, "onnx-file", "layer-device-precision"
    )
    graph = onnx.load(output_directory / onnx_file_name).graph
    assert onnx.TensorProto.FLOAT16 not in {tensor.data_type for tensor in graph.initializer}
    fp32_names = {entry.removesuffix(":fp32:gpu") for entry in precision_entries.split(";")}
    fp16_names = {node.name for node in graph.node if node.op_type != "Identity"} - fp32_names
    assert {name.partition("/")[0] for name in fp16_names} == {"layer2"}


def test_int8_export_uses_custom_builder_and_embedded_scales(run_export, output_directory):
    assert run_export(SHAPES_CFG, "--precision", "int8", "--calibrate", SHAPES_IMAGE).status == 0
    property_keys = "network-mode", "engine-create-func-name", "layer-device-precision"
    assert read_properties(output_directory, *property_keys) == ["0", "NvDsInferBuildDarknet", None]
    graph = onnx.load(output_directory / read_properties(output_directory, "onnx-file")[0]).graph
    assert "QuantizeLinear" in {node.op_type for node in graph.node}


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_tensorrt_builds_exported_onnx(run_export, output_directory, precision):
    run_export(SHAPES_CFG, "--precision", precision, "--batch", "4")
    tensorrt = tensorrt_compat.select_for_building()
    builder = tensorrt.api.Builder(tensorrt.logger)
    network = tensorrt.create_network(builder)
    parser = tensorrt.api.OnnxParser(network, tensorrt.logger)
    assert parser.parse(
        (output_directory / read_properties(output_directory, "onnx-file")[0]).read_bytes()
    )
    outputs = map(network.get_output, range(network.num_outputs))
    assert {output.name: tuple(output.shape) for output in outputs} == {
        "boxes": (-1, 300, 4),
        "scores": (-1, 300, 3),
        "picture": (-1, 2),
    }
    if precision == "fp16":  # a name that TensorRT does not know has no effect
        (precision_entries,) = read_properties(output_directory, "layer-device-precision")
        valid_entries = {f"{layer.name}:fp32:gpu" for layer in network}
        assert set(precision_entries.split(";")) <= valid_entries
    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    profile.set_shape("images", *((batch_size, 3, 160, 160) for batch_size in (1, 4, 4)))
    config.add_optimization_profile(profile)
    assert builder.build_serialized_network(network, config) is not None


def test_classifier_labels_are_on_one_line(run_export, output_directory, tmp_path):
    cfg_path = write_cfg(tmp_path, CLASSIFIER, channels=1)
    cfg_path.with_suffix(".names").write_text('a "b"\n#c=d\n三\n', "utf-8")
    command_result = run_export(cfg_path, "--random-weights", "--fit", "stretch")
    assert "the weights are random" in command_result.err
    property_keys = "network-type", "model-color-format", "custom-lib-path"
    assert read_properties(output_directory, *property_keys) == ["1", "2", None]
    assert (output_directory / "labels.txt").read_text("utf-8") == 'a "b";#c=d;三\n'
    assert not (output_directory / "Makefile").exists()


def test_detector_labels_are_one_per_line(run_export, output_directory, copy_shapes_model):
    run_export(copy_shapes_model('é "x" #;=\n[y]', ['a "b"', "#c=d\\n", "三"]))
    assert (output_directory / "labels.txt").read_text("utf-8") == 'a "b"\n#c=d\\n\n三\n'
    assert [*read_config(output_directory)] == ["property", "class-attrs-all"]


def test_image_output_is_exported_as_tensor_metadata(run_export, output_directory, tmp_path):
    run_export(
        write_cfg(tmp_path, "[conv] filters=3 size=1"), "--random-weights", "--fit", "stretch"
    )
    assert read_properties(output_directory, "network-type", "output-tensor-meta") == ["100", "1"]


def test_engine_file_name_changes_with_weights(run_export, output_directory):
    run_export(SHAPES_CFG)
    (initial_engine_name,) = read_properties(output_directory, "model-engine-file")
    run_export(SHAPES_CFG)
    assert read_properties(output_directory, "model-engine-file") == [initial_engine_name]
    run_export(SHAPES_CFG, "--random-weights")
    assert read_properties(output_directory, "model-engine-file") != [initial_engine_name]
    assert [path.name for path in output_directory.glob("*.onnx")] == read_properties(
        output_directory, "onnx-file"
    )


def test_library_name_changes_with_nms_beta(run_export, output_directory):
    run_export(DATA / "cases" / "yolo_new_coords_diounms" / "model.cfg")
    initial_library_property = read_properties(output_directory, "custom-lib-path")
    run_export(SHAPES_CFG)
    assert read_properties(output_directory, "custom-lib-path") != initial_library_property


def test_export_replaces_previous_files_and_keeps_user_library(run_export, output_directory):
    previous_names = "config_infer.txt", "labels.txt", "outputs.json", "model-0123456789ab.onnx"
    write_directory(output_directory, dict.fromkeys(previous_names, b"old"), ())
    (output_directory / "libdarknet_parser.so").write_bytes(b"user data")
    assert run_export(SHAPES_CFG).status == 0
    assert b"old" not in [path.read_bytes() for path in output_directory.iterdir()]
    assert (output_directory / "libdarknet_parser.so").read_bytes() == b"user data"
    assert read_properties(output_directory, "custom-lib-path") != ["libdarknet_parser.so"]


def test_export_rejects_models_unsupported_by_nvinfer(
    run_export, output_directory, tmp_path, copy_shapes_model
):
    four_channel_cfg = write_cfg(tmp_path, CLASSIFIER, "four", channels=4)
    crop_cfg, tree_cfg = write_cfg(tmp_path, CLASSIFIER), DATA / "cases/softmax_tree_pj/model.cfg"
    cases = [
        ([crop_cfg, "--random-weights", "--fit", "crop"], ["crop", "--fit stretch"]),
        ([four_channel_cfg, "--random-weights"], ["4 input channels"]),
        ([tree_cfg], ["class tree"]),
        ([SHAPES_CFG, "--batch", "1025"], ["1025", "--batch 1024"]),
        ([copy_shapes_model("odd", ["a", "b;c", "d"])], ["'b;c'", "--names"]),
    ]
    for arguments, expected_terms in cases:
        command_result = run_export(*arguments)
        assert command_result.status == 2
        for term in expected_terms:
            assert term in command_result.err
        assert not output_directory.exists()


def test_export_copies_plan_unchanged(create_plan_artifact, output_directory, caplog):
    artifact = create_plan_artifact(
        signature=replace(create_plan_artifact().signature, fit=ResizeMode.STRETCH),
        batch=Batch(2, 4, 8),
        recipe=BuildConfig(Precision.FP16, reorg=ReorgMethod.PLUGIN),
    )
    export_deepstream(artifact, output_directory)
    engine_file_name, *property_values = read_properties(
        output_directory, "model-engine-file", "batch-size", "onnx-file"
    )
    assert (output_directory / engine_file_name).read_bytes() == artifact.source
    assert property_values == ["8", None]
    assert "LD_PRELOAD=" in caplog.text
    assert read_properties(output_directory, "engine-create-func-name") == [None]
    assert (output_directory / "darknet_parser.cpp").exists()


def test_export_rejects_letterboxed_plan(create_plan_artifact, output_directory):
    with pytest.raises(InputError, match=r"fit\b.*letterbox"):
        export_deepstream(create_plan_artifact(), output_directory)
