"""Helpers that create calibration images and inspect calibration results."""

import json
from pathlib import Path

import cv2
import numpy as np
import onnxruntime

from darknet2trt.compiler.pipeline import BuildConfig
from darknet2trt.compiler.quantization.calibration_table import (
    get_calibration_path,
    read_calibration,
)
from darknet2trt.options import Precision
from darknet2trt.reference.postprocess import postprocess_outputs
from darknet2trt.reference.preprocess import preprocess_image


def save_images(image_directory, images):
    image_directory.mkdir()
    for index, image in enumerate(images):
        cv2.imwrite(str(image_directory / f"{index:03}.png"), np.atleast_3d(image)[..., ::-1])
    return image_directory


def create_crops(images, count, seed):
    """Yield `count` random crops of 50-100% of each side. Every second crop is flipped."""
    generator = np.random.default_rng(seed)
    for index in range(count):
        image = images[index % len(images)]
        image_size = np.array(image.shape[:2])
        height, width = (generator.uniform(0.5, 1, 2) * image_size).astype(int)
        top, left = generator.integers(image_size - (height, width) + 1)
        yield image[top : top + height, left : left + width][:, :: (-1) ** index]


def read_build_config(output_path, model, **config_options):
    calibration = read_calibration(get_calibration_path(Path(output_path)), model)
    return BuildConfig(Precision.INT8, calibration=calibration, **config_options)


def edit_json(source_path, target_path, **field_overrides):
    target_path.write_text(json.dumps(json.loads(source_path.read_text()) | field_overrides))
    return target_path


def detect_with_onnxruntime(onnx_path, model, images, threshold):
    """Run `onnx_path` as an external consumer would, with ONNX Runtime's default options."""
    session, signature = onnxruntime.InferenceSession(onnx_path), model.signature
    output_names, detections_per_image = [output.name for output in session.get_outputs()], []
    for image in images:
        batched_outputs = session.run(
            output_names, {"images": preprocess_image(image, signature)[None]}
        )
        outputs = {
            name: batched_output[0]
            for name, batched_output in zip(output_names, batched_outputs, strict=True)
        }
        transform = signature.get_resize_transform(*image.shape[1::-1])
        detections_per_image.append(
            postprocess_outputs(outputs, signature, transform, threshold, 0.45)
        )
    return detections_per_image
