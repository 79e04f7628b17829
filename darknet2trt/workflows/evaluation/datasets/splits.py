"""Recognize the training, validation and test splits of a dataset by their names."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

from darknet2trt.errors import InputError, format_option

_SPLITS_BY_PRIORITY = ("val", "test", "train")
_SPLIT_NAME = re.compile(
    r"(?:obj_)?(train|val|test)(?:ing|id|idation|val)?(?:[_-]?(?:data|set|images|[0-9]{4}))?",
    re.IGNORECASE,
)
_MAX_SUGGESTION_COUNT = 6


def get_split_name(name: str) -> str | None:
    """Return "train", "val" or "test" for a `name` such as `valid` or CVAT's `obj_train_data`."""
    match = _SPLIT_NAME.fullmatch(name)
    return match[1].lower() if match else None


def select_split_key(keys: Collection[str]) -> str | None:
    """Return the key of the validation split, or else of the test or training split."""
    return next(
        (key for name in _SPLITS_BY_PRIORITY for key in keys if get_split_name(key) == name), None
    )


def reject_multiple_splits(root: Path, image_directories: Collection[Path]) -> None:
    """Raise InputError if `image_directories`, under `root`, belong to several splits."""
    split_names = {}
    for directory in image_directories:
        parts = directory.relative_to(root).parts
        for depth, part in enumerate(parts, 1):
            if split_name := get_split_name(part):
                split_names[root.joinpath(*parts[:depth])] = split_name
                break
    if len(set(split_names.values())) > 1:
        raise InputError(
            f"{root} contains several splits, and training images would inflate the results",
            format_suggestions(split_names),
        )


def format_suggestions(paths: Iterable[Path]) -> str:
    """Return the advice to evaluate one of `paths`."""
    paths_text = ", ".join(map(str, sorted(paths)[:_MAX_SUGGESTION_COUNT]))
    return f"pass one dataset to {format_option('annotations')}, such as {paths_text}"
