import pytest

import darknet2trt
from darknet2trt.engine import tensorrt_compat
from darknet2trt.options import TensorRTVariant
from tests.model_fixtures import SHAPES_CFG

pytestmark = pytest.mark.parametrize("server", ["triton", "deepstream"])


def test_export_rejects_tensorrt_rtx_engine(cli, rtx_engine, tmp_path, server):
    command_result = cli("export", rtx_engine, "--format", server, "-o", tmp_path / "out")
    assert command_result.status == 2
    assert "TensorRT-RTX" in command_result.err
    assert "--tensorrt classic" in command_result.err
    assert "--format triton-python" in command_result.err
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "cli_option",
    [
        "--precision fp32",
        "--batch 1",
        "--no-optimize",
        "--size 96",
        "--fit stretch",
        "--fork alexeyab",
        "--weights other.weights",
        "--random-weights",
    ],
)
def test_export_rejects_model_options_for_engine(cli, rtx_engine, tmp_path, server, cli_option):
    command_result = cli(
        "export", rtx_engine, "--format", server, "-o", tmp_path, *cli_option.split()
    )
    assert command_result.status == 2
    assert cli_option.split()[0] in command_result.err
    assert "darknet2trt build" in command_result.err


@pytest.mark.gpu
def test_export_copies_classic_tensorrt_engine(cli, tmp_path, server):
    if not tensorrt_compat.is_installed(TensorRTVariant.CLASSIC):
        pytest.skip("needs classic TensorRT")
    engine_path, names_path, output_directory = (
        tmp_path / "shapes.engine",
        tmp_path / "new.names",
        tmp_path / "out",
    )
    darknet2trt.load(SHAPES_CFG).build(engine_path, tensorrt="classic", batch="1:2:4")
    names_path.write_text("a\nb\nc\n")
    assert (
        cli(
            "export", engine_path, "--format", server, "-o", output_directory, "--names", names_path
        ).status
        == 0
    )
    (plan_path,), (labels_path,) = (
        output_directory.rglob("model*"),
        output_directory.rglob("labels.txt"),
    )
    assert plan_path.read_bytes() == engine_path.read_bytes()
    assert labels_path.read_text() == "a\nb\nc\n"
