"""Load calibration inputs: the user's images, plus random crops if there are too few."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from darknet2trt.media.image.reader import read_image
from darknet2trt.media.prefetch import prefetch_map
from darknet2trt.model.image import Image
from darknet2trt.model.layers import Array
from darknet2trt.model.network import Signature
from darknet2trt.model.resize_transform import ResizeTransform
from darknet2trt.reference.preprocess import preprocess_image

ItemT = TypeVar("ItemT")


class Sample(NamedTuple):
    """A preprocessed input, and the transform that maps its boxes back to the image."""

    tensor: Array
    """The network input, with batch size 1."""
    transform: ResizeTransform


def subsample_evenly(items: Sequence[ItemT], max_count: int) -> list[ItemT]:
    """Return at most `max_count` evenly spaced elements of `items`."""
    sample_count = min(max_count, len(items))
    return [items[index * len(items) // sample_count] for index in range(sample_count)]


def load_samples(
    image_paths: Sequence[Path],
    signature: Signature,
    sample_count: int,
    seed: int,
    bit_depth: int | None = None,
) -> Iterator[Sample]:
    """Yield `sample_count` inputs, preprocessed as in `run`. `seed` determines the crops."""
    selected_paths = subsample_evenly(image_paths, sample_count)

    def create_sample(image: Image, sample_index: int) -> Sample:
        if sample_index >= len(selected_paths):
            image = _crop_and_flip(image, np.random.default_rng([seed, sample_index]))
        transform = signature.get_resize_transform(image.shape[1], image.shape[0])
        return Sample(preprocess_image(image, signature)[None], transform)

    decode_image = partial(read_image, alpha=signature.takes_alpha, bit_depth=bit_depth)
    # The crops of one image are consecutive, so it is decoded once and released early.
    with closing(prefetch_map(decode_image, selected_paths)) as images:
        for image_index, image in enumerate(images):
            yield from prefetch_map(
                partial(create_sample, image), range(image_index, sample_count, len(selected_paths))
            )


def _crop_and_flip(image: Image, generator: np.random.Generator) -> Image:
    height, width = np.ceil(generator.uniform(0.6, 1) * np.array(image.shape[:2])).astype(int)
    top, left = generator.integers([image.shape[0] - height + 1, image.shape[1] - width + 1])
    crop = image[top : top + height, left : left + width]
    return crop[:, ::-1] if generator.integers(2) else crop
