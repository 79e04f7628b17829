import logging
import unicodedata
from pathlib import Path

import pytest

from darknet2trt.errors import InputError
from darknet2trt.media.image_lists import read_image_list


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


def create_files(*file_paths, content=None):
    for path in map(Path, file_paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content or str(path), "utf-8")


def write_and_read_image_list(list_path, lines, image_directory=None):
    create_files(list_path, content="\n".join(lines))
    return [
        path.resolve()
        for path in read_image_list(Path(list_path), image_directory and Path(image_directory))
    ]


def resolve_paths(*file_paths):
    return [Path(image_path).resolve() for image_path in file_paths]


@pytest.mark.parametrize("list_path", ["test.txt", "data/test.txt", "data/obj/test.txt"])
@pytest.mark.parametrize("working_directory", [".", ".."])
@pytest.mark.parametrize(
    "prefix",
    [
        "data/obj/",
        "./data//obj/",
        "Data\\OBJ\\",
        "/content/darknet/data/obj/",
        "C:\\darknet\\build\\x64\\data\\obj\\",
        "\\\\server\\share\\data\\obj\\",
        "../../darknet/data/obj/",
    ],
)
def test_read_image_list_resolves_common_project_layouts(
    monkeypatch, list_path, working_directory, prefix
):
    create_files("data/obj/dog.jpg", "data/obj/b c.jpg", "data/dog.jpg", "dog.jpg", list_path)
    expected, list_path = (
        resolve_paths("data/obj/dog.jpg", "data/obj/b c.jpg"),
        Path(list_path).resolve(),
    )
    monkeypatch.chdir(working_directory)
    assert (
        write_and_read_image_list(list_path, [f"{prefix}dog.jpg", f"{prefix}b c.jpg"]) == expected
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_read_image_list_handles_quotes_newlines_encodings_and_duplicates(encoding):
    create_files("é.jpg", "b.jpg")
    Path("list").write_bytes("\"é.jpg\" \r\n\r\n'b.jpg'\r./b.jpg\n".encode(encoding))
    assert read_image_list(Path("list")) == [Path("é.jpg"), Path("b.jpg")]


@pytest.mark.parametrize(("disk_form", "listed_form"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_read_image_list_ignores_unicode_normalization(disk_form, listed_form):
    create_files(image_path := unicodedata.normalize(disk_form, "été/café.JPG"))
    assert write_and_read_image_list(
        "list", [unicodedata.normalize(listed_form, "été/café.jpg")]
    ) == resolve_paths(image_path)


def test_read_image_list_keeps_absolute_path_unless_directory_is_given():
    create_files("old/a.jpg", "new/old/a.jpg")
    lines = [str(Path("old/a.jpg").absolute())]
    assert write_and_read_image_list("new/list", lines) == resolve_paths("old/a.jpg")
    assert write_and_read_image_list("new/list", lines, "new") == resolve_paths("new/old/a.jpg")


@pytest.mark.parametrize("image_directory", [None, "r"])
def test_read_image_list_ignores_same_name_in_other_directory(image_directory):
    create_files("r/cam1/a.jpg", "r/cam2/c.jpg", "r/b.jpg")
    for existing_image_path in ("cam1/a.jpg", "cam2/c.jpg"):
        assert write_and_read_image_list(
            "r/list", [existing_image_path, "cam2/b.jpg"], image_directory
        ) == resolve_paths(f"r/{existing_image_path}", "r/cam2/b.jpg")
    with pytest.raises(InputError, match=r"r/list.*`cam2/b\.jpg`"):
        write_and_read_image_list("r/list", ["cam2/b.jpg"], image_directory)


def test_read_image_list_does_not_search_working_directory_for_bare_name():
    create_files("1.jpg")
    with pytest.raises(InputError, match=r"lists/list.*`/content/valid/1\.jpg`"):
        write_and_read_image_list("lists/list", ["/content/valid/1.jpg"])


def test_read_image_list_rejects_two_matching_directories(caplog):
    create_files("val/images/1.jpg", "1.jpg", "2.jpg")
    with pytest.raises(InputError, match=r"val/list.*project\D+2\b.*images\D+1\b"):
        write_and_read_image_list("val/list", ["1.jpg", "2.jpg"])
    with caplog.at_level(logging.INFO, "darknet2trt"):
        assert (
            write_and_read_image_list("val/list", ["1.jpg", "2.jpg"], "val/images")[0].parent.name
            == "images"
        )
    assert f"1 of the 2 images of val/list in {Path('val/images').absolute()}" in caplog.text


def test_read_image_list_ignores_identical_copy_in_other_directory():
    create_files("val/images/1.jpg", "val/images/2.jpg", "1.jpg", content="the same")
    assert write_and_read_image_list("val/list", ["1.jpg", "2.jpg"]) == resolve_paths(
        "val/images/1.jpg", "val/images/2.jpg"
    )


@pytest.mark.parametrize("line", ["a\0b/c\0.jpg", "x" * 5000, "x/" * 5000, "/", ".", '"'])
def test_read_image_list_rejects_invalid_path(line):
    with pytest.raises(InputError):
        write_and_read_image_list("list", [line])
