"""The build, inspect, bench and doctor commands, and each command's handling of invalid input."""

import errno
import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.model_fixtures import CONFIGS, ROOT, SHAPES_IMAGE


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    for path in CONFIGS.glob("shapes.*"):
        shutil.copy(path, tmp_path)
    (tmp_path / "empty.cfg").touch()
    (tmp_path / "directory.cfg").mkdir()
    (tmp_path / "page.cfg").write_text("<!DOCTYPE html>\n<html>[net]</html>")
    monkeypatch.chdir(tmp_path)


def test_build_finds_model_files_and_prints_summary(cli, tmp_path):
    status, stdout, stderr = cli("build", "shapes.cfg")
    assert (status, "Building with TensorRT" in stderr) == (0, True)
    assert {path.name for path in tmp_path.glob("*.engine*")} == {
        "shapes.engine",
        "shapes.engine.json",
    }
    for expected_text in (
        "fp16",
        "circle, square, triangle",
        "letterbox (",
        "pjreddie",
        "loads with  TensorRT",
    ):
        assert expected_text in stdout


def test_engine_is_unchecked_and_cannot_run_without_gpu(cli, without_gpu):
    assert "unchecked, as there is no GPU" in cli("build", "shapes.cfg").out
    for command in (
        ["run", "shapes.engine", "shapes.jpg"],
        ["validate", "shapes.engine"],
        ["bench", "shapes.engine"],
    ):
        status, _, stderr = cli(*command)
        assert (status, "GPU" in stderr) == (3, True)
    assert cli("build", "shapes.cfg", "--tensorrt", "classic").status == 3


def test_build_records_options_in_manifest(cli):
    build_options = (
        "--random-weights --size 96x64 --batch 1:2:8 --precision fp32 --fit crop --no-optimize"
    )
    assert cli("build", "shapes.cfg", "-o", "out/my.plan", *build_options.split()).status == 0
    assert "RANDOM" in cli("inspect", "out/my.plan").out
    record = json.loads(cli("inspect", "out/my.plan", "--json").out)
    assert record["batch"] == {"min": 1, "opt": 2, "max": 8}
    assert (record["recipe"]["precision"], record["recipe"]["optimize"]) == ("fp32", False)
    assert [record["signature"][key] for key in ("width", "height", "fit")] == [96, 64, "crop"]
    status, _, stderr = cli("run", "out/my.plan", "shapes.jpg", "--size", "9")
    assert (status, "--size" in stderr, "`darknet2trt build`" in stderr) == (2, True, True)


def test_inspect_needs_no_weights(cli):
    record = json.loads(cli("inspect", CONFIGS / "yolov4.cfg", "--json").out)
    assert (len(record["layers"]), record["parameters"]) == (162, 64_429_405)
    assert record["flops"] == pytest.approx(128.4e9, rel=1e-3)
    first_row = cli("inspect", CONFIGS / "yolov4.cfg").out.splitlines()[1].split()
    assert first_row[2:] == ["convolutional", "3x3/1", "mish", "32x608x608", "992", "638.8"]


def test_bench_measures_cpu_backend(cli):
    result = json.loads(
        cli("bench", "shapes.cfg", "--image", SHAPES_IMAGE, "--seconds", "0", "--json").out
    )
    assert (result["device"], result["detections"]) == ("CPU", 6)
    assert result["runtime"].startswith("ONNX Runtime")
    assert {"layer 0", "layer 14"} <= result["layers_ms"].keys()
    assert 0 < result["latency_ms"]["p50"] <= result["latency_ms"]["p99"]
    assert "slowest of " in cli("bench", "shapes.cfg", "--seconds", "0").out


def test_doctor_reports_capabilities_and_next_steps(cli, without_gpu):
    status, stdout, _ = cli("doctor")
    lines = [" ".join(line.split()) for line in stdout.splitlines()]
    assert (status, "build engines yes" in lines) == (0, True)
    assert any(line.startswith("run engines no: ") for line in lines)
    assert "driver 580" in stdout


@pytest.mark.parametrize(
    ("command", "expected_terms"),
    [
        ("build shapes.weights shapes.cfg", ["shapes.weights", "cfg", "first"]),
        ("build shapes.cfg shapes.cfg", ["shapes.cfg", " cfg", "weights"]),
        ("build shapes.cfg directory.cfg", ["directory.cfg", os.strerror(errno.EISDIR)]),
        ("build shapes.cfg shapes.weights --random-weights", ["random", "weights"]),
        ("build nothing.cfg", ["nothing.cfg", os.strerror(errno.ENOENT)]),
        ("build directory.cfg", ["directory.cfg", os.strerror(errno.EISDIR)]),
        ("build empty.cfg", ["empty.cfg", " is empty"]),
        ("build page.cfg", ["page.cfg", "web page"]),
        ("build shapes.jpg", ["shapes.jpg", "Darknet cfg"]),
        ("build shapes.cfg -o shapes.onnx", ["shapes.onnx", ".engine"]),
        ("build shapes.cfg --target sm75 --tensorrt classic", ["--target", "TensorRT-RTX"]),
        ("build shapes.cfg -o shapes.jpg/x.engine", ["shapes.jpg", "write"]),
        ("build shapes.cfg --batch 4:2:8", ["batch", "4:2:8", "MIN <= OPT <= MAX"]),
        ("build shapes.cfg --batch 0", ["batch", "least 1", "got 0"]),
        ("build shapes.cfg --batch 4097", ["batch", "most 4096", "4097"]),
        ("build shapes.cfg --batch 1:8", ["batch", "'1:8'", "MIN:OPT:MAX"]),
        ("build shapes.cfg --size big", ["size", "'big'", "WIDTHxHEIGHT"]),
        ("build shapes.cfg --size 100x100", ["100x100", "--size 96x96"]),
        ("run shapes.jpg shapes.cfg", ["shapes.jpg", "engine", "first"]),
        ("run shapes.cfg shapes.weights", ["SOURCE", "shapes.weights"]),
        ("run shapes.cfg shapes.weights shapes.jpg --weights x", ["WEIGHTS", "--weights x"]),
        ("build shapes.cfg -o shapes.jpg", ["shapes.jpg", "engine"]),
        ("build model.pt", ["model.pt", "PyTorch"]),
        ("run shapes.cfg nothing.jpg", ["nothing.jpg", "match"]),
        ("run shapes.cfg directory.cfg", ["directory.cfg", "no images"]),
        ("run shapes.cfg shapes.jpg --threshold 50", ["threshold", "50"]),
        ("validate shapes.cfg shapes.names", ["shapes.names", "image"]),
        ("inspect nothing.engine", ["nothing.engine", os.strerror(errno.ENOENT)]),
    ],
)
def test_invalid_input_prints_one_error_with_fix(command, expected_terms, cli):
    status, stdout, stderr = cli(*command.split())
    assert (status, stdout, stderr.count("error: "), stderr.count("help: ")) == (2, "", 1, 1)
    assert [term for term in expected_terms if term not in stderr] == [], stderr


@pytest.mark.parametrize(
    ("arguments", "forbidden_modules"),
    [
        (["--help"], "numpy"),
        (["inspect", "configs/shapes.cfg"], "cv2 onnx tensorrt_rtx cuda.bindings"),
    ],
)
def test_fast_commands_avoid_heavy_imports(arguments, forbidden_modules):
    command = [sys.executable, "-X", "importtime", "-m", "darknet2trt", *arguments]
    import_log = subprocess.run(
        command, cwd=ROOT, capture_output=True, text=True, check=True
    ).stderr
    assert not {line.split("|")[-1].strip() for line in import_log.splitlines()} & set(
        forbidden_modules.split()
    )
