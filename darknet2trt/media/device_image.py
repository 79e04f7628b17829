"""Descriptors of decoded images in GPU memory."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol


class CudaDevice(Protocol):
    """The interface that a decoder requires of the GPU that runs the engine."""

    index: int

    def activate(self) -> AbstractContextManager[None]: ...


@dataclass(frozen=True)
class DeviceImage:
    """An interleaved RGB image in GPU memory.

    The memory is not modified after the work already queued on CUDA's default stream completes.
    """

    owner: object
    """The object that owns the memory. This reference prevents it from being freed."""
    device_index: int
    address: int
    height: int
    width: int
    row_stride: int

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, 3

    @property
    def nbytes(self) -> int:
        return self.height * self.row_stride
