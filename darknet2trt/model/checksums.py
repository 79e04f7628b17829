"""Checksums of model files. Text checksums ignore line endings and byte order marks."""

import hashlib
import re
from itertools import product
from pathlib import Path

from darknet2trt import limits
from darknet2trt.storage.files import compute_sha256, read_text

_LINE_ENDINGS = ("\r\n", "\r", "\n")
_ENCODING_ERROR_HANDLER = "surrogateescape"  # preserves the bytes of non-UTF-8 comments


def compute_text_digest(path: Path) -> str:
    """Return the SHA-256 of a cfg or tree file, normalized to UTF-8 with LF line endings."""
    return _hash_text(_read_normalized_text(path))


def has_digest(path: Path, digest: str, *, is_text: bool) -> bool:
    """Return True if `digest` is the SHA-256 of the file at `path`.

    With `is_text`, also accept variants that differ in BOM, line endings or final newline.
    """
    if compute_sha256(path) == digest:
        return True
    if not is_text:
        return False
    text = _read_normalized_text(path)
    variants = product(("", "\ufeff"), (text, text + "\n", text.removesuffix("\n")), _LINE_ENDINGS)
    return any(
        _hash_text(bom + body.replace("\n", line_ending)) == digest
        for bom, body, line_ending in variants
    )


def is_wts(path: Path) -> bool:
    return path.suffix.lower() == ".wts"


def _read_normalized_text(path: Path) -> str:
    text = read_text(
        path, "cfg or tree", max_megabytes=limits.MAX_LIST_MEGABYTES, errors=_ENCODING_ERROR_HANDLER
    )
    return re.sub("|".join(_LINE_ENDINGS), "\n", text)


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors=_ENCODING_ERROR_HANDLER)).hexdigest()
