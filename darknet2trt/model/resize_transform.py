"""The transform from an image to the network input, and its inverse for boxes."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from darknet2trt.model.layers import Array
from darknet2trt.options import ResizeMode


@dataclass(frozen=True)
class AxisTransform:
    """One axis: `source` pixels are scaled to `resized`, at `offset` in a `network`-pixel input."""

    source: int
    resized: int
    network: int
    fit: ResizeMode

    @property
    def offset(self) -> int:
        return int((self.network - self.resized) / 2)  # truncates toward zero, as C does

    @property
    def step(self) -> np.float32:
        """Source pixels per resized pixel, with the corners aligned."""
        return np.float32(self.source - 1) / np.float32(max(self.resized - 1, 1))

    @property
    def scale(self) -> float:
        """The scale from normalized network input coordinates to normalized image coordinates."""
        return self.network / self.resized

    @property
    def margin(self) -> float:
        """The image's offset as a fraction of the network input. Not rounded for a letterbox."""
        offset = self.offset if self.fit is ResizeMode.CROP else (self.network - self.resized) / 2
        return offset / self.network

    @property
    def sampled_indices(self) -> NDArray[np.intp]:
        """The two source indices that each visible resized pixel interpolates, pair after pair."""
        start, stop = max(-self.offset, 0), min(self.resized, self.network - self.offset)
        positions = np.arange(start, stop).astype(np.float32) * self.step
        pairs = positions.astype(np.intp)[:, None] + (0, 1)
        return np.minimum(pairs.ravel(), self.source - 1)


@dataclass(frozen=True)
class ResizeTransform:
    """The resize and padding of one image size, per axis."""

    x: AxisTransform
    y: AxisTransform

    @property
    def sampled_rows(self) -> NDArray[np.intp]:
        return self.y.sampled_indices

    @property
    def sampled_columns(self) -> NDArray[np.intp]:
        """`x.sampled_indices`, except that Darknet copies the last column without interpolating."""
        indices = self.x.sampled_indices
        if self.x.offset + self.x.resized <= self.x.network:
            indices[-2:] = self.x.source - 1
        return indices

    @cached_property
    def _corner_coefficients(self) -> Array:
        coefficients = [(axis.margin, axis.scale, axis.source) for axis in (self.x, self.y) * 2]
        return np.array(coefficients, np.float32).T.copy()

    def map_to_image(self, boxes: Array) -> Array:
        """Map xyxy `boxes` from normalized input to normalized image coordinates, unclipped."""
        offset, scale, _ = self._corner_coefficients
        image_boxes: Array = (boxes - offset) * scale
        return image_boxes

    def map_to_pixels(self, boxes: Array) -> Array:
        """Map xyxy `boxes` from normalized input coordinates to pixels, clipped to the image."""
        pixel_boxes: Array = self.map_to_image(boxes).clip(0, 1) * self._corner_coefficients[2]
        return pixel_boxes


@lru_cache(maxsize=256)
def compute_resize_transform(
    image_size: tuple[int, int], input_size: tuple[int, int], resize_mode: ResizeMode
) -> ResizeTransform:
    """Return the transform for `resize_mode`. `image_size` and `input_size` are (width, height)."""
    (image_width, image_height), (input_width, input_height) = image_size, input_size
    if resize_mode is ResizeMode.STRETCH:
        resized_size = input_size
    elif (
        resize_mode is ResizeMode.CROP
    ):  # scale the shorter side, on either axis, to the input width
        short_side = min(image_size)
        resized_size = (
            image_width * input_width // short_side,
            image_height * input_width // short_side,
        )
    elif input_width * image_height < input_height * image_width:
        resized_size = input_width, max(image_height * input_width // image_width, 1)
    else:
        resized_size = max(image_width * input_height // image_height, 1), input_height
    return ResizeTransform(
        *(
            AxisTransform(*axis_sizes, resize_mode)
            for axis_sizes in zip(image_size, resized_size, input_size, strict=True)
        )
    )
