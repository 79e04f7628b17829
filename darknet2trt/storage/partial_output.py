"""Output files that are written incrementally, and kept even if the run is interrupted."""

import logging
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from darknet2trt.storage.atomic_write import (
    commit_file,
    create_partial_file,
    is_pipe,
    translate_write_errors,
)

log = logging.getLogger(__name__)


def iter_numbered_paths(path: Path) -> Iterator[Path]:
    """Yield `path`, then numbered variants: `clip.mp4`, `clip-2.mp4`, `clip-3.mp4` and so on."""
    yield path
    for copy_number in count(2):
        yield path.with_stem(f"{path.stem}-{copy_number}")


class PartialOutput:
    """An output in progress. Write to the temporary path `file`, then call `finalize_file`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with translate_write_errors(path):
            self.file = create_partial_file(path.resolve())

    def finalize_file(self, *, is_complete: bool) -> Path | None:
        """Rename the temporary file and return its final path.

        If the temporary file is empty, it is deleted and None is returned. An existing file at
        `self.path` is replaced only if `is_complete` is True.
        """
        with translate_write_errors(self.path):
            if not self.file.stat().st_size:
                self.file.unlink()
                return None
            final_path = self.path if is_complete else get_unused_path(self.path)
            commit_file(self.file, final_path.resolve())
        return final_path


def get_unused_path(path: Path) -> Path:
    """Return `path` if it is missing, empty or a pipe, else the first such numbered variant."""
    unused_path = next(filter(_is_unused, iter_numbered_paths(path)))
    if unused_path != path:
        log.warning("kept the earlier %s, and saved the new output as %s", path, unused_path)
    return unused_path


def _is_unused(path: Path) -> bool:
    return not path.exists() or is_pipe(path) or (path.is_file() and not path.stat().st_size)
