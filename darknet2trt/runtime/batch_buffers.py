"""The kernels' buffers and launch configurations for one batch.

This module makes no CUDA call, so it can be tested with the kernels compiled for the host.
"""

import ctypes
from collections.abc import Mapping
from functools import lru_cache
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from darknet2trt.compiler.graph import INPUT_NAME
from darknet2trt.model.network import Signature
from darknet2trt.model.resize_transform import compute_resize_transform
from darknet2trt.model.results import Detections, Result, create_non_finite_error, rank_classes
from darknet2trt.options import ResizeMode
from darknet2trt.runtime.backend import Thresholds
from darknet2trt.runtime.image_view import ImageView, Layout
from darknet2trt.runtime.kernel_compiler import Launch
from darknet2trt.runtime.kernel_params import (
    DETECTION_DTYPE,
    WORD_BYTES,
    ImageParams,
    KernelParams,
    LayoutParams,
    PlaneAxis,
    PlaneParams,
    Span,
    round_up_buffer_size,
)

_INITIAL_CAPACITY = 1024
_BLOCK_SIZE = 256


class Allocation(Protocol):
    """Device memory at `address`, which is valid while this object is alive."""

    address: int


class Allocator(Protocol):
    """A source of memory: a `cuda.Device`, or host memory in tests."""

    def allocate(self, size: int) -> Allocation:
        """Allocate `size` bytes of device memory."""

    def allocate_pinned(self, size: int) -> NDArray[np.uint8]:
        """Allocate `size` bytes of host memory that kernels can access."""


class BatchBuffers:
    """The kernel parameters and buffers for up to `batch_size` frames."""

    def __init__(
        self,
        allocator: Allocator,
        signature: Signature,
        batch_size: int,
        tensor_addresses: Mapping[str, int],
    ) -> None:
        """`tensor_addresses` maps the engine's input and output names to device addresses."""
        self._signature = signature
        image_params_buffer = allocator.allocate_pinned(batch_size * ctypes.sizeof(ImageParams))
        image_params_buffer[:] = 0
        image_params = (ImageParams * batch_size).from_buffer(image_params_buffer.data)
        self._images = [_ImageBuffers(allocator, signature, params) for params in image_params]
        self._frame_count = 0
        self._device_images = allocator.allocate(image_params_buffer.nbytes)
        self.params = KernelParams(
            host_images=image_params_buffer.ctypes.data,
            images=self._device_images.address,
            input=tensor_addresses[INPUT_NAME],
            boxes=tensor_addresses.get("boxes"),
            scores=tensor_addresses["scores" if signature.is_detector else "output"],
            objectness=tensor_addresses.get("objectness"),
            batch_size=batch_size,
            channel_count=signature.channels,
            height=signature.height,
            width=signature.width,
            box_count=signature.boxes,
            class_count=signature.classes,
            has_padding=signature.fit is ResizeMode.LETTERBOX,
            uses_beta=signature.nms_beta is not None,
            pad_value=signature.pad_value,
            beta=signature.nms_beta or 0,
        )
        if signature.is_detector:
            self._candidate_counts = allocator.allocate(4 * batch_size * signature.classes)
            self.params.candidate_counts = self._candidate_counts.address
        else:
            output_buffer = allocator.allocate_pinned(4 * batch_size * signature.classes)
            self._host_output = output_buffer.view(np.float32).reshape(batch_size, -1)
            self.params.host_output = output_buffer.ctypes.data

    @property
    def preprocess_launches(self) -> list[Launch]:
        """The launches that fill the engine's input from the frames."""
        batch_size = self.params.batch_size
        pixel_block_count = _count_blocks(self.params.height * self.params.width)
        return [
            Launch("init_params", (1, batch_size, 1), _BLOCK_SIZE),
            Launch("upload_images", (64, 1, 1), _BLOCK_SIZE),
            Launch("preprocess_images", (pixel_block_count, batch_size, 1), _BLOCK_SIZE),
        ]

    @property
    def postprocess_launches(self) -> list[Launch]:
        """The launches that write results to the host from the engine's outputs."""
        batch_size, class_count = self.params.batch_size, self.params.class_count
        if not self._signature.is_detector:
            block_count = min(_count_blocks(class_count), 64)
            return [Launch("download_outputs", (block_count, batch_size, 1), _BLOCK_SIZE)]
        filter_block_count = min(_count_blocks(self.params.box_count * class_count), 1024)
        sort_block_count = min(_count_blocks(self.params.box_count), 8)
        return [
            Launch("filter_candidates", (filter_block_count, batch_size, 1), _BLOCK_SIZE),
            Launch("sort_candidates", (class_count, batch_size, sort_block_count), _BLOCK_SIZE),
            Launch("apply_nms", (class_count, batch_size, 1), 1024),
            Launch("download_detections", (class_count, batch_size, 1), _BLOCK_SIZE),
        ]

    def add_frame(self, frame: ImageView, thresholds: Thresholds) -> None:
        """Append `frame`, which is in pinned or GPU memory. The kernels read it at launch."""
        self._images[self._frame_count].set_frame(frame, thresholds)
        self._frame_count += 1

    def release_input(self) -> None:
        """Release the references to the frames. Call this after `preprocess_launches` has run."""
        for image_buffers in self._images[: self._frame_count]:
            image_buffers.release_input()

    def grow_buffers(self) -> bool:
        """Enlarge the buffers that overflowed in the last run. Return True to request a rerun."""
        overflow_flags = [
            image_buffers.grow_buffers() for image_buffers in self._images[: self._frame_count]
        ]
        return any(overflow_flags)

    def read_results(self) -> list[Result]:
        """Return one result per frame. The kernels must have finished."""
        if self._signature.is_detector:
            return [
                image_buffers.read_detections()
                for image_buffers in self._images[: self._frame_count]
            ]
        return [
            rank_classes(class_scores, self._signature)
            for class_scores in self._host_output[: self._frame_count]
        ]

    def clear(self) -> None:
        """Remove all frames, and keep the allocations."""
        for image_buffers in self._images[: self._frame_count]:
            image_buffers.release_input()
            image_buffers.params.is_active = False
        self._frame_count = 0


def _count_blocks(element_count: int) -> int:
    return -(-element_count // _BLOCK_SIZE)


@lru_cache(maxsize=256)
def _create_layout_params(
    layout: Layout, input_size: tuple[int, int], resize_mode: ResizeMode
) -> LayoutParams:
    transform = compute_resize_transform((layout.width, layout.height), input_size, resize_mode)
    x, y = (
        Span(axis.source, axis.resized, axis.offset, axis.step, axis.margin, axis.scale)
        for axis in (transform.x, transform.y)
    )
    return LayoutParams(
        planes=tuple(
            PlaneParams(
                plane.offset,
                PlaneAxis(plane.strides[0], plane.row_shift, plane.has_packed_rows),
                PlaneAxis(plane.strides[1], plane.column_shift, plane.has_packed_columns),
            )
            for plane in layout.planes
        ),
        channel_stride=layout.planes[0].strides[2],
        x=x,
        y=y,
        yuv=layout.yuv or (),
        is_yuv=layout.yuv is not None,
        has_alpha=layout.planes[0].shape[2] == 4,
    )


class _ImageBuffers:
    """The parameters and buffers of one image of the batch. The buffers grow on demand."""

    def __init__(self, allocator: Allocator, signature: Signature, params: ImageParams) -> None:
        self.params = params
        self._allocator = allocator
        self._signature = signature
        self._frame: ImageView | None = None
        self._layout: Layout | None = None
        self._counts = params.counts
        self._device_pixels_bytes = 0
        if signature.is_detector:
            self._set_capacity(_INITIAL_CAPACITY)

    def set_frame(self, frame: ImageView, thresholds: Thresholds) -> None:
        params, signature = self.params, self._signature
        self._frame = frame
        params.pixels = self._configure_upload(frame) if frame.is_pinned else frame.address
        if frame.layout is not self._layout:
            input_size = signature.width, signature.height
            params.layout = _create_layout_params(frame.layout, input_size, signature.fit)
            self._layout = frame.layout
        params.score_threshold, params.nms_threshold, params.is_agnostic = thresholds
        params.is_active = True

    def _configure_upload(self, frame: ImageView) -> int:
        """Set the upload range of `frame`, and return the device address of its first pixel."""
        start_offset, end_offset = frame.layout.offset_range
        start_address, end_address = frame.address + start_offset, frame.address + end_offset
        start_address -= start_address % WORD_BYTES
        word_count = -((start_address - end_address) // WORD_BYTES)
        if self._device_pixels_bytes < word_count * WORD_BYTES:
            size_bytes = round_up_buffer_size(word_count * WORD_BYTES)
            self._device_pixels, self._device_pixels_bytes = (
                self._allocator.allocate(size_bytes),
                size_bytes,
            )
        params = self.params
        params.upload_source, params.upload_destination = start_address, self._device_pixels.address
        params.upload_word_count = word_count
        return self._device_pixels.address + frame.address - start_address

    def release_input(self) -> None:
        self.params.pixels, self.params.upload_word_count, self._frame = None, 0, None

    def grow_buffers(self) -> bool:
        counts = self._counts
        required_capacity = max(counts.detection_count, counts.max_candidate_count)
        if required_capacity <= self.params.capacity or counts.has_non_finite:
            return False
        self._set_capacity(round_up_buffer_size(required_capacity))
        return True

    def _set_capacity(self, capacity: int) -> None:
        entry_count = self._signature.classes * min(capacity, self._signature.boxes)
        self._candidates = self._allocator.allocate(8 * entry_count)
        self._sorted_candidates = self._allocator.allocate(8 * entry_count)
        detection_bytes = capacity * DETECTION_DTYPE.itemsize
        detections = self._allocator.allocate_pinned(detection_bytes).view(DETECTION_DTYPE)
        self._columns = detections["box"], detections["score"], detections["class_id"]
        params = self.params
        params.candidates = self._candidates.address
        params.sorted_candidates = self._sorted_candidates.address
        params.detections, params.capacity = detections.ctypes.data, capacity

    def read_detections(self) -> Detections:
        if self._counts.has_non_finite:
            raise create_non_finite_error()
        rows = slice(self._counts.detection_count)
        boxes, scores, class_ids = self._columns
        return Detections(boxes[rows].copy(), scores[rows].copy(), class_ids[rows].copy())
