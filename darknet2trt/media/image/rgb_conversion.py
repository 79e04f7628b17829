"""Converts a Pillow image to an RGB array."""

import numpy as np
from PIL.ImageFile import ImageFile

from darknet2trt.model.image import Image

_PIXELS_PER_STRIP = 2**18


def convert_to_rgb(page: ImageFile) -> Image:
    """Return `page` as an RGB array. Alpha is dropped, as in Darknet.

    Rows are converted in strips, because converting the whole image would make three more copies.
    """
    page.load()
    image = np.empty((page.height, page.width, 3), np.uint8)
    rows_per_strip = max(1, _PIXELS_PER_STRIP // page.width)
    for top in range(0, page.height, rows_per_strip):
        strip = page.crop((0, top, page.width, min(top + rows_per_strip, page.height)))
        strip.info.pop("transparency", None)
        image[top : top + rows_per_strip] = np.asarray(
            strip if strip.mode == "RGB" else strip.convert("RGB")
        )
    return image
