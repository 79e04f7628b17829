"""Reading an engine's manifest, and locating its source files."""

import json
import shutil

import pytest

import darknet2trt
from darknet2trt import InputError
from darknet2trt.engine.manifest import get_manifest_path, read_manifest
from darknet2trt.engine.source_model import load_source_network
from tests.model_fixtures import SHAPES_CFG


@pytest.fixture
def engine_path(tmp_path):
    (build_directory := tmp_path / "built").mkdir()
    for suffix in (".cfg", ".weights", ".names"):
        shutil.copy(SHAPES_CFG.with_suffix(suffix), build_directory)
    model = darknet2trt.load(build_directory / "shapes.cfg", size="96x64", fit="stretch")
    return model.build(build_directory / "shapes.engine", check=False).path


def edit_manifest(engine_path, **field_overrides):
    manifest_path = get_manifest_path(engine_path)
    manifest_path.write_text(json.dumps(json.loads(manifest_path.read_text()) | field_overrides))


@pytest.mark.parametrize(
    ("corrupt_files", "pattern"),
    [
        (
            lambda engine_path: engine_path.write_bytes(engine_path.read_bytes()[:-1]),
            r"shapes\.engine .*engine_sha256",
        ),
        (
            lambda engine_path: get_manifest_path(engine_path).unlink(),
            r"shapes\.engine\.json.*got .*shapes\.engine",
        ),
        (
            lambda engine_path: get_manifest_path(engine_path).write_text("{"),
            r"shapes\.engine\.json.*line 1 column 2",
        ),
        (
            lambda engine_path: edit_manifest(engine_path, batch="many"),
            r"Expected `object`, got `str` - at `\$.batch`",
        ),
        (
            lambda engine_path: edit_manifest(engine_path, tensorrt="os"),
            r"shapes\.engine\.json.*'os'",
        ),
        (
            lambda engine_path: edit_manifest(engine_path, format_version=99),
            r"shapes\.engine\.json.*\b99\b",
        ),
    ],
)
def test_detector_rejects_mismatched_engine_files(engine_path, corrupt_files, pattern):
    corrupt_files(engine_path)
    with pytest.raises(InputError, match=pattern):
        darknet2trt.Detector(engine_path)


def test_load_source_network_restores_signature(engine_path):
    manifest = read_manifest(engine_path)
    assert load_source_network(engine_path, manifest).signature == manifest.signature


def test_load_source_network_finds_moved_files(engine_path, tmp_path):
    moved_engine_path = engine_path.parent.rename(tmp_path / "moved") / engine_path.name
    assert load_source_network(
        moved_engine_path, read_manifest(moved_engine_path)
    ).sources.model.path.endswith("moved/shapes.cfg")
    for suffix in (".cfg", ".weights"):
        moved_engine_path.with_suffix(suffix).rename(tmp_path / f"renamed{suffix}")
    with pytest.raises(InputError, match=r"model=\.\.\."):
        load_source_network(moved_engine_path, read_manifest(moved_engine_path))
    assert (
        len(
            load_source_network(
                moved_engine_path, read_manifest(moved_engine_path), tmp_path / "renamed.cfg"
            ).layers
        )
        == 17
    )
