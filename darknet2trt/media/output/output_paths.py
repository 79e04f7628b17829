"""Assigns a unique output path to each source."""

import glob
import logging
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from darknet2trt.errors import InputError
from darknet2trt.media.directory_listing import get_media_stem
from darknet2trt.media.events import DecodedFrame
from darknet2trt.media.output.ownership_tag import get_output_kind
from darknet2trt.media.sources import Source, SourceType
from darknet2trt.storage import file_extensions
from darknet2trt.storage.overwrite_policy import is_replaceable
from darknet2trt.storage.partial_output import iter_numbered_paths

log = logging.getLogger(__name__)

CLASS_NAMES_FILE = "classes.txt"
_MAX_LIVE_STEM_LENGTH = 100


def assign_stems(
    sources: Sequence[Source], output_directories: Sequence[Path]
) -> dict[Source, str]:
    """Return each source's output path without an extension, relative to the output directory.

    A file's stem is its path relative to the common parent of all files. A live source gets a stem
    that is unused in all of `output_directories`.
    """
    file_paths = {
        source: Path(os.path.abspath(source.uri))  # noqa: PTH100
        for source in sources
        if source.source_type in (SourceType.IMAGE, SourceType.VIDEO)
    }
    common_directory = (
        os.path.commonpath([path.parent for path in file_paths.values()]) if file_paths else ""
    )
    stems = {
        source: str(path.relative_to(common_directory).with_name(get_media_stem(path)))
        for source, path in file_paths.items()
    }
    for source in sources:
        if source.is_live:
            stems[source] = _create_live_stem(source, output_directories, set(stems.values()))
    return stems


def _create_live_stem(
    source: Source, output_directories: Sequence[Path], used_stems: set[str]
) -> str:
    def is_recorded(stem: str) -> bool:
        patterns = f"{glob.escape(stem)}.mp4", f"{glob.escape(stem)}_*.txt"
        return any(
            any(directory.glob(pattern)) for directory in output_directories for pattern in patterns
        )

    display_name = replace(source, number=1).display_name
    slug = re.sub(
        r"[\W_]+", "-", f"{source.source_type.name.lower()} {display_name}", flags=re.ASCII
    )
    default_stem = slug[:_MAX_LIVE_STEM_LENGTH].strip("-")
    if source.number > 1:  # a bare "-2" is the suffix of the first source's second recording
        default_stem += f"-source{source.number}"
    candidate_stems = (path.name for path in iter_numbered_paths(Path(default_stem)))
    stem = next(
        candidate_stem
        for candidate_stem in candidate_stems
        if candidate_stem not in used_stems and not is_recorded(candidate_stem)
    )
    if stem != default_stem and default_stem not in used_stems:
        log.warning(
            "kept the earlier recording of %s, and named this one %s", source.display_name, stem
        )
    return stem


def get_frame_path(path: Path, frame: DecodedFrame) -> Path:
    """Return `path` with the index of `frame` appended to its stem, if the frame has an index."""
    return (
        path if frame.frame_index is None else path.with_stem(f"{path.stem}_{frame.frame_index:06}")
    )


class AnnotatedOutputPaths:
    """Allocates the paths of annotated images and videos in `directory`.

    A path gets a numeric suffix if another source uses it, in this run or in an earlier one.
    """

    def __init__(self, stems: dict[Source, str], output_directory: Path) -> None:
        self.default_paths = {
            source: output_directory / f"{stem}{_get_annotated_suffix(source)}"
            for source, stem in stems.items()
        }
        self._owners: dict[str, Source] = {}

    def reserve_path(self, frame: DecodedFrame) -> Path:
        """Reserve and return the output path for an image, a page, or the video of `frame`."""
        source, output_kind = frame.source, get_output_kind(frame.source)
        default_path = (
            self.default_paths[source]
            if frame.timing
            else get_frame_path(self.default_paths[source], frame)
        )
        path = next(
            path
            for path in iter_numbered_paths(default_path)
            if self._owners.get(str(path).casefold(), source) == source
            and is_replaceable(path, output_kind)
        )
        self._owners[str(path).casefold()] = source
        if path != default_path:
            log.warning(
                "%s belongs to another source, so %s is saved as %s",
                default_path,
                source.display_name,
                path,
            )
        return path


def _get_annotated_suffix(source: Source) -> str:
    suffix = Path(source.uri).suffix
    if source.source_type is not SourceType.IMAGE:
        return ".mp4"
    return suffix if suffix.lower() in file_extensions.WRITABLE_IMAGES else ".png"


def get_label_paths(stems: dict[Source, str], label_directory: Path) -> dict[Source, Path]:
    """Return each source's label file in `label_directory`.

    Raises InputError if two sources map to one file: Darknet finds labels by the image's name, so a
    numeric suffix cannot be used.
    """
    owners: dict[tuple[str, bool], Source] = {}
    for source, stem in stems.items():
        if source.source_type is SourceType.IMAGE and f"{stem}.txt" == CLASS_NAMES_FILE:
            cause = f"the label file of {source.display_name} would replace {CLASS_NAMES_FILE}"
            raise InputError(cause, "rename the image")
        owner = owners.setdefault((stem, source.source_type is SourceType.IMAGE), source)
        if os.path.abspath(owner.uri) != os.path.abspath(source.uri):  # noqa: PTH100
            cause = f"{owner.display_name} and {source.display_name} would share one label file"
            raise InputError(cause, "rename one of them")
    return {source: label_directory / f"{stem}.txt" for source, stem in stems.items()}
