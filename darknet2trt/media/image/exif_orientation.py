"""Applies an image's EXIF orientation."""

import struct
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import PIL.Image
from PIL.ExifTags import Base as Tag

from darknet2trt.model.image import Image

_TRANSFORMS: dict[int | None, Callable[[Image], Image]] = {
    2: np.fliplr,
    3: lambda image: np.rot90(image, 2),
    4: np.flipud,
    5: lambda image: np.flipud(np.rot90(image)),
    6: lambda image: np.rot90(image, -1),
    7: lambda image: np.fliplr(np.rot90(image)),
    8: np.rot90,
}


def apply_exif_orientation(image: Image, exif_bytes: bytes | None) -> Image:
    """Return a view of `image` in the orientation that `exif_bytes` declares.

    The TIFF and HEIC decoders apply the orientation themselves.
    """
    transform = _TRANSFORMS.get(_read_orientation(exif_bytes)) if exif_bytes else None
    return transform(image) if transform else image


def _read_orientation(exif_bytes: bytes) -> int | None:
    # Pillow's `getexif` would also read an XMP orientation, which browsers ignore.
    exif = PIL.Image.Exif()
    with suppress(SyntaxError, struct.error, ValueError):  # the pixels are valid without metadata
        exif.load(exif_bytes)
        return exif.get(Tag.Orientation)
    return None
