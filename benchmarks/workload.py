"""Selects the models and the input sizes for the GPU benchmarks."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks.models import CONFIGS

_DEMO_SIZE = 160


@dataclass(frozen=True)
class Workload:
    """The `--model` and `--rehearse` options."""

    model_name: str | None = None
    """The stem of a cfg file. If set, groups with several models measure only this one."""
    is_smoke_test: bool = False
    """Whether to run on the demo model with minimal input. The timings are then meaningless."""

    def includes_model(self, cfg_path: Path) -> bool:
        """Return True if the model `cfg_path` is selected."""
        return self.model_name in (None, cfg_path.stem)

    def select_network(
        self, cfg_path: Path, input_size: int | None = None
    ) -> tuple[Path, int | None]:
        """Return `cfg_path` and `input_size` or, in a smoke test, those of the demo model."""
        return (
            (CONFIGS / "shapes.cfg", _DEMO_SIZE) if self.is_smoke_test else (cfg_path, input_size)
        )

    def limit_count(self, image_count: int) -> int:
        """Return `image_count` (of a batch or a directory), limited to 2 in a smoke test."""
        return min(image_count, 2) if self.is_smoke_test else image_count

    def select_target(self, target: float | None) -> float | None:
        """Return `target`, or None in a smoke test."""
        return None if self.is_smoke_test else target
