"""A minimal wrapper of the CUDA driver API. Each resource is freed with its last reference."""

import ctypes
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darknet2trt.engine import install_hints
from darknet2trt.errors import Error, MachineError, format_option
from darknet2trt.garbage_collection import disable_gc

LEGACY_STREAM = 1
"""The handle of the legacy default stream, which most libraries use."""

_capture_lock = threading.Lock()


@cache
def get_driver() -> Any:
    """Return the initialized `cuda.bindings.driver` module, or raise MachineError."""
    try:
        from cuda.bindings import driver as bindings

        (status,) = bindings.cuInit(0)
    except ImportError:
        cause = "this operation needs a GPU, but NVIDIA's cuda-bindings are not installed"
        raise MachineError(cause, install_hints.get_cuda_packages_hint()) from None
    except RuntimeError:
        cause = "this operation needs a GPU, but no NVIDIA driver was found"
        raise MachineError(cause, install_hints.get_driver_hint()) from None
    if status:
        raise MachineError(
            f"this operation needs a GPU, but CUDA reports {status.name}",
            install_hints.get_driver_hint(),
        )
    return bindings


@cache
def get_nvrtc_version() -> tuple[int, int]:
    """Return NVRTC's (major, minor) version. Raises MachineError if it is not installed."""
    try:
        from cuda.bindings import nvrtc

        _, major, minor = nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        cause = f"NVRTC, which compiles the CUDA kernels, is missing: {error}"
        raise MachineError(cause, install_hints.get_cuda_packages_hint()) from None
    return major, minor


def call_driver(function_name: str, *arguments: Any) -> Any:
    """Call the driver function `function_name`, check its status, and return its first output."""
    status, *results = getattr(get_driver(), function_name)(*arguments)
    if status:
        raise _create_driver_error(function_name, status)
    return results[0] if results else None


def _create_driver_error(function_name: str, status: Any) -> MachineError:
    if status == get_driver().CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        return create_out_of_memory_error()
    return MachineError(
        f"CUDA's {function_name} failed with {status.name}", "run `darknet2trt doctor`"
    )


def create_out_of_memory_error() -> MachineError:
    return MachineError(
        "the GPU is out of memory",
        f"stop other programs that use it, or build with a smaller {format_option('batch')} or "
        f"{format_option('size')}",
    )


def get_device_count() -> int:
    """Return the number of GPUs, or 0 if the driver is unavailable."""
    try:
        return int(call_driver("cuDeviceGetCount"))
    except Error:
        return 0


def get_driver_version() -> tuple[int, int]:
    """Return the newest CUDA (major, minor) version that the driver supports."""
    version = int(call_driver("cuDriverGetVersion"))
    return version // 1000, version % 1000 // 10


def get_driver_cuda_major() -> int | None:
    """Return the driver's CUDA major version, or None without a GPU."""
    return get_driver_version()[0] if get_device_count() else None


@cache
def _get_primary_context(device_index: int) -> Any:
    # Never released: TensorRT keeps state in it, and recreating it is slow.
    return call_driver("cuDevicePrimaryCtxRetain", call_driver("cuDeviceGet", device_index))


def get_device_info(device_index: int) -> tuple[str, tuple[int, int]]:
    """Return the name and compute capability of GPU `device_index`."""
    if not 0 <= device_index < (device_count := call_driver("cuDeviceGetCount")):
        raise MachineError(
            f"device must be a GPU index in [0, {device_count - 1}], got {device_index}",
            f"choose a GPU with {format_option('device')}",
        )
    handle, attributes = call_driver("cuDeviceGet", device_index), get_driver().CUdevice_attribute
    name = call_driver("cuDeviceGetName", 256, handle).partition(b"\0")[0].decode()
    major_attribute = attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
    minor_attribute = attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
    return name, (
        call_driver("cuDeviceGetAttribute", major_attribute, handle),
        call_driver("cuDeviceGetAttribute", minor_attribute, handle),
    )


class Device:
    """One GPU and its CUDA context.

    The context is the caller's current context on that GPU (such as a PyCUDA context), or else
    the GPU's primary context.
    """

    def __init__(self, index: int = 0) -> None:
        self.index = index
        self.name, self.capability = get_device_info(index)
        context = call_driver("cuCtxGetCurrent")
        is_same_device = int(context) and int(call_driver("cuCtxGetDevice")) == int(
            call_driver("cuDeviceGet", index)
        )
        self._context = context if is_same_device else _get_primary_context(index)

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Make this device's context current on this thread, then restore the previous one."""
        call_driver("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            call_driver("cuCtxPopCurrent")

    def register_handle_finalizer(self, owner: object, function_name: str, handle: Any) -> None:
        """Call the driver function `function_name` on `handle` when `owner` is collected."""
        self.register_finalizer(owner, lambda: call_driver(function_name, handle), at_exit=False)

    def register_finalizer(
        self, owner: object, destroy: Callable[[], object], *, at_exit: bool
    ) -> None:
        """Call `destroy` in this context when `owner` is garbage-collected, on any thread.

        With `at_exit`, it is also called at interpreter exit if `owner` is still alive.
        """

        def destroy_in_context() -> None:
            with suppress(Error), self.activate():  # a destroyed context has freed its resources
                destroy()

        weakref.finalize(owner, destroy_in_context).atexit = at_exit

    def allocate(self, byte_count: int) -> "Buffer":
        """Allocate `byte_count` bytes of device memory."""
        return Buffer(self, byte_count)

    def allocate_pinned(self, byte_count: int) -> NDArray[np.uint8]:
        """Allocate `byte_count` bytes of pinned host memory, mapped at the same GPU address."""
        flags = get_driver().CU_MEMHOSTALLOC_PORTABLE | get_driver().CU_MEMHOSTALLOC_DEVICEMAP
        with self.activate():
            address = int(call_driver("cuMemHostAlloc", byte_count, flags))
        memory = (ctypes.c_uint8 * byte_count).from_address(address)
        self.register_handle_finalizer(memory, "cuMemFreeHost", address)
        return np.ctypeslib.as_array(memory)


class Buffer:
    """An allocation of `size` bytes of device memory, at `address`."""

    def __init__(self, device: Device, size: int) -> None:
        with device.activate():
            self.address = int(call_driver("cuMemAlloc", size))
        device.register_handle_finalizer(self, "cuMemFree", self.address)


class Stream:
    """A non-blocking CUDA stream. Its device must be current for every call."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.handle = call_driver(
            "cuStreamCreate", get_driver().CUstream_flags.CU_STREAM_NON_BLOCKING.value
        )
        device.register_handle_finalizer(self, "cuStreamDestroy", self.handle)

    def synchronize(self) -> None:
        """Block until all submitted work has finished."""
        call_driver("cuStreamSynchronize", self.handle)

    def is_idle(self) -> bool:
        """Return True unless work is still pending. `synchronize` reports any error."""
        (status,) = get_driver().cuStreamQuery(self.handle)
        return bool(status != get_driver().CUresult.CUDA_ERROR_NOT_READY)

    def upload(self, destination: Buffer, array: NDArray[Any]) -> None:
        """Enqueue a copy of the contiguous `array` to `destination`."""
        call_driver(
            "cuMemcpyHtoDAsync", destination.address, array.ctypes.data, array.nbytes, self.handle
        )

    def download(self, array: NDArray[Any], source: Buffer) -> None:
        """Enqueue a copy from `source` into the contiguous `array`."""
        call_driver(
            "cuMemcpyDtoHAsync", array.ctypes.data, source.address, array.nbytes, self.handle
        )

    def capture(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        """Record `enqueue`'s work as a CUDA graph, and return a function that launches it."""
        enqueue()  # the first run may compile and allocate, which a capture forbids
        self.synchronize()
        handle, capture_mode = (
            self.handle,
            get_driver().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
        )
        # Garbage collection may free GPU memory, which invalidates this thread's capture.
        with _capture_lock, disable_gc():
            call_driver("cuStreamBeginCapture", handle, capture_mode)
            try:
                enqueue()
            finally:
                status, graph = get_driver().cuStreamEndCapture(handle)
        if status:
            raise _create_driver_error("cuStreamEndCapture", status)
        try:
            executable_graph = call_driver("cuGraphInstantiate", graph, 0)
        finally:
            call_driver("cuGraphDestroy", graph)

        def launch_graph() -> None:
            call_driver("cuGraphLaunch", executable_graph, handle)

        self._device.register_handle_finalizer(launch_graph, "cuGraphExecDestroy", executable_graph)
        return launch_graph
