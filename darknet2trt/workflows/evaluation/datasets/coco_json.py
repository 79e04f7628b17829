"""Read COCO JSON annotations."""

import codecs
import json
import math
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypedDict, TypeVar

import msgspec
import numpy as np

from darknet2trt import limits
from darknet2trt.errors import InputError
from darknet2trt.garbage_collection import disable_gc
from darknet2trt.media.image_lists import locate_images
from darknet2trt.model.network import Signature
from darknet2trt.storage.files import decode_text, read_bytes
from darknet2trt.workflows.evaluation.boxes import BOX, Boxes
from darknet2trt.workflows.evaluation.datasets.class_mapping import (
    find_covered_classes,
    match_classes,
)
from darknet2trt.workflows.evaluation.datasets.dataset import Dataset, Size, get_images_hint

EntryT = TypeVar("EntryT")

_COCO_IDS = [
    str(coco_id)
    for coco_id in range(1, 91)
    if coco_id not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)
]
_FORMAT_HINT = "pass a COCO file with `images`, `categories`, and `annotations` that have a `bbox`"


class _Annotation(TypedDict, total=False):
    """The keys that are used. The decoder skips the others, mostly segmentation polygons."""

    image_id: Any
    category_id: Any
    bbox: Any
    area: Any
    iscrowd: Any


class _CocoFile(TypedDict, total=False):
    images: Any
    categories: Any
    annotations: list[_Annotation]


@disable_gc()  # garbage collection would rescan millions of new, acyclic objects
def read_coco_dataset(
    path: Path, image_directory: Path | None, signature: Signature, *, skip_unknown: bool
) -> Dataset:
    """Read the COCO file at `path`. See `read_dataset` for the other parameters."""
    image_entries, categories, objects = _read_sections(path)
    image_sizes = [size for _, size in image_entries]
    _check_box_format(path, objects, image_sizes)

    category_ids = list(categories)
    used_categories = {category_ids[index] for index in np.unique(objects["class_id"])}
    if class_ids := _infer_class_ids(categories, used_categories, signature):
        covered_classes: Collection[int] = range(signature.classes)
    else:
        class_ids = match_classes(
            categories, used_categories, signature, path, skip_unknown=skip_unknown
        )
        covered_classes = find_covered_classes(categories.values(), signature)
    class_id_lookup = np.array(
        [class_ids.get(category_id, -1) for category_id in categories], np.int64
    )
    objects["class_id"] = class_id_lookup[objects["class_id"]]
    return Dataset(
        _locate_coco_images([name for name, _ in image_entries], path, image_directory),
        objects[objects["class_id"] >= 0],
        image_sizes,
        is_normalized=[False] * len(image_sizes),
        files=[path],
        signature=signature,
        covered_classes=covered_classes,
        names_path=path,
    )


def _read_sections(path: Path) -> tuple[list[tuple[str, Size | None]], dict[str, str], Boxes]:
    """Return the images, the category names by id, and objects with category indices as classes."""
    document = _decode_json(path)
    image_entries = _index_entries_by_id(path, document, "images", _parse_image)
    categories = _index_entries_by_id(
        path, document, "categories", lambda entry: str(entry["name"])
    )
    index_maps = [
        {key: index for index, key in enumerate(section)} for section in (image_entries, categories)
    ]
    rows = _parse_section(
        path, document, "annotations", lambda entry: _parse_annotation(entry, *index_maps)
    )
    return list(image_entries.values()), categories, np.fromiter(rows, BOX)


def _decode_json(path: Path) -> Any:
    json_bytes = read_bytes(path, "COCO file", max_megabytes=limits.MAX_COCO_MEGABYTES)
    start_offset = len(codecs.BOM_UTF8) if json_bytes.startswith(codecs.BOM_UTF8) else 0
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        return msgspec.json.decode(memoryview(json_bytes)[start_offset:], type=_CocoFile)
    # Fall back to the slower `json` module, which accepts the NaN that `json.dump` writes, and
    # reports the line number of a syntax error.
    text = decode_text(json_bytes, path, "COCO file")
    del json_bytes
    try:
        return json.loads(text, object_hook=_drop_segmentation)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}", "export it again") from None


def _drop_segmentation(entry: dict[str, Any]) -> dict[str, Any]:
    entry.pop("segmentation", None)
    return entry


def _check_box_format(path: Path, objects: Boxes, declared_sizes: list[Size | None]) -> None:
    if not len(objects):
        return
    fix = "write each `bbox` as left, top, width and height in pixels"
    if objects["xywh"].max() <= 1:
        cause = f"`bbox` in {path} must be in pixels, got normalized values (all at most 1)"
        raise InputError(cause, fix)
    xy, wh = objects["xywh"][:, :2], objects["xywh"][:, 2:]
    image_sizes = np.array([size or (np.inf, np.inf) for size in declared_sizes])[objects["image"]]
    is_valid_as_corners = (xy < wh).all() and (wh <= image_sizes + 1).all()
    if is_valid_as_corners and (xy + wh > 1.25 * image_sizes).any():
        raise InputError(
            f"`bbox` in {path} must be [left, top, width, height], "
            "but the boxes are inside their images only as [left, top, right, bottom]",
            fix,
        )


def _locate_coco_images(
    file_names: list[str], annotations_path: Path, image_directory: Path | None
) -> list[Path]:
    """Resolve `file_names`, which are often numeric and also exist in a sibling directory."""
    fallback_directories = [annotations_path.parent / "data"]  # FiftyOne
    conflicting_directories = _list_subdirectories(annotations_path.parent)
    if annotations_path.absolute().parent.name.casefold() == "annotations":
        dataset_root = annotations_path.absolute().parent.parent
        # instances_val2017.json is for the directory val2017.
        split_name = annotations_path.stem.rpartition("_")[2]
        fallback_directories = [
            dataset_root / "images",
            dataset_root / split_name,
            dataset_root / "images" / split_name,
        ]
        conflicting_directories += [
            *_list_subdirectories(dataset_root),
            *_list_subdirectories(dataset_root / "images"),
        ]
        if os.path.isdir(fallback_directories[1]) or os.path.isdir(fallback_directories[2]):  # noqa: PTH112
            conflicting_directories = []
    return locate_images(
        file_names,
        annotations_path,
        image_directory,
        extra_roots=fallback_directories,
        conflicting_roots=conflicting_directories,
        fix=get_images_hint(),
    )


def _list_subdirectories(directory: Path) -> list[Path]:
    with suppress(OSError), os.scandir(directory) as entries:
        return sorted(Path(entry) for entry in entries if entry.is_dir())
    return []


def _infer_class_ids(
    category_ids: Collection[str], used_category_ids: Collection[str], signature: Signature
) -> dict[str, int]:
    """Map category ids to class ids for a model without class names.

    The result is empty unless the dataset and the model have COCO's 80 classes or a single class.
    """
    if signature.names:
        return {}
    if signature.classes == len(_COCO_IDS) and set(category_ids) == set(_COCO_IDS):
        return {category_id: class_id for class_id, category_id in enumerate(_COCO_IDS)}
    return (
        dict.fromkeys(used_category_ids, 0)
        if signature.classes == len(used_category_ids) == 1
        else {}
    )


def _parse_section(
    path: Path, document: Any, section_name: str, parse_entry: Callable[[Any], EntryT]
) -> Iterator[EntryT]:
    if not isinstance(document, dict) or not isinstance(document.get(section_name), list):
        raise InputError(f"{path}: expected a list under the key `{section_name}`", _FORMAT_HINT)
    for index, entry in enumerate(document[section_name]):
        try:
            if not isinstance(entry, dict):
                raise TypeError(f"expected a JSON object, got {type(entry).__name__}")
            yield parse_entry(entry)
        except KeyError as error:
            raise InputError(
                f"{path}: {section_name}[{index}] has no {error}", _FORMAT_HINT
            ) from None
        except (TypeError, ValueError, OverflowError) as error:
            cause = f"{path}: {section_name}[{index}] is invalid: {error}"
            raise InputError(cause, "correct or delete that entry") from None


def _index_entries_by_id(
    path: Path, document: Any, section_name: str, parse_entry: Callable[[Any], EntryT]
) -> dict[str, EntryT]:
    entries: dict[str, EntryT] = {}
    for entry_id, entry in _parse_section(
        path, document, section_name, lambda item: (_normalize_id(item["id"]), parse_entry(item))
    ):
        if entries.setdefault(entry_id, entry) != entry:
            raise InputError(
                f"{path}: `{section_name}` has the duplicate id {entry_id}", "make ids unique"
            )
    return entries


def _normalize_id(value: Any) -> str:
    """Return an id as a string. Tools write one id as 7, 7.0 or "7", even within a file."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _parse_image(entry: dict[str, Any]) -> tuple[str, Size | None]:
    width, height = (float(entry.get(dimension) or 0) for dimension in ("width", "height"))
    return str(entry["file_name"]), (width, height) if width > 0 and height > 0 else None


def _parse_annotation(
    entry: dict[str, Any], image_indices: Mapping[str, int], category_indices: Mapping[str, int]
) -> tuple[Any, ...]:
    """Return `entry` as a BOX row. `image_indices` and `category_indices` are keyed by id."""
    image_id, category_id, bbox = (
        _normalize_id(entry["image_id"]),
        _normalize_id(entry["category_id"]),
        entry["bbox"],
    )
    if image_id not in image_indices:
        raise ValueError(f"image_id {image_id} is not in `images`")
    if category_id not in category_indices:
        raise ValueError(f"category_id {category_id} is not in `categories`")
    xywh = tuple(map(float, bbox)) if isinstance(bbox, list) else ()
    if len(xywh) != 4:
        raise ValueError(f"bbox must be [left, top, width, height], got {str(bbox)[:100]}")
    if not math.isfinite(sum(xywh)):
        raise ValueError(f"bbox must be finite, got {str(bbox)[:100]}")
    if xywh[2] < 0 or xywh[3] < 0:
        raise ValueError(f"bbox width and height must be at least 0, got {str(bbox)[:100]}")
    area = float(entry.get("area") or 0)
    is_crowd = bool(int(entry.get("iscrowd") or 0))
    area = area if area > 0 else xywh[2] * xywh[3]
    return image_indices[image_id], category_indices[category_id], xywh, area, 0, is_crowd
