"""Describes a host or GPU image by its address and strides, so that views need no copy."""

import ctypes
from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from darknet2trt.engine import cuda
from darknet2trt.errors import InputError
from darknet2trt.limits import check_pixel_count
from darknet2trt.media.device_image import DeviceImage
from darknet2trt.media.yuv_image import YuvConversion, YuvImage, YuvPlane

_DLPACK_GPU_DEVICE_TYPES = (2, 13)  # CUDA, and CUDA managed
_DLPACK_TYPE_NAMES = {0: "int", 1: "uint", 3: "handle", 4: "bfloat", 5: "complex", 6: "bool"}
"""Type names by `DLDataTypeCode`. Every other code is a floating-point type."""

# A private prototype, since other libraries set the types of the shared one in `pythonapi`.
_get_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    """dlpack.h's `DLTensor`.

    cuda.core can read one too, but cannot be imported with the older cuda-bindings that
    PyTorch accepts or pins.
    """

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class Plane(NamedTuple):
    """An array of rows, columns and channels, at `offset` bytes from the image's address."""

    shape: tuple[int, int, int]
    strides: tuple[int, int, int]
    """In bytes. A plane with one channel has a channel stride of 0."""
    offset: int = 0
    row_shift: int = 0
    column_shift: int = 0
    """Each shift is 1 if the plane is subsampled by two along that axis, and otherwise 0."""
    has_packed_rows: bool = False
    has_packed_columns: bool = False
    """A packed axis stores only what the resize reads: a pair for each resized row or column."""

    def transpose(self) -> "Plane":
        """Return the same memory, with its rows and columns exchanged."""
        (height, width, channel_count), (y_stride, x_stride, channel_stride) = self[:2]
        return Plane(
            (width, height, channel_count),
            (x_stride, y_stride, channel_stride),
            self.offset,
            self.column_shift,
            self.row_shift,
            self.has_packed_columns,
            self.has_packed_rows,
        )


class Layout(NamedTuple):
    """The arrangement of a uint8 image in memory. It is hashable, to cache what depends on it."""

    height: int
    width: int
    planes: tuple[Plane, ...]
    """One gray, RGB or RGBA plane or, if `yuv` is set, the Y, U and V planes."""
    offset_range: tuple[int, int]
    """The half-open range of bytes that the pixels span, relative to the image's address."""
    yuv: YuvConversion | None = None


class ImageView(NamedTuple):
    """One image in host or GPU memory."""

    owner: Any
    """Keeps the memory alive. For a view of a NumPy array, this is the array."""
    address: int
    layout: Layout
    device_index: int | None = None
    """The index of the GPU that holds the pixels, or None for host memory."""
    is_pinned: bool = False
    is_immutable: bool = False
    """Whether the pixels never change, so that they can be read later without a copy."""

    @property
    def is_pageable(self) -> bool:
        """Whether the pixels are in host memory that a GPU cannot read."""
        return self.device_index is None and not self.is_pinned


def get_offset_range(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, int]:
    """Return the half-open range of bytes that an array spans, relative to its first element."""
    extents = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    return sum(min(extent, 0) for extent in extents), sum(max(extent, 0) for extent in extents) + 1


def create_host_view(image: Any, *, is_pinned: bool = False) -> ImageView:
    """Return a view of the NumPy array `image`. Raises InputError if it is not an image."""
    if not isinstance(image, np.ndarray):
        raise InputError(
            f"image must be an array, a path or a Pillow image, got {type(image).__name__}",
            "pass a uint8 NumPy or GPU array in RGB order; "
            "darknet2trt.read_image decodes bytes and file objects",
        )
    layout = _get_array_layout(image.shape, image.strides, image.dtype)
    return ImageView(image, image.ctypes.data, layout, None, is_pinned)


def create_device_image_view(image: DeviceImage) -> ImageView:
    """Return a view of a GPU decoder's RGB output."""
    layout = _get_array_layout(image.shape, (image.row_stride, 3, 1), "uint8")
    return ImageView(image, image.address, layout, image.device_index, is_immutable=True)


def create_yuv_view(image: YuvImage) -> ImageView:
    """Return a view of a video decoder's output."""
    luma = image.planes[0]
    planes = tuple(
        Plane(
            shape=(plane.height, _get_padded_width(plane), 1),
            strides=(plane.row_stride, plane.pixel_stride, 0),
            offset=plane.address - luma.address,
            row_shift=int(plane.height < luma.height),
            column_shift=int(plane.width < luma.width),
        )
        for plane in image.planes
    )
    # The planes may be separate allocations, so no range covers them before they are staged.
    layout = Layout(luma.height, luma.width, planes, (0, 0), image.conversion)
    return ImageView(image, luma.address, layout, image.device_index, is_immutable=True)


def _get_padded_width(plane: YuvPlane) -> int:
    """With its padding, an upright plane is contiguous, so its rows are copied faster."""
    return max(plane.row_stride, plane.width) if plane.pixel_stride == 1 else plane.width


def is_on_gpu(image: Any) -> bool:
    """Return True if `image` exposes CUDA memory through DLPack or the CUDA array interface."""
    if hasattr(image, "__dlpack_device__"):
        return image.__dlpack_device__()[0] in _DLPACK_GPU_DEVICE_TYPES
    return hasattr(image, "__cuda_array_interface__")


def create_gpu_view(image: Any) -> ImageView:
    """Return a view of the GPU array `image`.

    A CUDA context must be current, to synchronize the stream that the array may declare.
    """
    return _read_dlpack(image) if hasattr(image, "__dlpack__") else _read_cuda_interface(image)


def _read_dlpack(image: Any) -> ImageView:
    try:
        # The producer orders its work before the default stream, which the request synchronizes.
        capsule = image.__dlpack__(stream=cuda.LEGACY_STREAM)
    except BufferError as error:
        raise InputError(
            f"the GPU array cannot be exported through DLPack: {error}",
            "pass a dense uint8 array that is on the Detector's GPU",
        ) from None
    tensor = _DLTensor.from_address(_get_capsule_pointer(capsule, b"dltensor"))
    shape = tuple(tensor.shape[: tensor.ndim])
    dtype = f"{_DLPACK_TYPE_NAMES.get(tensor.type_code, 'float')}{tensor.bits}"
    strides = tensor.strides[: tensor.ndim] if tensor.strides else _compute_dense_strides(shape)
    layout = _get_array_layout(
        shape, tuple(strides), dtype if tensor.lanes == 1 else f"{dtype}x{tensor.lanes}"
    )
    # The capsule is left unconsumed, so its destructor releases the producer's memory.
    return ImageView(capsule, tensor.data + tensor.byte_offset, layout, tensor.device_id)


def _read_cuda_interface(image: Any) -> ImageView:
    interface = image.__cuda_array_interface__
    shape, address = tuple(interface["shape"]), interface["data"][0]
    strides = interface.get("strides") or _compute_dense_strides(shape)
    layout = _get_array_layout(shape, tuple(strides), np.dtype(interface["typestr"]))
    if stream := interface.get("stream"):
        cuda.call_driver("cuStreamSynchronize", stream)
    attribute = cuda.get_driver().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    device_index = int(cuda.call_driver("cuPointerGetAttribute", attribute, address))
    return ImageView(image, address, layout, device_index)


def _compute_dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


@lru_cache(maxsize=256)
def _get_array_layout(shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> Layout:
    _validate_array(shape, dtype)
    channel_count, channel_stride = (shape[2], strides[2]) if shape[2:] > (1,) else (1, 0)
    plane = Plane((shape[0], shape[1], channel_count), (strides[0], strides[1], channel_stride))
    return Layout(shape[0], shape[1], (plane,), get_offset_range(plane.shape, plane.strides))


def _validate_array(shape: tuple[int, ...], dtype: Any) -> None:
    if dtype != "uint8":
        raise InputError(
            f"image dtype must be uint8, got {dtype}",
            "convert it to uint8 values from 0 to 255; the Detector does the scaling",
        )
    layout_hint = "pass one image: (height, width, 3) in RGB order, or (height, width) for gray"
    if len(shape) not in (2, 3):
        raise InputError(f"image must have 2 or 3 dimensions, got shape {shape}", layout_hint)
    if shape[2:] not in ((), (1,), (3,), (4,)):
        raise InputError(f"image must have 1, 3 or 4 channels, got shape {shape}", layout_hint)
    if 0 in shape:
        raise InputError(f"image must not be empty, got shape {shape}", layout_hint)
    check_pixel_count(shape[1], shape[0], "the image")
