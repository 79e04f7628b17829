"""Measures the time and peak memory of commands."""

import subprocess
import sys
from collections.abc import Sequence
from typing import NamedTuple

CLI_COMMAND = (sys.executable, "-m", "darknet2trt")

# A child inherits its parent's peak memory, so the command is started by a small launcher.
_LAUNCHER_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
kilobytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.perf_counter() - start, kilobytes * 1024 / 1e6)
"""


class Cost(NamedTuple):
    """The wall-clock time and the peak resident memory of a process."""

    seconds: float
    megabytes: float


def measure_cost(*command: object) -> Cost:
    """Run `command` once, and return its cost."""
    launcher_command = [sys.executable, "-S", "-c", _LAUNCHER_SCRIPT, *map(str, command)]
    process = subprocess.run(launcher_command, capture_output=True, text=True, check=False)
    if process.returncode:
        raise RuntimeError(f"{command} failed:\n{process.stderr}")
    return Cost(*map(float, process.stdout.split()))


def measure_median_cost(*command: object, run_count: int = 5) -> Cost:
    """Run `command` `run_count` times, and return the cost of the run with the median time."""
    return measure_median_costs(command, run_count=run_count)[0]


def measure_median_costs(*commands: Sequence[object], run_count: int = 5) -> list[Cost]:
    """Return each command's median cost. Runs alternate, to distribute background load evenly."""
    costs_by_round = [[measure_cost(*command) for command in commands] for _ in range(run_count)]
    return [sorted(costs)[run_count // 2] for costs in zip(*costs_by_round, strict=True)]
