"""Benchmarks of startup, building, the reference and scaling. They need no GPU."""

import re
import shutil
import statistics
import struct
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import cv2

import darknet2trt
from benchmarks.models import CONFIGS, create_scene, create_tuned_model
from benchmarks.processes import (
    CLI_COMMAND,
    measure_cost,
    measure_median_cost,
    measure_median_costs,
)
from benchmarks.results import Row
from darknet2trt.reference.preprocess import preprocess_image
from darknet2trt.runtime.timing import measure_median_latency


def save_tuned_model(name: str, input_size: int, directory: Path) -> None:
    """Write the tuned model `name` to `directory` as Darknet .cfg and .weights files."""
    model = create_tuned_model(CONFIGS / f"{name}.cfg", input_size)
    cfg_text = (CONFIGS / f"{name}.cfg").read_text()
    cfg_text = re.sub(r"^(width|height)=.*", rf"\1={input_size}", cfg_text, flags=re.MULTILINE)
    (directory / f"{name}.cfg").write_text(cfg_text)
    with (directory / f"{name}.weights").open("wb") as file:
        file.write(struct.pack("<3iq", 0, 2, 5, 0))
        for layer in model.layers:
            file.writelines(
                layer.weights[array_name].astype("<f4").data for array_name in layer.arrays
            )


def benchmark_startup(directory: Path, seconds: float) -> Iterator[Row]:
    """Time `--help` and `inspect`, including process startup."""
    yield Row("`--help`", measure_median_cost(*CLI_COMMAND, "--help").seconds, target=0.5, unit="s")
    inspect_cost = measure_median_cost(*CLI_COMMAND, "inspect", CONFIGS / "yolov4.cfg")
    yield Row("`inspect yolov4.cfg`", inspect_cost.seconds, target=0.5, unit="s")


_TENSORRT_ONLY_SCRIPT = """
import pathlib, sys, tensorrt_rtx as trt
logger = trt.Logger(trt.Logger.ERROR)
builder = trt.Builder(logger)
network = builder.create_network(0)
parser = trt.OnnxParser(network, logger)
assert parser.parse_from_file(sys.argv[1])
plan = builder.build_serialized_network(network, builder.create_builder_config())
pathlib.Path(sys.argv[2]).write_bytes(plan)
"""


def benchmark_build(directory: Path, seconds: float) -> Iterator[Row]:
    """Measure the time and peak memory of `build`, against TensorRT's ONNX parser alone."""
    save_tuned_model("yolov4", 608, directory)
    cfg_path, onnx_path = directory / "yolov4.cfg", directory / "yolov4.onnx"
    darknet2trt.load(cfg_path).export_onnx(onnx_path, precision="fp16")
    cost, baseline_cost = measure_median_costs(
        [*CLI_COMMAND, "build", cfg_path, "--tensorrt", "rtx", "--no-check"],
        [sys.executable, "-c", _TENSORRT_ONLY_SCRIPT, onnx_path, directory / "bare.plan"],
    )
    yield Row("`build` YOLOv4-608, time", cost.seconds, target=5, unit="s")
    yield Row("`build` YOLOv4-608, peak memory", cost.megabytes, target=1000, unit="MB")
    title = "`build` YOLOv4-608, against TensorRT alone on our ONNX"
    yield Row(title, cost.seconds / baseline_cost.seconds, target=2, unit="times")


def benchmark_reference(directory: Path, seconds: float) -> Iterator[Row]:
    """Time the NumPy reference against Debian's `darknet`, after checking that the scores match."""
    if not shutil.which("darknet"):
        print("The reference row needs Debian's `darknet` package.", file=sys.stderr)
        return
    save_tuned_model("yolov2", 416, directory)
    cv2.imwrite(str(directory / "scene.png"), create_scene()[:, :, ::-1])
    (directory / "coco.data").write_text(f"classes=80\nnames={CONFIGS / 'yolov2.names'}\n")
    model = darknet2trt.load(
        directory / "yolov2.cfg", fit="letterbox"
    )  # the resize mode of Debian's Darknet

    darknet_results = [_run_darknet(directory) for _ in range(3)]
    detections = darknet2trt.Detector(model, reference=True)(create_scene())
    actual_scores = sorted(round(100 * score) for score in detections.confidence.tolist())
    expected_scores = darknet_results[0][1]
    if len(actual_scores) != len(expected_scores) or any(
        abs(actual_score - expected_score) > 1
        for actual_score, expected_score in zip(actual_scores, expected_scores, strict=True)
    ):
        raise AssertionError(f"expected Darknet's scores {expected_scores}, got {actual_scores}")
    tensor = preprocess_image(create_scene(), model.signature)[None]
    time_ms = measure_median_latency(lambda: model.predict(tensor), seconds)
    baseline_ms = 1000 * statistics.median(duration for duration, _ in darknet_results)
    yield Row("Reference, YOLOv2-416, against Debian's `darknet`", time_ms, baseline_ms, 5)


def _run_darknet(directory: Path) -> tuple[float, list[int]]:
    """Return the forward pass time in seconds, as Darknet reports it, and the scores in percent."""
    file_arguments = "coco.data yolov2.cfg yolov2.weights scene.png"
    command = f"darknet detector test {file_arguments} -thresh 0.25 -out drawn"
    process = subprocess.run(
        command.split(), cwd=directory, capture_output=True, text=True, check=False
    )
    match = re.search(r"Predicted in ([\d.]+) seconds", process.stdout)
    if not match:
        raise RuntimeError(f"darknet failed:\n{process.stderr[-2000:]}")
    return float(match[1]), sorted(map(int, re.findall(r": (\d+)%", process.stdout)))


def benchmark_scaling(directory: Path, seconds: float) -> Iterator[Row]:
    """Scale each input by 10, and check that time and memory grow by at most a factor of 10."""

    def scale_layer_count(scale: int) -> list[object]:
        layer_section = "[convolutional]\nfilters=16\nsize=3\npad=1\nactivation=tanh\n"
        net_section = "[net]\nwidth=32\nheight=32\nchannels=3\n"
        (directory / "deep.cfg").write_text(net_section + layer_section * 375 * scale)
        return [
            "build",
            directory / "deep.cfg",
            "--random-weights",
            "--tensorrt",
            "rtx",
            "--no-check",
        ]

    def scale_input_size(scale: int) -> list[object]:
        model_arguments = (
            CONFIGS / "yolov4-tiny.cfg",
            "--random-weights",
            "--size",
            f"416x{416 * scale}",
        )
        return ["run", *model_arguments, CONFIGS / "shapes.jpg"]

    def scale_pixel_count(scale: int) -> list[object]:
        cv2.imwrite(str(directory / "large.jpg"), cv2.resize(create_scene(), (3840, 2160 * scale)))
        return ["run", CONFIGS / "shapes.cfg", directory / "large.jpg"]

    def scale_image_count(scale: int) -> list[object]:
        return ["run", CONFIGS / "shapes.cfg", *[CONFIGS / "shapes.jpg"] * 200 * scale]

    for title, create_arguments in {
        "`build`, 375 layers": scale_layer_count,
        "`run` on the CPU, a 416x416 network": scale_input_size,
        "`run` on the CPU, a 4K image": scale_pixel_count,
        "`run` on the CPU, 200 images": scale_image_count,
    }.items():
        base_cost, scaled_cost = (
            measure_cost(*CLI_COMMAND, *create_arguments(scale)) for scale in (1, 10)
        )
        yield Row(
            f"{title} x10, time", scaled_cost.seconds / base_cost.seconds, target=10, unit="times"
        )
        yield Row(
            f"{title} x10, memory",
            scaled_cost.megabytes / base_cost.megabytes,
            target=10,
            unit="times",
        )
