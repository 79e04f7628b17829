"""Opens an image file with Pillow, and iterates over its pages. Nothing is decoded here."""

from collections.abc import Iterator
from itertools import count
from typing import BinaryIO

import PIL.Image
import pillow_heif
from PIL.ExifTags import Base as Tag
from PIL.ImageFile import ImageFile
from PIL.MpoImagePlugin import MpoImageFile
from PIL.TiffImagePlugin import TiffImageFile

FORMATS = "JPEG, PNG, TIFF, WebP, AVIF, HEIC, JPEG 2000, BMP, GIF, PPM, PCX, QOI or TGA"

# An allowlist, since Pillow's EPS plugin runs Ghostscript. TGA has no signature, so it is last.
_PILLOW_FORMATS = (
    *("JPEG", "PNG", "BMP", "PPM", "GIF", "TIFF", "WEBP", "AVIF", "HEIF", "JPEG2000"),
    *("DIB", "PCX", "QOI", "TGA"),
)
_TIFF_PAGE, _OLD_TIFF_THUMBNAIL = 2, 2
_MPO_ENTRIES = 0xB002

pillow_heif.register_heif_opener()


class UnsupportedError(Exception):
    """The file uses an unsupported feature. The message is appended to "the image <name>"."""


def open_image(file: BinaryIO) -> ImageFile:
    """Open `file` at its first image. Raises `PIL.UnidentifiedImageError` for other formats."""
    return PIL.Image.open(file, formats=_PILLOW_FORMATS)


def iter_pages(image: ImageFile) -> Iterator[ImageFile]:
    """Seek `image` to each page and yield it. Skips thumbnails, masks, depth and gain maps."""
    if isinstance(image, TiffImageFile):
        yield from _iter_tiff_pages(image)
        return
    primary_index = image.tell()  # a HEIC file opens at its primary image, at any index
    yield image
    for index in range(getattr(image, "n_frames", 1)):
        if index != primary_index and (
            not isinstance(image, MpoImageFile) or _is_multi_frame_view(image, index)
        ):
            image.seek(index)
            yield image


def _is_multi_frame_view(image: MpoImageFile, index: int) -> bool:
    """Return True if frame `index` is part of a stereo pair, a panorama or a multi-angle set."""
    assert image.mpinfo
    frame_type: str = image.mpinfo[_MPO_ENTRIES][index]["Attribute"]["MPType"]
    return frame_type.startswith("Multi-Frame")


def _iter_tiff_pages(image: TiffImageFile) -> Iterator[ImageFile]:
    has_page = False
    for index in count():
        try:
            image.seek(index)
        except EOFError:
            break
        except SyntaxError:
            if _is_tiff_page(image):  # Pillow fails on a mask, but has read its tags by then
                raise
        if _is_tiff_page(image):
            has_page = True
            yield image
    if not has_page:
        raise UnsupportedError("contains only a preview, and may be a camera raw file")


def _is_tiff_page(image: TiffImageFile) -> bool:
    return (
        image.tag_v2.get(Tag.NewSubfileType, 0) in (0, _TIFF_PAGE)
        and image.tag_v2.get(Tag.SubfileType) != _OLD_TIFF_THUMBNAIL
    )
