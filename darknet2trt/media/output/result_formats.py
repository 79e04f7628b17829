"""Formats the result of one frame as a table, as JSON, or as Darknet labels."""

import json
from collections import Counter
from contextlib import suppress
from typing import Any

import msgspec

from darknet2trt.errors import escape_control_characters
from darknet2trt.media.events import DecodedFrame
from darknet2trt.model.network import Signature
from darknet2trt.model.results import Detections, Result


def create_record(frame: DecodedFrame, result: Result, signature: Signature) -> dict[str, Any]:
    """Return the JSON-serializable record of one frame's result."""
    height, width = frame.image.shape[:2]
    return {
        "source": frame.source.display_name,
        "width": width,
        "height": height,
        **({} if frame.frame_index is None else {"frame": frame.frame_index}),
        **({"timestamp": round(float(frame.timing.start), 6)} if frame.timing else {}),
        "detections" if signature.is_detector else "classes": result.to_dicts(signature.names),
    }


def format_json_line(frame: DecodedFrame, result: Result, signature: Signature) -> str:
    """Return the record of `create_record` as one line of ASCII JSON, with its newline."""
    record = create_record(frame, result, signature)
    # msgspec is several times faster, but cannot escape non-ASCII characters or lone surrogates.
    with suppress(UnicodeError):
        return msgspec.json.format(msgspec.json.encode(record), indent=0).decode("ascii") + "\n"
    return json.dumps(record) + "\n"


def format_table(frame: DecodedFrame, result: Result, signature: Signature) -> str:
    """Return a table for a single image, or a summary line for a frame that has an index."""
    class_names = list(map(escape_control_characters, result.get_names(signature.names)))
    display_name = escape_control_characters(frame.source.display_name)
    if frame.frame_index is not None:
        class_counts_text = ", ".join(
            f"{detection_count} {class_name}"
            for class_name, detection_count in Counter(class_names).items()
        )
        summary = (class_counts_text or "nothing") if signature.is_detector else class_names[0]
        return f"{display_name} frame {frame.frame_index}: {summary}\n"
    title = f"{display_name} ({frame.image.shape[1]}x{frame.image.shape[0]})"
    if not class_names:
        return f"{title}: nothing found\n"
    name_column_width = max(5, *map(len, class_names))
    header_row = f"  {'class':{name_column_width}}  score"
    rows = [
        f"  {class_name:{name_column_width}}  {score:.3f}"
        for class_name, score in zip(class_names, result.confidence.tolist(), strict=True)
    ]
    if isinstance(result, Detections):
        header_row += "    left     top   right  bottom"
        rows = [
            "{}{:8.1f}{:8.1f}{:8.1f}{:8.1f}".format(row, *box)
            for row, box in zip(rows, result.xyxy.tolist(), strict=True)
        ]
    return "\n".join([title, header_row, *rows, ""])


def format_darknet_labels(frame: DecodedFrame, detections: Detections) -> str:
    """Return Darknet training labels: one line for each box, with its highest-scoring class."""
    height, width = frame.image.shape[:2]
    detections = detections.best_class()
    lines = (
        f"{class_id} {(left + right) / 2 / width:.6f} {(top + bottom) / 2 / height:.6f} "
        f"{(right - left) / width:.6f} {(bottom - top) / height:.6f}\n"
        for class_id, (left, top, right, bottom) in zip(
            detections.class_id, detections.xyxy.tolist(), strict=True
        )
        if right > left and bottom > top  # a box entirely in the padding is clipped to zero area
    )
    return "".join(lines)
