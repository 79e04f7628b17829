"""Serializes the processes that replace a set of files in one directory."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and hold an exclusive lock on it, which ends if the process is killed.

    While another process holds the lock, this blocks, or on Windows raises OSError.
    """
    descriptor = _acquire_lock(directory)
    try:
        yield
    finally:
        os.close(descriptor)


def _acquire_lock(directory: Path) -> int:
    directory.mkdir(parents=True, exist_ok=True)
    if sys.platform == "win32":
        return os.open(directory / ".darknet2trt.lock", os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)
    import fcntl

    descriptor = os.open(directory, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    if directory.exists() and os.path.samestat(os.fstat(descriptor), directory.stat()):
        return descriptor
    os.close(descriptor)  # the previous holder failed, and removed the empty directory
    return _acquire_lock(directory)
