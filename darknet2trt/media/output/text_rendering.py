"""Renders label text as images, cached because video frames repeat the same labels."""

import unicodedata
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import PIL.Image
from PIL import ImageDraw, ImageFont

from darknet2trt.model.image import Image

Color = tuple[int, int, int]

_REFERENCE_FONT_SIZE = 32
_NONCHARACTER = "\uffff"


@lru_cache(maxsize=4096)
def can_render_text(text: str) -> bool:
    """Return True if the font has a glyph for each character and supports the text direction."""
    font = _load_font(_REFERENCE_FONT_SIZE)
    is_right_to_left = any(unicodedata.bidirectional(char) in ("R", "AL") for char in text)
    if is_right_to_left and font.layout_engine != ImageFont.Layout.RAQM:
        return False
    missing_glyph = bytes(font.getmask(_NONCHARACTER))
    return text.isprintable() and all(bytes(font.getmask(char)) != missing_glyph for char in text)


@lru_cache(maxsize=4096)
def measure_relative_width(word: str) -> float:
    """Return the approximate width of `render_label(word)`, divided by the font size."""
    return _measure_label_width(word, _REFERENCE_FONT_SIZE) / _REFERENCE_FONT_SIZE


@lru_cache(maxsize=4096)
def measure_label_size(words: tuple[str, ...], font_size: int) -> tuple[int, int]:
    """Return the width and height of the `render_label` images of `words`, side by side."""
    width = sum(_measure_label_width(word, font_size) for word in words)
    return width, sum(_load_font(font_size).getmetrics())


@lru_cache(maxsize=1024)
def render_label(word: str, font_size: int, color: Color) -> Image:
    """Return an image of `word` in black on `color`, with a left and right margin."""
    font = _load_font(font_size)
    image = PIL.Image.new("RGB", measure_label_size((word,), font_size), color)
    ImageDraw.Draw(image).text((_compute_margin(font_size), 0), word, "black", font)
    return np.asarray(image)


def _compute_margin(font_size: int) -> int:
    return max(1, font_size // 6)


@lru_cache(maxsize=4096)
def _measure_label_width(word: str, font_size: int) -> int:
    return round(_load_font(font_size).getlength(word)) + 2 * _compute_margin(font_size)


@lru_cache(maxsize=128)
def _load_font(font_size: int) -> ImageFont.FreeTypeFont:
    """Load DejaVu Sans, which covers accents, Greek and Cyrillic.

    The file is located without importing matplotlib, which ships it but is slow to import.
    """
    matplotlib_spec = find_spec("matplotlib")
    assert matplotlib_spec
    assert matplotlib_spec.origin
    font_directory = Path(matplotlib_spec.origin).parent / "mpl-data" / "fonts" / "ttf"
    return ImageFont.truetype(font_directory / "DejaVuSans.ttf", font_size)
