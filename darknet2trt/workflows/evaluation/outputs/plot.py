"""Plot precision against recall, F1 against the threshold, and the confusion matrix."""

import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from darknet2trt.errors import (
    InputError,
    MachineError,
    escape_control_characters,
    format_option_name,
)
from darknet2trt.media.generated_files import PLOT_TAG
from darknet2trt.storage.atomic_write import stage_file
from darknet2trt.workflows.evaluation.metrics.average_precision import RECALLS, Curves
from darknet2trt.workflows.evaluation.metrics.detection import Evaluation
from darknet2trt.workflows.evaluation.metrics.matching import compute_f1_curve

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    ".png": {"metadata": {"Software": PLOT_TAG}},
    ".jpg": {"pil_kwargs": {"comment": PLOT_TAG}},
    ".jpeg": {"pil_kwargs": {"comment": PLOT_TAG}},
    ".svg": {"metadata": {"Creator": PLOT_TAG}},
    ".pdf": {"metadata": {"Creator": PLOT_TAG}},
}
"""By extension, the `savefig` arguments that embed the tag that identifies a generated plot."""
_MAX_LEGEND_CLASS_COUNT = 10  # the length of matplotlib's default color cycle
_MAX_ANNOTATED_ROW_COUNT = 22
_MAX_NAMED_ROW_COUNT = 100
_CURVE_INCHES = 5.5


def check_plot_requirements(path: Path) -> None:
    """Raise if the extension of `path` is unsupported, or if matplotlib is not installed."""
    if path.suffix.lower() not in _SAVE_OPTIONS:
        raise InputError(
            f"{format_option_name('plot')} has an unsupported file extension: {path}",
            f"use one of {', '.join(_SAVE_OPTIONS)}",
        )
    if not find_spec("matplotlib"):
        cause = f"{format_option_name('plot')} requires matplotlib, which is not installed"
        raise MachineError(cause, "run `pip install matplotlib`")


def save_plot(
    path: Path,
    metrics: dict[str, Any],
    evaluation: Evaluation | None,
    reference_curves: Curves | None = None,
) -> None:
    """Plot the confusion matrix in `metrics` and, for a detector, the curves of `evaluation`."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    matrix = metrics["confusion_matrix"]
    row_count = min(len(matrix["names"]), _MAX_NAMED_ROW_COUNT) if matrix else 0
    matrix_inches = max(_CURVE_INCHES, min(0.45 * row_count, 9), 0.14 * row_count)
    with rc_context({"text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        widths = [_CURVE_INCHES + 1.5, matrix_inches + 1] if evaluation else [matrix_inches + 1]
        height = max(matrix_inches, 8) if evaluation else matrix_inches
        figure = Figure(figsize=(sum(widths), height), dpi=120, layout="constrained")
        panels = figure.subfigures(1, len(widths), width_ratios=widths, squeeze=False)[0]
        if evaluation:
            precision_axes, f1_axes = panels[0].subplots(2)
            _plot_precision(precision_axes, metrics, evaluation.curves, reference_curves)
            _plot_f1(f1_axes, metrics, evaluation)
        if matrix:
            _plot_confusion_matrix(panels[-1].subplots(), matrix, metrics.get("score"))
        with stage_file(path) as staged_path:
            suffix = path.suffix.lower()
            figure.savefig(staged_path, format=suffix[1:], **_SAVE_OPTIONS[suffix])


def _format_name(name: str) -> str:
    return escape_control_characters(name)[:30]


def _get_class_style(metrics: dict[str, Any], label: str) -> dict[str, Any]:
    if len(metrics["classes"]) > _MAX_LEGEND_CLASS_COUNT:
        return {"linewidth": 0.5, "color": "silver"}
    return {"linewidth": 1, "label": label}


def _finish_curve_axes(axes: "Axes", legend_title: str, **labels: str) -> None:
    axes.set(xlim=(0, 1), ylim=(0, 1.02), **labels)
    axes.grid(alpha=0.3)
    axes.legend(title=legend_title, loc="upper left", bbox_to_anchor=(1, 1), alignment="left")


def _plot_precision(
    axes: "Axes", metrics: dict[str, Any], curves: Curves, reference_curves: Curves | None
) -> None:
    for entry, curve in zip(metrics["classes"], curves.precision[:, 0, :, 0], strict=True):
        label = f"{curve.mean():.3f}  {_format_name(entry['name'])}"
        axes.plot(RECALLS, curve, **_get_class_style(metrics, label))
    for name, style, series in (
        ("all classes", "k-", curves),
        ("reference", "r--", reference_curves),
    ):
        if series:
            curve = series.precision[:, 0, :, 0].mean(axis=0)
            axes.plot(RECALLS, curve, style, linewidth=2, label=f"{curve.mean():.3f}  {name}")
    title = "Precision and recall at IoU 0.5"
    _finish_curve_axes(axes, "AP50", title=title, xlabel="Recall", ylabel="Precision")


def _plot_f1(axes: "Axes", metrics: dict[str, Any], evaluation: Evaluation) -> None:
    def format_label(entry: dict[str, Any], name: str) -> str:
        best = entry["best_f1"]
        return f"{best['f1']:.3f} at {best['score']:.2f}  {name}" if best else f"0.000  {name}"

    results, thresholds = evaluation.match_results, np.linspace(evaluation.threshold, 1, 400)
    for entry in metrics["classes"]:
        class_results = results[results["class_id"] == entry["class_id"]]
        style = _get_class_style(metrics, format_label(entry, _format_name(entry["name"])))
        axes.plot(
            thresholds, compute_f1_curve(class_results, entry["objects"], thresholds), **style
        )
    curve = compute_f1_curve(results, metrics["objects"], thresholds)
    axes.plot(thresholds, curve, "k-", linewidth=2, label=format_label(metrics, "all classes"))
    if best := metrics["best_f1"]:
        axes.plot(best["score"], best["f1"], "ko", clip_on=False)
    title = "F1 by score threshold"
    _finish_curve_axes(axes, "Best F1", title=title, xlabel="Score threshold", ylabel="F1")


def _plot_confusion_matrix(axes: "Axes", matrix: dict[str, Any], score: float | None) -> None:
    counts, names = np.array(matrix["counts"]), list(map(_format_name, matrix["names"]))
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(fractions, "Blues", vmin=0, vmax=1, interpolation="nearest")
    title = "Confusion matrix" if score is None else f"Confusion matrix above a score of {score}"
    axes.set(title=f"{title}\n(shaded by the fraction of each row)")
    axes.set(xlabel="Predicted class", ylabel="Labeled class")
    if len(names) <= _MAX_NAMED_ROW_COUNT:
        font_size = 10 if len(names) <= _MAX_ANNOTATED_ROW_COUNT else 7
        axes.set_xticks(range(len(names)), names, rotation=90, fontsize=font_size)
        axes.set_yticks(range(len(names)), names, fontsize=font_size)
    if len(names) <= _MAX_ANNOTATED_ROW_COUNT:
        for row, column in np.argwhere(counts).tolist():
            color = "white" if fractions[row, column] > 0.5 else "black"
            axes.text(column, row, str(counts[row, column]), color=color, ha="center", va="center")
