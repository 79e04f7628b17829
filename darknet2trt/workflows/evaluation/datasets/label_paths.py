"""Locate an image's label file: next to it, or with `images` replaced by `labels`."""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from darknet2trt.errors import InputError
from darknet2trt.media.directory_listing import get_media_stem
from darknet2trt.storage.path_resolution import PathFinder

IMAGE_DIRECTORIES = ("images", "jpegimages")
LABEL_DIRECTORIES = ("labels", "annotations")
PARALLEL_IMAGE_DIRECTORIES = (*IMAGE_DIRECTORIES, "data")
"""FiftyOne puts its images in `data`, but Darknet's `data` is the root of many datasets."""
_LABEL_CONTENT = re.compile(rb"\d(\s+[\d.]+){4}|<annotation\b")


def normalize_path(path: Path) -> Path:
    """Return `path` as an absolute path without `..`. Symlinks are kept, as they define layouts."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def find_common_directory(directories: Collection[Path]) -> Path:
    """Return the deepest directory that contains all of the absolute `directories`."""
    try:
        return Path(os.path.commonpath(list(directories)))
    except ValueError:  # they are on different drives
        return min(directories)


def map_label_files(
    image_paths: Iterable[Path], directory_override: tuple[Path, Path] | None = None
) -> dict[Path, list[Path]]:
    """Return the label files of each of `image_paths`. A background image has none.

    `directory_override` is an (image root, label root) pair that replaces the default locations.
    """
    finder = PathFinder()

    @cache
    def find_label_directories(image_directory: Path) -> list[Path]:
        if not directory_override:
            return [
                image_directory,
                *find_parallel_directories(
                    image_directory, PARALLEL_IMAGE_DIRECTORIES, LABEL_DIRECTORIES
                ),
            ]
        image_root, label_root = directory_override
        parts = image_directory.relative_to(image_root).parts
        candidates = [parts, *((name, *parts) for name in LABEL_DIRECTORIES)]
        return list(filter(None, (finder.find_directory(label_root, item) for item in candidates)))

    return {
        image_path: _find_label_files(image_path, find_label_directories(image_path.parent), finder)
        for image_path in image_paths
    }


def find_orphan_label_files(used_paths: Collection[Path]) -> list[Path]:
    """Return the other label files in the directories of `used_paths`, a set."""
    return sorted(
        path
        for directory, suffix in {(path.parent, path.suffix) for path in used_paths}
        for path in directory.glob(f"*{suffix}")
        if path not in used_paths and _contains_labels(path)
    )


def _contains_labels(path: Path) -> bool:
    """Return True unless `path` is another text file, such as a names file or an image list."""
    if not path.is_file():
        return False
    with suppress(OSError), path.open("rb") as file:
        return bool(_LABEL_CONTENT.search(file.read(256)))
    return False


def find_parallel_directories(
    directory: Path, old_names: Sequence[str], new_names: Sequence[str]
) -> list[Path]:
    """Replace one of `old_names` in `directory` by each of `new_names`.

    Return the resulting directories that exist, for the innermost name that has any.
    """
    directory, finder = normalize_path(directory), PathFinder()
    for ancestor in (directory, *directory.parents):
        if ancestor.name.casefold() in old_names:
            relative_parts = directory.relative_to(ancestor).parts
            if matches := [
                match
                for name in new_names
                if (match := finder.find_directory(ancestor.parent, (name, *relative_parts)))
            ]:
                return matches
    return []


def _find_label_files(
    image_path: Path, label_directories: Sequence[Path], finder: PathFinder
) -> list[Path]:
    """Return the YOLO files of `image_path` in `label_directories`, or else its Pascal VOC files.

    Raises InputError if there is only a misnamed label file, so that a labeled image is not
    treated as background.
    """
    # The stems differ for a name such as `a.jpg_large`, and tools use either.
    stems = dict.fromkeys([get_media_stem(image_path), image_path.stem])
    file_names = [f"{stem}{suffix}" for suffix in (".txt", ".xml") for stem in stems]
    for file_name in file_names:
        if label_paths := [
            label_path
            for directory in label_directories
            for label_path in finder.find_files(directory, file_name)
        ]:
            return label_paths
    for directory in label_directories:
        for file_name in (*file_names, f"{image_path.name}.txt", f"{image_path.name}.xml"):
            if misnamed_paths := finder.find_case_insensitive(directory, file_name):
                raise InputError(
                    f"{image_path} has no label file, but there is {misnamed_paths[0]}",
                    f"rename it to {image_path.stem}{file_name[-4:]}, or create an empty one",
                )
    return []
