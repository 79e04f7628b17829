"""Models for tests: golden cases in `data/`, third-party models, and generated models."""

import atexit
import json
import lzma
import os
import struct
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import darknet2trt

ROOT = Path(__file__).parents[1]
CONFIGS = ROOT / "configs"
DATA = ROOT / "tests" / "data"
SHAPES_CFG = CONFIGS / "shapes.cfg"
SHAPES_IMAGE = CONFIGS / "shapes.jpg"

# This text file is stored compressed, because it would be a quarter of the repository.
_EXTRACTION_DIRECTORY = tempfile.TemporaryDirectory()
atexit.register(_EXTRACTION_DIRECTORY.cleanup)
NARROW_WTS_PATH = Path(_EXTRACTION_DIRECTORY.name, "model.wts")
NARROW_WTS_PATH.write_bytes(lzma.decompress((DATA / "narrow/model.wts.xz").read_bytes()))

CASES = {entry["case"]: entry for entry in json.loads((DATA / "cases/index.json").read_text())}
NORMAL_CASES = [name for name, entry in CASES.items() if entry["kind"] == "normal"]
DETECTOR_CASES = [name for name in NORMAL_CASES if "thresh" in CASES[name]]

TRAINED_MODELS = [
    "yolo-fastest-1.1",
    "mobilenetv2-yolov3-nano-coco",
    "mobilenetv2-yolo-fastest-voc-v2",
    "yolo-lite-voc",
    "yoloface-500k",
    "yoloface-50k",
    "himax-person-gray",
    "tiny-darknet",
    "mnist-lenet",
]


def get_third_party_path(*parts):
    """Return a path under `darknet/` in DARKNET2TRT_TEST_DATA. Skips the test if it is unset."""
    data_directory = os.environ.get("DARKNET2TRT_TEST_DATA")
    if not data_directory:
        pytest.skip("needs third-party data: set DARKNET2TRT_TEST_DATA")
    return Path(data_directory, "darknet", *parts)


def read_pixels(path):
    """Decode an image to RGB with Pillow alone, for tests that do not cover `read_image`."""
    with PIL.Image.open(path) as image:
        return np.array(image.convert("RGB"))


@cache
def load_case(name, **load_options):
    """Return the golden case `name`: a tiny model, and the outputs that Darknet computed for it."""
    case_directory = DATA / "cases" / name
    model = darknet2trt.load(case_directory / "model.cfg", **load_options)
    return model, dict(np.load(case_directory / "expected.npz"))


@cache
def load_trained_model(name, **load_options):
    """Load one of the third-party `TRAINED_MODELS`."""
    return darknet2trt.load(get_third_party_path("models", name, "model.cfg"), **load_options)


def format_cfg(layers, width=8, height=8, channels=3):
    """Return cfg text for whitespace-separated `layers`, as in `[conv] filters=4 size=3`."""
    net_section = f"[net] width={width} height={height} channels={channels}"
    return "\n".join(f"{net_section} {layers}".split()) + "\n"


def write_cfg(directory, layers, name="model", **input_dimensions):
    """Write `format_cfg(layers, **input_dimensions)` to `directory`, and return the path."""
    path = directory / f"{name}.cfg"
    path.write_text(format_cfg(layers, **input_dimensions))
    return path


def write_weights(cfg_path, *arrays, version=(0, 2, 5)):
    """Write `arrays`, in file order, to the .weights file next to `cfg_path`. Return `cfg_path`."""
    header = struct.pack("<3iq" if version[1] >= 2 else "<4i", *version, 0)
    array_bytes = (np.asarray(array, "<f4").tobytes() for array in arrays)
    cfg_path.with_suffix(".weights").write_bytes(header + b"".join(array_bytes))
    return cfg_path


def save_weights(cfg_path, model, version=(0, 2, 5)):
    """Write the weights of `model` to the .weights file next to `cfg_path`. Return `cfg_path`."""
    arrays = (layer.weights[name] for layer in model.layers for name in layer.arrays)
    return write_weights(cfg_path, *arrays, version=version)


def create_random_model(directory, layers, **input_dimensions):
    """Write a cfg for `layers`, and load it with random weights."""
    return darknet2trt.load(write_cfg(directory, layers, **input_dimensions), random_weights=True)


def create_model(directory, layers, *arrays, **input_dimensions):
    """Write a cfg for `layers` and a weights file of `arrays`, and load them."""
    return darknet2trt.load(
        write_weights(write_cfg(directory, layers, **input_dimensions), *arrays)
    )


def create_random_input(model, batch=1, seed=0):
    """Return `batch` random NCHW images in [0, 1) for `model`."""
    return np.random.default_rng(seed).random((batch, *model.signature.input_shape), np.float32)
