"""Writes one Markdown report for all steps, whether they ran in one invocation or in several."""

import json
from pathlib import Path

from tools.gpu_check.runner import StepResult
from tools.gpu_check.steps import Step
from tools.gpu_check.system_info import SystemInfo

_MAX_LOG_LINES = 60
_FAKE_CUDA_WARNING = (
    "**This ran on the fake CUDA driver. It is not a GPU run, and its timings are meaningless.**"
)
_SMOKE_TEST_WARNING = (
    "**This was a smoke test: one test of each step, and benchmarks of a tiny network.**"
)


class Report:
    """The step results in `output_directory`, including those of earlier invocations."""

    def __init__(
        self,
        output_directory: Path,
        steps: list[Step],
        system_info: SystemInfo,
        is_smoke_test: bool,
    ) -> None:
        self.path = output_directory / "report.md"
        self.warnings = [
            warning
            for warning, is_applicable in (
                (_FAKE_CUDA_WARNING, system_info.is_fake_cuda),
                (_SMOKE_TEST_WARNING, is_smoke_test),
            )
            if is_applicable
        ]
        self._step_names = [step.name for step in steps]
        self._system_info = system_info
        self._state_path = output_directory / "steps.json"
        # Earlier results are kept only if they have the same warnings and system properties.
        self._environment = [self.warnings, system_info.properties]
        self._rows: dict[str, list[str]] = {}
        if self._state_path.exists():
            stored_state = json.loads(self._state_path.read_text("utf-8"))
            if stored_state["setting"] == self._environment:
                self._rows = stored_state["rows"]

    def get_log_path(self, step_name: str) -> Path:
        return self.path.with_name(f"{step_name}.log")

    def add_result(self, step_name: str, result: StepResult, commit: str) -> None:
        """Record the `result` of step `step_name`. Write the files now, in case of interruption."""
        duration = f"{result.seconds:.0f} s"
        self._rows[step_name] = [
            result.status.value,
            result.detail,
            duration,
            result.start_time,
            commit,
        ]
        self._state_path.write_text(
            json.dumps({"setting": self._environment, "rows": self._rows}), "utf-8"
        )
        self.path.write_text(self._format_markdown(), "utf-8")

    def _format_markdown(self) -> str:
        placeholder_cells = ["not run", "", "", "", ""]
        rows = [[name, *self._rows.get(name, placeholder_cells)] for name in self._step_names]
        parts = [
            "# GPU check",
            *self.warnings,
            _format_table(["Step", "Result", "Remark", "Time", "Started", "Commit"], rows),
            "## Machine",
            "\n".join(f"- {name}: {value}" for name, value in self._system_info.properties.items()),
            _format_code_block(self._system_info.doctor_output.splitlines()),
        ]
        for name in filter(self._rows.__contains__, self._step_names):
            log_path = self.get_log_path(name)
            lines = log_path.read_text("utf-8", "replace").splitlines() if log_path.exists() else []
            if len(lines) > _MAX_LOG_LINES:
                lines = [f"(the end of {log_path.name})", *lines[-_MAX_LOG_LINES:]]
            if lines:
                parts += [f"## {name}", _format_code_block(lines)]
        return "\n\n".join(parts) + "\n"


def _format_table(header_cells: list[str], rows: list[list[str]]) -> str:
    return "\n".join(
        f"| {' | '.join(row)} |" for row in [header_cells, ["---"] * len(header_cells), *rows]
    )


def _format_code_block(lines: list[str]) -> str:
    return "\n".join(f"    {line}".rstrip() for line in lines)
