"""Recognize the outputs of `eval`, which a later run may replace."""

from contextlib import suppress
from pathlib import Path

from darknet2trt.media.generated_files import ERROR_IMAGE_TAG, HEADER_BYTES, PLOT_TAG
from darknet2trt.storage.overwrite_policy import OutputKind

_MAX_PLOT_BYTES = 50_000_000


def _has_tag(path: Path, tag: str, byte_count: int) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return tag.encode() in file.read(byte_count)
    return False


PLOT = OutputKind("a plot", lambda path: _has_tag(path, PLOT_TAG, _MAX_PLOT_BYTES))


def is_error_image(path: Path) -> bool:
    """Return True if `eval --save` wrote `path`."""
    return path.is_file() and _has_tag(path, ERROR_IMAGE_TAG, HEADER_BYTES)
