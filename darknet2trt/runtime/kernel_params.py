"""ctypes mirrors of the structures in kernels/params.cuh, which documents their fields."""

from ctypes import Structure, c_bool, c_float, c_int, c_longlong, c_void_p
from typing import Any

import numpy as np

WORD_BYTES = 16

DETECTION_DTYPE = np.dtype([("box", "4f4"), ("class_id", "i8"), ("score", "f4"), ("padding", "f4")])


def round_up_buffer_size(size: int) -> int:
    """Return the next power of two, so that buffers hold whole words and rarely grow."""
    return 1 << (max(size, WORD_BYTES) - 1).bit_length()


def _declare_fields(field_type: Any, field_names: str) -> list[tuple[str, Any]]:
    return [(name, field_type) for name in field_names.split()]


class Span(Structure):
    """The mapping of one image axis to the network input."""

    _fields_ = (
        *_declare_fields(c_int, "source resized offset"),
        *_declare_fields(c_float, "step margin zoom"),
    )


class DetectionCounts(Structure):
    """The result counts of one image."""

    _fields_ = _declare_fields(c_int, "detection_count max_candidate_count has_non_finite padding")


class YuvConversion(Structure):
    """The parameters of the YUV to RGB conversion."""

    _fields_ = (
        *_declare_fields(c_float, "luma_offset luma_gain red_v green_u green_v blue_u"),
        ("rounds_down", c_bool),
    )


class PlaneAxis(Structure):
    """How the rows or the columns of a plane are stored."""

    _fields_ = (("stride", c_longlong), ("shift", c_int), ("is_packed", c_bool))


class PlaneParams(Structure):
    """The mirror of `Plane`."""

    _fields_ = (("offset", c_longlong), *_declare_fields(PlaneAxis, "y x"))


class LayoutParams(Structure):
    """How an image is stored, and how it maps to the network input."""

    _fields_ = (
        ("planes", PlaneParams * 3),
        ("channel_stride", c_longlong),
        *_declare_fields(Span, "x y"),
        ("yuv", YuvConversion),
        *_declare_fields(c_bool, "is_yuv has_alpha"),
    )


class ImageParams(Structure):
    """The parameters of one image, which change between launches."""

    _fields_ = (
        *_declare_fields(c_void_p, "upload_source upload_destination"),
        ("upload_word_count", c_longlong),
        ("pixels", c_void_p),
        ("layout", LayoutParams),
        *_declare_fields(c_bool, "is_active is_agnostic"),
        *_declare_fields(c_float, "score_threshold nms_threshold"),
        ("capacity", c_int),
        *_declare_fields(c_void_p, "candidates sorted_candidates detections"),
        ("padding", c_longlong),  # aligns `counts` to 16 bytes
        ("counts", DetectionCounts),
    )


class KernelParams(Structure):
    """The parameters that are constant between launches: every kernel's only argument."""

    _fields_ = (
        *_declare_fields(c_void_p, "host_images images input boxes scores objectness"),
        *_declare_fields(c_void_p, "candidate_counts host_output"),
        *_declare_fields(c_int, "batch_size channel_count height width box_count class_count"),
        *_declare_fields(c_int, "has_padding uses_beta"),
        *_declare_fields(c_float, "pad_value beta"),
    )
