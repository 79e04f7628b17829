"""The `export` command."""

from pathlib import Path
from typing import Annotated

import typer

from darknet2trt.cli import terminal
from darknet2trt.cli.arguments import (
    BitDepthOption,
    ModelOptions,
    NoOptimizeOption,
    StoredNmsOption,
    StoredThresholdOption,
    add_model_options,
)
from darknet2trt.cli.int8_options import BudgetOption, CalibrateOption
from darknet2trt.errors import (
    InputError,
    escape_control_characters,
    format_option,
    format_option_name,
)
from darknet2trt.options import Batch, Precision
from darknet2trt.storage.file_extensions import is_model_file
from darknet2trt.workflows.calibration.config import create_calibration_config


@add_model_options
def handle_export(
    options: ModelOptions,
    engine_or_model: Annotated[
        Path, typer.Argument(metavar="MODEL|ENGINE", help="A .cfg or .wts, or an engine.")
    ],
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="PATH", help="A directory, or an ONNX file.")
    ],
    format_name: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="FORMAT",
            help="onnx, triton, triton-python or deepstream. Default: onnx for a .onnx PATH.",
        ),
    ] = None,
    precision: Annotated[
        Precision | None, typer.Option(help="The ONNX model's precision. Default: fp32.")
    ] = None,
    calibrate: CalibrateOption = None,
    budget: BudgetOption = None,
    bit_depth: BitDepthOption = None,
    batch: Annotated[
        str | None,
        typer.Option(
            metavar="N|MIN:OPT:MAX", help="The batch size. Default: 1:8:16 for Triton, else 1."
        ),
    ] = None,
    threshold: StoredThresholdOption = None,
    nms: StoredNmsOption = None,
    no_optimize: NoOptimizeOption = False,
) -> None:
    """Export an ONNX file, or the files that Triton or DeepStream needs to serve a model."""
    from darknet2trt.cli.summary import format_int8_summary
    from darknet2trt.compiler.pipeline import BuildConfig
    from darknet2trt.deploy.export import export_engine, export_model, find_format
    from darknet2trt.workflows.default_thresholds import replace_network_thresholds
    from darknet2trt.workflows.model_source import reject_load_options

    export_format = find_format(format_name, output)
    with terminal.show_spinner():
        if is_model_file(engine_or_model):
            build_config = BuildConfig(precision or Precision.FP32, not no_optimize)
            batch_range = None if batch is None else Batch.parse(batch)
            calibration_config = create_calibration_config(
                build_config.precision, calibrate, budget, bit_depth
            )
            result = export_model(
                replace_network_thresholds(options.load(engine_or_model), threshold, nms),
                export_format,
                output,
                build_config,
                batch_range,
                calibration_config,
            )
        else:
            _reject_build_options(
                precision=precision,
                batch=batch,
                no_optimize=no_optimize,
                calibrate=calibrate,
                budget=budget,
                bit_depth=bit_depth,
            )
            reject_load_options(options, "names")
            result = export_engine(
                engine_or_model, export_format, output, options.names, threshold=threshold, nms=nms
            )
    for path in result.files:
        print(f"wrote {escape_control_characters(str(path))}")
    terminal.print_summary(format_int8_summary(result.config.calibration, "FP32"))


def _reject_build_options(**arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None and value is not False:
            raise InputError(
                f"{format_option_name(name)} cannot change an engine that is already built",
                f"pass {format_option(name)} to `darknet2trt build`, or export the .cfg or .wts",
            )
