"""The result of `evaluate`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from darknet2trt.errors import Error, MachineError


@dataclass(frozen=True, repr=False)
class EvaluationReport:
    """A model's accuracy. Each key of `eval --json` is also an attribute, as in `report.ap50`.

    Attributes:
        metrics: The dictionary that `eval --json` writes.
        errors: The reason for each image or weights file that was skipped.
        image_directory: The deepest directory that contains all the images.
        names_file: The file that named the labels' classes, or None.
        fork_reason: Why `fork` was selected.
        fit_reason: Why `fit` was selected.
    """

    metrics: dict[str, Any]
    errors: list[Error] = field(default_factory=list)
    image_directory: Path | None = None
    names_file: Path | None = None
    fork_reason: str = ""
    fit_reason: str = ""

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["metrics"][name]
        except KeyError:
            raise AttributeError(f"this report has no metric {name!r}") from None

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.metrics]

    def __repr__(self) -> str:
        keys = [key for key in ("images", "ap", "ap50", "top1", "top5") if key in self.metrics]
        return f"<EvaluationReport {' '.join(f'{key}={self.metrics[key]}' for key in keys)}>"


class UnsavedReportError(MachineError):
    """An output file could not be written. `report` has the results, which may have taken hours."""

    report: EvaluationReport
