"""Read Pascal VOC XML files, each of which describes one image."""

import math
from pathlib import Path
from xml.etree import ElementTree

from darknet2trt import limits
from darknet2trt.errors import InputError
from darknet2trt.storage.files import read_text
from darknet2trt.workflows.evaluation.datasets.dataset import Label, Size

_EDGE_TAGS = ("xmin", "ymin", "xmax", "ymax")


def is_voc_file(path: Path) -> bool:
    return path.name[-4:].lower() == ".xml"


def read_voc_file(path: Path) -> tuple[Size | None, list[Label]]:
    """Return the image size that `path` declares, and its objects in pixels."""
    # Bytes that are not UTF-8 are usually in <path> or <folder>, which are not used.
    text = read_text(path, "VOC file", max_megabytes=limits.MAX_LIST_MEGABYTES, errors="replace")
    fix = "export the labels again, in Pascal VOC or YOLO format"
    try:
        root = ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is not valid XML: {error}", fix) from None
    if root.tag != "annotation":
        raise InputError(f"{path}: expected <annotation>, got <{root.tag[:100]}>", fix)
    try:
        width, height = (float(root.findtext(f"size/{tag}") or 0) for tag in ("width", "height"))
        declared_size = (width, height) if 0 < min(width, height) < math.inf else None
        return declared_size, [
            _parse_object(element, declared_size) for element in root.iterfind("object")
        ]
    except ValueError as error:
        raise InputError(f"{path}: {str(error)[:200]}", "correct or delete that element") from None


def _parse_object(element: ElementTree.Element, image_size: Size | None) -> Label:
    if not (name := element.findtext("name", "").strip()):
        raise ValueError("an <object> has no <name>")
    edges = []
    for tag in _EDGE_TAGS:
        if not (text := element.findtext(f"bndbox/{tag}")):
            raise ValueError(f"the <object> `{name}` has no <{tag}> in a <bndbox>")
        edges.append(float(text))
    if not (math.isfinite(sum(edges)) and edges[0] <= edges[2] and edges[1] <= edges[3]):
        raise ValueError(f"expected xmin <= xmax and ymin <= ymax, got {edges} for `{name}`")
    # Detections are clipped to the image, so clip the labels too.
    left, top, right, bottom = (
        min(max(edge, 0), limit)
        for edge, limit in zip(edges, (image_size or (math.inf, math.inf)) * 2, strict=True)
    )
    is_difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
    return Label(name, (left, top, right - left, bottom - top), is_difficult)
