"""Find the file that names the class ids in a dataset's label files.

The dataset's own directories are searched first, for the file names that labeling tools write.
Failing that, the nearest directory at or above the dataset with any matching names file is used.
"""

import json
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from darknet2trt import limits
from darknet2trt.errors import InputError
from darknet2trt.model.class_names import read_listed_names
from darknet2trt.model.network import Signature
from darknet2trt.storage.files import read_text
from darknet2trt.workflows.evaluation.datasets.class_mapping import normalize_class_name
from darknet2trt.workflows.evaluation.datasets.dataset import DatasetIndex
from darknet2trt.workflows.evaluation.datasets.label_paths import (
    IMAGE_DIRECTORIES,
    LABEL_DIRECTORIES,
    find_common_directory,
    normalize_path,
)
from darknet2trt.workflows.evaluation.datasets.splits import get_split_name

NOTES_FILE_NAME = "notes.json"

_STANDARD_FILE_NAMES = (
    "classes.txt",  # labelImg and Label Studio
    "classes.names",
    "obj.names",  # CVAT
    "_darknet.labels",  # Roboflow
    "data.yaml",  # Ultralytics, Roboflow and CVAT
    NOTES_FILE_NAME,  # Label Studio
)
_OTHER_FILE_SUFFIXES = (".names", ".labels", ".yaml", ".yml", "classes.txt", "labels.txt")
"""For example, DarkMark writes PROJECT.names, and Ultralytics' own datasets have NAME.yaml."""
_MAX_ANCESTOR_COUNT = 3


@dataclass(frozen=True)
class NamesFile:
    """A list of class names, in the order of the class ids."""

    path: Path
    names: tuple[str, ...]
    is_authoritative: bool = True
    """False if only its location and its content suggest that it belongs to the dataset."""


def find_dataset_names(
    index: DatasetIndex, signature: Signature, model_files: Collection[Path]
) -> NamesFile | None:
    """Return the names file of `index`, or None. Raises InputError if two such files disagree.

    `model_files` are not searched, because they do not describe the labels.
    """
    excluded_paths = set(map(os.path.realpath, model_files))
    root, own_directories = _find_own_directories(index)
    standard_paths = [
        path
        for directory in own_directories
        for path in _list_candidates(directory, excluded_paths)
        if path.name.casefold() in _STANDARD_FILE_NAMES
    ]
    declared_paths = [index.names_path] if index.names_path else []
    if names_files := list(filter(None, map(_read_names_file, declared_paths + standard_paths))):
        return _merge_names_files(names_files)
    for directory in dict.fromkeys([*own_directories, *root.parents[:_MAX_ANCESTOR_COUNT]]):
        candidate_paths = _list_candidates(directory, excluded_paths)
        if names_files := _select_matching_files(candidate_paths, signature):
            return replace(_merge_names_files(names_files), is_authoritative=False)
    return None


def _find_own_directories(index: DatasetIndex) -> tuple[Path, list[Path]]:
    """Return the dataset's root, and the directories from its files up to the root, deepest first.

    The root contains every image and label file, and is not itself a part such as `valid/images`.
    """
    parent_names = {
        os.path.dirname(path)  # noqa: PTH120 - several times faster than Path
        for image_path, label_paths in index.label_paths_by_image.items()
        for path in label_paths and (image_path, *label_paths)
    }
    parents = {normalize_path(Path(name)) for name in parent_names}
    root = find_common_directory(parents)
    if root.is_relative_to(annotations_directory := normalize_path(index.directory)):
        root = annotations_directory
    while root.name.casefold() in IMAGE_DIRECTORIES + LABEL_DIRECTORIES or get_split_name(
        root.name
    ):
        root = root.parent
    directories = {
        directory
        for parent in parents
        for directory in (parent, *parent.parents)
        if directory.is_relative_to(root)
    }
    return root, sorted(
        parents | directories | {annotations_directory}, key=lambda path: (-len(path.parts), path)
    )


def _list_candidates(directory: Path, excluded_paths: Collection[str]) -> list[Path]:
    with suppress(OSError), os.scandir(directory) as entries:
        return sorted(
            Path(entry)
            for entry in entries
            if entry.name.casefold().endswith(_STANDARD_FILE_NAMES + _OTHER_FILE_SUFFIXES)
            and not entry.name.startswith(".")
            and entry.is_file()
            and os.path.realpath(entry) not in excluded_paths
        )
    return []


def _read_names_file(path: Path) -> NamesFile | None:
    """Return None if `path` is empty, or is a JSON or YAML file that has no class names."""
    if path.suffix.lower() in (".json", ".yaml", ".yml"):
        text = read_text(path, "names file", max_megabytes=limits.MAX_LIST_MEGABYTES)
        if path.name.casefold() == NOTES_FILE_NAME:
            names = _parse_label_studio_notes(text)
            return NamesFile(path, names) if names else None
        if "names" not in text:
            return None
    names = read_listed_names(path)
    return NamesFile(path, names) if names else None


def _parse_label_studio_notes(text: str) -> tuple[str, ...]:
    """Return the names of `categories`, which is not always sorted by `id`."""
    with suppress(ValueError, LookupError, TypeError, OverflowError, RecursionError):
        names = {int(entry["id"]): str(entry["name"]) for entry in json.loads(text)["categories"]}
        if 0 <= min(names) <= max(names) < len(text):
            return tuple(names.get(class_id, "") for class_id in range(max(names) + 1))
    return ()


def _select_matching_files(paths: Iterable[Path], signature: Signature) -> list[NamesFile]:
    """Return the files in `paths`, from one directory, that can belong to this model's dataset."""
    names_files = list(_iter_readable_files(paths))
    if not signature.names:
        return [item for item in names_files if len(item.names) == signature.classes]
    model_keys = set(map(normalize_class_name, signature.names))
    key_sets = [frozenset(map(normalize_class_name, item.names)) for item in names_files]
    # A directory such as Darknet's `data` has the names files of many unrelated datasets.
    has_one_class_set = len(set(key_sets)) == 1
    return [
        names_file
        for names_file, keys in zip(names_files, key_sets, strict=True)
        if keys == model_keys or (has_one_class_set and keys & model_keys)
    ]


def _iter_readable_files(paths: Iterable[Path]) -> Iterator[NamesFile]:
    for path in paths:
        with suppress(InputError):
            if names_file := _read_names_file(path):
                yield names_file


def _merge_names_files(names_files: list[NamesFile]) -> NamesFile:
    """Return the longest of `names_files`. The others may end earlier, as labelImg appends."""
    longest_file = max(names_files, key=lambda names_file: len(names_file.names))
    for names_file in names_files:
        for class_id, (name, other_name) in enumerate(
            zip(longest_file.names, names_file.names, strict=False)
        ):
            if normalize_class_name(name) != normalize_class_name(other_name):
                raise InputError(
                    f"{longest_file.path} and {names_file.path} disagree: class id {class_id} is "
                    f"`{name[:100]}` in the first and `{other_name[:100]}` in the second",
                    "check a label against its image, then rename or remove the incorrect file",
                )
    return longest_file
