"""Distinguishes a raw Motion JPEG video from a JPEG image, which starts with the same bytes."""

import re
from typing import BinaryIO

JPEG_SIGNATURE = b"\xff\xd8\xff"

_END_OF_IMAGE = re.compile(rb"\xff\xd9")
_START_OF_NEXT_IMAGE = re.compile(rb"\0*\xff+\xd8\xff")
_START_OF_SCAN = 0xDA
_MULTI_PICTURE_ID = b"MPF\0"
_MAX_FRAME_BYTES = 16_000_000


def is_motion_jpeg(file: BinaryIO) -> bool:
    """Return True if a second image follows the JPEG image at the start of `file`.

    An EXIF thumbnail does not count, nor does a declared preview, gain map or stereo view.
    """
    file.seek(0)
    data, offset = file.read(_MAX_FRAME_BYTES), 2
    # A segment starts with 0xFF, its marker and a 16-bit length.
    while len(segment := data[offset : offset + 8]) == 8 and segment[1] != _START_OF_SCAN:
        if segment[0] != 0xFF or segment[4:] == _MULTI_PICTURE_ID:
            return False
        offset += 2 + int.from_bytes(segment[2:4], "big")
    end_marker = _END_OF_IMAGE.search(data, offset)
    return bool(end_marker and _START_OF_NEXT_IMAGE.match(data, end_marker.end()))
