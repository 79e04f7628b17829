"""Create a Dataset from label files, in YOLO or Pascal VOC format."""

import logging
import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from darknet2trt.errors import InputError, format_option
from darknet2trt.model.class_names import read_names
from darknet2trt.model.network import Signature
from darknet2trt.workflows.evaluation.boxes import BOX
from darknet2trt.workflows.evaluation.datasets.class_mapping import (
    find_covered_classes,
    match_classes,
)
from darknet2trt.workflows.evaluation.datasets.dataset import Dataset, DatasetIndex, Label, Size
from darknet2trt.workflows.evaluation.datasets.names_discovery import (
    NOTES_FILE_NAME,
    NamesFile,
    find_dataset_names,
)
from darknet2trt.workflows.evaluation.datasets.voc_labels import is_voc_file, read_voc_file
from darknet2trt.workflows.evaluation.datasets.yolo_labels import read_yolo_file

log = logging.getLogger(__name__)


def read_labeled_dataset(
    index: DatasetIndex, signature: Signature, model_files: Collection[Path], *, skip_unknown: bool
) -> Dataset:
    """Read the label files of `index`. See `read_dataset` for the other parameters."""
    path_groups = list(index.label_paths_by_image.values())
    label_paths = [path for path_group in path_groups for path in path_group]
    voc_path = next(filter(is_voc_file, label_paths), None)
    has_class_ids = not all(map(is_voc_file, label_paths))
    names_file, model_has_names = None, bool(signature.names)
    if has_class_ids or not model_has_names:
        names_file = find_dataset_names(index, signature, model_files)
    if names_file:
        log.info("Using the class names in %s", names_file.path.absolute())
        if not model_has_names:
            signature = replace(signature, names=_read_model_names(names_file, signature))
    elif has_class_ids:
        log.info("The dataset has no names file, so its class IDs are read as the model's")

    class_count = len(names_file.names) if names_file else signature.classes
    sizes_and_labels = [
        _read_image_labels(path_group, class_count, index.has_keypoints)
        for path_group in path_groups
    ]
    _warn_of_unlabeled_images(index)
    categories = {label.category for _, labels in sizes_and_labels for label in labels}
    class_ids: dict[int | str, int] = {}
    covered_classes: Collection[int] = range(signature.classes)
    if has_class_ids:
        used_ids = {category for category in categories if isinstance(category, int)}
        yolo_class_ids, covered_classes = _map_class_ids(
            used_ids, names_file, signature, skip_unknown
        )
        class_ids.update(yolo_class_ids.items())
    if voc_path:
        used_names = sorted(category for category in categories if isinstance(category, str))
        class_ids.update(
            _map_class_names(used_names, voc_path.parent, signature, skip_unknown).items()
        )
    rows = [
        (image_index, class_ids[category], xywh, xywh[2] * xywh[3], 0, is_ignored)
        for image_index, (_, labels) in enumerate(sizes_and_labels)
        for category, xywh, is_ignored in labels
        if category in class_ids
    ]
    has_label_names = not has_class_ids or (names_file and names_file.is_authoritative)
    return Dataset(
        list(index.label_paths_by_image),
        np.array(rows, BOX),
        [declared_size for declared_size, _ in sizes_and_labels],
        is_normalized=[not any(map(is_voc_file, path_group)) for path_group in path_groups],
        files=[*index.files, *([names_file.path] if names_file else []), *label_paths],
        signature=signature,
        covered_classes=covered_classes,
        names_path=names_file.path if names_file else None,
        assumed_order_directory=None if has_label_names and model_has_names else index.directory,
    )


def _read_model_names(names_file: NamesFile, signature: Signature) -> tuple[str, ...]:
    """Return the dataset's names, for a model that has none."""
    if names_file.path.name != NOTES_FILE_NAME:
        return read_names(names_file.path, signature.classes)
    if len(names_file.names) != signature.classes:
        raise InputError(
            f"{names_file.path} has {len(names_file.names)} class names, "
            f"but the model has {signature.classes} classes",
            f"pass the model's class names with {format_option('names')}",
        )
    return names_file.names


def _warn_of_unlabeled_images(index: DatasetIndex) -> None:
    unlabeled_paths = [
        image_path
        for image_path, label_paths in index.label_paths_by_image.items()
        if not label_paths and os.path.isfile(image_path)  # noqa: PTH113
    ]
    if unlabeled_paths:
        message = "%d of %d images have no label file, so they count as empty; the first is %s"
        image_count = len(index.label_paths_by_image)
        log.warning(message, len(unlabeled_paths), image_count, unlabeled_paths[0])


def _map_class_ids(
    used_ids: set[int], names_file: NamesFile | None, signature: Signature, skip_unknown: bool
) -> tuple[dict[int, int], Collection[int]]:
    """Return the model's class id for each of `used_ids`, and the classes that are labeled."""
    if not names_file or names_file.names == signature.names:
        return {class_id: class_id for class_id in used_ids}, range(signature.classes)
    names_path, names = names_file.path, names_file.names
    covered_classes = find_covered_classes(names, signature)
    if len(names) > len(covered_classes) == signature.classes and not skip_unknown:
        _reject_shifted_names(names_path, names, used_ids, signature)
    class_ids = match_classes(
        dict(enumerate(names)), used_ids, signature, names_path, skip_unknown=skip_unknown
    )
    return class_ids, covered_classes


def _map_class_names(
    used_names: list[str], source_path: Path, signature: Signature, skip_unknown: bool
) -> dict[str, int]:
    """Return the model's class id for each of `used_names`."""
    if not signature.names and signature.classes == len(used_names) == 1:
        return {used_names[0]: 0}
    categories = {name: name for name in used_names}
    return match_classes(categories, categories, signature, source_path, skip_unknown=skip_unknown)


def _reject_shifted_names(
    names_path: Path,
    category_names: tuple[str, ...],
    used_categories: Collection[int],
    signature: Signature,
) -> None:
    """Raise InputError if an extra line, such as a header, seems to offset `category_names`."""
    unknown_names = [
        category_names[category_id]
        for category_id in sorted(used_categories)
        if not find_covered_classes([category_names[category_id]], signature)
    ]
    if (
        unknown_names
        and len(category_names) - 1 not in used_categories
        and find_covered_classes(category_names[-1:], signature)
    ):
        raise InputError(
            f"{names_path} has {len(category_names)} names, expected {signature.classes}: "
            f"`{unknown_names[0][:100]}` is not a model class, "
            f"and no label uses `{category_names[-1]}`",
            f"delete the extra line, or pass {format_option('skip_unknown', True)} "
            "if it is a class",
        )


def _read_image_labels(
    label_paths: list[Path], class_count: int, has_keypoints: bool
) -> tuple[Size | None, list[Label]]:
    """Return the declared size and the objects of the image that `label_paths` describe."""
    file_contents = [
        read_voc_file(path)
        if is_voc_file(path)
        else (None, sorted(read_yolo_file(path, class_count, has_keypoints)))
        for path in label_paths
    ]
    for label_path, contents in zip(label_paths, file_contents, strict=True):
        if contents != file_contents[0]:
            cause = f"{label_paths[0]} and {label_path} have different labels for the same image"
            raise InputError(cause, "remove the incorrect file")
    return file_contents[0] if file_contents else (None, [])
