"""Converts between PyAV's planar YUV frames in host memory and `YuvImage`."""

import av
import numpy as np
from av.video.frame import PictureType
from av.video.reformatter import ColorRange
from numpy.typing import NDArray

from darknet2trt.media.yuv_image import LUMA_WEIGHTS, YuvImage, YuvPlane

# For these formats at even sizes, the preprocessing kernel reproduces FFmpeg's conversion to RGB.
_FORMATS = ("yuv420p", "yuv422p", "yuv444p", "yuvj420p", "yuvj422p", "yuvj444p")


def wrap_planar_frame(frame: av.VideoFrame) -> YuvImage | None:
    """Return a YuvImage that references the memory of `frame`, or None if it is unsupported."""
    format_name = frame.format.name
    has_odd_size = frame.width % 2 or frame.height % 2
    if format_name not in _FORMATS or frame.colorspace not in LUMA_WEIGHTS or has_odd_size:
        return None
    is_full_range = frame.color_range == ColorRange.JPEG or format_name.startswith("yuvj")
    return YuvImage(frame, _get_planes(frame), frame.colorspace, is_full_range)


def _get_planes(frame: av.VideoFrame) -> tuple[YuvPlane, ...]:
    return tuple(
        YuvPlane(plane.buffer_ptr, plane.height, plane.width, plane.line_size)
        for plane in frame.planes
    )


def convert_to_writable_frame(image: YuvImage) -> av.VideoFrame:
    """Return a frame of the host `image`, to draw on and encode. This invalidates `image`."""
    frame = image.owner
    is_top_down = all(plane.row_stride > 0 for plane in image.planes)
    if isinstance(frame, av.VideoFrame) and is_top_down and image.planes == _get_planes(frame):
        frame.make_writable()  # copies only if the decoder still references the pixels
        frame.pict_type = PictureType.NONE  # otherwise x264 repeats the source's frame types
    else:
        frame = _copy_to_frame(image)
    frame.color_range = ColorRange.JPEG if image.is_full_range else ColorRange.MPEG
    return frame


def _copy_to_frame(image: YuvImage) -> av.VideoFrame:
    luma, chroma, _ = image.planes
    format_name = {
        (True, True): "yuv420p",
        (True, False): "yuv422p",
        (False, True): "yuv440p",
        (False, False): "yuv444p",
    }[chroma.width < luma.width, chroma.height < luma.height]
    frame = av.VideoFrame(luma.width, luma.height, format_name)
    frame.colorspace = image.colorspace
    for destination, source in zip(get_plane_arrays(frame), image.get_arrays(), strict=True):
        destination[:] = source
    return frame


def get_plane_arrays(frame: av.VideoFrame) -> list[NDArray[np.uint8]]:
    """Return a writable view of each 8-bit plane of `frame`."""
    return [
        np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width]
        for plane in frame.planes
    ]
