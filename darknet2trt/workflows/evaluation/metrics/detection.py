"""Run a Detector on a dataset, and match its detections with the ground truth."""

import logging
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from darknet2trt.errors import InputError
from darknet2trt.media.image.reader import read_image_or_error
from darknet2trt.media.prefetch import prefetch_map
from darknet2trt.model.image import Image
from darknet2trt.model.results import Detections, Result
from darknet2trt.runtime.detector import Detector, include_hidden_classes, stream_tagged
from darknet2trt.workflows.evaluation.boxes import Boxes, convert_to_boxes
from darknet2trt.workflows.evaluation.datasets.dataset import Dataset, Size
from darknet2trt.workflows.evaluation.metrics.average_precision import (
    MAX_DETECTION_COUNT,
    Curves,
    compute_curves,
)
from darknet2trt.workflows.evaluation.metrics.matching import MatchResults, match_detections

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The result of `evaluate_detector`."""

    curves: Curves
    max_detection_count: int | None
    """The maximum number of detections per image and class in `curves`. None if unlimited."""
    match_results: MatchResults
    threshold: float
    """The detector's score threshold. No detection has a lower score."""
    image_count: int
    image_sizes: set[tuple[int, int]]
    object_counts: list[int]
    """The number of non-crowd objects of each model class."""
    objects: Boxes
    """The objects of the evaluated images, in pixels. `match_results` refers to them by index."""
    skipped: dict[Path, InputError]
    """The images that could not be used. They and their objects are excluded from the results."""


def evaluate_detector(
    detector: Detector, dataset: Dataset, bit_depth: int | None = None
) -> Evaluation:
    """Evaluate `detector` on `dataset`. Unusable images are recorded in `Evaluation.skipped`."""
    max_detection_count = _get_detection_limit(dataset)
    is_covered = np.isin(np.arange(dataset.signature.classes), list(dataset.covered_classes))
    skip_errors: dict[Path, InputError] = {}
    image_sizes = set()
    resized_paths, evaluated_objects, predicted_boxes, match_results = [], [], [], []
    for image_index, image_size, objects, result in iter_results(
        detector, dataset, bit_depth, skip_errors
    ):
        assert isinstance(result, Detections)
        boxes, declared_size = convert_to_boxes([result]), dataset.declared_sizes[image_index]
        boxes = boxes[is_covered[boxes["class_id"]]]
        boxes["image"] = image_index
        image_sizes.add(image_size)
        if dataset.is_normalized[image_index]:
            _scale_boxes(objects, *image_size)
        elif declared_size and declared_size != image_size:
            _scale_boxes(boxes, declared_size[0] / image_size[0], declared_size[1] / image_size[1])
            resized_paths.append(dataset.images[image_index])
        evaluated_objects.append(objects)
        match_results.append(match_detections(boxes, objects))
        predicted_boxes.append(
            _keep_top_detections(boxes, max_detection_count) if max_detection_count else boxes
        )
    if all(objects["is_crowd"].all() for objects in evaluated_objects):
        raise create_no_images_error(skip_errors)
    if resized_paths:
        message = "%d images were labeled at another size, so boxes are scaled; the first is %s"
        log.warning(message, len(resized_paths), resized_paths[0])

    log.debug("Matching the detections with the labels")
    objects = np.concatenate(evaluated_objects)
    all_results = np.concatenate(match_results)
    object_offsets = np.repeat(
        np.cumsum([0, *map(len, evaluated_objects[:-1])]), list(map(len, match_results))
    )
    all_results["object"] += np.where(all_results["object"] >= 0, object_offsets, 0)
    detection_limit = max_detection_count or max(1, *map(len, predicted_boxes))
    non_crowd_classes = objects["class_id"][~objects["is_crowd"]]
    return Evaluation(
        compute_curves(
            objects, np.concatenate(predicted_boxes), max_detection_count=detection_limit
        ),
        max_detection_count,
        all_results,
        detector.thresholds.score,
        len(predicted_boxes),
        image_sizes,
        np.bincount(non_crowd_classes, minlength=dataset.signature.classes).tolist(),
        objects,
        skip_errors,
    )


def iter_results(
    detector: Detector[Any],
    dataset: Dataset,
    bit_depth: int | None,
    skip_errors: dict[Path, InputError],
) -> Iterator[tuple[int, tuple[int, int], Boxes, Result]]:
    """Yield each image's index, size, objects and result. Add unusable images to `skip_errors`."""
    image_count, takes_alpha = len(dataset.images), dataset.signature.takes_alpha
    sorted_objects = dataset.objects[np.argsort(dataset.objects["image"], kind="stable")]
    objects_by_image = np.split(
        sorted_objects, np.searchsorted(sorted_objects["image"], np.arange(1, image_count))
    )

    def iter_images() -> Iterator[tuple[tuple[int, tuple[int, int]], Image]]:
        for image_index, image in enumerate(images_or_errors):
            if isinstance(image, InputError):
                skip_errors[dataset.images[image_index]] = image
            else:
                yield (image_index, (image.shape[1], image.shape[0])), image

    entries = zip(dataset.images, dataset.declared_sizes, objects_by_image, strict=True)
    with closing(
        prefetch_map(lambda entry: _read_labeled_image(*entry, takes_alpha, bit_depth), entries)
    ) as images_or_errors:
        results = stream_tagged(include_hidden_classes(detector), iter_images())
        for (image_index, image_size), result in results:
            yield image_index, image_size, objects_by_image[image_index], result
            log.debug("Image %d of %d", image_index + 1, image_count)


def create_no_images_error(skip_errors: dict[Path, InputError]) -> InputError:
    first_error = next(iter(skip_errors.values()))
    return InputError(f"no labeled image could be used: {first_error.cause}", first_error.fix)


def _get_detection_limit(dataset: Dataset) -> int | None:
    """Return MAX_DETECTION_COUNT, or None if an image has more objects of one class than that."""
    image_class_keys = (
        dataset.objects["image"] * dataset.signature.classes + dataset.objects["class_id"]
    )
    _, object_counts = np.unique(image_class_keys[~dataset.objects["is_crowd"]], return_counts=True)
    return MAX_DETECTION_COUNT if object_counts.max() <= MAX_DETECTION_COUNT else None


def _read_labeled_image(
    image_path: Path, declared_size: Size | None, objects: Boxes, alpha: bool, bit_depth: int | None
) -> Image | InputError:
    if isinstance(
        image := read_image_or_error(image_path, alpha=alpha, bit_depth=bit_depth), InputError
    ):
        return image
    height, width = image.shape[:2]
    if not declared_size or declared_size == (width, height):
        return image
    cause = (
        f"{image_path} is {width}x{height}, "
        f"but the annotations declare {declared_size[0]:g}x{declared_size[1]:g}"
    )
    if _has_same_aspect_ratio(declared_size, (width, height)):
        centers = objects["xywh"][:, :2] + objects["xywh"][:, 2:] / 2
        if (centers <= declared_size).all():
            return image
        return InputError(
            f"{cause}, and a box center is outside that size",
            "correct its `width` and `height` in the annotations",
        )
    if _has_same_aspect_ratio(declared_size, (height, width)):
        fix = "if the boxes were drawn before its EXIF orientation tag was applied, remove that tag"
    else:
        fix = "pass the images that were labeled"
    return InputError(
        cause, f"{fix}; if the boxes are correct for this image, correct the declared size"
    )


def _has_same_aspect_ratio(declared_size: Size, actual_size: Size) -> bool:
    """Return True if `declared_size` and `actual_size` have the same aspect ratio.

    The comparison allows for rounding to whole pixels.
    """
    return abs(declared_size[0] * actual_size[1] - declared_size[1] * actual_size[0]) <= max(
        *declared_size, *actual_size
    )


def _keep_top_detections(boxes: Boxes, max_count: int) -> Boxes:
    """Keep `max_count` rows of each class. `boxes` must be sorted by descending score."""
    if len(boxes) <= max_count:
        return boxes
    sort_indices = np.argsort(boxes["class_id"], kind="stable")
    sorted_class_ids = boxes["class_id"][sort_indices]
    ranks = np.arange(len(boxes)) - np.searchsorted(sorted_class_ids, sorted_class_ids)
    top_boxes: Boxes = boxes[sort_indices[ranks < max_count]]
    return top_boxes


def _scale_boxes(boxes: Boxes, scale_x: float, scale_y: float) -> None:
    boxes["xywh"] *= (scale_x, scale_y, scale_x, scale_y)
    boxes["area"] = boxes["xywh"][:, 2] * boxes["xywh"][:, 3]
