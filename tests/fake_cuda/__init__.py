"""A fake CUDA driver, on which tests run the host code without a GPU.

native/ is a CUDA driver, which the real cuda-bindings call. It checks contexts, handles, stream
capture rules and every memory access of a kernel. runtime.py replaces TensorRT's runtime objects,
and interprets the network definition that a plan was built from. TensorRT itself sees no driver,
and builds normally.

It logs each API usage violation, since some return no error on a GPU either. Its settings are
environment variables, read at each call:

    FAKE_CUDA_GPUS           the device count (1)
    FAKE_CUDA_NAME           the device name
    FAKE_CUDA_CAPABILITY     the compute capability, times ten (90)
    FAKE_CUDA_CUDA_VERSION   the driver's CUDA version (13000)
    FAKE_CUDA_MEGABYTES      device memory (8000)
    FAKE_CUDA_EAGER          1 starts work at once; 0 defers it until a synchronization (0)
    FAKE_CUDA_CAPTURE        `broken` fails each graph capture; `fatal` also faults the context
    FAKE_CUDA_HOME           the directory of definitions; an engine runs only where it was built
    FAKE_CUDA_LOG            the log file for violations
"""

import os
import shutil
import sys
from pathlib import Path

NOTICE = "This ran on a fake CUDA driver. It is not a GPU run, and its timings are meaningless."

_PACKAGE_DIRECTORY = Path(__file__).parent


def is_active():
    """Return True if this process runs on the fake driver."""
    return "FAKE_CUDA_LOG" in os.environ


def can_run():
    """Return True if the fake driver can be compiled on this machine."""
    return sys.platform == "linux" and shutil.which("g++") is not None


def get_environment(home_directory, log_path):
    """Return the variables that make a Python process and its children use the fake driver."""
    python_paths = [
        _PACKAGE_DIRECTORY / "startup",
        _PACKAGE_DIRECTORY.parents[1],
        os.environ.get("PYTHONPATH"),
    ]
    return {
        "PYTHONPATH": os.pathsep.join(str(path) for path in python_paths if path),
        "FAKE_CUDA_HOME": str(home_directory),
        "FAKE_CUDA_LOG": str(log_path),
        "XDG_CACHE_HOME": str(
            Path(home_directory, "cache")
        ),  # keeps fake kernels out of the real cache
    }
