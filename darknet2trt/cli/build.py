"""The `build` command."""

from pathlib import Path
from typing import Annotated

import typer

from darknet2trt.cli import terminal
from darknet2trt.cli.arguments import (
    BatchOption,
    BitDepthOption,
    DeviceOption,
    ModelOptions,
    NoOptimizeOption,
    StoredNmsOption,
    StoredThresholdOption,
    add_model_options,
)
from darknet2trt.cli.int8_options import BudgetOption, CalibrateOption
from darknet2trt.options import Batch, Precision, ReorgMethod, Rewrite, Target, TensorRTVariant
from darknet2trt.storage.overwrite_policy import resolve_output_file
from darknet2trt.workflows.calibration.config import create_calibration_config


@add_model_options
def handle_build(
    options: ModelOptions,
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A Darknet .cfg or YOLOv5 .wts.")],
    output: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="The engine file. Default: MODEL.engine."
        ),
    ] = None,
    precision: Annotated[Precision, typer.Option(help="The network's precision.")] = Precision.FP16,
    calibrate: CalibrateOption = None,
    budget: BudgetOption = None,
    bit_depth: BitDepthOption = None,
    batch: BatchOption = "1",
    threshold: StoredThresholdOption = None,
    nms: StoredNmsOption = None,
    tensorrt: Annotated[
        TensorRTVariant | None,
        typer.Option(
            help="The variant. Default: classic if installed and a GPU is present, else rtx."
        ),
    ] = None,
    target: Annotated[
        Target | None,
        typer.Option(
            help="The GPUs that TensorRT-RTX builds for. Default: portable; sm75 on Turing."
        ),
    ] = None,
    reorg: Annotated[ReorgMethod, typer.Option(help="How [reorg] is built.")] = ReorgMethod.SHUFFLE,
    no_optimize: NoOptimizeOption = False,
    rewrite: Annotated[
        list[Rewrite] | None,
        typer.Option(
            help="Add an optional optimization pass (speed not measured). May be repeated."
        ),
    ] = None,
    no_check: Annotated[
        bool, typer.Option("--no-check", help="Do not validate the engine on the GPU.")
    ] = False,
    device: DeviceOption = 0,
) -> None:
    """Build a TensorRT engine, and validate it if a GPU is available."""
    from darknet2trt.cli import summary
    from darknet2trt.compiler.pipeline import BuildConfig
    from darknet2trt.workflows.build import build_engine
    from darknet2trt.workflows.default_thresholds import replace_network_thresholds

    default_file_name = f"{model.stem}.engine"
    batch_range = Batch.parse(batch)
    calibration_config = create_calibration_config(precision, calibrate, budget, bit_depth)
    with terminal.show_spinner():
        result = build_engine(
            replace_network_thresholds(options.load(model), threshold, nms),
            resolve_output_file(output or model.parent / default_file_name, default_file_name),
            BuildConfig(precision, not no_optimize, reorg, tuple(rewrite or ())),
            batch_range,
            calibrate=calibration_config,
            variant=tensorrt,
            target=target,
            device=device,
            validate=not no_check,
        )
    if result.report:
        error_texts = (
            f"{name} {error.relative:.2g}" for name, error in result.report.errors.items()
        )
        check_summary = {
            "check": f"matches the reference (relative error: {', '.join(error_texts)})"
        }
        check_summary["rounding"] = result.report.rounding_summary
    else:
        reason = "as asked" if no_check else f"as there is no {'such ' if target else ''}GPU here"
        hint = f"run `darknet2trt validate {result.path}` on a GPU"
        check_summary = {"check": f"unchecked, {reason}; {hint}"}
    terminal.print_summary(
        summary.format_engine_summary(result.path, result.manifest) | check_summary
    )
