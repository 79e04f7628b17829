"""Select the reader for an annotations path."""

import logging
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from darknet2trt.errors import InputError
from darknet2trt.model.data_file import is_data_file
from darknet2trt.model.network import Signature
from darknet2trt.storage import file_extensions
from darknet2trt.workflows.evaluation.datasets.classification import read_classification_dataset
from darknet2trt.workflows.evaluation.datasets.coco_json import read_coco_dataset
from darknet2trt.workflows.evaluation.datasets.darknet_list import (
    find_data_file_split,
    index_data_file,
    index_image_list,
)
from darknet2trt.workflows.evaluation.datasets.data_yaml import (
    find_yaml_split,
    index_data_yaml,
    is_yaml_file,
)
from darknet2trt.workflows.evaluation.datasets.dataset import Dataset, DatasetIndex
from darknet2trt.workflows.evaluation.datasets.directory import NoLabelsError, index_directory
from darknet2trt.workflows.evaluation.datasets.labels import read_labeled_dataset
from darknet2trt.workflows.evaluation.datasets.splits import get_split_name

log = logging.getLogger(__name__)

_COCO_FILE_PATTERNS = (
    "*.coco.json",  # Roboflow
    "instances_*.json",  # COCO and CVAT
    "annotations/instances_*.json",
    "result.json",  # Label Studio
    "labels.json",  # FiftyOne
)


def read_dataset(
    path: Path,
    image_directory: Path | None,
    signature: Signature,
    *,
    skip_unknown: bool = False,
    model_files: Collection[Path] = (),
) -> Dataset:
    """Read the annotations at `path`: a directory, COCO JSON, `.data`, YAML or an image list.

    `image_directory` overrides the location of the images. With `skip_unknown`, categories that
    are not in `signature.names` are excluded even if they may be misspellings. A names file among
    `model_files` describes the model, so it is not evidence of the labels' class order.
    """
    if not signature.is_detector:
        return read_classification_dataset(
            path, image_directory, signature, skip_unknown=skip_unknown
        )
    source = _index_root(path, image_directory) if os.path.isdir(path) else path  # noqa: PTH112
    if isinstance(source, Path) and source.suffix.lower() == ".json":
        dataset = read_coco_dataset(source, image_directory, signature, skip_unknown=skip_unknown)
    else:
        index = _index_file(source, image_directory) if isinstance(source, Path) else source
        dataset = read_labeled_dataset(index, signature, model_files, skip_unknown=skip_unknown)
    if dataset.objects["is_crowd"].all():
        raise InputError(
            f"mAP requires at least 1 non-crowd object, but {path} has 0 objects",
            "pass annotations that contain bounding boxes",
        )
    return dataset


def _index_root(directory: Path, image_directory: Path | None) -> DatasetIndex | Path:
    """Index the validation split that `directory` declares, or else all its images.

    If there are no label files, return the directory's COCO file instead.
    """
    if split_path := _find_split_file(directory):
        try:
            index = _index_file(split_path, image_directory)
        except InputError as error:
            log.warning("ignoring the validation split in %s: %s", split_path, error.cause)
        else:
            log.info("Evaluating only the validation split in %s", split_path)
            return index
    try:
        return index_directory(directory, image_directory)
    except NoLabelsError:
        coco_paths = [path for pattern in _COCO_FILE_PATTERNS for path in directory.glob(pattern)]
        if len(coco_paths) != 1:
            raise
        return coco_paths[0]


def _find_split_file(directory: Path) -> Path | None:
    """Return the one file that declares the validation split of the subdirectories' images."""
    paths = set(directory.glob("[!.]*"))
    if any(
        path.suffix.lower() in file_extensions.IMAGES and path.with_suffix(suffix) in paths
        for path in paths
        for suffix in (".txt", ".xml")
    ):
        return None  # the directory is not a dataset's root, but is itself a set of images
    split_paths = list(filter(_declares_validation_split, paths))
    split_paths = split_paths or list(directory.glob("ImageSets/Main/val.txt"))
    return split_paths[0] if len(split_paths) == 1 else None


def _declares_validation_split(path: Path) -> bool:
    if is_data_file(path) or is_yaml_file(path):
        with suppress(InputError):
            key = find_data_file_split(path) if is_data_file(path) else find_yaml_split(path)
            return key is not None and get_split_name(key) != "train"
    return False


def _index_file(path: Path, image_directory: Path | None) -> DatasetIndex:
    if is_data_file(path):
        return index_data_file(path, image_directory)
    if is_yaml_file(path):
        return index_data_yaml(path, image_directory)
    if path.suffix.lower() in (".xml", ".csv", ".zip"):
        raise InputError(
            f"the annotations {path} are in an unsupported format: {path.suffix}",
            "pass an extracted YOLO, COCO or Pascal VOC export; "
            "for Pascal VOC, pass the directory that has one XML file for each image",
        )
    return index_image_list(path, image_directory)
