import json
import re

import numpy as np
import onnx
import onnxruntime
import pytest

import darknet2trt
from tests.model_fixtures import SHAPES_CFG, create_random_input
from tests.runners import assert_close


@pytest.fixture
def run_export(cli, tmp_path):
    def export_model(model, *cli_options):
        onnx_path = tmp_path / "new directory" / "model.onnx"
        command_result = cli("export", model, "--format", "onnx", "-o", onnx_path, *cli_options)
        assert (command_result.status, command_result.out) == (0, f"wrote {onnx_path}\n")
        onnx.checker.check_model(onnx_path, full_check=True)
        return onnx_path

    return export_model


@pytest.mark.parametrize(
    ("cli_options", "declared_batch", "batch_size", "backend"),
    [
        ([], 1, 1, "onnx"),
        (["--no-optimize"], 1, 1, "onnx"),
        (["--batch", "3"], 3, 3, "onnx"),
        (["--batch", "1:2:4"], "batch", 3, "onnx"),
        (["--precision", "fp16"], 1, 1, "fp16"),
    ],
)
def test_onnx_export_matches_reference(
    run_export, cli_options, declared_batch, batch_size, backend
):
    model = darknet2trt.load(SHAPES_CFG)
    session = onnxruntime.InferenceSession(run_export(SHAPES_CFG, *cli_options))
    assert [(input_tensor.name, input_tensor.shape) for input_tensor in session.get_inputs()] == [
        ("images", [declared_batch, 3, 160, 160])
    ]
    assert [output.name for output in session.get_outputs()] == ["boxes", "scores"]
    images = create_random_input(model, batch_size)
    for output_name, expected in model.predict(images).items():
        assert_close(
            backend, *session.run([output_name], {"images": images}), expected, output_name
        )


@pytest.mark.parametrize(
    ("cli_options", "has_fp16"), [([], False), (["--precision", "fp16"], True)]
)
def test_onnx_export_weights_follow_precision(run_export, cli_options, has_fp16):
    initializers = onnx.load(run_export(SHAPES_CFG, *cli_options)).graph.initializer
    assert (
        any(onnx.numpy_helper.to_array(tensor).dtype == np.float16 for tensor in initializers)
        == has_fp16
    )


def test_onnx_export_uses_documented_ir_and_opset_versions(run_export):
    model = onnx.load(run_export(SHAPES_CFG))
    assert model.ir_version == 7
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 13)]


def test_onnx_export_stores_signature_in_metadata(run_export, copy_shapes_model):
    class_names = ['"a\\', "b;#=", "三角"]
    model = onnx.load(
        run_export(copy_shapes_model("odd", class_names), "--fit", "stretch", "--size", "96x64")
    )
    entry = model.metadata_props[0]
    metadata = json.loads(entry.value)
    assert (entry.key, metadata["names"], metadata["fit"]) == (
        "darknet2trt",
        class_names,
        "stretch",
    )
    assert (metadata["width"], metadata["height"]) == (96, 64)


@pytest.mark.parametrize("suffix", [".cfg", ".weights", ".names"])
def test_onnx_export_does_not_overwrite_input(cli, copy_shapes_model, suffix):
    cfg_path = copy_shapes_model("mine", "abc")
    original_contents = cfg_path.with_suffix(suffix).read_bytes()
    command_result = cli("export", cfg_path, "--format", "onnx", "-o", cfg_path.with_suffix(suffix))
    assert command_result.status == 2
    assert re.search(
        rf"\binput\b.*{re.escape(str(cfg_path.with_suffix(suffix)))}", command_result.err
    )
    assert cfg_path.with_suffix(suffix).read_bytes() == original_contents


def test_onnx_export_rejects_engine(cli, rtx_engine, tmp_path):
    command_result = cli("export", rtx_engine, "--format", "onnx", "-o", tmp_path / "model.onnx")
    assert command_result.status == 2
    assert str(rtx_engine) in command_result.err
    assert "ONNX" in command_result.err
    assert not any(tmp_path.iterdir())
