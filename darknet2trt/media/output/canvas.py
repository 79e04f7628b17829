"""Draws boxes and labels in RGB colors, on an RGB image or on YUV planes."""

from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

from darknet2trt.media.output.text_rendering import Color, render_label
from darknet2trt.media.yuv_image import YuvConversion
from darknet2trt.model.image import Image

Box = tuple[int, int, int, int]
"""Left, top, right and bottom, in integer pixels."""


class RgbCanvas:
    """Draws on `image` in place."""

    def __init__(self, image: Image) -> None:
        self._image = image
        self.height, self.width = image.shape[:2]

    def fill_boxes(self, boxes: Sequence[Box], color: Color) -> None:
        for left, top, right, bottom in boxes:
            self._image[top:bottom, left:right] = color

    def draw_label(self, box: Box, words: Sequence[str], font_size: int, color: Color) -> None:
        """Draw `words` on `color` in `box`, which has the size from `measure_label_size`."""
        _copy_words(self._image, box, [render_label(word, font_size, color) for word in words])


class YuvCanvas:
    """An `RgbCanvas` for Y, U and V `planes`, which saves converting a frame to RGB and back."""

    def __init__(self, planes: Sequence[NDArray[np.uint8]], conversion: YuvConversion) -> None:
        self._luma, self._u_plane, self._v_plane = planes
        self.height, self.width = self._luma.shape
        self._row_step = self.height // self._u_plane.shape[0]
        self._column_step = self.width // self._u_plane.shape[1]
        self._conversion = conversion

    def fill_boxes(self, boxes: Sequence[Box], color: Color) -> None:
        luma_level, u_level, v_level = _convert_color(color, self._conversion)
        row_step, column_step = self._row_step, self._column_step
        for left, top, right, bottom in boxes:
            self._luma[top:bottom, left:right] = luma_level
            rows = slice(top // row_step, -(-bottom // row_step))
            columns = slice(left // column_step, -(-right // column_step))
            self._u_plane[rows, columns], self._v_plane[rows, columns] = u_level, v_level

    def draw_label(self, box: Box, words: Sequence[str], font_size: int, color: Color) -> None:
        """The text differs from its background only in luma."""
        self.fill_boxes([box], color)
        word_images = [_render_luma(word, font_size, color, self._conversion) for word in words]
        _copy_words(self._luma, box, word_images)


Canvas = RgbCanvas | YuvCanvas


def _copy_words(image: Image, box: Box, word_images: Sequence[Image]) -> None:
    left, top, right, bottom = box
    np.concatenate(word_images, axis=1, out=image[top:bottom, left:right])


@lru_cache(maxsize=1024)
def _render_luma(word: str, font_size: int, color: Color, conversion: YuvConversion) -> Image:
    levels = render_label(word, font_size, color) @ _invert_conversion(conversion)[:, 0]
    return np.array(levels + (conversion.luma_offset + 0.5), np.uint8)


@cache
def _invert_conversion(conversion: YuvConversion) -> NDArray[np.float32]:
    """Return the matrix that maps a row of R, G and B to Y, U and V without their offsets."""
    _, luma_gain, red_v, green_u, green_v, blue_u, _ = conversion
    yuv_to_rgb = np.array([[luma_gain] * 3, [0, green_u, blue_u], [red_v, green_v, 0]])
    return np.linalg.inv(yuv_to_rgb).astype(np.float32)


@lru_cache(maxsize=4096)
def _convert_color(color: Color, conversion: YuvConversion) -> tuple[int, ...]:
    levels = color @ _invert_conversion(conversion) + (conversion.luma_offset, 128, 128)
    return tuple(round(level) for level in levels.clip(0, 255))
