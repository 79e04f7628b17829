"""File suggestions for a Darknet project whose weights and names are in other directories."""

import shutil

import pytest

import darknet2trt
from darknet2trt import InputError
from tests.model_fixtures import SHAPES_CFG

WEIGHTS_PATH = SHAPES_CFG.with_suffix(".weights")


@pytest.fixture
def cfg_path(tmp_path):
    for directory in ("cfg", "data"):
        (tmp_path / "project" / directory).mkdir(parents=True)
    return shutil.copy(SHAPES_CFG, tmp_path / "project/cfg/obj.cfg")


def get_suggested_weights(cfg_path):
    with pytest.raises(InputError) as exc_info:
        darknet2trt.load(cfg_path)
    return [
        line.rpartition("/")[2] for line in exc_info.value.cause.splitlines()[1:]
    ], exc_info.value


@pytest.mark.parametrize(
    ("weights_directory", "backup_path"),
    [
        ("cfg", None),
        ("cfg/backup", None),
        ("backup", None),
        ("runs/one", "runs\\one\\"),
        ("training", "/content/drive/My Drive/training"),
    ],
)
def test_load_suggests_compatible_weights_best_first(weights_directory, backup_path, cfg_path):
    project_directory = cfg_path.parents[1]
    (project_directory / weights_directory).mkdir(parents=True, exist_ok=True)
    if backup_path:
        (project_directory / "data/obj.data").write_text(f"classes = 3\nbackup = {backup_path}\n")
    file_names = [f"obj_{name}.weights" for name in ("best", "final", "last", "10000", "9000")]
    for name in [*file_names, "obj_1000.weights"]:
        shutil.copy(WEIGHTS_PATH, project_directory / weights_directory / name)
    (project_directory / weights_directory / "obj_20000.weights").write_bytes(
        WEIGHTS_PATH.read_bytes()[:-400]
    )
    suggestions, error = get_suggested_weights(cfg_path)
    assert suggestions == [*file_names, "  and 1 more"]
    assert f'weights="{project_directory / weights_directory / file_names[0]}"' in error.fix


def test_load_does_not_recommend_incompatible_weights(cfg_path):
    (cfg_path.parent / "other_best.weights").write_bytes(WEIGHTS_PATH.read_bytes()[:-400])
    suggestions, error = get_suggested_weights(cfg_path)
    assert (suggestions, "incompatible" in error.cause) == (["other_best.weights"], True)
    assert "other_best" not in error.fix


def test_load_suggests_names_file_without_using_it(cfg_path, caplog):
    data_directory = cfg_path.parents[1] / "data"
    (data_directory / "short.names").write_text("one\n")
    (data_directory / "obj.data").write_text("names = data/labels.txt\n")
    (data_directory / "broken.data").write_bytes(b"\xff\x00")
    darknet2trt.load(cfg_path, WEIGHTS_PATH)
    assert caplog.messages == []

    (data_directory / "labels.txt").write_text("a\nb\nc\n")
    assert darknet2trt.load(cfg_path, WEIGHTS_PATH).signature.names == ()
    (message,) = caplog.messages
    assert message.endswith(f'names="{data_directory / "obj.data"}"')
