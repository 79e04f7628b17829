"""Compiles the kernels with NVRTC, caches the cubin, and launches them."""

import ctypes
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from darknet2trt.engine import cuda, install_hints
from darknet2trt.engine.plugin import HEADER_PATH
from darknet2trt.errors import MachineError
from darknet2trt.runtime.kernel_params import KernelParams
from darknet2trt.storage import cache as disk_cache

_SOURCE_FILE_NAMES = ("params.cuh", "transfer.cu", "preprocess.cu", "nms.cu")


class Launch(NamedTuple):
    """One launch: the kernel's name, its grid in blocks, and the threads per block."""

    kernel: str
    grid: tuple[int, int, int]
    block_size: int


def read_kernel_source() -> str:
    """Return the C++ header and all kernel files as one translation unit."""
    source_paths = [
        HEADER_PATH,
        *(Path(__file__).parent / "kernels" / name for name in _SOURCE_FILE_NAMES),
    ]
    return "".join(f'#line 1 "{path.name}"\n{path.read_text("utf-8")}' for path in source_paths)


def get_cubin(capability: tuple[int, int]) -> bytes:
    """Return the kernels compiled for compute `capability`, from the cache if possible.

    A cubin is used because a driver older than NVRTC could not compile its PTX.
    """
    compiler_options = [
        "--gpu-architecture=sm_{}{}".format(*capability),
        "--fmad=false",
        "--std=c++17",
    ]
    cache_path = disk_cache.get_entry_path(
        "kernels", read_kernel_source(), compiler_options, cuda.get_nvrtc_version()
    )
    cubin = disk_cache.read_entry(cache_path)
    if cubin is None:
        cubin = _compile_cubin(compiler_options)
        disk_cache.write_entry(cache_path, cubin)
    return cubin


def _compile_cubin(compiler_options: list[str]) -> bytes:
    from cuda.bindings import nvrtc

    _, program = nvrtc.nvrtcCreateProgram(
        read_kernel_source().encode(), b"darknet2trt.cu", 0, [], []
    )
    try:
        (status,) = nvrtc.nvrtcCompileProgram(
            program, len(compiler_options), [*map(str.encode, compiler_options)]
        )
        if status:
            compiler_log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, compiler_log)
            reason = compiler_log.decode(errors="replace").strip("\0\n") or status.name
            cause = f"NVRTC cannot compile for this GPU ({compiler_options[0]}): {reason}"
            raise MachineError(cause, install_hints.get_cuda_packages_hint())
        cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, cubin)
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


class Kernels:
    """The kernel module, loaded on `device`, which must be current."""

    def __init__(self, device: cuda.Device) -> None:
        self._module = cuda.call_driver("cuModuleLoadData", get_cubin(device.capability))
        device.register_handle_finalizer(self, "cuModuleUnload", self._module)
        self._get_function = cache(partial(cuda.call_driver, "cuModuleGetFunction", self._module))

    def enqueue(self, launches: list[Launch], params: KernelParams, stream: cuda.Stream) -> None:
        """Submit `launches` to `stream` in order, with `params` as each kernel's argument."""
        arguments = (ctypes.c_void_p * 1)(ctypes.addressof(params))
        for kernel_name, (grid_x, grid_y, grid_z), block_size in launches:
            cuda.call_driver(
                "cuLaunchKernel",
                self._get_function(kernel_name.encode()),
                grid_x,
                grid_y,
                grid_z,
                block_size,
                1,
                1,
                0,  # bytes of dynamic shared memory
                stream.handle,
                ctypes.addressof(arguments),
                0,
            )
