"""The INT8 options that `build` and `export` share."""

from typing import Annotated

import typer

from darknet2trt.workflows.calibration.config import DEFAULT_BUDGET

CalibrateOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="IMAGES",
        help="For INT8: a directory, quoted glob or image (repeatable), or a calibration file.",
    ),
]
BudgetOption = Annotated[
    float | None,
    typer.Option(
        metavar="LOSS", help=f"For INT8: the maximum AP50 loss. Default: {DEFAULT_BUDGET}."
    ),
]
