"""The format-independent representation of a labeled dataset."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from darknet2trt.errors import format_option
from darknet2trt.model.network import Signature
from darknet2trt.workflows.evaluation.boxes import Boxes

Size = tuple[float, float]


class Label(NamedTuple):
    """One object in a label file."""

    category: int | str
    """A class id in a YOLO file, or a class name in a Pascal VOC file."""
    xywh: tuple[float, float, float, float]
    is_ignored: bool = False


@dataclass(frozen=True)
class DatasetIndex:
    """The files of a dataset that has one label file for each image."""

    label_paths_by_image: dict[Path, list[Path]]
    """An image has no label file, one, or several copies that must be equal."""
    directory: Path
    """The directory that the user passed, or the one that contains the file that was passed."""
    files: Sequence[Path] = ()
    """The image lists and other descriptions that were read."""
    names_path: Path | None = None
    """The names file that a `.data` file or `data.yaml` declares."""
    has_keypoints: bool = False
    """Whether keypoints follow the box on each line of a label file."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """Image paths and their ground-truth objects."""

    images: list[Path]
    objects: Boxes
    """`class_id` is the model's class id, and `image` is an index into `images`."""
    declared_sizes: list[Size | None]
    """The (width, height) of each image according to the annotations, or None."""
    is_normalized: list[bool]
    """For each image, whether its boxes are in fractions of the image size instead of pixels."""
    files: list[Path]
    """The input files other than images. No output may overwrite them."""
    signature: Signature
    """The model's signature, with the dataset's class names if the model has none."""
    covered_classes: Collection[int]
    """The ids of the classes that the dataset labels. Detections of other classes are ignored."""
    names_path: Path | None = None
    """The file that gave the labels their class names, unless each label file has its own."""
    assumed_order_directory: Path | None = None
    """Set if the labels' class order is an assumption: where a names file would define it."""


def get_images_hint() -> str:
    return f"pass the directory of the labeled images with {format_option('images')}"
