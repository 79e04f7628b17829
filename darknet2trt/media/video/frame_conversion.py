"""Converts decoded video frames to RGB images, as a video player would display them."""

import struct
from dataclasses import replace
from fractions import Fraction

import av
import numpy as np
from av.sidedata.sidedata import Type
from av.video.reformatter import ColorPrimaries, ColorTrc, VideoReformatter

from darknet2trt.errors import InputError
from darknet2trt.limits import check_pixel_count
from darknet2trt.media.video.nv12 import wrap_nv12_frame
from darknet2trt.media.video.planar_yuv import wrap_planar_frame
from darknet2trt.media.yuv_image import YuvImage
from darknet2trt.model.image import Image

_HDR_TRANSFER_FUNCTIONS = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
_FORMATS_WITH_CODEC_ASPECT = ("mpegts", "mpeg", "mpegvideo", "h264", "hevc", "hls", "rtsp")


class FrameConverter:
    """Converts one video's frames to RGB with square pixels, and applies its display matrix."""

    def __init__(
        self, first_frame: av.VideoFrame, stream: av.VideoStream, display_name: str
    ) -> None:
        self._codec = stream.codec_context
        self._aspect_may_change = stream.container.format.name in _FORMATS_WITH_CODEC_ASPECT
        aspect_ratio = stream.sample_aspect_ratio or self._codec.sample_aspect_ratio
        self._pixel_aspect = aspect_ratio or Fraction(1)
        self._display_name = display_name
        self._reformatter = VideoReformatter()
        # A point (x, y) is shown at (a x + c y, b x + d y).
        a, b, c, d = 1, 0, 0, 1
        if (display_matrix := first_frame.side_data.get(Type.DISPLAYMATRIX)) is not None:
            a, b, _, c, d = struct.unpack_from("5i", bytes(display_matrix))
        self._swaps_axes = abs(b) + abs(c) > abs(a) + abs(d)
        x_scale, y_scale = (c, b) if self._swaps_axes else (a, d)
        self._column_step = -1 if x_scale < 0 else 1
        self._row_step = -1 if y_scale < 0 else 1
        self._is_upright = not self._swaps_axes and self._row_step == self._column_step == 1

    def convert_frame(self, frame: av.VideoFrame, *, allows_yuv: bool = False) -> Image | YuvImage:
        """Return `frame` as an RGB array, or as a YuvImage if the GPU can convert it.

        A frame in host memory becomes a YuvImage only if `allows_yuv`.
        """
        self._update_pixel_aspect(frame)
        width = frame.width
        if self._pixel_aspect != 1:
            width = max(1, round(width * self._pixel_aspect))
        check_pixel_count(width, frame.height, self._display_name)
        if width == frame.width and not _is_hdr(frame):
            if self._is_upright and (device_image := wrap_nv12_frame(frame)):
                return device_image
            if allows_yuv and (host_image := wrap_planar_frame(frame)):
                return host_image if self._is_upright else self._orient_planes(host_image)
        rgb_image = self._convert_to_rgb(frame, width).to_ndarray()
        if self._swaps_axes:
            rgb_image = rgb_image.swapaxes(0, 1)
        return np.ascontiguousarray(rgb_image[:: self._row_step, :: self._column_step], np.uint8)

    def _orient_planes(self, image: YuvImage) -> YuvImage:
        planes = [plane.transpose() if self._swaps_axes else plane for plane in image.planes]
        return replace(
            image, planes=tuple(plane.flip(self._row_step, self._column_step) for plane in planes)
        )

    def _update_pixel_aspect(self, frame: av.VideoFrame) -> None:
        """Track changes in the pixel aspect ratio, such as between broadcast programs.

        PyAV exposes only the decoder's ratio, which may belong to a later frame.
        """
        matches_codec_size = (frame.width, frame.height) == (self._codec.width, self._codec.height)
        if self._aspect_may_change and matches_codec_size:
            self._pixel_aspect = self._codec.sample_aspect_ratio or self._pixel_aspect

    def _convert_to_rgb(self, frame: av.VideoFrame, width: int) -> av.VideoFrame:
        # Without tone mapping, HDR frames have low contrast and saturation.
        is_hdr = _is_hdr(frame)
        try:
            return self._reformatter.reformat(
                frame,
                width=width,
                format="rgb24",
                dst_color_trc=ColorTrc.BT709 if is_hdr else None,
                dst_color_primaries=ColorPrimaries.BT709 if is_hdr else None,
            )
        except MemoryError:
            raise
        except av.FFmpegError as error:
            cause = f"cannot convert the colors of {self._display_name}: {error.strerror}"
            raise InputError(cause, "convert it to 8-bit BT.709 H.264") from None


def _is_hdr(frame: av.VideoFrame) -> bool:
    return (
        frame.color_trc in _HDR_TRANSFER_FUNCTIONS
        and frame.color_primaries == ColorPrimaries.BT2020
    )
