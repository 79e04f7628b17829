"""Draws results on an image, and positions labels to limit occlusion."""

import colorsys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from darknet2trt.errors import InputError
from darknet2trt.media.image.loading import load_image
from darknet2trt.media.output.canvas import Box, Canvas, RgbCanvas
from darknet2trt.media.output.text_rendering import (
    Color,
    can_render_text,
    measure_label_size,
    measure_relative_width,
)
from darknet2trt.model.image import Image
from darknet2trt.model.results import Classifications, Detections, Result

LabelWords = tuple[str, ...]

_GOLDEN_RATIO = 0.618  # as a hue step, this gives nearby class IDs distinct colors
_MAX_NAME_LENGTH = 40
_DENSE_BOX_COUNT = 20
"""Above this box count, a label is drawn only if it fits in its box."""
_MAX_OCCLUSION = 0.1
"""The maximum fraction of another object's box that labels may cover."""


def annotate(image: Any, result: Result, names: Sequence[str] | None = None) -> Image:
    """Return an RGB copy of `image` with `result` drawn on it, as `run --save` draws it.

    Args:
        image: A NumPy array, a path or a Pillow image, as for a Detector.
        result: The Detector's result for `image`.
        names: `Detector.names`, so that labels show names and not class IDs.

    Raises:
        InputError: `image` or `result` has the wrong type, or `names` has too few entries.
    """
    if not isinstance(result, Result):
        cause = f"result must be Detections or Classifications, got {type(result).__name__}"
        raise InputError(cause, "pass the Detector's result for one image")
    rgb_image = _copy_to_rgb(load_image(image, takes_alpha=False))
    draw_result(RgbCanvas(rgb_image), result, names)
    return rgb_image


def _copy_to_rgb(image: object) -> Image:
    fix = "pass the array from `read_image` or `read_video`"
    if not isinstance(image, np.ndarray):
        cause = f"image must be a NumPy array, a path or a Pillow image, got {type(image).__name__}"
        raise InputError(cause, fix)
    if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,), (4,)):
        cause = f"image must be uint8 with 1, 3 or 4 channels, got {image.dtype} {image.shape}"
        raise InputError(cause, fix)
    return np.broadcast_to(np.atleast_3d(image)[:, :, :3], (*image.shape[:2], 3)).copy()


def draw_result(canvas: Canvas, result: Result, names: Sequence[str] | None) -> None:
    """Draw `result` on `canvas` in place."""
    if isinstance(result, Detections):
        _draw_detections(canvas, result.best_class(), names)
    else:
        _draw_classifications(canvas, result, names)


def _draw_detections(canvas: Canvas, detections: Detections, names: Sequence[str] | None) -> None:
    height, width = canvas.height, canvas.width
    top_left = np.rint(detections.xyxy[:, :2]).astype(int).clip(0, (width - 1, height - 1))
    bottom_right = np.rint(detections.xyxy[:, 2:]).astype(int).clip(top_left + 1, (width, height))
    boxes = np.hstack([top_left, bottom_right]).tolist()
    colors = map(_get_class_color, detections.class_id.tolist())
    detection_rows = list(zip(boxes, colors, _format_labels(detections, names), strict=True))
    for box, color, _ in reversed(detection_rows):  # the highest score is drawn last, on top
        _draw_outline(canvas, box, color)
    layout = _LabelLayout(boxes)
    for box_index, (box, color, label_words) in enumerate(detection_rows):
        for words, font_size, fits_box in _iter_label_variants(canvas, box, label_words):
            if not fits_box and len(detection_rows) > _DENSE_BOX_COUNT:
                continue
            label_size = measure_label_size(words, font_size)
            candidate_boxes = _iter_label_positions(canvas, box, *label_size, allow_inside=fits_box)
            max_occlusion = _MAX_OCCLUSION if fits_box else _MAX_OCCLUSION / 10
            if label_box := layout.reserve_first(candidate_boxes, box_index, max_occlusion):
                canvas.draw_label(label_box, words, font_size, color)
                break


def _draw_classifications(
    canvas: Canvas, classifications: Classifications, names: Sequence[str] | None
) -> None:
    """Draw one label per class at the top left. Labels after the first stay in the top half."""
    top, canvas_box = 0, (0, 0, canvas.width, canvas.height)
    for class_id, label_words in zip(
        classifications.class_id.tolist(), _format_labels(classifications, names), strict=True
    ):
        max_bottom = canvas.height // 2 if top else canvas.height
        for words, font_size, _ in _iter_label_variants(canvas, canvas_box, label_words):
            width, height = measure_label_size(words, font_size)
            if top + height <= max_bottom and width <= canvas.width:
                label_box = 0, top, width, top + height
                canvas.draw_label(label_box, words, font_size, _get_class_color(class_id))
                top += height
                break
        else:
            return


def _draw_outline(canvas: Canvas, box: Box, color: Color) -> None:
    left, top, right, bottom = box
    max_thickness = max(2, max(canvas.height, canvas.width) // 400)
    thickness = max(1, min(max_thickness, (right - left) // 12, (bottom - top) // 12))
    edges = (
        (left, top, right, top + thickness),
        (left, bottom - thickness, right, bottom),
        (left, top, left + thickness, bottom),
        (right - thickness, top, right, bottom),
    )
    canvas.fill_boxes(edges, color)


def _iter_label_variants(
    canvas: Canvas, box: Box, words: LabelWords
) -> Iterator[tuple[LabelWords, int, bool]]:
    """Yield (words, font size, whether the label fits in `box`), with and without the score."""
    left, top, right, bottom = box
    canvas_size = max(canvas.height, canvas.width)
    min_font_size, max_font_size = max(10, canvas_size // 200), max(16, canvas_size // 60)
    for variant in (words, words[:1]):
        font_size_for_box = int(
            min((right - left) / sum(map(measure_relative_width, variant)), (bottom - top) / 3)
        )
        yield (
            variant,
            min(max(font_size_for_box, min_font_size), max_font_size),
            font_size_for_box >= min_font_size,
        )


def _iter_label_positions(
    canvas: Canvas, box: Box, width: int, height: int, *, allow_inside: bool
) -> Iterator[Box]:
    """Yield the label positions above, inside and below `box` that lie within `canvas`."""
    left = min(box[0], canvas.width - width)
    top_if_above, top_if_below = box[1] - height, box[3]
    for top in (
        (top_if_above, box[1], top_if_below) if allow_inside else (top_if_above, top_if_below)
    ):
        if left >= 0 and 0 <= top <= canvas.height - height:
            yield left, top, left + width, top + height


class _LabelLayout:
    """Tracks label positions, so that labels overlap neither each other nor other objects."""

    def __init__(self, boxes: Sequence[Box]) -> None:
        self._boxes = boxes
        self._label_boxes: list[Box] = []
        self._occlusions: dict[int, float] = {}

    def reserve_first(
        self, candidate_boxes: Iterable[Box], box_index: int, max_occlusion: float
    ) -> Box | None:
        """Reserve and return the first candidate that is free for the label of box `box_index`."""
        for label_box in candidate_boxes:
            if next(_iter_overlaps(label_box, self._label_boxes), None):
                continue
            total_occlusions = {}
            for index, box in _iter_overlaps(label_box, self._boxes):
                if index != box_index:
                    occlusion = _compute_occlusion(box, label_box)
                    total_occlusions[index] = self._occlusions.get(index, 0) + occlusion
                    if occlusion > max_occlusion or total_occlusions[index] > _MAX_OCCLUSION:
                        break
            else:
                self._occlusions.update(total_occlusions)
                self._label_boxes.append(label_box)
                return label_box
        return None


def _iter_overlaps(box: Box, other_boxes: Sequence[Box]) -> Iterator[tuple[int, Box]]:
    """Yield each of `other_boxes` that overlaps `box`, with its index."""
    left, top, right, bottom = box
    for index, other in enumerate(other_boxes):
        if other[1] < bottom and other[3] > top and other[0] < right and other[2] > left:
            yield index, other


def _compute_occlusion(box: Box, label_box: Box) -> float:
    """Return the fraction of `box` that `label_box` covers. The two must overlap."""
    left, top, right, bottom = box
    width = min(right, label_box[2]) - max(left, label_box[0])
    height = min(bottom, label_box[3]) - max(top, label_box[1])
    return width * height / ((right - left) * (bottom - top))


def _format_labels(result: Result, names: Sequence[str] | None) -> Iterator[LabelWords]:
    class_names = map(_format_class_name, result.class_id.tolist(), result.get_names(names))
    return zip(class_names, (f"{score:.2f}" for score in result.confidence.tolist()), strict=True)


@lru_cache(maxsize=4096)
def _format_class_name(class_id: int, name: str) -> str:
    class_name = " ".join(unicodedata.normalize("NFC", name).split())
    if len(class_name) > _MAX_NAME_LENGTH:
        class_name = class_name[: _MAX_NAME_LENGTH - 1] + "…"
    return class_name if can_render_text(class_name) else str(class_id)


@lru_cache(maxsize=4096)
def _get_class_color(class_id: int) -> Color:
    red, green, blue = colorsys.hsv_to_rgb(class_id * _GOLDEN_RATIO % 1, 0.6, 1)
    return round(255 * red), round(255 * green), round(255 * blue)
