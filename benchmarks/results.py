"""Benchmark results, as table rows and as a bar chart."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

TABLE_HEADER = (
    "| Measure | darknet2trt | Baseline | Ratio | Target | Met |\n|---|---|---|---|---|---|"
)


@dataclass(frozen=True)
class Row:
    """One measurement. A lower `value` is better in every unit.

    `target` is the minimum of `baseline / value` or, without a baseline, the maximum `value`.
    """

    title: str
    value: float
    baseline: float | None = None
    target: float | None = None
    unit: str = "ms"

    @property
    def margin(self) -> float | None:
        """The factor by which the result improves on `target`. A factor below 1 misses it."""
        if self.target is None:
            return None
        if not self.value:
            return math.inf
        return (
            self.baseline / self.value / self.target if self.baseline else self.target / self.value
        )

    def __str__(self) -> str:
        def format_amount(value: float) -> str:
            return f"{float(f'{value:.3g}'):g} {self.unit}"

        baseline_cells = ["", ""]
        if self.baseline:
            baseline_cells = [format_amount(self.baseline), f"{self.baseline / self.value:.2f}x"]
        target_cells = ["", ""]
        if self.target and self.margin:
            target_text = (
                f"{self.target:g}x" if self.baseline else f"under {format_amount(self.target)}"
            )
            target_cells = [target_text, "yes" if self.margin >= 1 else "NO"]
        cells = [self.title, format_amount(self.value), *baseline_cells, *target_cells]
        return f"| {' | '.join(cells)} |"


def save_plot(rows: Sequence[Row], path: Path) -> None:
    """Save a bar chart of each row's margin over its target, or its baseline if it has none."""
    from matplotlib.figure import Figure

    margins = {
        row.title.replace("`", ""): row.margin or row.baseline / row.value
        for row in rows
        if row.margin or row.baseline
    }
    figure = Figure(figsize=(7, 1 + 0.3 * len(margins)), layout="constrained")
    axes = figure.subplots()
    colors = ["tab:green" if margin >= 1 else "tab:red" for margin in margins.values()]
    axes.bar_label(axes.barh(list(margins), list(margins.values()), color=colors), fmt=" %.2f")
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xlabel("times better than the target, or else the baseline")
    axes.set_xlim(0, 1.2 * max([1, *margins.values()]))
    axes.invert_yaxis()
    figure.savefig(path, dpi=90)
