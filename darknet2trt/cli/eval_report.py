"""Prints the report of the `eval` command."""

import shutil
from typing import Any

from darknet2trt.cli import terminal
from darknet2trt.workflows.evaluation.report import EvaluationReport

Metrics = dict[str, Any]

_HEADINGS = {"ap": "AP", "ap50": "AP50", "top1": "top-1", "top5": "top-5"}
_MAX_LISTED_CONFUSION_COUNT = 10


def print_report(report: EvaluationReport) -> None:
    """Print the table of classes, the confusion matrix, the summary and any ranking."""
    metrics = report.metrics
    _print_class_table(metrics)
    if metrics["confusion_matrix"]:
        _print_confusion_matrix(metrics["confusion_matrix"])
    summary = {"images": f"{metrics['images']} in {report.image_directory}"}
    if report.names_file:
        summary["class names"] = str(report.names_file)
    if "ap" in metrics:
        summary |= _format_detector_summary(metrics)
    summary["fork"] = f"{metrics['fork']} ({report.fork_reason})"
    summary["fit"] = f"{metrics['fit']} ({report.fit_reason})"
    print()
    terminal.print_summary(summary)
    if "ranking" in metrics:
        _print_ranking(metrics["ranking"])


def _print_class_table(report: Metrics) -> None:
    if "ap" in report:
        keys = ["objects", "ap", "ap50", "ap75", "tp", "fp", "fn"]
        headings = ["class", "objects", *map(str.upper, keys[1:])]
    else:
        keys, headings = ["images", "top1", "top5"], ["class", "images", "top-1", "top-5"]

    def format_row(metrics: Metrics) -> list[str]:
        return [metrics["name"], *(_format_cell(metrics.get(key)) for key in keys)]

    class_metrics = [*report["classes"], {**report, "name": "all"}]
    rows = list(map(format_row, class_metrics))
    if reference_report := report.get("reference"):
        for key in filter(report.__contains__, _HEADINGS):
            headings += [f"reference {_HEADINGS[key]}", "change"]
            for row, metrics, reference_metrics in zip(
                rows, class_metrics, [*reference_report["classes"], reference_report], strict=True
            ):
                change = metrics[key] - reference_metrics[key]
                row += [_format_cell(reference_metrics[key]), f"{change:+.3f}"]
    for metrics in report.get("classes_without_objects", ()):
        row = format_row(metrics)
        rows.insert(-1, row + ["-"] * (len(headings) - len(row)))
    terminal.print_table(headings, rows, "l".ljust(len(headings), "r"))


def _format_cell(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)


def _print_confusion_matrix(matrix: Metrics) -> None:
    """Print the matrix if it fits in the terminal, and otherwise its largest errors."""
    from rich.cells import cell_len

    names, counts = matrix["names"], matrix["counts"]
    count_width = len(str(max(map(max, counts))))
    short_names = ["bg" if class_id < 0 else str(class_id) for class_id in matrix["class_ids"]]
    numbered_names = [
        name if name == short_name else f"{short_name} {name}"
        for short_name, name in zip(short_names, names, strict=True)
    ]
    corner = "labeled \\ predicted"
    for row_names, column_names in ((names, names), (numbered_names, short_names)):
        width = max(map(cell_len, [corner, *row_names]))
        width += sum(2 + max(cell_len(name), count_width) for name in column_names)
        if width <= shutil.get_terminal_size((100, 24)).columns:
            rows = [[name, *row] for name, row in zip(row_names, counts, strict=True)]
            print()
            terminal.print_table([corner, *column_names], rows, "l" + "r" * len(names))
            return
    confusions = [
        (names[row_index], names[column_index], count)
        for row_index, row in enumerate(counts)
        for column_index, count in enumerate(row)
        if count and row_index != column_index
    ]
    confusions.sort(key=lambda confusion: -confusion[2])
    if confusions:
        print("\nThe confusion matrix is too wide to print. Its largest errors are:")
        headings = ["labeled", "predicted", "count"]
        terminal.print_table(headings, confusions[:_MAX_LISTED_CONFUSION_COUNT], "llr")


def _format_detector_summary(report: Metrics) -> dict[str, str]:
    ap_by_area = {area: report[f"ap_{area}"] for area in ("small", "medium", "large")}
    summary = {
        "AP by area": ", ".join(
            f"{area} {ap:.3f}" for area, ap in ap_by_area.items() if ap is not None
        ),
    }
    if report["most_detections"] is None:
        summary["AP counts"] = "every detection, as an image has over 100 objects of one class"
    summary["TP, FP, FN"] = _format_ratios(report)
    if report["best_f1"]:
        summary["best F1"] = _format_ratios(report["best_f1"])
    return summary


def _format_ratios(metrics: Metrics) -> str:
    template = "precision {precision:.3f}, recall {recall:.3f}, F1 {f1:.3f}"
    return f"above a score of {metrics['score']}: {template.format_map(metrics)}"


def _print_ranking(ranking: list[Metrics]) -> None:
    best = ranking[0]
    text_keys = [
        key for key in ("weights", "fork", "fit") if len({row[key] for row in ranking}) > 1
    ]
    score_keys = [key for key in best if key in _HEADINGS]
    rows = [
        [rank, *(row[key] for key in text_keys), *(_format_cell(row[key]) for key in score_keys)]
        for rank, row in enumerate(ranking, 1)
    ]
    headings = ["rank", *text_keys, *(_HEADINGS[key] for key in score_keys)]
    print()
    terminal.print_table(headings, rows, "r" + "l" * len(text_keys) + "r" * len(score_keys))
    arguments = " ".join(filter(None, [best["weights"], best["flags"]])) or "the defaults"
    print()
    terminal.print_summary({"best": arguments})
