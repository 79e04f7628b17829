"""The user's calibration options. This module has no slow imports."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from darknet2trt.errors import InputError, format_option, format_option_name
from darknet2trt.options import Precision, check_bit_depth
from darknet2trt.storage.files import PathLike

DEFAULT_BUDGET = 0.04

CalibrationData = PathLike | Iterable[PathLike]


@dataclass(frozen=True)
class CalibrationConfig:
    """The validated values of `calibrate`, `budget` and `bit_depth`."""

    sources: tuple[str, ...]
    """Images, directories and globs, or one calibration file."""
    budget: float | None = None
    """The maximum allowed value of `1 - agreement` with FP32."""
    bit_depth: int | None = None
    """The bit depth of the images, as in `read_image`."""

    def __post_init__(self) -> None:
        check_bit_depth(self.bit_depth)
        if self.budget is not None and not 0 <= self.budget < 1:
            raise InputError(
                f"{format_option_name('budget')} must be in [0, 1), got {self.budget}",
                f"pass a fraction, such as {DEFAULT_BUDGET}",
            )
        if self.calibration_file and len(self.sources) > 1:
            raise InputError(
                f"{format_option_name('calibrate')} expects only one path "
                "with the calibration file "
                f"{self.calibration_file}, got {len(self.sources)} paths",
                "pass either images or one calibration file",
            )

    @property
    def calibration_file(self) -> Path | None:
        """The first `.json` path in `sources`, or None."""
        return next(
            (Path(source) for source in self.sources if source.lower().endswith(".json")), None
        )


def create_calibration_config(
    precision: Precision,
    calibrate: CalibrationData | None,
    budget: float | None,
    bit_depth: int | None,
) -> CalibrationConfig | None:
    """Validate the INT8 options against `precision`. Return None unless `precision` is INT8."""
    paths = [calibrate] if isinstance(calibrate, str | os.PathLike) else calibrate
    try:
        sources = () if paths is None else tuple(os.fspath(path) for path in paths)
    except TypeError as error:
        raise InputError(
            f"{format_option_name('calibrate')} must be a path or an iterable of paths: {error}",
            "pass image files, directories or globs",
        ) from None
    if precision is Precision.INT8:
        if not sources:
            raise InputError(
                f"{format_option('precision', 'int8')} requires {format_option('calibrate')}",
                f"add {format_option('calibrate')} with a directory of representative images, "
                "or with a saved calibration file",
            )
        return CalibrationConfig(sources, budget, bit_depth)
    int8_options = {"calibrate": sources or None, "budget": budget, "bit_depth": bit_depth}
    for name, value in int8_options.items():
        if value is not None:
            cause = f"{format_option_name(name)} requires precision int8, got {precision}"
            fix = f"add {format_option('precision', 'int8')}, or omit {format_option(name)}"
            raise InputError(cause, fix)
    return None
