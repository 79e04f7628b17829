"""Tags annotated outputs, so that a later run replaces only an output of the same source.

The tag is stored in users' files, so its bytes must not change.
"""

import hashlib
import os
import struct
from pathlib import Path

from darknet2trt.media.generated_files import ANNOTATED_OUTPUT_TAG
from darknet2trt.media.sources import Source
from darknet2trt.storage.files import open_input
from darknet2trt.storage.overwrite_policy import OutputKind


def _create_free_box(content: bytes) -> bytes:
    """Wrap `content` in an MP4 `free` box, which video players and image decoders ignore."""
    return struct.pack(">I4s", 8 + len(content), b"free") + content


_HASHED_PREFIX_BYTES = 2**20


def create_ownership_tag(source: Source) -> bytes:
    """Return the bytes to append to an annotated output of `source`.

    For a file source, the tag includes a hash of the file's path, size and first bytes. The tag
    includes no part of a URL.
    """
    if source.is_live:
        return ANNOTATED_OUTPUT_TAG
    hasher = hashlib.sha256(os.fsencode(os.path.realpath(source.uri)))
    # Hash the content too, since a memory card reuses paths. A pipe cannot be read twice.
    if (path := Path(source.uri)).is_file():
        with open_input(path, "source") as file:
            hasher.update(file.read(_HASHED_PREFIX_BYTES) + b"%d" % path.stat().st_size)
    return _create_free_box(hasher.hexdigest()[:16].encode()) + ANNOTATED_OUTPUT_TAG


def _has_trailer(path: Path, trailer: bytes) -> bool:
    with open_input(path, "annotated output") as file:
        file.seek(max(0, path.stat().st_size - len(trailer)))
        return file.read() == trailer


ANY_ANNOTATED_OUTPUT = OutputKind(
    "an annotated image or video", lambda path: _has_trailer(path, ANNOTATED_OUTPUT_TAG)
)


def get_output_kind(source: Source) -> OutputKind:
    """Return the OutputKind of earlier outputs of `source`. No file matches a live source."""
    return OutputKind(
        "an annotated output of this source",
        lambda path: not source.is_live and _has_trailer(path, create_ownership_tag(source)),
    )
