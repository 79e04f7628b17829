from pathlib import Path

import pytest

from darknet2trt.errors import InputError
from darknet2trt.model.data_file import resolve_file, resolve_names_file


@pytest.fixture
def data_file_path(tmp_path, monkeypatch):
    (tmp_path / "project" / "data").mkdir(parents=True)
    (tmp_path / "other" / "data").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "other")
    (tmp_path / "project" / "data" / "obj.names").write_text("cat\n")
    return tmp_path / "project" / "data" / "obj.data"


@pytest.mark.parametrize(
    "raw_path", ["obj.names", "data/obj.names", "/content/darknet/obj.names", "C:\\data\\obj.names"]
)
def test_resolve_file_finds_path_relative_to_darknet_working_directory(data_file_path, raw_path):
    data_file_path.write_text(f"names = {raw_path}\r\n")
    assert resolve_file("names", data_file_path) == data_file_path.with_suffix(".names")


def test_resolve_file_rejects_conflicting_file_in_other_project(data_file_path):
    data_file_path.write_text("names = data/obj.names\n")
    Path("data/obj.names").write_text("cat\n")
    assert resolve_file("names", data_file_path) == data_file_path.with_suffix(".names")
    Path("data/obj.names").write_text("dog\n")
    with pytest.raises(InputError, match=r"project/data/obj\.names.* data/obj\.names"):
        resolve_file("names", data_file_path)


@pytest.mark.parametrize(
    ("raw_value", "file_name"),
    [
        ('"data/my list.txt"', "my list.txt"),
        ("'C:\\data\\#1.txt'  # a comment", "#1.txt"),
        ("'a's.txt'", "a's.txt"),
        ("a's.txt # 'comment'", "a's.txt"),
    ],
)
def test_resolve_file_unquotes_path(data_file_path, raw_value, file_name):
    data_file_path.with_name(file_name).touch()
    data_file_path.write_text(f"train = {raw_value}\r\n")
    assert resolve_file("train", data_file_path) == data_file_path.with_name(file_name)


@pytest.mark.parametrize("text", ["train=a.txt", "valid =", 'valid = ""', "#valid=a.txt"])
def test_resolve_file_returns_none_without_value(data_file_path, text):
    data_file_path.write_text(text)
    assert resolve_file("valid", data_file_path) is None


@pytest.mark.parametrize("text", ["labels=obj.names", "labels=missing.list\nnames=obj.names"])
def test_resolve_names_file_falls_back_on_labels(data_file_path, text):
    data_file_path.write_text(text)
    assert resolve_names_file(data_file_path) == data_file_path.with_suffix(".names")
