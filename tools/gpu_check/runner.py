"""Runs one step with a timeout, and determines its status."""

import os
import re
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from enum import Enum
from importlib.util import find_spec
from pathlib import Path
from typing import IO

from tools.gpu_check import ROOT
from tools.gpu_check.steps import Command, Step

_GRACE_PERIOD_SECONDS = 10
_PYTEST_SUMMARY_PATTERN = re.compile(r"^(\d+ \w+(?:, \d+ \w+)*) in \d", re.MULTILINE)


class StepStatus(str, Enum):
    PASSED = "passed"
    SKIPPED = "skipped"
    FAILED = "FAILED"
    MISSED = "MISSED A TARGET"
    TIMED_OUT = "TIMED OUT"


@dataclass(frozen=True)
class StepResult:
    status: StepStatus
    detail: str
    seconds: float
    start_time: str


def get_environment() -> dict[str, str]:
    """Return the environment with the checkout on PYTHONPATH, so that it need not be installed."""
    import_paths = [str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(import_paths), "PYTHONUNBUFFERED": "1"}


def run_step(step: Step, log_path: Path, timeout: float) -> StepResult:
    """Run the commands of `step` for at most `timeout` seconds, with their output in `log_path`."""
    start_time, monotonic_start_time = (
        f"{datetime.now(timezone.utc):%Y-%m-%d %H:%M} UTC",
        time.monotonic(),
    )
    log_path.write_text("")
    status, detail = _run_commands(step, log_path, monotonic_start_time + timeout)
    return StepResult(status, detail, time.monotonic() - monotonic_start_time, start_time)


def _run_commands(step: Step, log_path: Path, deadline: float) -> tuple[StepStatus, str]:
    if step.needs_test_data and not os.environ.get("DARKNET2TRT_TEST_DATA"):
        return StepStatus.SKIPPED, "needs third-party data: set DARKNET2TRT_TEST_DATA"
    for module_name in step.required_modules:
        if not _is_installed(module_name):
            return StepStatus.SKIPPED, f"needs {module_name}, which is not installed"
    exit_status = 0
    with log_path.open("a", encoding="utf-8") as log_file:
        for command in step.commands:
            try:
                exit_status = _run_python(command, log_file, deadline)
            except subprocess.TimeoutExpired:
                return StepStatus.TIMED_OUT, ""
            if exit_status:
                break
    log_text = log_path.read_text("utf-8", "replace")
    pytest_summaries = _PYTEST_SUMMARY_PATTERN.findall(log_text)
    detail = pytest_summaries[-1] if pytest_summaries else ""
    if exit_status == 1 and "| NO |" in log_text and "Traceback" not in log_text:
        return StepStatus.MISSED, detail
    if exit_status:
        return StepStatus.FAILED, detail or f"exit status {exit_status}"
    return (
        StepStatus.SKIPPED if pytest_summaries and "passed" not in detail else StepStatus.PASSED,
        detail,
    )


def _is_installed(module_name: str) -> bool:
    try:
        return find_spec(module_name) is not None
    except ModuleNotFoundError:  # the parent package is missing
        return False


def _run_python(arguments: Command, log_file: IO[str], deadline: float) -> int:
    print(f"$ python {shlex.join(arguments)}", file=log_file, flush=True)
    process = subprocess.Popen(
        [sys.executable, *arguments],
        cwd=ROOT,
        env=get_environment(),
        stdin=subprocess.DEVNULL,
        stdout=log_file,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    try:
        return process.wait(deadline - time.monotonic())
    except (subprocess.TimeoutExpired, KeyboardInterrupt):
        _terminate_process_group(process)
        raise


def _terminate_process_group(process: subprocess.Popen[bytes]) -> None:
    """Terminate `process` and its children, which would otherwise keep using the GPU.

    SIGINT is sent before SIGKILL, so that pytest can list its failures.
    """
    os.killpg(process.pid, signal.SIGINT)
    with suppress(subprocess.TimeoutExpired):
        process.wait(_GRACE_PERIOD_SECONDS)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
