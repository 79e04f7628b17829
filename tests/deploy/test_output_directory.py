import re
import resource
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from darknet2trt.deploy.output_directory import EXPORT_MANIFEST_NAME, write_directory
from darknet2trt.errors import InputError, MachineError
from tests.model_fixtures import SHAPES_CFG

FIRST_EXPORT = {"1/model.onnx": b"first model", "config": b"first config"}
SECOND_EXPORT = {"1/model.plan": b"second model", "config": b"second config"}


def read_files(directory):
    file_paths = (
        path
        for path in directory.rglob("*")
        if path.is_file() and path.name != EXPORT_MANIFEST_NAME
    )
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in file_paths}


def create_input_pattern(path):
    """Return a regular expression for an error that names `path` as an input."""
    return rf"\binput\b.*{re.escape(str(path))}"


@contextmanager
def limit_file_size(max_bytes):
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


def test_write_directory_replaces_exported_files_and_keeps_user_files(tmp_path):
    write_directory(tmp_path, FIRST_EXPORT, [])
    (tmp_path / "1" / "notes").write_bytes(b"user data")
    write_directory(tmp_path, SECOND_EXPORT, [])
    assert read_files(tmp_path) == {**SECOND_EXPORT, "1/notes": b"user data"}


@pytest.mark.parametrize("has_previous_export", [False, True])
def test_write_directory_rejects_overwriting_user_file(tmp_path, has_previous_export):
    if has_previous_export:
        write_directory(tmp_path, FIRST_EXPORT, [])
    (tmp_path / "config").write_bytes(b"tuned")
    original_contents = read_files(tmp_path)
    with pytest.raises(InputError, match=re.escape(str(tmp_path / "config"))):
        write_directory(tmp_path, SECOND_EXPORT, [])
    assert read_files(tmp_path) == original_contents


@pytest.mark.parametrize("file_name", ["config", EXPORT_MANIFEST_NAME])
def test_write_directory_replaces_empty_file(tmp_path, file_name):
    (tmp_path / file_name).touch()
    write_directory(tmp_path, FIRST_EXPORT, [])
    assert read_files(tmp_path) == FIRST_EXPORT


def test_write_directory_preserves_permissions(tmp_path):
    write_directory(tmp_path, FIRST_EXPORT, [])
    (tmp_path / "config").chmod(0o640)
    write_directory(tmp_path, SECOND_EXPORT, [])
    assert (tmp_path / "config").stat().st_mode & 0o777 == 0o640
    (tmp_path / "default").touch()
    assert (tmp_path / "1" / "model.plan").stat().st_mode == (tmp_path / "default").stat().st_mode


def test_write_directory_keeps_modified_stale_file(tmp_path):
    write_directory(tmp_path, FIRST_EXPORT, [])
    (tmp_path / "1" / "model.onnx").write_bytes(b"pruned")
    write_directory(tmp_path, SECOND_EXPORT, [])
    assert read_files(tmp_path) == {**SECOND_EXPORT, "1/model.onnx": b"pruned"}


def test_write_directory_rejects_symlink(tmp_path):
    output_directory, link_target = tmp_path / "out", tmp_path / "kept"
    write_directory(output_directory, FIRST_EXPORT, [])
    (output_directory / "config").rename(link_target)
    (output_directory / "config").symlink_to(link_target)
    with pytest.raises(InputError, match=re.escape(str(output_directory / "config"))):
        write_directory(output_directory, SECOND_EXPORT, [])
    assert link_target.read_bytes() == FIRST_EXPORT["config"]


def test_write_directory_deletes_nothing_outside_directory(tmp_path):
    write_directory(tmp_path / "out", {"../sibling": b"data"}, [])
    write_directory(tmp_path / "out", FIRST_EXPORT, [])
    assert (tmp_path / "sibling").exists()


@pytest.mark.parametrize("file_name", FIRST_EXPORT)
def test_write_directory_keeps_input_files(tmp_path, file_name):
    write_directory(tmp_path, FIRST_EXPORT, [])
    with pytest.raises(InputError, match=create_input_pattern(tmp_path / file_name)):
        write_directory(tmp_path, SECOND_EXPORT, [tmp_path / file_name])
    assert read_files(tmp_path) == FIRST_EXPORT


@pytest.mark.parametrize("oversized_name", SECOND_EXPORT)
def test_write_directory_keeps_previous_export_when_disk_is_full(tmp_path, oversized_name):
    write_directory(tmp_path, FIRST_EXPORT, [])
    with pytest.raises(MachineError, match="File too large"), limit_file_size(10**7):
        write_directory(tmp_path, {**SECOND_EXPORT, oversized_name: bytes(10**7 + 1)}, [])
    assert read_files(tmp_path) == FIRST_EXPORT
    write_directory(tmp_path, SECOND_EXPORT, [])
    assert read_files(tmp_path) == SECOND_EXPORT


def test_write_directory_removes_new_directories_on_failure(tmp_path):
    with pytest.raises(MachineError), limit_file_size(10**7):
        write_directory(tmp_path / "models" / "new", {"1/model": bytes(10**7 + 1)}, [])
    assert not any(tmp_path.iterdir())


def test_write_directory_recovers_from_interrupted_renames(tmp_path, monkeypatch):
    write_directory(tmp_path, FIRST_EXPORT, [])
    original_replace = Path.replace

    def fail_on_config(source_path, target_path):
        if target_path.name == "config":
            raise PermissionError(13, "Permission denied")
        return original_replace(source_path, target_path)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", fail_on_config)
        with pytest.raises(InputError, match="Permission denied"):
            write_directory(tmp_path, SECOND_EXPORT, [])
    assert read_files(tmp_path).items() >= FIRST_EXPORT.items()
    write_directory(tmp_path, SECOND_EXPORT, [])
    assert read_files(tmp_path) == SECOND_EXPORT


@pytest.mark.parametrize("format_name", ["triton", "deepstream"])
def test_export_rejects_file_as_output_directory(cli, tmp_path, format_name):
    (tmp_path / "out").write_bytes(b"user data")
    command_result = cli("export", SHAPES_CFG, "--format", format_name, "-o", tmp_path / "out")
    assert command_result.status == 2
    assert str(tmp_path / "out") in command_result.err
    assert re.search("Not a directory|File exists", command_result.err)
    assert read_files(tmp_path) == {"out": b"user data"}


def test_export_rejects_overwriting_labels_passed_as_names(cli, tmp_path):
    command = "export", SHAPES_CFG, "--format", "deepstream", "-o", tmp_path
    assert cli(*command).status == 0
    command_result = cli(*command, "--names", tmp_path / "labels.txt")
    assert command_result.status == 2
    assert re.search(create_input_pattern(tmp_path / "labels.txt"), command_result.err)


def test_write_directory_serializes_concurrent_exports(tmp_path):
    exports = [{f"model-{index}": b"model", "config": bytes([index])} for index in range(8)]
    with ThreadPoolExecutor(len(exports)) as executor:
        list(executor.map(lambda export: write_directory(tmp_path / "new", export, []), exports))
    assert read_files(tmp_path / "new") in exports
