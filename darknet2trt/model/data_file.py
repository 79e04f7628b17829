"""Resolve file references: the lists in a `.data` file, and the tree in a cfg."""

import re
from pathlib import Path

from darknet2trt import limits
from darknet2trt.errors import InputError
from darknet2trt.redaction import redact_text
from darknet2trt.storage.files import read_text
from darknet2trt.storage.path_resolution import (
    SearchRoots,
    get_nearby_directories,
    resolve_paths,
    split_path,
)

_VALUE = r"""(?:(?P<quote>["'])(?P<quoted>.*?)(?P=quote)\s*(?:#|$)|(?P<unquoted>[^#]*))"""


def resolve_path(raw_path: str, referrer: Path) -> Path | None:
    """Locate `raw_path`, as written in the file `referrer`. Return None if it is not found.

    Raises InputError if two files with different contents match.
    """
    fix = f"write the full path of the intended file in {referrer}"
    search_roots = SearchRoots([referrer.parent], get_nearby_directories(referrer))
    resolution = resolve_paths([split_path(raw_path)], referrer, search_roots, fix)
    return resolution.files[0] if resolution else None


def is_data_file(path: Path) -> bool:
    return path.suffix.lower() == ".data"


def read_data_file_value(key: str, data_file_path: Path) -> str | None:
    """Return the unquoted value of the first non-empty `key=` line, or None if there is none."""
    text = read_text(data_file_path, "data file", max_megabytes=limits.MAX_LIST_MEGABYTES)
    for line in text.splitlines():
        match = re.match(rf"\s*{key}\s*=\s*{_VALUE}", line)
        if match and (value := (match["quoted"] or match["unquoted"] or "").strip()):
            return value
    return None


def resolve_file(key: str, data_file_path: Path) -> Path | None:
    """Return the file that the first `key=` line refers to, or None if there is no such line."""
    if (raw_path := read_data_file_value(key, data_file_path)) is None:
        return None
    if path := resolve_path(raw_path, referrer=data_file_path):
        return path
    raise InputError(
        f"{data_file_path} has {key}={redact_text(raw_path)}, which was not found",
        "move that file to the .data file's directory, or pass it instead of the .data file",
    )


def resolve_names_file(data_file_path: Path) -> Path | None:
    """Return the file in `names=`, or else in a classifier's `labels=`, as Darknet does."""
    return resolve_file("names", data_file_path) or resolve_file("labels", data_file_path)
