"""Recognizes the images and videos that darknet2trt wrote, so that they are not read as inputs."""

import os
from contextlib import suppress
from pathlib import Path

# The tags are stored in users' files, so they must not change.
ANNOTATED_OUTPUT_TAG = b"\0\0\0\x13freedarknet2trt"
"""The trailer of a file from `run --save`: an MP4 `free` box, which decoders ignore."""
PLOT_TAG = "darknet2trt precision-recall plot"
ERROR_IMAGE_TAG = "darknet2trt evaluation errors"

HEADER_BYTES = 1024
"""A PNG or JPEG file has `PLOT_TAG` or `ERROR_IMAGE_TAG` in this many leading bytes."""


def is_generated_file(path: Path | str) -> bool:
    """Return True if `path` is a plot, or an annotated image or video, that darknet2trt wrote."""
    if os.path.isfile(path):  # noqa: PTH113 - opening a pipe would block
        with suppress(OSError), open(path, "rb", buffering=0) as file:  # noqa: PTH123
            header = file.read(HEADER_BYTES)
            if PLOT_TAG.encode() in header or ERROR_IMAGE_TAG.encode() in header:
                return True
            file.seek(-len(ANNOTATED_OUTPUT_TAG), os.SEEK_END)
            return file.read() == ANNOTATED_OUTPUT_TAG
    return False
