"""YUV images, which the preprocessing kernel converts to RGB."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet2trt.media.raw_memory import wrap_memory

_BT_601 = (0.299, 0.114)
LUMA_WEIGHTS = {1: (0.2126, 0.0722), 2: _BT_601, 5: _BT_601, 6: _BT_601, 9: (0.2627, 0.0593)}
"""Kr and Kb by `AVColorSpace`. FFmpeg converts 2, which means unspecified, as BT.601."""
_COEFFICIENT_SCALE = 2**13
"""FFmpeg's fixed-point scale. Rounding to it reproduces the levels of FFmpeg's conversion."""


class YuvConversion(NamedTuple):
    """The parameters of a conversion from YUV to RGB.

    With u and v centered on 0, red is `(y - luma_offset) * luma_gain + red_v * v`, and so on.
    """

    luma_offset: float
    luma_gain: float
    red_v: float
    green_u: float
    green_v: float
    blue_u: float
    rounds_down: bool
    """Whether each product is rounded down, as FFmpeg does for subsampled chroma."""


@cache
def _create_conversion(colorspace: int, is_full_range: bool, is_subsampled: bool) -> YuvConversion:
    red_weight, blue_weight = LUMA_WEIGHTS[colorspace]
    luma_offset, luma_gain, chroma_gain = (0, 1, 1) if is_full_range else (16, 255 / 219, 255 / 224)
    red_v, blue_u = 2 * (1 - red_weight) * chroma_gain, 2 * (1 - blue_weight) * chroma_gain
    green_weight = 1 - red_weight - blue_weight
    green_u, green_v = -blue_u * blue_weight / green_weight, -red_v * red_weight / green_weight
    luma_gain, red_v, green_u, green_v, blue_u = (
        round(gain * _COEFFICIENT_SCALE) / _COEFFICIENT_SCALE
        for gain in (luma_gain, red_v, green_u, green_v, blue_u)
    )
    return YuvConversion(luma_offset, luma_gain, red_v, green_u, green_v, blue_u, is_subsampled)


class YuvPlane(NamedTuple):
    """The Y, U or V samples of an image. Strides are in bytes."""

    address: int
    height: int
    width: int
    row_stride: int
    pixel_stride: int = 1

    def transpose(self) -> "YuvPlane":
        return YuvPlane(self.address, self.width, self.height, self.pixel_stride, self.row_stride)

    def flip(self, row_step: int, column_step: int) -> "YuvPlane":
        """Return the view `[::row_step, ::column_step]`. Each step is 1 or -1."""
        address, height, width, row_stride, pixel_stride = self
        address += (height - 1) * row_stride if row_step < 0 else 0
        address += (width - 1) * pixel_stride if column_step < 0 else 0
        return YuvPlane(address, height, width, row_stride * row_step, pixel_stride * column_step)


@dataclass(frozen=True)
class YuvImage:
    """An 8-bit YUV image, whose chroma planes may have half the width or height.

    The memory is not modified after the work already queued on CUDA's default stream completes.
    """

    owner: object
    """The object that owns the memory. This reference prevents it from being freed."""
    planes: tuple[YuvPlane, ...]
    colorspace: int
    """A key of `LUMA_WEIGHTS`."""
    is_full_range: bool
    device_index: int | None = None
    """The index of the GPU that holds the planes, or None for host memory."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.planes[0].height, self.planes[0].width, 3

    @property
    def nbytes(self) -> int:
        return sum(plane.height * plane.width for plane in self.planes)

    @property
    def conversion(self) -> YuvConversion:
        luma, chroma, _ = self.planes
        is_subsampled = (chroma.height, chroma.width) != (luma.height, luma.width)
        return _create_conversion(self.colorspace, self.is_full_range, is_subsampled)

    def get_arrays(self) -> list[NDArray[np.uint8]]:
        """Return a view of each plane, which must be in host memory."""
        return [
            wrap_memory(self.owner, address, (height, width), (row_stride, pixel_stride))
            for address, height, width, row_stride, pixel_stride in self.planes
        ]
