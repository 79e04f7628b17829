"""Disk cache of compiled code. Callers recompile an entry that is missing or corrupt."""

import hashlib
import logging
import os
from contextlib import suppress
from pathlib import Path

from darknet2trt.errors import Error
from darknet2trt.storage.atomic_write import write_atomically

log = logging.getLogger(__name__)

MAX_ENTRIES_PER_KIND = 64
_DIGEST_BYTES = hashlib.sha256().digest_size


def get_directory() -> Path:
    """Return the cache directory: `darknet2trt` in `$XDG_CACHE_HOME` or in `~/.cache`."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "darknet2trt"


def get_entry_path(kind: str, *key_parts: object) -> Path:
    """Return the path of a cache entry in the subdirectory `kind`.

    The file name is a hash of `key_parts`. Pass every input of the entry, to avoid stale data.
    """
    return get_directory() / kind / hashlib.sha256(repr(key_parts).encode()).hexdigest()[:32]


def read_entry(path: Path) -> bytes | None:
    """Return the entry's data, or None if the entry is missing or fails its checksum."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    data, digest = content[:-_DIGEST_BYTES], content[-_DIGEST_BYTES:]
    return data if hashlib.sha256(data).digest() == digest else None


def write_entry(path: Path, data: bytes) -> None:
    """Store `data` with a checksum, and evict the oldest entries. A failure logs a warning."""
    try:
        write_atomically(path, data + hashlib.sha256(data).digest())
    except Error as error:
        log.warning("%s, so the next start will compile again", error.cause)
    # Each retrained model adds an entry. Another process may be evicting entries concurrently.
    with suppress(OSError):
        entry_paths_by_age = sorted(
            path.parent.iterdir(), key=lambda entry_path: entry_path.stat().st_mtime_ns
        )
        for entry_path in entry_paths_by_age[:-MAX_ENTRIES_PER_KIND]:
            entry_path.unlink()
