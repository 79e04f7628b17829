"""Reads a DeepStream export, and emulates nvinfer's preprocessing and postprocessing."""

import configparser
from dataclasses import replace

import numpy as np
import onnxruntime

from darknet2trt.reference.preprocess import preprocess_image


def read_config(export_directory):
    config = configparser.ConfigParser(delimiters="=", interpolation=None)
    config.read_string((export_directory / "config_infer.txt").read_text("ascii"))
    return {section_name: dict(config[section_name]) for section_name in config.sections()}


def read_properties(export_directory, *keys):
    return [read_config(export_directory)["property"].get(key) for key in keys]


def preprocess_with_black_padding(image, signature):
    """Return nvinfer's input tensor for `image`, except for nvinfer's own resize filter."""
    return preprocess_image(image, replace(signature, pad_value=0))


def run_onnx(export_directory, images):
    session = onnxruntime.InferenceSession(
        export_directory / read_properties(export_directory, "onnx-file")[0]
    )
    output_names = [output.name for output in session.get_outputs()]
    return dict(zip(output_names, session.run(None, {"images": np.asarray(images)}), strict=True))


def map_to_frame(objects, transform):
    """Map the parser's `objects` to frame coordinates. Assert DeepStream 6.0's bounds checks."""
    x_transform, y_transform = transform.x, transform.y
    scale_factors = np.array(
        [x_transform.resized / x_transform.source, y_transform.resized / y_transform.source]
    )
    top_left = (
        (objects[:, :2] - np.float32([x_transform.offset, y_transform.offset])) / scale_factors
    ).astype(np.float32)
    bottom_right = top_left + (objects[:, 2:4] / scale_factors).astype(np.float32)
    assert (top_left >= 0).all()
    assert (bottom_right[:, 1] <= y_transform.source).all()
    return np.hstack([top_left, bottom_right, objects[:, 4:]])
