import pytest

import darknet2trt
from darknet2trt.deploy.export import FORMATS, ExportFormat
from tests.model_fixtures import SHAPES_CFG


def test_export_uses_format_added_to_registry(cli, tmp_path, monkeypatch):
    def write_classes(artifact, output_directory):
        (output_directory / "classes").write_text(" ".join(artifact.get_labels()))
        return [output_directory / "classes"]

    monkeypatch.setitem(FORMATS, "classes", ExportFormat("A list", write_classes))
    assert cli("export", SHAPES_CFG, "--format", "classes", "-o", tmp_path).status == 0
    assert [path.read_text() for path in tmp_path.iterdir()] == ["circle square triangle"]


def test_export_help_lists_every_format(cli):
    help_words = cli("export", "--help").out.replace("-\n", "-").replace(",", " ").replace(".", " ")
    assert set(FORMATS) <= set(help_words.split())


@pytest.mark.parametrize(
    ("cli_options", "expected_terms"),
    [([], ["--format", ".onnx"]), (["--format", "tritn"], ["'tritn'", "`triton`"])],
)
def test_export_rejects_missing_or_unknown_format(cli, tmp_path, cli_options, expected_terms):
    command_result = cli("export", SHAPES_CFG, "-o", tmp_path / "out", *cli_options)
    assert command_result.status == 2
    for term in expected_terms:
        assert term in command_result.err
    assert ", ".join(FORMATS) in command_result.err
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("file_name", ["x.onnx", "X.ONNX"])
def test_export_infers_onnx_from_extension(cli, tmp_path, file_name):
    assert (
        cli("export", SHAPES_CFG, "-o", tmp_path / file_name).out
        == f"wrote {tmp_path / file_name}\n"
    )


@pytest.mark.parametrize("directory_name", ["new/", "."])
def test_onnx_export_to_directory_uses_model_name(cli, tmp_path, directory_name):
    output_argument, expected_path = (
        f"{tmp_path}/{directory_name}",
        tmp_path / directory_name / "shapes.onnx",
    )
    assert (
        cli("export", SHAPES_CFG, "--format", "onnx", "-o", output_argument).out
        == f"wrote {expected_path}\n"
    )
    cli_contents = expected_path.read_bytes()
    expected_path.write_bytes(b"")
    darknet2trt.load(SHAPES_CFG).export_onnx(output_argument)
    assert expected_path.read_bytes() == cli_contents


def test_export_rejects_onnx_input(cli, tmp_path):
    cli("export", SHAPES_CFG, "-o", tmp_path / "x.onnx")
    command_result = cli(
        "export", tmp_path / "x.onnx", "--format", "triton", "-o", tmp_path / "out"
    )
    assert command_result.status == 2
    assert f"ONNX file {tmp_path / 'x.onnx'}" in command_result.err
