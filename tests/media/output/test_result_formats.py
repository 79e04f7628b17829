import json
from types import SimpleNamespace

import numpy as np
import pytest

from darknet2trt.media.events import DecodedFrame
from darknet2trt.media.output.result_formats import (
    create_record,
    format_darknet_labels,
    format_json_line,
)
from darknet2trt.media.sources import Source, SourceType
from darknet2trt.model.results import Detections


def test_format_darknet_labels_writes_each_box_once_with_best_class():
    boxes = np.float32([[0, 0, 50, 20], [50, 20, 100, 40], [0, 0, 50, 20]])
    detections = Detections(boxes, np.float32([0.9, 0.8, 0.7]), np.array([2, 0, 1]))
    frame = SimpleNamespace(image=np.zeros((40, 100, 3), np.uint8))
    assert format_darknet_labels(frame, detections).splitlines() == [
        "2 0.250000 0.250000 0.500000 0.500000",
        "0 0.750000 0.750000 0.500000 0.500000",
    ]


@pytest.mark.parametrize("name", ['a "b"\n\\', "é\u2028\x9b", "not UTF-8 \udcff"], ids=ascii)
def test_format_json_line_matches_standard_library(name):
    detections = Detections(np.float32([[0, 1.1, 50, 20]]), np.float32([0.9]), np.array([0]))
    frame = DecodedFrame(Source(SourceType.IMAGE, name), np.zeros((40, 100, 3), np.uint8))
    arguments = frame, detections, SimpleNamespace(is_detector=True, names=[name])
    assert format_json_line(*arguments) == json.dumps(create_record(*arguments)) + "\n"
