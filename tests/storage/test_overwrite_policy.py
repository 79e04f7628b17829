"""A file is replaced only if it is empty or an earlier output of the same kind."""

import shutil
import stat

import av
import PIL.Image
import pytest

from tests.model_fixtures import CONFIGS

COMMANDS = {
    "engine": "build shapes.cfg --no-check -o",
    "onnx": "export shapes.cfg --format onnx -o",
    "results": "run shapes.cfg shapes.jpg --json",
    "report": "eval shapes.cfg --annotations valid.txt --json",
}


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    for path in CONFIGS.glob("shapes.*"):
        shutil.copy(path, tmp_path)
    (tmp_path / "valid.txt").write_text("shapes.jpg\n")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("output_kind", COMMANDS)
def test_output_is_replaced_only_by_same_kind(output_kind, cli, tmp_path):
    (output_path := tmp_path / "output").touch()
    output_path.chmod(0o640)
    for _ in range(2):
        assert cli(*COMMANDS[output_kind].split(), output_path).status == 0
    assert stat.S_IMODE(output_path.stat().st_mode) == 0o640
    original_content = output_path.read_bytes()
    for other_output_kind in COMMANDS.keys() - {output_kind}:
        status, _, stderr = cli(*COMMANDS[other_output_kind].split(), output_path)
        assert (status, str(output_path) in stderr, output_path.read_bytes()) == (
            2,
            True,
            original_content,
        )


@pytest.mark.parametrize("output_kind", COMMANDS)
@pytest.mark.parametrize(
    "file_content", ["0 0.5 0.5 0.1 0.1\n", '{"images": [], "annotations": []}']
)
def test_output_does_not_replace_user_file(output_kind, file_content, cli, tmp_path):
    (tmp_path / "user_file").write_text(file_content)
    assert cli(*COMMANDS[output_kind].split(), "user_file").status == 2
    assert (tmp_path / "user_file").read_text() == file_content


@pytest.mark.parametrize(
    ("command", "file_name"),
    [
        ("build shapes.cfg", "shapes.engine.json"),
        (f"{COMMANDS['onnx']} m --precision int8 --calibrate shapes.jpg", "m.calibration.json"),
    ],
)
def test_sidecar_does_not_replace_user_file(command, file_name, cli, tmp_path):
    (tmp_path / file_name).write_text("{}")
    assert (cli(*command.split()).status, (tmp_path / file_name).read_text()) == (2, "{}")


@pytest.mark.parametrize("output_kind", COMMANDS)
def test_output_path_with_trailing_slash_is_directory(output_kind, cli, tmp_path):
    assert cli(*COMMANDS[output_kind].split(), "new/").status == 0
    assert list((tmp_path / "new").iterdir())


def test_utf16_input_gives_same_result_as_utf8(cli, tmp_path):
    command = "eval", "shapes.cfg", "--annotations", "valid.txt", "--json", "-"
    expected = cli(*command)
    for file_name in ("shapes.cfg", "shapes.names", "shapes.txt", "valid.txt"):
        (tmp_path / file_name).write_text(
            (tmp_path / file_name).read_text(), "utf-16", newline="\r\n"
        )
    assert (expected.status, cli(*command).out) == (0, expected.out)


@pytest.mark.parametrize("output_kind", ["results", "report"])
def test_run_with_skipped_image_keeps_existing_output(output_kind, cli, tmp_path):
    command = [*COMMANDS[output_kind].replace("shapes.jpg", "valid.txt").split(), "out.json"]
    assert cli(*command).status == 0
    original_content = (tmp_path / "out.json").read_bytes()
    (tmp_path / "bad.jpg").write_text("no image")
    (tmp_path / "valid.txt").write_text("shapes.jpg\nbad.jpg\n")
    status, _, stderr = cli(*command)
    assert (status, "out-2.json" in stderr, (tmp_path / "out.json").read_bytes()) == (
        1,
        True,
        original_content,
    )


def test_different_image_at_same_path_keeps_existing_annotation(cli, tmp_path):
    for _ in range(2):
        cli("run", "shapes.cfg", "shapes.jpg", "--save", "out")
    PIL.Image.open("shapes.jpg").rotate(180).save("shapes.jpg")
    cli("run", "shapes.cfg", "shapes.jpg", "--save", "out")
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"shapes.jpg", "shapes-2.jpg"}


def test_image_list_error_redacts_url_password(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(av, "open", lambda *_, **__: pytest.fail("av.open was called"))
    (tmp_path / "cameras.txt").write_text("rtsp://admin:hunter2@127.0.0.1:1/stream\n")
    status, _, stderr = cli("run", "shapes.cfg", "cameras.txt")
    assert (status, "hunter2" in stderr, "URL" in stderr) == (2, False, True)
    assert "cameras.txt" in stderr
    assert "rtsp://127.0.0.1:1/***" in stderr
