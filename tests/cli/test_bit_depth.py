"""Every command that reads images accepts `--bit-depth`, and requires it for unscaled data."""

import shutil

import cv2
import numpy as np
import PIL.Image
import pytest

import darknet2trt
from tests.model_fixtures import SHAPES_CFG, SHAPES_IMAGE

INT8_ARGUMENTS = "--precision int8 --budget 0.9 --calibrate sensor.png"
COMMANDS = [
    "run sensor.png",
    "validate sensor.png",
    "bench --seconds 0 --image sensor.png",
    "eval --annotations valid.txt",
    f"export -o model.onnx {INT8_ARGUMENTS}",
]


@pytest.fixture(autouse=True)
def sensor_image(tmp_path, monkeypatch):
    """The demo image as unscaled 12-bit data, with its labels."""
    monkeypatch.chdir(tmp_path)
    cv2.imwrite(
        "sensor.png", darknet2trt.read_image(SHAPES_IMAGE)[..., ::-1].astype(np.uint16) * 16
    )
    shutil.copy(SHAPES_IMAGE.with_suffix(".txt"), "sensor.txt")
    (tmp_path / "valid.txt").write_text("sensor.png\n")


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.split()[0])
def test_command_requires_bit_depth_for_unscaled_data(command, cli):
    command_name, *arguments = command.split()
    status, _, stderr = cli(command_name, SHAPES_CFG, *arguments)
    assert (status, "--bit-depth" in stderr) == (2, True)
    assert cli(command_name, SHAPES_CFG, *arguments, "--bit-depth", "12").status == 0


def test_run_with_bit_depth_matches_8_bit_image(cli):
    actual = cli("run", SHAPES_CFG, "sensor.png", "--bit-depth", "12", "--json", "-").out
    PIL.Image.fromarray(darknet2trt.read_image(SHAPES_IMAGE)).save("sensor.png")
    assert actual == cli("run", SHAPES_CFG, "sensor.png", "--json", "-").out
    assert "circle" in actual


@pytest.mark.parametrize("command", [*COMMANDS, f"build -o model.engine {INT8_ARGUMENTS}"])
def test_command_rejects_invalid_bit_depth(command, cli):
    command_name, *arguments = command.split()
    status, _, stderr = cli(command_name, SHAPES_CFG, *arguments, "--bit-depth", "24")
    assert (status, "--bit-depth" in stderr, "24" in stderr) == (2, True, True)


@pytest.mark.parametrize("method_name", ["build", "export_onnx"])
def test_model_rejects_bit_depth_without_int8(method_name, tmp_path):
    with pytest.raises(darknet2trt.InputError, match=r"bit_depth.*fp32"):
        getattr(darknet2trt.load(SHAPES_CFG), method_name)(tmp_path, precision="fp32", bit_depth=12)
