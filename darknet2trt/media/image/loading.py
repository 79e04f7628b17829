"""Converts the paths and Pillow images that a Detector accepts to arrays."""

import os
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageMode

from darknet2trt.errors import InputError
from darknet2trt.media.prefetch import prefetch_map
from darknet2trt.redaction import redact_text

_PATH_TYPES = (str, os.PathLike)


def load_image(image: Any, takes_alpha: bool) -> Any:
    """Return the pixels of a path or a Pillow image. Any other `image` is returned unchanged."""
    if type(image) is np.ndarray:
        return image
    if isinstance(image, _PATH_TYPES):
        from darknet2trt.media.image.reader import read_image  # its decoders are slow to import

        return read_image(image, alpha=takes_alpha)
    if isinstance(image, PIL.Image.Image):
        return _convert_pillow_image(image, takes_alpha)
    return image


def load_images(images: Iterable[Any], takes_alpha: bool) -> Iterable[Any]:
    """Apply `load_image` to each of `images`. A list of paths is decoded on several threads."""
    _reject_single_image(images)
    load = partial(load_image, takes_alpha=takes_alpha)
    # Reading ahead in an iterator would delay the results of a slow source.
    if isinstance(images, Sequence) and images and isinstance(images[0], _PATH_TYPES):
        return prefetch_map(load, images)
    return map(load, images)


def _reject_single_image(images: Any) -> None:
    fix = "call `detector(image)`, or pass a list of images"
    if isinstance(images, _PATH_TYPES):
        actual = f"one path: {redact_text(str(images))}"
        fix = "call `detector(path)` for an image, or pass `darknet2trt.read_video(path)`"
    elif isinstance(images, PIL.Image.Image):
        actual = "one Pillow image"
    elif (shape := tuple(getattr(images, "shape", ())))[2:] in ((3,), (4,)):
        actual = f"one image of shape {shape}"
    else:
        return
    raise InputError(f"images must be a sequence of images, got {actual}", fix)


def _convert_pillow_image(image: PIL.Image.Image, takes_alpha: bool) -> Any:
    if np.dtype(PIL.ImageMode.getmode(image.mode).typestr).itemsize > 1:
        raise InputError(  # Pillow would clip the samples, not scale them
            f"a Pillow image must have 8 bits per sample, got the mode {image.mode}",
            "pass the path of the file, or scale the samples to uint8",
        )
    mode = "RGBA" if takes_alpha or image.has_transparency_data else "RGB"
    try:
        return np.asarray(image if image.mode == mode else image.convert(mode))
    except (OSError, ValueError) as error:
        cause = f"the Pillow image cannot be decoded: {error}"
        raise InputError(cause, "pass an open image of an intact file") from None
