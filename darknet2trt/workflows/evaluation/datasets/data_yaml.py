"""Index the validation split of a `data.yaml`, as Ultralytics, Roboflow and CVAT write it."""

import logging
from pathlib import Path
from typing import Any

from darknet2trt import limits
from darknet2trt.errors import InputError
from darknet2trt.redaction import redact_text
from darknet2trt.storage.files import read_text
from darknet2trt.storage.path_resolution import PathFinder, PathParts, split_path
from darknet2trt.workflows.evaluation.datasets.darknet_list import index_image_list
from darknet2trt.workflows.evaluation.datasets.dataset import DatasetIndex
from darknet2trt.workflows.evaluation.datasets.directory import index_directory
from darknet2trt.workflows.evaluation.datasets.label_paths import IMAGE_DIRECTORIES
from darknet2trt.workflows.evaluation.datasets.splits import get_split_name, select_split_key

log = logging.getLogger(__name__)


def is_yaml_file(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def find_yaml_split(path: Path) -> str | None:
    """Return the key of the split to evaluate."""
    return select_split_key(_read_document(path))


def index_data_yaml(path: Path, image_directory: Path | None) -> DatasetIndex:
    """Index the split that `path` describes. `image_directory` overrides its location."""
    document = _read_document(path)
    if not (key := select_split_key(document)):
        raise InputError(
            f"{path} has no `val:`, `test:` or `train:` entry",
            "add `val:` with the directory of the images, or pass that directory itself",
        )
    if get_split_name(key) != "val":
        log.warning("%s has no `val:`, so this evaluates its `%s:` images", path, key)
    entries = document[key] if isinstance(document[key], list) else [document[key]]
    if not all(isinstance(entry, str | int) for entry in entries):
        cause = f"{path}: `{key}:` must be a path or a list of paths"
        raise InputError(cause, f"write it as `{key}: images/val`")
    label_paths_by_image, files = {}, [path]
    for entry in map(str, entries):
        is_list = entry.lower().endswith(".txt")
        source = (None if is_list else image_directory) or _resolve_entry(entry, document, path)
        if not source:
            raise InputError(
                f"{path} has `{key}: {redact_text(entry)[:200]}`, which was not found",
                f"write that path relative to {path.absolute().parent}, or pass the directory "
                "of the images instead",
            )
        index = (
            index_directory(source, None, is_split=True)
            if source.is_dir()
            else index_image_list(source, image_directory)
        )
        label_paths_by_image.update(index.label_paths_by_image)
        files += index.files
    names_path = path if "names" in document else None
    return DatasetIndex(
        label_paths_by_image, path.parent, files, names_path, "kpt_shape" in document
    )


def _read_document(path: Path) -> dict[str, Any]:
    """Return the entries of `path` that have a value."""
    import yaml

    text = read_text(path, "YAML file", max_megabytes=limits.MAX_YAML_MEGABYTES)
    try:
        document = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        cause = f"{path} is not valid YAML: {' '.join(str(error).split())[:300]}"
        raise InputError(cause, "correct it, or pass the directory of the images") from None
    entries = document.items() if isinstance(document, dict) else ()
    return {str(key): value for key, value in entries if value}


def _resolve_entry(entry: str, document: dict[str, Any], yaml_path: Path) -> Path | None:
    """Locate the directory or list `entry`, although the dataset may have moved since its export.

    A leading `..` is first ignored, because Roboflow writes `../valid/images` for a directory that
    is next to the YAML file.
    """
    finder, parts, directory = PathFinder(), split_path(entry), yaml_path.parent
    root_parts = split_path(str(document.get("path") or "."))
    candidates: list[tuple[Path, PathParts]] = [
        (directory, (*root_parts, *parts)),
        (directory, parts),
        (Path(), (*root_parts, *parts)),
        (directory, (root_parts[-1], *parts)),
    ]
    if parts[0] == ".." and root_parts == (".",):
        candidates.insert(0, (directory, parts[1:] or (".",)))
    # `images` alone does not identify a split.
    min_part_count = 2 if parts[-1].casefold() in IMAGE_DIRECTORIES else 1
    candidates += [
        (directory, parts[start_index:])
        for start_index in range(1, len(parts) - min_part_count + 1)
    ]
    for base_directory, candidate_parts in candidates:
        if match := finder.find_directory(base_directory, candidate_parts) or finder.find_file(
            base_directory, candidate_parts
        ):
            return match
    return None
