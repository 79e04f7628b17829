"""Collects the hardware details and software versions for the report."""

import os
import platform
import re
import subprocess
import sys
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path

from tools.gpu_check import ROOT
from tools.gpu_check.runner import get_environment

_PACKAGE_PATTERN = re.compile(
    r"tensorrt|cuda-(bindings|core|nvrtc)|^(av|faster.coco.eval|numpy|onnx|onnxruntime"
    r"|opencv.*|pillow|pycuda|pytest|ray|simplejpeg|torch)$"
)
_GPU_NAME_SCRIPT = "from darknet2trt.engine import cuda; print(cuda.Device().name)"
_GPU_FIELDS = "name,compute_cap,memory.total,driver_version"


class NoGpuError(Exception):
    """No usable GPU was found."""


@dataclass(frozen=True)
class SystemInfo:
    is_fake_cuda: bool
    properties: dict[str, str]
    doctor_output: str


def get_system_info() -> SystemInfo:
    """Query the GPU, the CPU and the installed packages. Raises NoGpuError if no GPU is usable."""
    gpu_query_process = _run_command(sys.executable, "-c", _GPU_NAME_SCRIPT)
    if gpu_query_process.returncode:
        raise NoGpuError(gpu_query_process.stderr.strip().rpartition("Error: ")[2])
    package_versions = {
        distribution.name.lower(): distribution.version
        for distribution in distributions()
        if distribution.name
    }
    properties = {
        "GPU": gpu_query_process.stdout.strip(),
        "nvidia-smi": _get_command_output(
            "nvidia-smi", f"--query-gpu={_GPU_FIELDS}", "--format=csv,noheader"
        ),
        "CPU": f"{_get_cpu_name()}, {os.cpu_count()} cores",
        "System": platform.platform(),
        "Python": platform.python_version(),
        "Packages": ", ".join(
            f"{name} {package_versions[name]}"
            for name in sorted(filter(_PACKAGE_PATTERN.search, package_versions))
        ),
    }
    doctor_process = _run_command(sys.executable, "-m", "darknet2trt", "doctor")
    return SystemInfo(
        "FAKE_CUDA_LOG" in os.environ, properties, doctor_process.stdout + doctor_process.stderr
    )


def get_commit() -> str:
    """Return the checkout's `git describe` output, or "unknown"."""
    return _get_command_output("git", "describe", "--always", "--dirty")


def _get_cpu_name() -> str:
    name_match = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return name_match[1] if name_match else platform.machine()


def _run_command(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, cwd=ROOT, env=get_environment(), capture_output=True, text=True)


def _get_command_output(*command: str) -> str:
    try:
        process = _run_command(*command)
    except FileNotFoundError:
        return "unknown"
    return "unknown" if process.returncode else "; ".join(process.stdout.splitlines())
