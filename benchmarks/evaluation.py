"""Benchmarks reading an annotation file of the size of COCO's training set."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.processes import measure_cost
from benchmarks.results import Row

# The counts in instances_train2017.json.
_IMAGE_COUNT = 118_287
_OBJECT_COUNT = 860_001
_CLASS_COUNT = 80

_READ_SCRIPT = f"""
import dataclasses, pathlib, sys
import darknet2trt
from darknet2trt.workflows.evaluation.datasets.annotations import read_dataset
names = tuple(f"class {{n}}" for n in range({_CLASS_COUNT}))
signature = darknet2trt.load(sys.argv[2]).signature
signature = dataclasses.replace(signature, classes=len(names), names=names)
dataset = read_dataset(pathlib.Path(sys.argv[1]), None, signature)
assert (len(dataset.images), len(dataset.objects)) == ({_IMAGE_COUNT}, {_OBJECT_COUNT})
"""


def benchmark_annotation_reading(directory: Path, seconds: float) -> Iterator[Row]:
    """Measure a process that reads the annotations and resolves each image's path."""
    annotations_path = write_coco_dataset(directory)
    cost = measure_cost(
        sys.executable,
        "-c",
        _READ_SCRIPT,
        annotations_path,
        Path(__file__).parents[1] / "configs/shapes.cfg",
    )
    description = f"reading a {annotations_path.stat().st_size / 1e6:.0f} MB COCO file"
    yield Row(f"`eval`, {description}", cost.seconds, target=10, unit="s")
    yield Row(f"`eval`, peak memory {description}", cost.megabytes, target=1500, unit="MB")


def write_coco_dataset(directory: Path) -> Path:
    """Write a data set in COCO's layout, and return the path of its JSON file.

    As in COCO, most of the JSON is polygons. The image files are empty.
    """
    generator = np.random.default_rng(0)
    (directory / "train2017").mkdir()
    images = []
    for index in range(_IMAGE_COUNT):
        file_name = f"{index:012}.jpg"
        (directory / "train2017" / file_name).touch()
        urls = dict.fromkeys(
            ("coco_url", "flickr_url"), f"http://example.org/train2017/{file_name}"
        )
        images.append({"id": index, "file_name": file_name, "width": 640, "height": 480} | urls)
    categories = [
        {"id": class_index + 1, "name": f"class {class_index}"}
        for class_index in range(_CLASS_COUNT)
    ]
    polygons = [
        json.dumps(generator.uniform(0, 480, 2 * vertex_count).round(2).tolist())
        for vertex_count in range(4, 47)
    ]

    annotations_path = directory / "annotations" / "instances_train2017.json"
    annotations_path.parent.mkdir()
    with annotations_path.open("w") as file:
        file.write(json.dumps({"images": images, "categories": categories})[:-1])
        file.write(', "annotations": [')
        for index, box in enumerate(
            generator.uniform(1, 240, (_OBJECT_COUNT, 4)).round(2).tolist()
        ):
            file.write(
                f'{"," if index else ""}{{"segmentation": [{polygons[index % len(polygons)]}],'
                f'"area": {box[2] * box[3]},"iscrowd": 0,"image_id": {index * 7 % _IMAGE_COUNT},'
                f'"bbox": {box},"category_id": {index % _CLASS_COUNT + 1},"id": {index}}}'
            )
        file.write("]}")
    return annotations_path
