"""Stages host images: copies the rows that the resize reads to pinned memory, for the GPU."""

import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet2trt.media.raw_memory import get_memory_owner, wrap_memory
from darknet2trt.model.network import Signature
from darknet2trt.runtime.image_view import ImageView, Layout, Plane, get_offset_range
from darknet2trt.runtime.kernel_params import WORD_BYTES, round_up_buffer_size
from darknet2trt.runtime.parallel_copy import RowCopy

Bytes = NDArray[np.uint8]

_MAX_SPAN_RATIO = 1.5
"""Up to this ratio of spanned to used bytes, copying the gaps too is faster than a gather."""


class PinnedFrames:
    """Tracks the pinned buffers given to callers, which need no staging."""

    def __init__(self, allocate_pinned: Callable[[int], Bytes]) -> None:
        self._allocate_pinned = allocate_pinned
        self._buffers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def allocate(self, shape: tuple[int, ...]) -> Bytes:
        """Return an uninitialized pinned array of `shape`."""
        size_bytes = prod(shape)
        buffer = self._allocate_pinned(size_bytes + WORD_BYTES)  # uploads copy whole words
        self._buffers[id(buffer)] = buffer
        return buffer[:size_bytes].reshape(shape)

    def __contains__(self, image: object) -> bool:
        # NumPy sets the `base` of every derived view to the array that owns the memory.
        return isinstance(image, np.ndarray) and id(image.base) in self._buffers


class Stager:
    """Stages images for the network `signature`, and reuses its buffers. Thread-safe."""

    def __init__(self, allocate_pinned: Callable[[int], Bytes], signature: Signature) -> None:
        self._allocate_pinned = allocate_pinned
        self._signature = signature
        self._get_plan = lru_cache(maxsize=256)(partial(_create_plan, signature))
        self._idle_buffers: dict[int, list[tuple[Bytes, int]]] = defaultdict(list)

    def stage(self, frame: ImageView) -> tuple[ImageView, list[RowCopy]]:
        """Return a view of a pinned buffer, and the copies that fill it from the host `frame`."""
        layout, regions = self._get_plan(frame.layout)
        lease = self._lease_buffer(layout.offset_range[1])
        copies = [
            RowCopy(
                wrap_memory(lease, lease.address + region.staged_offset, region.staged_shape),
                region.source.create_array(frame),
                region.row_indices,
            )
            for region in regions
        ]
        return ImageView(lease, lease.address, layout, is_pinned=True, is_immutable=True), copies

    def allocate_image(self, height: int, width: int) -> Bytes:
        """Return an uninitialized RGB array, which is pinned if the resize reads most of its rows.

        Otherwise staging is better than uploading every row.
        """
        shape = height, width, 3
        resized_height = self._signature.get_resize_transform(width, height).y.resized
        if height > 4 * min(resized_height, self._signature.height):
            return np.empty(shape, np.uint8)
        lease = self._lease_buffer(prod(shape))
        return wrap_memory(lease, lease.address, shape)

    def _lease_buffer(self, size_bytes: int) -> "_BufferLease":
        size_bytes = round_up_buffer_size(size_bytes)
        idle_buffers = self._idle_buffers[size_bytes]
        try:
            return _BufferLease(*idle_buffers.pop(), idle_buffers)
        except IndexError:
            buffer = self._allocate_pinned(size_bytes)
            return _BufferLease(buffer, buffer.ctypes.data, idle_buffers)


def is_staging_buffer(image: object) -> bool:
    """Return True if `image` is a pinned array from `Stager.allocate_image`, or a view of one."""
    return isinstance(image, np.ndarray) and isinstance(get_memory_owner(image), _BufferLease)


class _BufferLease:
    """Returns `buffer` to `idle_buffers` when the last view of it is released."""

    def __init__(self, buffer: Bytes, address: int, idle_buffers: list[tuple[Bytes, int]]) -> None:
        self.buffer, self.address, self._idle_buffers = buffer, address, idle_buffers

    def __del__(self) -> None:
        self._idle_buffers.append((self.buffer, self.address))


class _StridedRange(NamedTuple):
    """An array of bytes at `offset` from an image's address."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def create_array(self, frame: ImageView) -> Bytes:
        return wrap_memory(frame.owner, frame.address + self.offset, self.shape, self.strides)


class _Region(NamedTuple):
    """The rows `row_indices` (or all rows) of `source`, and their dense copy in the buffer."""

    source: _StridedRange
    row_indices: NDArray[np.intp] | None
    staged_offset: int
    staged_shape: tuple[int, ...]


def _create_plan(signature: Signature, layout: Layout) -> tuple[Layout, Sequence[_Region]]:
    """Return the layout of the staged copy of an image, and the region to copy for each plane."""
    transform = signature.get_resize_transform(layout.width, layout.height)
    planes, regions, size_bytes = [], [], 0
    for plane in layout.planes:
        if 0 < abs(plane.strides[0]) < abs(plane.strides[1]):  # such as a photo rotated by EXIF
            staged_plane, region = _plan_plane(
                plane.transpose(), transform.sampled_columns, size_bytes
            )
            staged_plane = staged_plane.transpose()
        else:
            staged_plane, region = _plan_plane(plane, transform.sampled_rows, size_bytes)
        planes.append(staged_plane)
        regions.append(region)
        size_bytes += prod(region.staged_shape)
    return layout._replace(planes=tuple(planes), offset_range=(0, size_bytes)), regions


def _plan_plane(
    plane: Plane, sampled_rows: NDArray[np.intp], staged_offset: int
) -> tuple[Plane, _Region]:
    row_count, row_shape = plane.shape[0], plane.shape[1:]
    row_stride, strides_in_row = plane.strides[0], plane.strides[1:]
    row_indices = sampled_rows >> plane.row_shift if len(sampled_rows) < row_count else None
    row_start, row_end = get_offset_range(row_shape, strides_in_row)
    start, end = get_offset_range(plane.shape, plane.strides)
    if row_end - row_start <= _MAX_SPAN_RATIO * prod(row_shape):  # row-major, as is usual
        row_bytes = row_end - row_start
        source = _StridedRange(plane.offset + row_start, (row_count, row_bytes), (row_stride, 1))
        first_pixel_offset, staged_strides = -row_start, (row_bytes, *strides_in_row)
    elif end - start <= _MAX_SPAN_RATIO * prod(plane.shape):  # planar
        source, row_indices = _StridedRange(plane.offset + start, (end - start,), (1,)), None
        first_pixel_offset, staged_strides = -start, plane.strides
    else:
        source = _StridedRange(plane.offset, plane.shape, plane.strides)
        channel_count = row_shape[1]
        first_pixel_offset = 0
        staged_strides = (prod(row_shape), channel_count, 1 if channel_count > 1 else 0)
    staged_shape = source.shape if row_indices is None else (len(row_indices), *source.shape[1:])
    staged_plane = plane._replace(
        offset=staged_offset + first_pixel_offset,
        strides=staged_strides,
        has_packed_rows=row_indices is not None,
    )
    return staged_plane, _Region(source, row_indices, staged_offset, staged_shape)
