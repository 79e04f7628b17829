"""Options appear as keywords in Python and as flags in the CLI. Other text is not converted."""

import json
import logging
import shutil
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import PIL.Image
import pytest
import typer

import darknet2trt
from darknet2trt.cli import app, terminal
from darknet2trt.cli.arguments import ModelOptions
from darknet2trt.errors import convert_options_to_flags, format_option, format_option_name
from tests.model_fixtures import SHAPES_CFG, SHAPES_IMAGE

FLAGS = {
    flag
    for command in typer.main.get_command(app).commands.values()
    for parameter in command.params
    for flag in parameter.opts
    if flag.startswith("--")
}


@pytest.mark.parametrize(
    ("keyword", "value", "expected_keyword", "expected_flag"),
    [
        ("yolo_labels", None, "yolo_labels=...", "--yolo-labels"),
        ("random_weights", True, "random_weights=True", "--random-weights"),
        ("check", False, "check=False", "--no-check"),
        ("optimize", False, "optimize=False", "--no-optimize"),
        ("precision", "fp32", 'precision="fp32"', "--precision fp32"),
        ("size", "608x352", 'size="608x352"', "--size 608x352"),
        ("bit_depth", 12, "bit_depth=12", "--bit-depth 12"),
        ("threshold", 0.25, "threshold=0.25", "--threshold 0.25"),
        ("budget", 1e-5, "budget=1e-05", "--budget 1e-05"),
    ],
)
@pytest.mark.parametrize("template", ["{}", "use {}, or (with {}) retry", "a\npass {}. Or {}; b"])
def test_option_formats_as_keyword_and_converts_to_flag(
    keyword, value, expected_keyword, expected_flag, template
):
    assert format_option(keyword, value) == expected_keyword
    actual = convert_options_to_flags(template.replace("{}", expected_keyword))
    assert actual == template.replace("{}", expected_flag)


@pytest.mark.parametrize("flag", sorted(FLAGS))
def test_convert_options_to_flags_supports_every_flag(flag):
    assert convert_options_to_flags(format_option(flag[2:].replace("-", "_"))) == flag
    assert convert_options_to_flags(format_option_name(flag[2:].replace("-", "_"))) == flag


@pytest.mark.parametrize("path", ["my file.names", 'a"b"', "a check=False b", "a`b`", "a\nb"])
def test_convert_options_to_flags_preserves_string_value(path):
    message = f"pass {format_option('names', path)} or {format_option('fit', 'crop')}"
    assert convert_options_to_flags(message) == f"pass --names {path} or --fit crop"


@pytest.mark.parametrize(
    "text",
    [
        "model.cfg:7: invalid value\n  7 | flip=True",
        "model.cfg:7: invalid value\n  7 | size=True # not check=False",
        "`flip=True` is not a number",
        "`[yolo] classes=True` is not a number",
        "model.cfg:7: `size` must be at least 1, got 0",
        "flip=True is not a number",
        "set classes=3, size=1 and batch=64",
        "cannot read runs/check=False/a.jpg",
        "cannot read check=False/a.jpg",
        "cannot read latest=True.jpg",
        "cannot read run-check=False",
        "cannot read 'check=False'",
        "cannot open rtsp://camera/a?latest=True&check=False",
    ],
)
def test_convert_options_to_flags_preserves_other_text(text):
    assert convert_options_to_flags(text) == text
    assert convert_options_to_flags(f"{text}\nuse check=False") == f"{text}\nuse --no-check"


def test_cli_error_preserves_quoted_cfg_line_and_path(cli, tmp_path):
    cfg_path = tmp_path / "check=False.cfg"
    cfg_path.write_text(SHAPES_CFG.read_text().replace("size=3", "size=True", 1))
    status, _, stderr = cli("inspect", cfg_path)
    assert (status, "| size=True" in stderr, str(cfg_path) in stderr) == (2, True, True)
    assert "--size" not in stderr


def test_inspect_json_converts_options_in_notes(cli, monkeypatch):
    model = replace(darknet2trt.load(SHAPES_CFG), notes=(format_option("fit", "crop"),))
    monkeypatch.setattr(ModelOptions, "load", Mock(return_value=model))
    assert json.loads(cli("inspect", SHAPES_CFG, "--json").out)["notes"] == ["--fit crop"]


def test_eval_json_converts_options_in_skipped_errors(cli, tmp_path):
    PIL.Image.fromarray(np.full((48, 64), 255, np.uint16)).save(tmp_path / "sensor.png")
    shutil.copy(SHAPES_IMAGE, tmp_path)
    for file_name in ("sensor.txt", "shapes.txt"):
        shutil.copy(SHAPES_IMAGE.with_suffix(".txt"), tmp_path / file_name)
    (image_list_path := tmp_path / "valid.txt").write_text("shapes.jpg\nsensor.png\n")
    _, stdout, stderr = cli("eval", SHAPES_CFG, "--annotations", image_list_path, "--json", "-")
    (skipped_record,) = json.loads(stdout)["skipped"]
    for text in (skipped_record["error"], stderr):
        assert ("--bit-depth" in text, "bit_depth=" in text) == (True, False)


def test_spinner_converts_options_to_flags(monkeypatch):
    monkeypatch.setattr(terminal._handler, "status", status := Mock())
    with terminal.configure_logging():
        logging.getLogger("darknet2trt").info("pass %s", format_option("check", False))
    assert str(status.update.call_args.args[0]) == "pass --no-check"
