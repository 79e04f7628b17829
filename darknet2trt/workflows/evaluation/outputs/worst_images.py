"""Save the images on which a model makes the most errors, with those errors drawn."""

import io
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.Image
from PIL import ImageDraw

from darknet2trt.media.generated_files import ERROR_IMAGE_TAG
from darknet2trt.media.image.reader import read_image
from darknet2trt.media.output.text_rendering import Color, can_render_text, render_label
from darknet2trt.model.network import Signature
from darknet2trt.storage.atomic_write import translate_write_errors, write_atomically
from darknet2trt.storage.partial_output import get_unused_path
from darknet2trt.workflows.evaluation.datasets.dataset import Dataset
from darknet2trt.workflows.evaluation.metrics.classification import ClassifierEvaluation
from darknet2trt.workflows.evaluation.metrics.detection import Evaluation
from darknet2trt.workflows.evaluation.outputs.recognition import is_error_image

log = logging.getLogger(__name__)

MAX_IMAGE_COUNT = 50

# These differ in lightness and line style too, for readers with a color vision deficiency.
_TP_COLOR, _FP_COLOR, _MISS_COLOR = (60, 220, 130), (255, 80, 110), (255, 220, 0)
_CAPTION_COLOR, _BORDER_COLOR = (255, 255, 255), (0, 0, 0)
_LONG_SIDE_BOUNDS = (800, 1600)
_FONT_SIZE = 15
_DASH_LENGTH = 8
_MAX_NAME_LENGTH = 30


class _Mark(NamedTuple):
    xywh: Sequence[float]
    text: str
    color: Color


class _ErrorImage(NamedTuple):
    image_index: int
    caption: list[tuple[str, Color]]
    marks: Sequence[_Mark] = ()
    """In drawing order, so that errors cover true positives."""


def save_worst_images(
    directory: Path,
    evaluation: Evaluation | ClassifierEvaluation,
    dataset: Dataset,
    score_threshold: float,
    bit_depth: int | None,
) -> None:
    """Write the worst images to `directory`, numbered by rank. They replace an earlier ranking."""
    error_images = list(
        _iter_detector_errors(evaluation, dataset.signature, score_threshold)
        if isinstance(evaluation, Evaluation)
        else _iter_classifier_errors(evaluation, dataset.signature)
    )
    jpeg_files = {
        f"{rank:02}_{dataset.images[item.image_index].stem[:50]}.jpg": _render_jpeg(
            item, dataset, bit_depth
        )
        for rank, item in enumerate(error_images, 1)
    }
    with translate_write_errors(directory):
        for stale_path in filter(is_error_image, directory.glob("[0-9][0-9]_*.jpg")):
            stale_path.unlink()
    for file_name, jpeg_bytes in jpeg_files.items():
        write_atomically(get_unused_path(directory / file_name), jpeg_bytes, durable=False)
    if jpeg_files:
        log.info("Saved the worst images in %s, ranked from 1 to %d", directory, len(jpeg_files))
    else:
        log.warning("no image has an error, so none was saved in %s", directory)


def _iter_detector_errors(
    evaluation: Evaluation, signature: Signature, score_threshold: float
) -> Iterator[_ErrorImage]:
    """Rank by the number of false positives and misses, and then by fewest true positives."""
    results, objects = evaluation.match_results, evaluation.objects
    results = results[results["score"] > np.float32(score_threshold)]
    is_missed = ~objects["is_crowd"]
    is_missed[results["object"][results["is_tp"]]] = False
    groups = results[results["is_tp"]], results[~results["is_tp"]], objects[is_missed]
    index_count = 1 + max(int(rows["image"].max(initial=0)) for rows in groups)
    tp_counts, fp_counts, miss_counts = (
        np.bincount(rows["image"], minlength=index_count) for rows in groups
    )
    error_counts = fp_counts + miss_counts
    ranked_indices = np.lexsort((tp_counts, -error_counts))[:MAX_IMAGE_COUNT]
    styles = (
        ("true positives", "{name} {score:.2f}", _TP_COLOR),
        ("false positives", "FP {name} {score:.2f}", _FP_COLOR),
        ("missed", "missed {name}", _MISS_COLOR),
    )
    for image_index in ranked_indices[error_counts[ranked_indices] > 0].tolist():
        caption, marks = [], []
        for rows, (title, template, color) in zip(groups, styles, strict=True):
            image_rows = rows[rows["image"] == image_index]
            caption.append((f"{title}: {len(image_rows)}", color))
            for row in image_rows:
                name = _format_class_name(signature, row["class_id"])
                text = template.format(name=name, score=row["score"])
                marks.append(_Mark(row["xywh"].tolist(), text, color))
        yield _ErrorImage(image_index, caption, marks)


def _iter_classifier_errors(
    evaluation: ClassifierEvaluation, signature: Signature
) -> Iterator[_ErrorImage]:
    """Rank by the score of the wrong class."""
    predictions = evaluation.predictions
    errors = predictions[predictions["label"] != predictions["class_id"]]
    for row in errors[np.argsort(-errors["score"], kind="stable")[:MAX_IMAGE_COUNT]]:
        label, prediction = (
            _format_class_name(signature, row[key]) for key in ("label", "class_id")
        )
        caption = [
            (f"label: {label}", _MISS_COLOR),
            (f"predicted: {prediction} ({row['score']:.2f})", _FP_COLOR),
        ]
        yield _ErrorImage(int(row["image"]), caption)


def _format_class_name(signature: Signature, class_id: int) -> str:
    name = signature.get_class_name(int(class_id))[:_MAX_NAME_LENGTH]
    return name if can_render_text(name) else f"class {class_id}"


def _render_jpeg(error_image: _ErrorImage, dataset: Dataset, bit_depth: int | None) -> bytes:
    """Return the JPEG file of the image, scaled so that text is legible, under its caption."""
    pixels = read_image(dataset.images[error_image.image_index], bit_depth=bit_depth)
    image = PIL.Image.fromarray(pixels)
    labeled_size = dataset.declared_sizes[error_image.image_index] or image.size
    scale = np.clip(max(image.size), *_LONG_SIDE_BOUNDS) / max(image.size)
    image = image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))
    _draw_marks(image, error_image.marks, np.divide(image.size, labeled_size).tolist())

    caption = PIL.Image.fromarray(
        np.hstack(
            [
                render_label(f" {text} ", _FONT_SIZE + 3, color)
                for text, color in error_image.caption
            ]
        )
    )
    canvas_size = max(image.width, caption.width), caption.height + image.height
    canvas = PIL.Image.new("RGB", canvas_size, _CAPTION_COLOR)
    canvas.paste(caption)
    canvas.paste(image, (0, caption.height))
    canvas.save(
        jpeg_file := io.BytesIO(), "JPEG", quality=90, subsampling=0, comment=ERROR_IMAGE_TAG
    )
    return jpeg_file.getvalue()


def _draw_marks(image: PIL.Image.Image, marks: Sequence[_Mark], scales: list[float]) -> None:
    draw = ImageDraw.Draw(image)
    boxes = [
        [round(edge * scale) for edge, scale in zip((x, y, x + w, y + h), scales * 2, strict=True)]
        for (x, y, w, h), _, _ in marks
    ]
    for left, top, right, bottom in boxes:  # a dark border keeps any color visible on itself
        draw.rectangle((left - 1, top - 1, right + 1, bottom + 1), None, _BORDER_COLOR, 4)
    for (left, top, right, bottom), (_, _, color) in zip(boxes, marks, strict=True):
        if color != _MISS_COLOR:
            draw.rectangle((left, top, right, bottom), None, color, 3 if color == _FP_COLOR else 2)
            continue
        for start in range(left, min(right + 1, image.width), 2 * _DASH_LENGTH):
            for y in (top, bottom):
                draw.line((start, y, min(start + _DASH_LENGTH, right), y), color, 3)
        for start in range(top, min(bottom + 1, image.height), 2 * _DASH_LENGTH):
            for x in (left, right):
                draw.line((x, start, x, min(start + _DASH_LENGTH, bottom)), color, 3)

    # Errors are labeled first. A label is omitted if every position overlaps another label.
    is_occupied = np.zeros((image.height, image.width), bool)
    for (left, top, _, bottom), (_, text, color) in zip(boxes[::-1], marks[::-1], strict=True):
        label = render_label(text, _FONT_SIZE, color)
        height, width = label.shape[:2]
        x = max(0, min(left, image.width - width))
        for y in (top - height, bottom, top, bottom - height):
            region = is_occupied[y : y + height, x : x + width]
            if 0 <= y <= image.height - height and not region.any():
                region[:] = True
                image.paste(PIL.Image.fromarray(label), (x, y))
                break
