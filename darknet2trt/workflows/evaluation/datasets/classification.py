"""Read a classifier's dataset, in which the path of each image contains its class name."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from darknet2trt.errors import InputError, format_option
from darknet2trt.media.generated_files import is_generated_file
from darknet2trt.media.image_lists import read_image_list
from darknet2trt.model.class_names import read_names
from darknet2trt.model.data_file import is_data_file, resolve_file, resolve_names_file
from darknet2trt.model.network import Signature
from darknet2trt.workflows.evaluation.boxes import BOX
from darknet2trt.workflows.evaluation.datasets.class_mapping import (
    format_names,
    normalize_class_name,
)
from darknet2trt.workflows.evaluation.datasets.darknet_list import resolve_image_list
from darknet2trt.workflows.evaluation.datasets.dataset import Dataset, get_images_hint
from darknet2trt.workflows.evaluation.datasets.directory import (
    list_images,
    log_excluded_files,
)
from darknet2trt.workflows.evaluation.datasets.label_paths import find_common_directory
from darknet2trt.workflows.evaluation.datasets.splits import reject_multiple_splits

log = logging.getLogger(__name__)


def read_classification_dataset(
    path: Path, image_directory: Path | None, signature: Signature, *, skip_unknown: bool
) -> Dataset:
    """Read a directory, an image list or a `.data` file. Each image has one object, without a box.

    See `read_dataset` for the parameters.
    """
    files, names_path, label_names = [path], None, signature.names
    if os.path.isdir(path):  # noqa: PTH112
        image_paths, files = _list_directory(image_directory or path), []
    elif is_data_file(path):
        list_path = resolve_image_list(path)
        image_paths = read_image_list(list_path, image_directory, fix=get_images_hint())
        if display_path := None if signature.names else resolve_names_file(path):
            label_names = read_names(display_path, signature.classes, is_classifier=True)
            signature = replace(signature, names=label_names)
        # ImageNet's paths contain the IDs in `labels=`, while `names=` has the words to display.
        if labels_path := resolve_file("labels", path):
            listed_names = read_names(labels_path, signature.classes, is_classifier=True)
            if set(listed_names) != set(label_names):
                label_names, names_path = listed_names, labels_path
        files += filter(None, (list_path, display_path, labels_path))
    elif path.suffix.lower() in (".json", ".yaml", ".yml", ".xml"):
        raise InputError(
            f"the model is a classifier, but {path} is in a format for detectors",
            "pass an image list, a .data file, or a directory with a subdirectory for each class",
        )
    else:
        image_paths = read_image_list(path, image_directory, fix=get_images_hint())

    class_ids = _find_class_ids(
        image_paths, label_names or [str(class_id) for class_id in range(signature.classes)]
    )
    if unknown_paths := [path for path in image_paths if path not in class_ids]:
        cause = f"the path of {unknown_paths[0]} contains none of the model's class names"
        fix = f"pass {format_option('names')} with the class names as the paths spell them"
        if not class_ids:
            raise InputError(cause, f"put the images in a directory for each class, or {fix}")
        if not skip_unknown:
            raise InputError(cause, f"{fix}, or {format_option('skip_unknown', True)}")
        log_excluded_files(unknown_paths, "images of unknown classes")
    objects = np.zeros(len(class_ids), BOX)
    objects["image"], objects["class_id"] = np.arange(len(class_ids)), list(class_ids.values())
    return Dataset(
        list(class_ids),
        objects,
        [None] * len(class_ids),
        is_normalized=[False] * len(class_ids),
        files=[*files, *unknown_paths],
        signature=signature,
        covered_classes=range(signature.classes),
        names_path=names_path,
    )


def _list_directory(directory: Path) -> list[Path]:
    image_paths, other_paths = list_images(directory)
    image_paths = [path for path in image_paths if not is_generated_file(path)]
    if not image_paths:
        raise InputError(f"{directory} contains no images", "pass a directory for each class")
    # The innermost directories are classes, such as `train` and `test tube`, and not splits.
    parents = {path.parent for path in image_paths} - {directory}
    reject_multiple_splits(directory, {parent.parent for parent in parents})
    log.info("Reading the images in %s", directory.absolute())
    log_excluded_files(other_paths, "files that are not images")
    return image_paths


def _find_class_ids(image_paths: Sequence[Path], names: Sequence[str]) -> dict[Path, int]:
    """Return the class of each of `image_paths`, omitting those whose path has none of `names`.

    One rule applies to all the images: the first that finds any class. The directories above the
    dataset are not searched, although Darknet searches them, because they are unrelated to it.
    """
    ids_by_key: dict[str, list[int]] = {}
    ids_by_name: dict[str, list[int]] = {}
    for class_id, name in enumerate(names):
        ids_by_key.setdefault(normalize_class_name(name), []).append(class_id)
        ids_by_name.setdefault(name, []).append(class_id)
    name_lengths = set(map(len, names))
    parents = {path.parent for path in image_paths}
    root = find_common_directory({parent.absolute() for parent in parents})
    directory_names = {
        parent: parent.absolute().relative_to(root).parts[::-1] if len(parents) > 1 else ()
        for parent in parents
    }

    @cache
    def match_whole_name(text: str) -> list[int]:
        return ids_by_name.get(text) or ids_by_key.get(normalize_class_name(text), [])

    def match_substring(text: str) -> list[int]:
        spans = [
            (start, start + length)
            for length in name_lengths
            for start in range(len(text) - length + 1)
            if text[start : start + length] in ids_by_name
        ]
        # A whole word, as `7` in `0012_7`, takes precedence. So does `hot dog` over `dog`.
        separators = {-1, len(text), *(match.start() for match in re.finditer(r"[\W_]", text))}
        spans = [span for span in spans if {span[0] - 1, span[1]} <= separators] or spans
        outer_names = {
            text[start:end]
            for start, end in spans
            if sum(left <= start and end <= right for left, right in spans) == 1
        }
        return sorted(class_id for name in outer_names for class_id in ids_by_name[name])

    for match_text, texts_by_image in (
        (match_whole_name, (directory_names[path.parent] for path in image_paths)),
        (match_substring, ((path.stem,) for path in image_paths)),
        (cache(match_substring), (directory_names[path.parent] for path in image_paths)),
        (match_whole_name, ((root.name,) for _ in image_paths)),
    ):
        class_ids = {}
        for image_path, texts in zip(image_paths, texts_by_image, strict=True):
            if matched_ids := next(filter(None, map(match_text, texts)), None):
                if len(matched_ids) > 1:
                    raise InputError(
                        f"the path of {image_path} must contain one class name, but matches "
                        + format_names(names[class_id] for class_id in matched_ids),
                        "put the images in a directory for each class, and use unique class names",
                    )
                class_ids[image_path] = matched_ids[0]
        if class_ids:
            break
    return class_ids
