import json
import shutil
import struct

import pytest

from tests.model_fixtures import SHAPES_CFG


@pytest.mark.parametrize("suffix", [".weights", ".names"])
def test_inspect_ignores_invalid_file_unless_specified(suffix, cli, tmp_path):
    cfg_path = shutil.copy(SHAPES_CFG, tmp_path / "model.cfg")
    (invalid_path := cfg_path.with_suffix(suffix)).write_text("version https://git-lfs")
    command_result = cli("inspect", cfg_path)
    assert (command_result.status, "GFLOPs" in command_result.out) == (0, True)
    assert str(invalid_path) in command_result.err
    assert cli("inspect", cfg_path, f"--{suffix[1:]}", invalid_path).status == 2


@pytest.mark.parametrize("header_format", ["<3iq", "<4i"])
@pytest.mark.parametrize(
    ("images_seen", "ended_in_burn_in"), [(0, False), (6400, True), (64064, False)]
)
def test_inspect_reports_training_progress(
    header_format, images_seen, ended_in_burn_in, cli, tmp_path
):
    cfg_text = SHAPES_CFG.read_text().replace("[net]", "[net]\nbatch=64\nburn_in=1000")
    (cfg_path := tmp_path / "model.cfg").write_text(cfg_text)
    header = struct.pack(header_format, 0, 2, 0, images_seen)
    array_bytes = SHAPES_CFG.with_suffix(".weights").read_bytes()[20:]
    cfg_path.with_suffix(".weights").write_bytes(header + array_bytes)
    stdout = cli("inspect", cfg_path).out
    assert f" {images_seen:,} (" in stdout
    assert ("burn_in=1000" in stdout) == ended_in_burn_in
    assert json.loads(cli("inspect", cfg_path, "--json").out)["training"] == {
        "images_seen": images_seen,
        "batch": 64,
        "burn_in": 1000,
        "ended_in_burn_in": ended_in_burn_in,
    }
