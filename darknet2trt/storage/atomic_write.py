"""Atomic file writes: write a temporary sibling file, then rename it over the target."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from darknet2trt.errors import InputError, MachineError
from darknet2trt.redaction import reject_url


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Convert an OSError from writing `path` to MachineError (no space) or InputError."""
    reject_url(path)
    try:
        yield
    except BrokenPipeError:
        raise  # the reader of standard output has exited; `path` is not the cause
    except OSError as error:
        cause = f"cannot write {path}: {error.strerror}"
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise MachineError(
                cause, "free some disk space, or choose another output path"
            ) from None
        raise InputError(cause, "choose a writable output path") from None


def is_pipe(path: Path) -> bool:
    """Return True if `path` is a FIFO or a character device, such as a terminal or /dev/null."""
    return path.is_fifo() or path.is_char_device()


def create_partial_file(path: Path) -> Path:
    """Create an empty, hidden temporary file in the directory of `path`, and return its path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f".partial-{secrets.token_hex(4)}{path.suffix}")
    # If `path` exists, it may be private, so the temporary file gets owner-only permissions.
    partial_path.touch(mode=0o600 if path.exists() else 0o666, exist_ok=False)
    return partial_path


def check_writable(path: Path) -> None:
    """Raise an error unless a file can be created in the directory of `path`."""
    with translate_write_errors(path):
        create_partial_file(path.resolve()).unlink()


@contextmanager
def stage_file(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path to write, which replaces `path` only if the block succeeds.

    `durable=False` skips fsync: this is much faster, but a power failure may lose the file. If
    `path` is a pipe, it is yielded itself.
    """
    with translate_write_errors(path):
        if is_pipe(path):
            yield path
            return
        target_path = path.resolve()  # write to a symlink's target instead of replacing the link
        staged_path = create_partial_file(target_path)
        try:
            yield staged_path
            commit_file(staged_path, target_path, durable=durable)
        finally:
            staged_path.unlink(missing_ok=True)


def commit_file(staged_path: Path, target_path: Path, *, durable: bool = True) -> None:
    """Rename `staged_path` to `target_path`, keeping the permissions of an existing target."""
    if durable:
        with staged_path.open("rb+") as file:
            os.fsync(file.fileno())
    if target_path.exists():
        _copy_permissions(target_path, staged_path)
    staged_path.replace(target_path)


def _copy_permissions(source_path: Path, target_path: Path) -> None:
    file_stat = source_path.stat()
    # Only root can change the owner, so retry with -1, which changes only the group.
    for owner_id in (file_stat.st_uid, -1) if hasattr(os, "chown") else ():
        with suppress(OSError):
            os.chown(target_path, owner_id, file_stat.st_gid)
    with suppress(OSError):  # some file systems have no permissions
        shutil.copymode(source_path, target_path)


def write_atomically(path: Path, data: bytes | memoryview, *, durable: bool = True) -> None:
    """Write `data` to `path` atomically. See `stage_file` for `durable`."""
    with stage_file(path, durable=durable) as staged_path:
        staged_path.write_bytes(data)
