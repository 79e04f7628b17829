"""The overwrite policy: replace a file only if it is empty or an earlier output of its kind."""

import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from darknet2trt import limits
from darknet2trt.errors import InputError
from darknet2trt.storage.atomic_write import check_writable, is_pipe, translate_write_errors
from darknet2trt.storage.files import PathLike, open_input


@dataclass(frozen=True)
class OutputKind:
    """A type of output file, with a predicate that recognizes files of that type."""

    name: str
    """The name used in errors, with its article, as in "an engine"."""
    is_generated_output: Callable[[Path], bool]
    """Returns True if an existing file is an output of this kind that darknet2trt wrote."""
    allow_pipe: bool = False


def is_replaceable(path: Path, kind: OutputKind) -> bool:
    """Return True if `path` is missing, empty, or an earlier output of `kind`."""
    if not path.exists():
        return True
    return path.is_file() and (path.stat().st_size == 0 or kind.is_generated_output(path))


def check_output(path: Path, kind: OutputKind, input_paths: Iterable[Path] = ()) -> None:
    """Raise an error if `path` is not writable, is one of `input_paths`, or is not replaceable.

    Call this before any expensive work.
    """
    with translate_write_errors(path):
        if kind.allow_pipe and is_pipe(path):
            return
        reject_input_overwrite([path], input_paths)
        if path.exists() and not path.is_file():
            actual_type = "a directory" if path.is_dir() else "a special file"
            cause = f"the output path must be a regular file, but {path} is {actual_type}"
            raise InputError(cause, "pass the name of a file to write")
        if not is_replaceable(path, kind):
            raise InputError(
                f"{path} is not {kind.name} that darknet2trt wrote, and would be lost",
                "choose another name for the output, or move that file",
            )
    check_writable(path)


def reject_input_overwrite(output_paths: Iterable[Path], input_paths: Iterable[Path]) -> None:
    """Raise InputError if one of `output_paths` has the same inode as one of `input_paths`."""

    def get_file_id(path: Path) -> tuple[int, int]:
        file_stat = path.stat()
        return file_stat.st_dev, file_stat.st_ino

    output_paths_by_id = {get_file_id(path): path for path in output_paths if path.exists()}
    for path in input_paths if output_paths_by_id else ():
        if path.exists() and (output_path := output_paths_by_id.get(get_file_id(path))):
            raise InputError(
                f"writing {output_path} would overwrite the input {path}",
                "choose another output path",
            )


def resolve_output_file(output_path: PathLike, default_name: str) -> Path:
    """Return `output_path`, with `default_name` appended if it is a directory or ends in `/`."""
    path = Path(output_path)
    is_directory = os.fspath(output_path).endswith(("/", os.sep)) or os.path.isdir(path)  # noqa: PTH112
    return path / default_name if is_directory else path


def is_standard_output(output_path: PathLike) -> bool:
    """Return True if `output_path` is `-` or refers to standard output, as /dev/stdout does."""
    with suppress(OSError):
        if os.path.samestat(Path(output_path).stat(), os.fstat(1)):
            return True
    return os.fspath(output_path) in ("-", "/dev/stdout")


def read_json_keys(path: Path) -> set[str]:
    """Return the keys of the JSON object at the start of `path`, or an empty set if it has none."""
    with open_input(path, "file") as file:
        prefix = file.read(limits.MAX_RECORD_MEGABYTES * 1_000_000)
    try:
        first_value, _ = json.JSONDecoder().raw_decode(prefix.decode("utf-8-sig"))
    except (ValueError, RecursionError):
        return set()
    return set(first_value) if isinstance(first_value, dict) else set()
