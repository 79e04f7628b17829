"""Serializes frozen dataclasses as versioned JSON, and validates every field on reading."""

import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from darknet2trt import limits
from darknet2trt.errors import InputError
from darknet2trt.storage.files import read_text

RecordT = TypeVar("RecordT")


@dataclass(frozen=True)
class _VersionHeader:
    format_version: int


def dump_record(record: Any, version: int) -> bytes:
    """Return the dataclass `record` as JSON, with `version` as its `format_version`."""
    fields = {"format_version": version, **asdict(record)}
    return (json.dumps(fields, indent=2) + "\n").encode()


def load_record(
    record_type: type[RecordT], version: int, path: Path, description: str, fix: str
) -> RecordT:
    """Read a `record_type` from the JSON file `path`. `parse_record` explains the rest."""
    text = read_text(path, description, max_megabytes=limits.MAX_RECORD_MEGABYTES)
    return parse_record(record_type, version, text, f"the {description} {path}", fix)


def parse_record(
    record_type: type[RecordT], version: int, text: str, description: str, fix: str
) -> RecordT:
    """Parse the JSON `text` as a `record_type`.

    Raises InputError with `fix` if a field is invalid or `format_version` differs from `version`.
    `description` names the input in the error.
    """
    try:
        # msgspec's JSON decoder rejects the surrogate escapes in a path that is not UTF-8.
        fields = json.loads(
            text, parse_float=_parse_finite_float, parse_constant=_parse_finite_float
        )
        actual_version = msgspec.convert(fields, _VersionHeader).format_version
        if actual_version == version:
            return msgspec.convert(fields, record_type)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise InputError(f"{description} is damaged: {error}", fix) from None
    except InputError as error:
        raise InputError(f"{description} is damaged: {error.cause}", fix) from None
    raise InputError(
        f"{description} has format_version {actual_version}, expected {version}",
        f"upgrade darknet2trt, or {fix}",
    )


def _parse_finite_float(literal: str) -> float:
    if not math.isfinite(value := float(literal)):
        raise ValueError(f"{literal[:20]} is not a finite number")
    return value
