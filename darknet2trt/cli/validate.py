"""The `validate` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from darknet2trt.cli import terminal
from darknet2trt.cli.arguments import (
    BitDepthOption,
    DeviceOption,
    EngineOrModel,
    ModelOptions,
    add_model_options,
)

if TYPE_CHECKING:
    from darknet2trt.workflows.validation.report import ValidationReport


@add_model_options
def handle_validate(
    options: ModelOptions,
    engine_or_model: EngineOrModel,
    images: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[IMAGE]...", help="Files, directories or globs. Default: synthetic inputs."
        ),
    ] = None,
    model: Annotated[
        Path | None,
        typer.Option(
            "--model", metavar="MODEL", help="The engine's source model, if it has moved."
        ),
    ] = None,
    bit_depth: BitDepthOption = None,
    device: DeviceOption = 0,
) -> None:
    """Compare an engine, an ONNX file or a model's optimized graph with the reference."""
    from darknet2trt.workflows.validation.workflow import require_passed, validate

    with terminal.show_spinner():
        report = validate(
            engine_or_model,
            images or None,
            check=False,
            model=model,
            **vars(options),
            bit_depth=bit_depth,
            device=device,
        )
    _print_report(report)
    require_passed(report, engine_or_model)
    if report.skipped:
        raise typer.Exit(1)


def _print_report(report: "ValidationReport") -> None:
    from darknet2trt.cli.summary import pluralize

    rows = (
        (
            name,
            f"{error.relative:.2g}",
            f"{report.rounding[name].relative:.2g}",
            f"{report.limits[name].relative:.2g}",
            f"{error.largest:.2g}",
            "TOO LARGE" if name in report.too_large else "ok",
        )
        for name, error in report.errors.items()
    )
    header = (
        "output",
        "relative error",
        f"simulated {report.precision}",
        "limit",
        "largest difference",
        "",
    )
    terminal.print_table(header, rows, "lrrrrl")
    if "boxes" in report.errors:
        count_texts = (f"{count} {name}" for name, count in vars(report.detections).items())
        print(f"detections: {', '.join(count_texts)}")
    print(f"{'passed' if report.passed else 'FAILED'} on {pluralize(report.inputs, 'input')}")
