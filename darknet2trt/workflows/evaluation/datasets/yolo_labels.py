"""Read YOLO label files, which have a class id and a normalized box or polygon on each line."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from darknet2trt import limits
from darknet2trt.errors import InputError
from darknet2trt.storage.files import read_text
from darknet2trt.workflows.evaluation.datasets.dataset import Label

_MAX_NORMALIZED_COORDINATE = 2  # boxes may cross the border; pixel coordinates far exceed this
_VISIBLE_KEYPOINT = 2
_FORMAT_HINT = "write the class id, center x, center y, width and height, separated by spaces"


def read_yolo_file(path: Path, class_count: int, has_keypoints: bool) -> Iterator[Label]:
    """Yield the objects in `path`. With `has_keypoints`, the values after the box are ignored."""
    text = read_text(path, "label file", max_megabytes=limits.MAX_LIST_MEGABYTES)
    for line_number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if not line:
            continue
        try:
            yield _parse_line(line, class_count, has_keypoints)
        except InputError as error:
            cause = f"{path}:{line_number}: {error.cause} in `{line[:100]}`"
            raise InputError(cause, error.fix) from None


def _parse_line(line: str, class_count: int, has_keypoints: bool) -> Label:
    try:
        class_id, *values = map(float, line.split())
    except ValueError:
        raise InputError("expected 5 numbers, got other text", _FORMAT_HINT) from None
    if len(values) > 4 and (has_keypoints or _has_visibility_flags(values[4:])):
        del values[4:]
    _check_column_count(1 + len(values))
    if not (class_id.is_integer() and 0 <= class_id < class_count):
        raise InputError(
            f"class id must be an integer in [0, {class_count - 1}], got {class_id:g}",
            "check that class ids start at 0, and that the labels' own class names are in a "
            "classes.txt next to them",
        )
    if not all(abs(value) <= _MAX_NORMALIZED_COORDINATE for value in values):
        raise InputError(
            "the box must be normalized to [0, 1], but is not",
            "divide x and width by the image width, and y and height by its height",
        )
    if len(values) == 4:
        x, y, width, height = values
        if width < 0 or height < 0:
            raise InputError(
                f"the {'width' if width < 0 else 'height'} is negative",
                "remove the minus sign, which some tools write for a box that is drawn backward",
            )
        edges = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    else:
        edges = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    # Detections are clipped to the image, so clip the labels too.
    left, top, right, bottom = (min(max(edge, 0), 1) for edge in edges)
    return Label(int(class_id), (left, top, right - left, bottom - top))


def _has_visibility_flags(values: Sequence[float]) -> bool:
    """Return True if `values` are (x, y, visibility) keypoints. No normalized polygon has a 2."""
    flags = set(values[2::3])
    return len(values) % 3 == 0 and _VISIBLE_KEYPOINT in flags and flags <= {0, 1, 2}


def _check_column_count(column_count: int) -> None:
    if column_count == 6:
        raise InputError(
            "expected 5 numbers, got a sixth column",
            "remove column 6, which is usually a track id or a detector's confidence",
        )
    if column_count < 5 or column_count % 2 == 0:
        raise InputError(
            f"expected 5 numbers, or a class id and x y pairs, got {column_count} numbers",
            f"{_FORMAT_HINT}; after a polygon, remove any track id or confidence",
        )
