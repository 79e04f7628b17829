"""Reproductions of user-reported model files, each derived from one valid model."""

import json
import re
import struct

import numpy as np
import pytest

from tests.model_fixtures import DATA

REPORTED_MODEL_DIRECTORY = DATA / "reports"
CFG_TEXT = (REPORTED_MODEL_DIRECTORY / "m.cfg").read_text()
WEIGHTS_BYTES = (REPORTED_MODEL_DIRECTORY / "m.weights").read_bytes()
BASELINE_SCORES = [pytest.approx(0.408037, abs=1e-5), pytest.approx(0.325, abs=1e-3)]


@pytest.fixture
def run_model(cli, tmp_path):
    """A function that runs a model and returns the CLI result and any detection scores."""

    def run_cli(cfg_text=CFG_TEXT, weights_bytes=WEIGHTS_BYTES, *cli_options):
        (tmp_path / "m.cfg").write_text(cfg_text)
        (tmp_path / "m.weights").write_bytes(weights_bytes)
        image_path = REPORTED_MODEL_DIRECTORY / "in.png"
        command_result = cli(
            "run", tmp_path / "m.cfg", image_path, "--threshold", 0.3, "--json", "-", *cli_options
        )
        detections = (
            json.loads(command_result.out)["detections"] if command_result.status == 0 else []
        )
        return command_result, [detection["score"] for detection in detections]

    return run_cli


def insert_after_first_layer(sections):
    return CFG_TEXT.replace(
        "activation=leaky\n", f"activation=leaky\n{sections}\n".replace(" ", "\n")
    )


def test_run_gives_baseline_scores(run_model):
    assert run_model()[1] == BASELINE_SCORES


def test_run_reads_float_header_as_pjreddie_with_transposed_kernels(cli):
    model_directory = REPORTED_MODEL_DIRECTORY / "header-of-floats"
    exit_status, stdout, _ = cli("run", model_directory / "m.cfg", model_directory / "in.png")
    assert (exit_status, stdout.split()[-6:]) == (0, ["c", "0.929", "a", "0.040", "b", "0.031"])


def test_run_accepts_version_0_header_of_five_ints(run_model):
    assert (
        run_model(CFG_TEXT, struct.pack("<5i", 0, 0, 0, 6400, 0) + WEIGHTS_BYTES[20:])[1]
        == BASELINE_SCORES
    )


def test_run_accepts_slightly_negative_variance(run_model, cli, tmp_path):
    weight_values = np.frombuffer(WEIGHTS_BYTES, "<f4").copy()
    weight_values[[9, 17]] = 0.003, -1e-6  # the first scale and the first variance
    _, scores = run_model(CFG_TEXT, weight_values.tobytes())
    assert (len(scores), scores[0]) == (2, pytest.approx(0.409664, abs=1e-5))
    exit_status, _, stderr = cli(
        "export", tmp_path / "m.cfg", "-o", tmp_path / "m.onnx", "--precision", "fp16"
    )
    assert (exit_status, "FP32" in stderr) == (0, False)


def test_run_ignores_keys_with_no_effect(run_model):
    assert (
        run_model(insert_after_first_layer("sparse=1 [upsample] stride=1 size=2"))[1]
        == BASELINE_SCORES
    )


def test_run_suggests_darknet_fallback_for_misspelled_nms_kind(run_model):
    exit_status, _, stderr = run_model(CFG_TEXT + "nms_kind=greedy_nms\n")[0]
    assert (exit_status, re.findall(r"`(.*?)`", stderr)) == (2, ["nms_kind=greedy_nms", "default"])
    assert "nms_kind=default" in stderr.partition("help:")[2]


def test_run_suggests_darknet_keys_for_foreign_stride_keys(run_model):
    cfg_text = insert_after_first_layer("[maxpool] size=2 stride=2,1 strideW=1 strideH=2 padding=0")
    exit_status, _, stderr = run_model(cfg_text)[0]
    assert (exit_status, "delete" in stderr) == (2, False)
    suggested_keys = re.findall(r"`(\w+)`", stderr.partition("help:")[2])
    assert suggested_keys == ["stride_x", "strideW", "stride_y", "strideH"]
    _, scores = run_model(cfg_text.replace("strideW", "stride_x").replace("strideH", "stride_y"))
    assert (
        scores
        == run_model(insert_after_first_layer("[maxpool] size=2 stride_x=1 stride_y=2 padding=0"))[
            1
        ]
    )
    _, scores = run_model(cfg_text, WEIGHTS_BYTES, "--fork", "alexeyab")
    assert scores == run_model(insert_after_first_layer("[maxpool] size=2 stride=2 padding=0"))[1]


def test_route_lhalf_selects_first_half_of_channels(run_model):
    zero_padding_layers = "[route] layers=-1 [upsample] stride=1 scale=0 [route] layers=0,2"
    assert (
        run_model(insert_after_first_layer(f"{zero_padding_layers} [route_lhalf] layers=-1"))[1]
        == BASELINE_SCORES
    )


def test_run_accepts_new_coords_after_decoupled_head(run_model):
    branch = "[convolutional]\nfilters=6\nactivation=logistic\n"
    backbone, head = CFG_TEXT[: CFG_TEXT.rindex("[conv")], CFG_TEXT[CFG_TEXT.index("[yolo]") :]
    cfg_text = (
        f"{backbone}{branch}[route]\nlayers=0\n{branch}[route]\nlayers=1,3\n{head}new_coords=1\n"
    )
    command_result, _ = run_model(cfg_text)
    assert (command_result.status, "[yolo]" in command_result.err) == (0, False)


def test_run_rejects_2020_new_coords_and_suggests_logistic(run_model):
    cfg_text = CFG_TEXT + "new_coords=1\nscale_x_y=2\n"
    exit_status, _, stderr = run_model(cfg_text)[0]
    assert (exit_status, "activation=logistic" in stderr.partition("help:")[2]) == (2, True)
    assert run_model(cfg_text.replace("linear", "logistic"))[1][0] == BASELINE_SCORES[0]
