"""Decodes a JPEG with libjpeg-turbo, and rejects it if that library reports lost data."""

import io
from typing import NamedTuple

import numpy as np
from PIL.JpegImagePlugin import JpegImageFile

from darknet2trt.media.image.rgb_conversion import convert_to_rgb
from darknet2trt.model.image import Image

START_MARKER = b"\xff\xd8"
_EXIF_MARKER, _EXIF_PREFIX = b"\xff\xe1", b"Exif\0\0"
_MPO_MARKER, _MPO_PREFIX = b"\xff\xe2", b"MPF\0"
_SCAN_MARKER = b"\xff\xda"
_MARKERS_WITHOUT_LENGTH = {bytes([0xFF, code]) for code in range(0xD0, 0xDA)}
_END_MARKER = b"\xff\xd9"
_READ_AHEAD_BYTES = 8  # the size of libjpeg-turbo's bit buffer
# libjpeg-turbo warnings that indicate data loss. Others, such as "extraneous bytes", do not.
_DATA_LOSS_WARNINGS = (
    "premature end",
    "bad huffman code",
    "bad arithmetic code",
    "instead of rst",
    "inconsistent progression",
)


class JpegHeader(NamedTuple):
    height: int
    width: int
    exif_bytes: bytes


def parse_jpeg_header(data: bytes) -> JpegHeader | None:
    """Return the header of a JPEG, or None if it is malformed or may declare several images.

    This is several times faster than Pillow, which parses every segment in Python.
    """
    exif_bytes, offset = b"", len(START_MARKER)
    while (marker := data[offset : offset + 2]) != _SCAN_MARKER:
        start, end = offset + 4, offset + 2 + int.from_bytes(data[offset + 2 : offset + 4], "big")
        if not b"\xff\xc0" <= marker < b"\xff\xff" or marker in _MARKERS_WITHOUT_LENGTH:
            return None
        if marker == _MPO_MARKER and data.startswith(_MPO_PREFIX, start):
            return None
        if marker == _EXIF_MARKER and data.startswith(_EXIF_PREFIX, start):
            exif_bytes += data[start + len(_EXIF_PREFIX) : end]
        offset = end
    import simplejpeg  # imported lazily, since only JPEG requires it

    try:
        height, width, *_ = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError):  # KeyError is for a subsampling that has no name
        return None
    return JpegHeader(int(height), int(width), exif_bytes)


def decode_jpeg(data: bytes, buffer: Image | None = None) -> Image:
    """Return the RGB image, ignoring EXIF. Raises ValueError or OSError if data is lost.

    If `buffer` has the image's shape, the result is usually `buffer` itself.
    """
    import simplejpeg

    # With an end marker in place of any zero padding, only a file that lacks image data ends
    # prematurely. One zero is kept, since it may be the last byte of that data.
    data = data[: len(data.rstrip(b"\0")) + 1]
    terminated_data = data if data.endswith(_END_MARKER) else data + _END_MARKER
    try:
        image = np.asarray(simplejpeg.decode_jpeg(terminated_data, buffer=buffer, strict=True))
        return buffer if buffer is not None and buffer.shape == image.shape else image
    except ValueError as error:
        message = str(error).lower()
        if any(warning in message for warning in _DATA_LOSS_WARNINGS):
            raise
    # Only the first warning is reported, so one that precedes the end marker may hide truncation.
    # Pillow ignores warnings, but without that marker it fails at the end of the data.
    if "before marker 0xd9" in message:
        data += _END_MARKER
    elif not JpegImageFile(io.BytesIO(data)).info.get("progressive"):
        # Only a progressive JPEG requires the end marker.
        data = data.removesuffix(b"\0").removesuffix(_END_MARKER)
    return convert_to_rgb(JpegImageFile(io.BytesIO(data + bytes(_READ_AHEAD_BYTES))))
