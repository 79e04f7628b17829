import json
import re
from dataclasses import replace

import pytest

import darknet2trt
from darknet2trt.compiler.pipeline import BuildConfig
from darknet2trt.deploy.triton.network_export import export_triton
from darknet2trt.deploy.triton.repository import check_model_name
from darknet2trt.errors import InputError
from darknet2trt.options import Batch, ReorgMethod
from tests.deploy.triton.configs import get_tensor_dims, read_config
from tests.model_fixtures import (
    DATA,
    SHAPES_CFG,
    create_random_input,
    load_case,
)
from tests.runners import assert_close

onnxruntime = pytest.importorskip("onnxruntime")
model_config_pb2 = pytest.importorskip("tritonclient.grpc.model_config_pb2")


@pytest.fixture
def run_export(cli, tmp_path):
    def export_model(model, *cli_options):
        command_result = cli(
            "export", model, "--format", "triton", "-o", tmp_path / "models", *cli_options
        )
        return command_result, tmp_path / "models" / model.stem

    return export_model


def test_triton_config_enables_dynamic_batching_by_default(run_export):
    command_result, model_directory = run_export(SHAPES_CFG)
    assert (command_result.status, command_result.err) == (0, "")
    config = read_config(model_directory)
    assert (config.name, config.backend, config.max_batch_size) == ("shapes", "onnxruntime", 16)
    assert config.HasField("dynamic_batching")
    assert (model_directory / "labels.txt").read_text() == "circle\nsquare\ntriangle\n"

    model = darknet2trt.load(SHAPES_CFG)
    images = create_random_input(model, 3)
    session = onnxruntime.InferenceSession(model_directory / "1" / "model.onnx")
    for output_name, expected in model.predict(images).items():
        assert_close("onnx", *session.run([output_name], {"images": images}), expected, output_name)


@pytest.mark.parametrize("batch_spec", ["1", "4", "1:2:4"])
@pytest.mark.parametrize(
    "case_name",
    ["yolov3_two_heads_pj", "region_tree", "classifier_pj", "connected_bn", "conv_basic"],
)
def test_triton_config_declares_onnx_tensors(run_export, case_name, batch_spec):
    command_result, model_directory = run_export(
        DATA / "cases" / case_name / "model.cfg", "--batch", batch_spec
    )
    config = read_config(model_directory)
    is_fixed_batch = ":" not in batch_spec
    assert config.max_batch_size == (0 if is_fixed_batch else 4)
    assert config.HasField("dynamic_batching") != is_fixed_batch
    assert ("--batch 1:8:16" in command_result.err) == is_fixed_batch

    session = onnxruntime.InferenceSession(model_directory / "1" / "model.onnx")
    tensors = *session.get_inputs(), *session.get_outputs()
    batch_dims = [] if is_fixed_batch else ["batch"]
    assert {tensor.name: tensor.shape for tensor in tensors} == {
        tensor_name: batch_dims + dims for tensor_name, dims in get_tensor_dims(config).items()
    }
    assert {tensor.type for tensor in tensors} == {"tensor(float)"}
    assert {tensor.data_type for tensor in (*config.input, *config.output)} == {
        model_config_pb2.TYPE_FP32
    }


@pytest.mark.parametrize(
    ("case_name", "expected_label_filenames"),
    [("classifier_pj", {"labels.txt"}), ("softmax_tree_pj", {""}), ("region_softmax", {""})],
)
def test_triton_config_labels_only_flat_classifier_outputs(
    run_export, case_name, expected_label_filenames
):
    _, model_directory = run_export(DATA / "cases" / case_name / "model.cfg")
    assert {
        output.label_filename for output in read_config(model_directory).output
    } == expected_label_filenames
    default_labels = map(str, range(load_case(case_name)[0].signature.classes))
    assert (model_directory / "labels.txt").read_text().splitlines() == [*default_labels]


def read_accelerators(model_directory):
    entries = read_config(
        model_directory
    ).optimization.execution_accelerators.gpu_execution_accelerator
    return {accelerator.name: dict(accelerator.parameters) for accelerator in entries}


def test_triton_config_sets_tensorrt_profile_for_batch_range(run_export):
    _, model_directory = run_export(
        SHAPES_CFG, "--precision", "fp16", "--batch", "1:2:4", "--size", "96x64"
    )
    assert read_accelerators(model_directory) == {
        "tensorrt": {
            "trt_profile_min_shapes": "images:1x3x64x96",
            "trt_profile_opt_shapes": "images:2x3x64x96",
            "trt_profile_max_shapes": "images:4x3x64x96",
        }
    }
    run_export(SHAPES_CFG, "--batch", "2")
    assert read_accelerators(model_directory) == {"tensorrt": {"precision_mode": "FP32"}}


def test_triton_config_omits_precision_mode_for_fp16_file(run_export):
    model_path = DATA / "cases" / "region_tree" / "model.cfg"
    _, model_directory = run_export(model_path, "--precision", "fp16", "--batch", "1")
    assert read_accelerators(model_directory) == {"tensorrt": {}}


def test_triton_config_escapes_names(run_export, copy_shapes_model):
    stem, class_names = 'é "x" } # \\n;=', ['a" } #\\', "b;c=\t\x7f\u2028d", "三角 🔺"]
    command_result, model_directory = run_export(copy_shapes_model(stem, class_names))
    assert command_result.status == 0
    config = read_config(model_directory)
    assert config.name == stem
    assert json.loads(config.parameters["darknet2trt"].string_value)["names"] == class_names
    assert (model_directory / "labels.txt").read_bytes().decode().split("\n") == [*class_names, ""]


@pytest.mark.parametrize("stem", [". ", " ", "two\nlines"])
def test_triton_export_rejects_invalid_model_name(run_export, copy_shapes_model, tmp_path, stem):
    cfg_path = copy_shapes_model(stem)
    original_paths = sorted(tmp_path.iterdir())
    command_result, _ = run_export(cfg_path, "--random-weights")
    assert command_result.status == 2
    assert "model name" in command_result.err
    assert repr(stem) in command_result.err
    assert sorted(tmp_path.iterdir()) == original_paths


def test_check_model_name_rejects_parent_directory(create_plan_artifact):
    """Before Python 3.14, `..` is the stem of `...cfg`."""
    with pytest.raises(InputError, match=r"model name.*'\.\.'"):
        check_model_name(replace(create_plan_artifact(), name=".."))


def test_triton_export_rejects_minimum_batch_above_one(run_export):
    command_result, model_directory = run_export(SHAPES_CFG, "--batch", "2:4:8")
    assert command_result.status == 2
    assert "--batch 1:4:8" in command_result.err
    assert not model_directory.parent.exists()


def test_triton_export_keeps_and_warns_about_later_version(run_export):
    _, model_directory = run_export(SHAPES_CFG)
    (model_directory / "2").mkdir()
    (model_directory / "2" / "model.onnx").write_text("user data")
    command_result, _ = run_export(SHAPES_CFG)
    assert "serves the latest, which is 2" in command_result.err
    assert (model_directory / "2" / "model.onnx").read_text() == "user data"


@pytest.mark.parametrize(
    ("batch_spec", "max_batch_size", "batch_dims"),
    [("1", 0, [1]), ("4", 0, [4]), ("1:4:32", 32, [])],
)
def test_triton_config_follows_plan_batch(
    create_plan_artifact, tmp_path, caplog, batch_spec, max_batch_size, batch_dims
):
    artifact = create_plan_artifact(batch=Batch.parse(batch_spec))
    export_triton(artifact, tmp_path)
    config = read_config(tmp_path / "shapes")
    assert (config.backend, config.max_batch_size) == ("tensorrt", max_batch_size)
    shapes = {"images": [3, 160, 160], "boxes": [300, 4], "scores": [300, 3]}
    assert get_tensor_dims(config) == {name: batch_dims + shape for name, shape in shapes.items()}
    assert (tmp_path / "shapes" / "1" / "model.plan").read_bytes() == artifact.source
    assert "only with TensorRT 10.16.0" in caplog.text
    assert "plugin" not in caplog.text


def test_triton_config_declares_classifier_plan_output_shape(create_plan_artifact, tmp_path):
    export_triton(create_plan_artifact(signature=load_case("classifier_pj")[0].signature), tmp_path)
    assert get_tensor_dims(read_config(tmp_path / "shapes"))["output"] == [1, 10]


def test_triton_export_of_plan_replaces_exported_onnx(run_export, create_plan_artifact):
    _, model_directory = run_export(SHAPES_CFG)
    export_triton(create_plan_artifact(), model_directory.parent)
    assert [path.name for path in (model_directory / "1").iterdir()] == ["model.plan"]


def test_triton_export_warns_about_reorg_plugin(create_plan_artifact, tmp_path, caplog):
    export_triton(create_plan_artifact(recipe=BuildConfig(reorg=ReorgMethod.PLUGIN)), tmp_path)
    assert "--backend-config=tensorrt,plugins=" in caplog.text


@pytest.mark.parametrize("class_name", ["two\nlines", "", "nul\0"])
def test_triton_export_rejects_invalid_class_name(create_plan_artifact, tmp_path, class_name):
    signature = replace(create_plan_artifact().signature, names=("a", class_name, "c"))
    with pytest.raises(InputError, match=f"class name.*{re.escape(repr(class_name))}"):
        export_triton(create_plan_artifact(signature=signature), tmp_path)
    assert not any(tmp_path.iterdir())


def test_triton_export_rejects_same_name_from_other_directory(cli, tmp_path):
    first_result, second_result = (
        cli(
            "export", DATA / "cases" / case_name / "model.cfg", "--format", "triton", "-o", tmp_path
        )
        for case_name in ("classifier_pj", "yolo_no_mask")
    )
    assert (first_result.status, second_result.status) == (0, 2)
    assert str((DATA / "cases" / "classifier_pj").resolve()) in second_result.err
    assert "output" in get_tensor_dims(read_config(tmp_path / "model"))
