"""The `eval` command."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from darknet2trt.cli import terminal
from darknet2trt.cli.arguments import (
    AgnosticNmsOption,
    BitDepthOption,
    DeviceOption,
    EngineOrModel,
    ModelOptions,
    NmsOverrideOption,
    add_model_options,
)
from darknet2trt.cli.eval_report import print_report
from darknet2trt.storage.overwrite_policy import is_standard_output
from darknet2trt.workflows.evaluation.report import EvaluationReport, UnsavedReportError
from darknet2trt.workflows.evaluation.thresholds import DEFAULT_MAP_THRESHOLD

_MAX_PRINTED_SKIPS = 10


@add_model_options
def handle_eval(
    options: ModelOptions,
    engine_or_model: EngineOrModel,
    annotations: Annotated[
        Path,
        typer.Option(
            metavar="PATH",
            help="A directory, an image list, a .data or data.yaml file, or COCO JSON.",
        ),
    ],
    weights_files: Annotated[
        list[str] | None,
        typer.Argument(metavar="[WEIGHTS]...", help="A weights file, or several to rank."),
    ] = None,
    images: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The image directory. Default: near the annotations."),
    ] = None,
    json_destination: Annotated[
        str | None,
        typer.Option("--json", metavar="FILE|-", help="Write a JSON report; - is standard output."),
    ] = None,
    plot_destination: Annotated[
        str | None,
        typer.Option("--plot", metavar="FILE", help="Plot the curves and the confusion matrix."),
    ] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Draw the images with the most errors.")
    ] = None,
    compare_preprocessing: Annotated[
        bool, typer.Option("--compare-preprocessing", help="Rank each plausible fit and fork.")
    ] = False,
    reference: Annotated[
        bool, typer.Option("--reference", help="Also evaluate the source model on the CPU.")
    ] = False,
    model: Annotated[
        Path | None,
        typer.Option("--model", metavar="MODEL", help="The source model, if it has moved."),
    ] = None,
    skip_unknown: Annotated[
        bool, typer.Option("--skip-unknown", help="Ignore categories that the model lacks.")
    ] = False,
    score: Annotated[
        float | None,
        typer.Option(metavar="T", help="Count TP, FP and FN above this score. Default: 0.25."),
    ] = None,
    threshold: Annotated[
        float, typer.Option(metavar="T", help="The lowest score that mAP includes.")
    ] = DEFAULT_MAP_THRESHOLD,
    nms: NmsOverrideOption = None,
    agnostic_nms: AgnosticNmsOption = False,
    bit_depth: BitDepthOption = None,
    device: DeviceOption = 0,
) -> None:
    """Measure a detector's mAP, or a classifier's accuracy, on labeled images."""
    from darknet2trt.workflows.evaluation.workflow import evaluate

    prints_json = json_destination is not None and is_standard_output(json_destination)
    weights_paths = list(filter(None, [options.weights, *(weights_files or ())]))
    model_options: dict[str, Any] = vars(options) | {"weights": weights_paths or None}
    try:
        with terminal.show_spinner():
            report = evaluate(
                engine_or_model,
                annotations,
                **model_options,
                images=images,
                skip_unknown=skip_unknown,
                score=score,
                threshold=threshold,
                nms=nms,
                agnostic_nms=agnostic_nms,
                compare_preprocessing=compare_preprocessing,
                reference=reference,
                model=model,
                json=None if prints_json else json_destination,
                plot=plot_destination,
                save=save,
                bit_depth=bit_depth,
                device=device,
            )
    except UnsavedReportError as error:
        _print_results(error.report, prints_json)
        raise
    _print_results(report, prints_json)
    if report.errors:
        for skip_error in report.errors[:_MAX_PRINTED_SKIPS]:
            terminal.show_error(skip_error, "skipped")
        raise typer.Exit(1)


def _print_results(report: EvaluationReport, prints_json: bool) -> None:
    if prints_json:
        print(json.dumps(report.metrics))
    else:
        print_report(report)
