"""Reads input files, with size limits, and raises InputError on failure."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import webencodings

from darknet2trt.errors import InputError
from darknet2trt.redaction import reject_url

PathLike = str | os.PathLike[str]


@contextmanager
def open_input(path: PathLike, description: str) -> Iterator[BinaryIO]:
    """Open `path` for binary reading. `description` names it in errors, as in "weights file"."""
    try:
        with open(path, "rb") as file:  # noqa: PTH123 (creating a Path takes as long)
            yield file
        return
    except OSError as error:
        reason = error.strerror
    reject_url(path)  # outside the handler, since `error` quotes `path` unredacted
    raise InputError(
        f"cannot read the {description} {os.fspath(path)}: {reason}",
        "check the path and its permissions",
    ) from None


def read_bytes(path: Path, description: str, *, max_megabytes: int) -> bytes:
    """Return the content of `path`. Raises InputError if it is larger than `max_megabytes`."""
    max_bytes = max_megabytes * 1_000_000
    with open_input(path, description) as file:
        # A pipe reports no size, so the read is limited too.
        if (
            os.fstat(file.fileno()).st_size <= max_bytes
            and len(data := file.read(max_bytes + 1)) <= max_bytes
        ):
            return data
    raise InputError(
        f"{path} is over {max_megabytes} MB, the limit for a {description}",
        "check that this is the right file, and that the arguments are in the right order",
    )


def read_text(path: Path, description: str, *, max_megabytes: int, errors: str = "strict") -> str:
    """Return the text of `path`. See `read_bytes` and `decode_text` for the parameters."""
    return decode_text(
        read_bytes(path, description, max_megabytes=max_megabytes), path, description, errors
    )


def decode_text(data: bytes, path: Path, description: str, errors: str = "strict") -> str:
    """Decode `data` as UTF-8, or as UTF-16 if it starts with that byte order mark.

    `errors` is the codec error handler. `path` and `description` name the file in errors.
    """
    try:
        return str(webencodings.decode(data, "utf-8", errors)[0])
    except UnicodeDecodeError:
        raise InputError(
            f"the {description} {path} is not UTF-8 text",
            "check that this is the right file, and save it as UTF-8",
        ) from None


def compute_sha256(path: Path, description: str = "file") -> str:
    """Return the SHA-256 of the file as a hexadecimal string."""
    hasher = hashlib.sha256()
    with open_input(path, description) as file:
        while chunk := file.read(1 << 20):
            hasher.update(chunk)
    return hasher.hexdigest()
