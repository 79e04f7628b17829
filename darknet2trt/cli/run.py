"""The `run` command."""

from pathlib import Path
from typing import Annotated

import typer

from darknet2trt.cli.arguments import (
    AgnosticNmsOption,
    BitDepthOption,
    DeviceOption,
    EngineOrModel,
    ModelOptions,
    NmsOverrideOption,
    ThresholdOverrideOption,
    add_model_options,
)
from darknet2trt.options import DEFAULT_RECONNECT_SECONDS


@add_model_options
def handle_run(
    options: ModelOptions,
    engine_or_model: EngineOrModel,
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE...",
            help="Images, videos, directories, globs, image lists, camera indices or URLs.",
        ),
    ],
    json: Annotated[
        str | None, typer.Option(metavar="FILE|-", help="Write JSON Lines; - is standard output.")
    ] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write annotated images and videos.")
    ] = None,
    yolo_labels: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write Darknet labels, class names and video frames."),
    ] = None,
    threshold: ThresholdOverrideOption = None,
    nms: NmsOverrideOption = None,
    classes: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME,...", help="Keep only these classes. May be repeated."),
    ] = None,
    best_class: Annotated[
        bool, typer.Option("--best-class", help="Keep only the top-scoring class of each box.")
    ] = False,
    agnostic_nms: AgnosticNmsOption = False,
    frame_stride: Annotated[
        int, typer.Option(metavar="N", help="Process only every Nth frame of a video.")
    ] = 1,
    capture_option: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE",
            help="An FFmpeg input option, such as video_size=1280x720. May be repeated.",
        ),
    ] = None,
    latest: Annotated[
        bool, typer.Option("--latest", help="For live sources, drop all but the newest frame.")
    ] = False,
    reconnect: Annotated[
        float,
        typer.Option(metavar="SECONDS", help="The timeout for reconnecting to a live source."),
    ] = DEFAULT_RECONNECT_SECONDS,
    # Experimental, and hidden until it meets the criteria in docs/development.md.
    gpu_decode: Annotated[bool, typer.Option("--gpu-decode", hidden=True)] = False,
    bit_depth: BitDepthOption = None,
    device: DeviceOption = 0,
) -> None:
    """Detect objects in images and video, or classify them."""
    from darknet2trt.cli.model_argument import open_model
    from darknet2trt.cli.run_output import process_sources
    from darknet2trt.media.capture_options import CaptureOptions, parse_ffmpeg_options
    from darknet2trt.media.sources import StreamTimeouts, find_sources
    from darknet2trt.storage.overwrite_policy import is_standard_output, resolve_output_file
    from darknet2trt.workflows.inference import OutputPaths, check_capture_options

    timeouts = StreamTimeouts(reconnect_timeout=reconnect)
    capture_options = CaptureOptions(frame_stride, parse_ffmpeg_options(capture_option or ()))
    prints_json = json is not None and is_standard_output(json)
    json_path = resolve_output_file(json, "results.jsonl") if json and not prints_json else None
    output_paths = OutputPaths(json_path, save, yolo_labels)
    input_sources = find_sources(sources, output_paths.directories)
    check_capture_options(capture_options, input_sources)
    opened_model = open_model(
        engine_or_model,
        options,
        threshold=threshold,
        nms=nms,
        device=device,
        classes=[name.strip() for name in ",".join(classes).split(",")] if classes else None,
        best_class=best_class,
        agnostic_nms=agnostic_nms,
    )
    with opened_model.detector:
        skipped_count = process_sources(
            opened_model,
            input_sources,
            output_paths,
            timeouts,
            prints_json=prints_json,
            latest=latest,
            gpu_decode=gpu_decode,
            bit_depth=bit_depth,
            capture_options=capture_options,
        )
    if skipped_count:
        raise typer.Exit(1)
