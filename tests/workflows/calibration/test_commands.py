"""Calibration through the CLI and API: options, files and errors."""

import json
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest

import darknet2trt
from darknet2trt.compiler.quantization.calibration_table import get_calibration_path
from darknet2trt.engine import tensorrt_compat
from darknet2trt.options import TensorRTVariant
from darknet2trt.reference.preprocess import preprocess_image
from darknet2trt.workflows.calibration.data_loader import load_samples
from tests.model_fixtures import (
    SHAPES_CFG,
    SHAPES_IMAGE,
    create_random_input,
    create_random_model,
    write_cfg,
)
from tests.workflows.calibration.calibration_fixtures import (
    edit_json,
    read_build_config,
    save_images,
)

CONV = "[conv] filters=8 size=3 pad=1 activation=leaky"
CLASSIFIER = f"{CONV} [connected] output=16 activation=relu [connected] output=6 [softmax]"
INT8_OPTIONS = "--precision", "int8", "--calibrate"


@pytest.fixture
def export_int8(cli, tmp_path):
    def run_export(
        calibration_source,
        *extra_options,
        model=SHAPES_CFG,
        output=tmp_path / "out.onnx",
        export_format="onnx",
    ):
        int8_options = (
            "--format",
            export_format,
            "-o",
            output,
            "--precision",
            "int8",
            "--calibrate",
            calibration_source,
        )
        return cli("export", model, *int8_options, *extra_options)

    return run_export


def assert_rejected(command_result, expected_terms, output_directory):
    assert command_result.status == 2
    for term in expected_terms:
        assert term in command_result.err
    assert not list(output_directory.glob("out*"))


def test_export_reuses_saved_calibration_without_modifying_it(
    export_int8, shapes_onnx_path, shapes_calibration_path, tmp_path
):
    calibration_path = tmp_path / "out.onnx.calibration.json"
    calibration_bytes = b"\xef\xbb\xbf" + shapes_calibration_path.read_bytes().replace(
        b"\n", b"\r\n"
    )
    calibration_path.write_bytes(calibration_bytes)
    command_result = export_int8(calibration_path)
    assert command_result.status == 0
    assert (tmp_path / "out.onnx").read_bytes() == shapes_onnx_path.read_bytes()
    assert calibration_path.read_bytes() == calibration_bytes
    onnx.checker.check_model(shapes_onnx_path, full_check=True)
    calibration_json = json.loads(calibration_bytes)
    assert f"{calibration_json['int8_share']:.1%} of FLOPs" in command_result.out
    assert f"AP50 {calibration_json['agreement']:.3f}" in command_result.out
    assert "kept in FP32  final: layer" in command_result.out


@pytest.mark.parametrize("export_format", ["triton", "deepstream"])
def test_export_writes_int8_model_for_servers(
    export_format, export_int8, shapes_calibration_path, tmp_path
):
    assert (
        export_int8(
            shapes_calibration_path, export_format=export_format, output=tmp_path / "out"
        ).status
        == 0
    )
    (onnx_path,) = tmp_path.rglob("*.onnx")
    assert "QuantizeLinear" in {node.op_type for node in onnx.load(onnx_path).graph.node}


def test_calibration_is_identical_for_directory_glob_and_files(
    export_int8, synthetic_image_directory, tmp_path
):
    cfg_path, calibration_texts = write_cfg(tmp_path, CLASSIFIER), set()
    first_image_path, *remaining_image_paths = sorted(synthetic_image_directory.iterdir())
    file_arguments = [
        first_image_path,
        *(argument for path in remaining_image_paths for argument in ("--calibrate", path)),
    ]
    for calibration_arguments in (
        [synthetic_image_directory],
        [synthetic_image_directory / "*.png"],
        file_arguments,
    ):
        command_result = export_int8(*calibration_arguments, "--random-weights", model=cfg_path)
        assert "from 4 images" in command_result.out
        assert "out.onnx.calibration.json" in command_result.err
        calibration_texts.add((tmp_path / "out.onnx.calibration.json").read_text())
    assert len(calibration_texts) == 1


def test_load_samples_matches_run_preprocessing(shapes_model):
    uncropped_sample, cropped_sample = load_samples(
        [SHAPES_IMAGE], shapes_model.signature, 2, seed=0
    )
    expected_tensor = preprocess_image(darknet2trt.read_image(SHAPES_IMAGE), shapes_model.signature)
    assert np.array_equal(uncropped_sample.tensor[0], expected_tensor)
    assert not np.array_equal(cropped_sample.tensor[0], expected_tensor)


@pytest.mark.parametrize(
    ("layers", "expected_metric"),
    [
        (CLASSIFIER, "top-1"),
        (f"{CONV} {CONV} {CONV}", "1 - relative error"),
        (f"{CONV} [conv] filters=6 [yolo] classes=1 num=1 anchors=2,2", "1 - relative error"),
    ],
)
def test_calibration_selects_metric_for_model_without_detections(
    layers, expected_metric, synthetic_image_directory, tmp_path
):
    model, onnx_path = create_random_model(tmp_path, layers), tmp_path / "out.onnx"
    model.export_onnx(
        onnx_path, precision="int8", calibrate=[synthetic_image_directory], batch="1:2:4"
    )
    calibration = read_build_config(onnx_path, model).calibration
    assert calibration.measure == expected_metric
    assert 0.96 <= calibration.agreement <= 1
    images = create_random_input(model, batch=3)
    for output_name, expected in model.predict(images).items():
        (actual,) = onnxruntime.InferenceSession(onnx_path).run([output_name], {"images": images})
        relative_error = np.linalg.norm(actual.ravel() - expected.ravel()) / np.linalg.norm(
            expected
        )
        assert 0 < relative_error < 0.1


@pytest.mark.parametrize(
    ("cli_options", "expected_terms"),
    [
        (["--precision", "int8"], ["--precision int8", "--calibrate"]),
        (["--calibrate", SHAPES_IMAGE], ["--calibrate", "int8", "got fp"]),
        (["--budget", "0"], ["--budget", "int8", "got fp"]),
        ([*INT8_OPTIONS, SHAPES_IMAGE, "--budget", "5"], ["--budget", "[0, 1)", "5"]),
        ([*INT8_OPTIONS, SHAPES_IMAGE, "--budget", "nan"], ["--budget", "[0, 1)", "nan"]),
        ([*INT8_OPTIONS, "a.json", "--calibrate", "b.jpg"], ["--calibrate", "a.json", "2 paths"]),
    ],
)
@pytest.mark.parametrize("command", [["build"], ["export", "--format", "onnx"]])
def test_cli_rejects_invalid_int8_options(command, cli_options, expected_terms, cli, tmp_path):
    assert_rejected(
        cli(*command, SHAPES_CFG, "-o", tmp_path / "out", *cli_options), expected_terms, tmp_path
    )


def test_api_rejects_invalid_int8_options(shapes_model, tmp_path):
    for build_options, error_pattern in (
        ({}, 'precision="int8".*calibrate='),
        ({"calibrate": []}, 'precision="int8".*calibrate='),
        ({"calibrate": [np.zeros((8, 8, 3), np.uint8)]}, "`calibrate`.*ndarray"),
        ({"calibrate": SHAPES_IMAGE, "rewrites": ["pad-input"]}, 'precision="fp16"'),
    ):
        with pytest.raises(darknet2trt.InputError, match=error_pattern):
            shapes_model.build(tmp_path / "out.engine", precision="int8", **build_options)


def test_build_rejects_tensorrt_rtx_1_6_before_calibration(cli, tmp_path):
    if tensorrt_compat.load_tensorrt(TensorRTVariant.RTX).release >= (1, 7):
        pytest.skip("requires TensorRT-RTX 1.6")
    cli_options = "--precision", "int8", "--calibrate", tmp_path / "never read", "--tensorrt", "rtx"
    command_result = cli("build", SHAPES_CFG, "-o", tmp_path / "out.engine", *cli_options)
    assert command_result.status == 3
    assert "INT8" in command_result.err
    assert "--tensorrt classic" in command_result.err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("cli_options", "expected_terms"),
    [
        (["--random-weights"], [".calibration.json", "weights"]),
        (["--size", "64"], ["64x64"]),
        (["--fit", "stretch"], ["--fit letterbox", "stretch"]),
        (["--fork", "alexeyab"], ["--fork pjreddie", "alexeyab"]),
    ],
)
def test_export_rejects_calibration_of_different_model(
    cli_options, expected_terms, export_int8, shapes_calibration_path, tmp_path
):
    assert_rejected(export_int8(shapes_calibration_path, *cli_options), expected_terms, tmp_path)


@pytest.mark.parametrize(
    ("field_overrides", "expected_terms"),
    [
        ({"format_version": 2}, ["saved.json", "format", " 2"]),
        ({"agreement": 0.7}, ["saved.json", "--budget", "0.1", "0.700"]),
        ({"int8_layers": []}, ["damaged", "layer"]),
        ({"int8_layers": [{"index": 999, "reach": 1}]}, ["damaged"]),
        ({"int8_layers": [{"index": 0, "reach": float("nan")}]}, ["damaged"]),
        ({"equalized_layers": [{"index": 0, "doublings": "1"}]}, ["damaged"]),
        ({"equalized_layers": [{"index": 0, "doublings": "x"}]}, ["damaged", "doublings"]),
    ],
)
def test_export_rejects_invalid_calibration_file(
    field_overrides, expected_terms, export_int8, shapes_calibration_path, tmp_path
):
    calibration_path = edit_json(
        shapes_calibration_path, tmp_path / "saved.json", **field_overrides
    )
    assert_rejected(export_int8(calibration_path, "--budget", "0.1"), expected_terms, tmp_path)


def test_export_does_not_overwrite_calibration_inputs(
    export_int8, shapes_calibration_path, tmp_path
):
    for original_path in SHAPES_IMAGE, shapes_calibration_path:
        copy_path = shutil.copy(original_path, tmp_path)
        assert_rejected(
            export_int8(copy_path, output=copy_path), [original_path.name, "output"], tmp_path
        )
        assert (tmp_path / original_path.name).read_bytes() == original_path.read_bytes()


def test_export_rejects_unusable_calibration_images(export_int8, tmp_path):
    assert_rejected(export_int8(tmp_path / "absent"), ["absent"], tmp_path)
    blank_image_directory = save_images(tmp_path / "blank", [np.full((9, 9, 3), 128, np.uint8)])
    assert_rejected(export_int8(blank_image_directory), ["0 detections"], tmp_path)
    (blank_image_directory / "notes.jpg").write_text("not an image")
    assert_rejected(export_int8(blank_image_directory), ["notes.jpg"], tmp_path)


@pytest.mark.parametrize(
    ("layers", "channel_count", "expected_terms"),
    [(f"[maxpool] {CONV}", 3, ["INT8", "[connected]"]), (CLASSIFIER, 5, ["5", "channels"])],
)
def test_export_rejects_model_unsupported_for_int8(
    layers, channel_count, expected_terms, export_int8, synthetic_image_directory, tmp_path
):
    cfg_path = write_cfg(tmp_path, layers, channels=channel_count)
    assert_rejected(
        export_int8(synthetic_image_directory, "--random-weights", model=cfg_path),
        expected_terms,
        tmp_path,
    )


def test_export_fails_without_output_if_budget_is_unreachable(
    export_int8, synthetic_image_directory, tmp_path
):
    cfg_path = write_cfg(tmp_path, f"{CONV} {CONV} {CONV}")
    command_result = export_int8(
        synthetic_image_directory, "--random-weights", "--budget", "0", model=cfg_path
    )
    assert command_result.status == 1
    assert "--budget is 0," in command_result.err
    assert not (tmp_path / "out.onnx").exists()
    assert not get_calibration_path(tmp_path / "out.onnx").exists()


def test_failed_export_keeps_new_and_previous_calibration(cli, tmp_path):
    command = "export", SHAPES_CFG, "--format", "triton", "-o", tmp_path / "models"
    command += "--precision", "int8", "--calibrate", SHAPES_IMAGE
    assert cli(*command).status == 0
    (previous_calibration_path,) = tmp_path.glob("*.json")
    original_contents = previous_calibration_path.read_bytes()
    (tmp_path / "models/shapes/config.pbtxt").write_text("edited")
    command_result = cli(*command, "--budget", "0.5")
    (new_calibration_path,) = set(tmp_path.glob("*.json")) - {previous_calibration_path}
    assert (command_result.status, previous_calibration_path.read_bytes()) == (2, original_contents)
    assert f"--calibrate {new_calibration_path}" in command_result.err
