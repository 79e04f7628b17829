"""Benchmarks the C++ header's thresholding and NMS, with the DeepStream export's compiler flags."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks.models import (
    CONFIGS,
    CROWDED_OBJECT_COUNT,
    DEFAULT_OBJECT_COUNT,
    create_scene,
    create_tuned_model,
)
from benchmarks.results import Row
from darknet2trt.engine.plugin import HEADER_PATH
from darknet2trt.options import DEFAULT_NMS, DEFAULT_THRESHOLD
from darknet2trt.reference.postprocess import postprocess_outputs
from darknet2trt.reference.preprocess import preprocess_image


def benchmark_cpp_postprocessing(directory: Path, seconds: float) -> Iterator[Row]:
    """Time `darknet::detect` on a typical and on a crowded scene."""
    executable_path, tensor_path = directory / "timing", directory / "tensors"
    source_path = Path(__file__).with_name("cpp_timing.cpp")
    compiler_flags = "-std=c++14", "-O3", "-ffp-contract=off", f"-I{HEADER_PATH.parent}"
    subprocess.run(["g++", *compiler_flags, source_path, "-o", executable_path], check=True)

    for object_count in DEFAULT_OBJECT_COUNT, CROWDED_OBJECT_COUNT:
        model = create_tuned_model(CONFIGS / "yolov4.cfg", 608, object_count)
        signature = model.signature
        batch_outputs = model.predict(preprocess_image(create_scene(), signature)[None])
        outputs = {name: batch_output[0] for name, batch_output in batch_outputs.items()}
        tensor_path.write_bytes(outputs["boxes"].tobytes() + outputs["scores"].tobytes())
        arguments = signature.boxes, signature.classes, seconds, signature.nms_beta
        time_ms, actual_count = subprocess.check_output(
            [executable_path, tensor_path, *map(str, arguments)]
        ).split()

        transform = signature.get_resize_transform(1280, 720)
        expected_count = len(
            postprocess_outputs(outputs, signature, transform, DEFAULT_THRESHOLD, DEFAULT_NMS)
        )
        if int(actual_count) != expected_count:
            raise AssertionError(
                f"expected {expected_count} objects from the header, got {int(actual_count)}"
            )
        yield Row(
            f"C++ threshold and NMS, YOLOv4-608, {expected_count} objects", float(time_ms), target=1
        )
