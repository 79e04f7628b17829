"""Reads Darknet image lists, and resolves the image paths that a file contains."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from darknet2trt import limits, redaction
from darknet2trt.errors import InputError
from darknet2trt.storage import file_extensions
from darknet2trt.storage.files import read_text
from darknet2trt.storage.path_resolution import (
    SearchRoots,
    get_nearby_directories,
    resolve_paths,
    split_path,
)

log = logging.getLogger(__name__)


def read_image_list(
    list_path: Path, image_directory: Path | None = None, *, fix: str = ""
) -> list[Path]:
    """Return the images listed in `list_path`, one per line, in order and without duplicates.

    A missing image is still returned, so that reading it reports the error. See `locate_images` for
    `image_directory` and `fix`.
    """
    text = read_text(list_path, "list of images", max_megabytes=limits.MAX_IMAGE_LIST_MEGABYTES)
    lines = (_strip_quotes(line.strip()) for line in text.replace("\r", "\n").split("\n"))
    return list(
        dict.fromkeys(locate_images(filter(None, lines), list_path, image_directory, fix=fix))
    )


def _strip_quotes(line: str) -> str:
    return line[1:-1] if line[:1] in ('"', "'") and line.endswith(line[0]) else line


def locate_images(
    raw_paths: Iterable[str],
    list_path: Path,
    image_directory: Path | None = None,
    *,
    extra_roots: Sequence[Path] = (),
    conflicting_roots: Sequence[Path] = (),
    fix: str = "",
) -> list[Path]:
    """Resolve `raw_paths`, read from the file `list_path`, under one root, and log the directory.

    The root is `image_directory`, if given. Otherwise the candidates are the directory of
    `list_path`, its `images` subdirectory, its parent, the working directory and `extra_roots`.
    `conflicting_roots` is `SearchRoots.conflicting`. `fix` is the error's hint unless exactly one
    root matches.
    """
    listed_paths = list(raw_paths)
    if not listed_paths:
        raise InputError(f"{list_path} lists no images", "check that this is the right file")
    primary_roots, fallback_roots = (
        [list_path.parent, list_path.parent / "images"],
        [*get_nearby_directories(list_path), *extra_roots],
    )
    roots = (
        SearchRoots([image_directory])
        if image_directory
        else SearchRoots(primary_roots, fallback_roots, conflicting_roots)
    )
    fix = fix or "write each image's full path in the list"
    resolved_paths = resolve_paths(
        [split_path(listed_path) for listed_path in listed_paths], list_path, roots, fix
    )
    if not resolved_paths:
        location = f"in {image_directory}" if image_directory else "near it"
        cause = f"none of the images that {list_path} lists was found {location}"
        if not any(
            listed_path.lower().endswith(file_extensions.IMAGES) for listed_path in listed_paths
        ):
            fix = "check that this is the right file: it should list the path of each image"
        if redaction.is_url(listed_paths[0]):
            fix = "a list must contain image paths; pass each stream URL as a separate argument"
        raise InputError(f"{cause}, such as `{redaction.redact_text(listed_paths[0])[:200]}`", fix)
    message = "Found %d of the %d images of %s in %s"
    log.info(
        message,
        resolved_paths.found_count,
        len(listed_paths),
        list_path,
        resolved_paths.directory.absolute(),
    )
    return resolved_paths.files
