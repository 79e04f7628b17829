import json
from dataclasses import replace

import pytest

import darknet2trt
from darknet2trt.deploy.triton.python_export import export_triton_python
from darknet2trt.engine.manifest import read_engine
from darknet2trt.options import Batch
from tests.deploy.triton.configs import get_tensor_dims, read_config
from tests.model_fixtures import DATA, SHAPES_CFG, write_cfg


@pytest.fixture
def run_export(cli, tmp_path):
    def export_model(model_path, *cli_options, format_name="triton-python"):
        command_result = cli(
            "export", model_path, "--format", format_name, "-o", tmp_path / "models", *cli_options
        )
        return command_result, tmp_path / "models" / model_path.stem

    return export_model


def test_python_config_allows_ragged_batches(run_export):
    command_result, model_directory = run_export(SHAPES_CFG)
    assert (command_result.status, command_result.err) == (0, "")
    config = read_config(model_directory)
    assert (config.name, config.backend, config.max_batch_size) == ("shapes", "python", 16)
    assert config.HasField("dynamic_batching")
    assert config.input[0].allow_ragged_batch
    assert get_tensor_dims(config) == {
        "image": [-1],
        "xyxy": [-1, 4],
        "confidence": [-1],
        "class_id": [-1],
    }


def test_python_config_omits_boxes_for_classifier(run_export):
    _, model_directory = run_export(DATA / "cases" / "classifier_pj" / "model.cfg")
    assert set(get_tensor_dims(read_config(model_directory))) == {"image", "confidence", "class_id"}


def test_python_export_is_self_contained_and_applies_options(
    run_export, copy_shapes_model, tmp_path
):
    pytest.importorskip("onnxruntime")
    cfg_path, names_path = copy_shapes_model("mine"), tmp_path / "other.names"
    names_path.write_text("a\nb\nc\n")
    _, model_directory = run_export(
        cfg_path, "--names", names_path, "--size", "96x64", "--fit", "stretch"
    )
    expected = darknet2trt.load(cfg_path, names=names_path, size="96x64", fit="stretch").signature
    for path in cfg_path, cfg_path.with_suffix(".weights"), names_path:
        path.unlink()
    assert darknet2trt.Detector(model_directory / "1" / "model.onnx").signature == expected


def test_python_export_copies_rtx_engine_with_new_names(run_export, rtx_engine, tmp_path):
    (names_path := tmp_path / "other.names").write_text("a\nb\nc\n")
    command_result, model_directory = run_export(rtx_engine, "--names", names_path)
    assert command_result.status == 0
    plan, manifest = read_engine(rtx_engine)
    expected_manifest = replace(
        manifest, signature=replace(manifest.signature, names=("a", "b", "c"))
    )
    assert read_engine(model_directory / "1" / "model.engine") == (plan, expected_manifest)
    config = read_config(model_directory)
    assert json.loads(config.parameters["darknet2trt"].string_value)["names"] == ["a", "b", "c"]
    assert not config.instance_group


@pytest.mark.parametrize(("batch_spec", "expected_max_batch_size"), [("1", 16), ("4:8:64", 64)])
def test_python_config_has_minimum_max_batch_size(
    create_plan_artifact, tmp_path, batch_spec, expected_max_batch_size
):
    export_triton_python(create_plan_artifact(batch=Batch.parse(batch_spec)), tmp_path)
    assert read_config(tmp_path / "shapes").max_batch_size == expected_max_batch_size


def test_python_export_rejects_non_image_model(run_export, tmp_path):
    command_result, model_directory = run_export(
        write_cfg(tmp_path, "[avgpool]", channels=5), "--random-weights"
    )
    assert command_result.status == 2
    assert not model_directory.parent.exists()


def test_network_export_replaces_python_export(run_export):
    run_export(SHAPES_CFG)
    command_result, model_directory = run_export(SHAPES_CFG, format_name="triton")
    assert command_result.status == 0
    assert [path.name for path in (model_directory / "1").iterdir()] == ["model.onnx"]


def test_python_export_sanitizes_model_name_for_shell(cli, copy_shapes_model, tmp_path):
    cfg_path = copy_shapes_model("my model(1) é", "abc")
    assert (
        cli("export", cfg_path, "--format", "triton-python", "-o", tmp_path / "models").status == 0
    )
    config_text = (tmp_path / "models" / "my_model_1___" / "config.pbtxt").read_text()
    assert config_text.startswith('name: "my_model_1___"')
