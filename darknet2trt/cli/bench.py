"""The `bench` command."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from darknet2trt.cli import terminal
from darknet2trt.cli.arguments import (
    BitDepthOption,
    DeviceOption,
    EngineOrModel,
    ModelOptions,
    ThresholdOverrideOption,
    add_model_options,
)

if TYPE_CHECKING:
    from darknet2trt.workflows.benchmark import BenchmarkResult

_MAX_PRINTED_LAYERS = 15
_MAX_NAME_LENGTH = 80


@add_model_options
def handle_bench(
    options: ModelOptions,
    engine_or_model: EngineOrModel,
    image: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The input image. Default: a synthetic 1280x720 image."),
    ] = None,
    threshold: ThresholdOverrideOption = None,
    seconds: Annotated[
        float,
        typer.Option(
            min=0,
            max=3600,
            metavar="S",
            help="The duration of each measurement: latency, throughput.",
        ),
    ] = 3,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    bit_depth: BitDepthOption = None,
    device: DeviceOption = 0,
) -> None:
    """Measure latency and throughput, and profile each stage and layer."""
    from darknet2trt.cli.model_argument import open_model
    from darknet2trt.media.image.reader import read_image
    from darknet2trt.reference.synthetic_inputs import create_synthetic_image
    from darknet2trt.workflows.benchmark import run_benchmark

    opened_model = open_model(
        engine_or_model, options, threshold=threshold, nms=None, device=device
    )
    with opened_model.detector, terminal.show_spinner():
        takes_alpha = opened_model.signature.takes_alpha
        frame = (
            read_image(image, alpha=takes_alpha, bit_depth=bit_depth)
            if image
            else create_synthetic_image(720, 1280)
        )
        result = run_benchmark(opened_model.detector, frame, seconds)
    if as_json:
        print(json.dumps(asdict(result)))
    else:
        _print_result(result, f"{frame.shape[1]}x{frame.shape[0]}")


def _print_result(result: "BenchmarkResult", frame_size_text: str) -> None:
    percentile_texts = (
        f"{percentile} {time_ms:.3f} ms" for percentile, time_ms in result.latency_ms.items()
    )
    terminal.print_summary(
        {
            "device": f"{result.device}, with {result.runtime}",
            "frame": f"{frame_size_text}, with {result.detections} results",
            "latency": ", ".join(percentile_texts),
            "stream": f"{result.frames_per_second:,.1f} frames/s",
        }
    )
    slowest_layers = sorted(result.layers_ms.items(), key=lambda entry: -entry[1])[
        :_MAX_PRINTED_LAYERS
    ]
    for title, entries, times_ms in (
        ("stage", result.stages_ms.items(), result.stages_ms),
        (f"slowest of {len(result.layers_ms)} layers", slowest_layers, result.layers_ms),
    ):
        total_ms = sum(times_ms.values()) or 1
        print()
        rows = (
            (name[:_MAX_NAME_LENGTH], f"{time_ms:.3f}", f"{time_ms / total_ms:.0%}")
            for name, time_ms in entries
        )
        terminal.print_table((title, "ms", "share"), rows, "lrr")
