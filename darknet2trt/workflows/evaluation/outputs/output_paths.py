"""The files that `evaluate` writes."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from darknet2trt.errors import InputError, format_option, format_option_name
from darknet2trt.storage.atomic_write import check_writable, write_atomically
from darknet2trt.storage.files import PathLike
from darknet2trt.storage.overwrite_policy import (
    OutputKind,
    check_output,
    read_json_keys,
    reject_input_overwrite,
    resolve_output_file,
)
from darknet2trt.storage.partial_output import get_unused_path
from darknet2trt.workflows.evaluation.metrics.detection import Evaluation
from darknet2trt.workflows.evaluation.outputs.plot import check_plot_requirements, save_plot
from darknet2trt.workflows.evaluation.outputs.recognition import PLOT, is_error_image


def _is_report(path: Path) -> bool:
    keys = read_json_keys(path)
    return {"ap", "ap50", "nms"} <= keys or {"top1", "top5", "fork"} <= keys


_REPORT = OutputKind("an accuracy report", _is_report, allow_pipe=True)


@dataclass(frozen=True)
class OutputPaths:
    """The resolved values of `json`, `plot` and `save`."""

    json_path: Path | None
    plot_path: Path | None
    image_directory: Path | None

    @classmethod
    def resolve(
        cls, json_output: PathLike | None, plot: PathLike | None, save: PathLike | None
    ) -> "OutputPaths":
        json_path = (
            None if json_output is None else resolve_output_file(json_output, "accuracy.json")
        )
        plot_path = None if plot is None else resolve_output_file(plot, "precision-recall.png")
        if plot_path:
            check_plot_requirements(plot_path)
        if json_path and plot_path and json_path.resolve() == plot_path.resolve():
            raise InputError(
                f"{format_option('json')} and {format_option('plot')} must be different files, "
                f"got {plot_path} for both",
                "change one of the two paths",
            )
        return cls(json_path, plot_path, None if save is None else Path(save))

    def check_paths(self, input_paths: Sequence[Path]) -> None:
        """Validate the paths before the evaluation, which may take hours."""
        if self.json_path:
            check_output(self.json_path, _REPORT, input_paths)
        if self.plot_path:
            check_output(self.plot_path, PLOT, input_paths)
        if directory := self.image_directory:
            if directory.is_file():
                cause = (
                    f"{format_option_name('save')} must be a directory, got the file {directory}"
                )
                raise InputError(cause, "pass a new directory")
            check_writable(directory / "image.jpg")
            reject_input_overwrite(filter(is_error_image, directory.glob("*.jpg")), input_paths)

    def write_report(
        self,
        metrics: dict[str, Any],
        evaluation: Evaluation | None,
        reference_evaluation: Evaluation | None,
    ) -> None:
        """Write the JSON file and the plot. An incomplete report does not replace earlier files."""
        json_path, plot_path = (
            get_unused_path(path) if path and metrics["skipped"] else path
            for path in (self.json_path, self.plot_path)
        )
        if json_path:
            write_atomically(json_path, f"{json.dumps(metrics)}\n".encode())
        if plot_path:
            reference_curves = reference_evaluation.curves if reference_evaluation else None
            save_plot(plot_path, metrics, evaluation, reference_curves)
