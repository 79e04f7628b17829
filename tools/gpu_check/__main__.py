"""Run the demo, the `gpu` tests and the benchmarks on this machine's GPU, and write a report.

All steps run even if one fails. The exit status is then 1.
"""

import argparse
import signal
import sys
from pathlib import Path

from tools.gpu_check import ROOT, system_info
from tools.gpu_check.report import Report
from tools.gpu_check.runner import StepStatus, run_step
from tools.gpu_check.steps import create_steps

_DEFAULT_TIMEOUT_SECONDS = 460  # leaves time to terminate a step within 8 minutes
_NO_GPU_STATUS = 3


def main() -> int:
    parser = argparse.ArgumentParser("python -m tools.gpu_check", description=__doc__)
    parser.add_argument("steps", nargs="*", metavar="STEP", help="the steps to run; default: all")
    parser.add_argument("--list", action="store_true", help="list the steps in priority order")
    parser.add_argument(
        "--out", type=Path, default=ROOT / "out/gpu-check", help="the output directory"
    )
    parser.add_argument(
        "--timeout",
        type=float,
        default=_DEFAULT_TIMEOUT_SECONDS,
        help="the timeout per step, in seconds",
    )
    parser.add_argument("--rehearse", action="store_true", help="run each step with minimal input")
    arguments = parser.parse_args()
    output_directory = arguments.out.resolve()
    steps = {step.name: step for step in create_steps(output_directory, arguments.rehearse)}
    if unknown_names := [name for name in arguments.steps if name not in steps]:
        parser.error(f"STEP must be one of {', '.join(steps)}, got {unknown_names[0]}")
    if arguments.list:
        print("\n".join(steps))
        return 0

    try:
        report = Report(
            output_directory,
            list(steps.values()),
            system_info.get_system_info(),
            arguments.rehearse,
        )
    except system_info.NoGpuError as error:
        print(f"Nothing was checked: {error}", file=sys.stderr)
        return _NO_GPU_STATUS
    output_directory.mkdir(parents=True, exist_ok=True)
    statuses = set()
    for name in arguments.steps or steps:
        print(f"{name}: ", end="", flush=True)
        result = run_step(steps[name], report.get_log_path(name), arguments.timeout)
        report.add_result(name, result, system_info.get_commit())
        statuses.add(result.status)
        print(f"{result.status.value} in {result.seconds:.0f} s. {result.detail}", flush=True)
    print(*report.warnings, f"The report is {report.path}", sep="\n")
    return 0 if statuses <= {StepStatus.PASSED, StepStatus.SKIPPED} else 1


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # also terminates the running step
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
