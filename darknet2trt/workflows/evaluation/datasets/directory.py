"""Index a directory tree of images and label files, as labeling tools export it."""

import logging
from pathlib import Path

from darknet2trt.errors import InputError, format_option
from darknet2trt.media.directory_listing import MediaType, list_media
from darknet2trt.media.generated_files import is_generated_file
from darknet2trt.workflows.evaluation.datasets.dataset import DatasetIndex, get_images_hint
from darknet2trt.workflows.evaluation.datasets.label_paths import (
    IMAGE_DIRECTORIES,
    LABEL_DIRECTORIES,
    PARALLEL_IMAGE_DIRECTORIES,
    find_orphan_label_files,
    find_parallel_directories,
    map_label_files,
)
from darknet2trt.workflows.evaluation.datasets.splits import (
    format_suggestions,
    get_split_name,
    reject_multiple_splits,
)

log = logging.getLogger(__name__)


class NoLabelsError(InputError):
    """No image in a directory has a label file."""


def index_directory(
    directory: Path, image_directory: Path | None, *, is_split: bool = False
) -> DatasetIndex:
    """Index the images, the label files, or both, that are in `directory` or its subdirectories.

    `image_directory` overrides the location of the images. Unless `is_split` is set, raises
    InputError if the images are divided into splits.
    """
    image_root = image_directory or directory
    image_paths, other_paths = list_images(image_root)
    if not (image_paths or image_directory):
        for image_root in find_parallel_directories(
            directory, LABEL_DIRECTORIES, PARALLEL_IMAGE_DIRECTORIES
        )[:1]:
            image_paths, other_paths = list_images(image_root)
    directory_override = (image_directory, directory) if image_directory else None
    label_paths = map_label_files(image_paths, directory_override)
    labeled_directories = {path.parent for path, labels in label_paths.items() if labels}
    if not labeled_directories:
        raise _create_no_labels_error(directory, bool(image_paths and not image_directory))
    if not is_split:
        reject_multiple_splits(image_root, labeled_directories)

    # A directory of charts, masks or results is not a set of background images.
    dataset_directories = labeled_directories | {
        parent
        for parent in {path.parent for path in image_paths} - labeled_directories
        if is_split or _is_in_image_directory(parent, image_root)
    }
    excluded_paths = []
    for image_path in [path for path, labels in label_paths.items() if not labels]:
        if is_generated_file(image_path):
            del label_paths[image_path]
        elif image_path.parent not in dataset_directories:
            del label_paths[image_path]
            excluded_paths.append(image_path)
    log.info("Reading the images in %s", image_root.absolute())
    log_excluded_files(excluded_paths, "images in directories without label files")
    log_excluded_files(other_paths, "files that are not images")
    used_label_paths = {path for labels in label_paths.values() for path in labels}
    log_excluded_files(find_orphan_label_files(used_label_paths), "label files without an image")
    if (directory / "ImageSets").is_dir():
        log.warning("this evaluates every image; for one split, pass its list in ImageSets/Main")
    return DatasetIndex(label_paths, directory)


def list_images(directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the images under `directory`, and the other files that are not metadata.

    Images in unsupported formats are included, so that reading them reports the error.
    """
    listing = list_media(directory)
    other_paths = listing.get_paths(MediaType.VIDEO) + listing.unrecognized_paths
    return listing.get_paths(MediaType.IMAGE, MediaType.UNSUPPORTED), other_paths


def log_excluded_files(paths: list[Path], description: str) -> None:
    if paths:
        log.warning("not evaluating %s: %d, such as %s", description, len(paths), paths[0])


def _is_in_image_directory(directory: Path, root: Path) -> bool:
    names = (root.absolute().name, *directory.relative_to(root).parts)
    return any(name.casefold() in IMAGE_DIRECTORIES or get_split_name(name) for name in names)


def _create_no_labels_error(directory: Path, has_images: bool) -> NoLabelsError:
    cause = f"{directory} contains no image that has a label file"
    patterns = "*.data", "*.yaml", "*.json", "*/*.coco.json", "annotations/*.json", "Main/*.txt"
    if suggested_paths := [path for pattern in patterns for path in directory.glob(pattern)]:
        return NoLabelsError(cause, format_suggestions(suggested_paths))
    if not has_images:
        return NoLabelsError(cause, get_images_hint())
    return NoLabelsError(
        cause,
        f"pass the COCO file or the directory of the label files to {format_option('annotations')}"
        f", and the directory of the images to {format_option('images')}",
    )
