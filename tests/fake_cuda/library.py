"""Compiles and loads native/: the fake driver, and the project's kernels as host code."""

import ctypes
import hashlib
import re
import subprocess
import tempfile
from ctypes import c_bool, c_char_p, c_size_t, c_void_p
from functools import cache
from pathlib import Path

SOURCE_DIRECTORY = Path(__file__).parent / "native"
BUILD_DIRECTORY = Path(__file__).parents[2] / "build" / "fake-cuda"

_FLAGS = [
    "-std=c++20",
    "-O2",
    "-Wall",
    "-Werror",
    "-fPIC",
    "-fvisibility=hidden",
    "-ffp-contract=off",  # matches NVRTC's --fmad=false
    "-fno-strict-aliasing",
    "-U_FORTIFY_SOURCE",  # fortification forbids a jump between stacks
]
_SANITIZER_FLAGS = [
    "-fsanitize=kernel-address",
    "--param=asan-instrumentation-with-call-threshold=0",
]

EngineCallback = ctypes.CFUNCTYPE(c_bool, c_size_t)
_PROTOTYPES = {  # the result type, then the argument types
    "cuCtxGetCurrent": (ctypes.c_int, c_void_p),
    "cuCtxPushCurrent": (ctypes.c_int, c_size_t),
    "cuCtxPopCurrent": (ctypes.c_int, c_void_p),
    "cuMemAlloc": (ctypes.c_int, c_void_p, c_size_t),
    "cuMemFree": (ctypes.c_int, c_size_t),
    "cuStreamSynchronize": (ctypes.c_int, c_size_t),
    "fake_cuda_enqueue_engine": (ctypes.c_int, c_size_t, EngineCallback, c_size_t),
    "fake_cuda_is_allocated": (c_bool, c_size_t, c_size_t, c_size_t),
    "fake_cuda_is_pending": (c_bool, c_size_t),
    "fake_cuda_log_violation": (None, c_char_p, c_char_p),
    "fake_cuda_run_grid": (c_char_p, c_char_p, c_void_p, c_void_p, c_void_p, c_size_t),
}


@cache
def load_library():
    """Return the library. It is not named libcuda and uses RTLD_LOCAL, so TensorRT ignores it."""
    from darknet2trt.runtime.kernel_compiler import read_kernel_source

    sources = [read_kernel_source(), Path(__file__).read_text()]
    sources += [path.read_text() for path in sorted(SOURCE_DIRECTORY.iterdir())]
    path = BUILD_DIRECTORY / f"{hashlib.sha256(''.join(sources).encode()).hexdigest()[:16]}.so"
    if not path.exists():
        _compile_library(read_kernel_source(), path)
    library = ctypes.CDLL(str(path), ctypes.RTLD_LOCAL)
    for function_name, (result_type, *argument_types) in _PROTOTYPES.items():
        function = getattr(library, function_name)
        function.restype, function.argtypes = result_type, argument_types
    return library


def _compile_library(kernel_source, output_path):
    kernel_names = re.findall(r"__global__ void (?:__launch_bounds__\(\d+\) )?(\w+)", kernel_source)
    driver_paths = [
        path for path in sorted(SOURCE_DIRECTORY.glob("*.cpp")) if path.stem != "kernels"
    ]
    output_path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output_path.parent) as temporary_name:
        staging_directory = Path(temporary_name)
        (staging_directory / "kernels.inc").write_text(kernel_source)
        (staging_directory / "names.inc").write_text(
            "".join(f"KERNEL({kernel_name})\n" for kernel_name in kernel_names)
        )
        # The driver sources compile several times faster as one translation unit.
        (staging_directory / "all.cpp").write_text(
            "".join(f'#include "{path}"\n' for path in driver_paths)
        )
        for compiler_arguments in (
            [*_SANITIZER_FLAGS, "-I.", "-c", SOURCE_DIRECTORY / "kernels.cpp"],
            ["-shared", "-Wl,-Bsymbolic", "all.cpp", "kernels.o", "-o", "new.so"],
        ):
            subprocess.run(["g++", *_FLAGS, *compiler_arguments], cwd=staging_directory, check=True)
        (staging_directory / "new.so").rename(output_path)


def log_violation(location, message):
    """Append `message` to the violation log."""
    load_library().fake_cuda_log_violation(location.encode(), message.encode())


def run_kernel(launch, params, arrays):
    """Run a kernel that may access only `arrays`. Return an error message, or None."""
    address_bounds = sorted(
        (array.ctypes.data, array.ctypes.data + array.nbytes) for array in arrays
    )
    address_ranges = (c_size_t * 2 * len(address_bounds))(*address_bounds)
    grid = (ctypes.c_uint * 4)(*launch.grid, launch.block_size)
    kernel_name = launch.kernel.encode()
    fault_message = load_library().fake_cuda_run_grid(
        kernel_name, grid, ctypes.byref(params), address_ranges, len(address_bounds)
    )
    return fault_message and fault_message.decode()
