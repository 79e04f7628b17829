"""Darknet's stretch, letterbox and crop preprocessing, bit for bit.

`runtime/kernels/preprocess.cu` is the GPU equivalent.
"""

from concurrent.futures import Executor
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from darknet2trt.errors import InputError
from darknet2trt.model.image import Image
from darknet2trt.model.layers import Array
from darknet2trt.model.network import Signature
from darknet2trt.model.resize_transform import AxisTransform
from darknet2trt.options import ResizeMode
from darknet2trt.parallel import run_with_worker

_BLOCK_ROW_COUNT = 32
"""The rows per block, chosen so that a block's intermediate arrays stay in the CPU cache."""


def accepts_images(signature: Signature) -> bool:
    """Return True if the model's input is grayscale, RGB or RGBA."""
    return signature.channels in (1, 3, 4)


def require_image_input(signature: Signature) -> None:
    """Raise InputError unless `accepts_images(signature)`."""
    if not accepts_images(signature):
        raise InputError(
            f"the model has {signature.channels} input channels, expected 1, 3 or 4 for images",
            "pass your own tensors to its engine or ONNX file; images need channels=1, 3 or 4",
        )


def preprocess_image(
    image: Image, signature: Signature, out: Array | None = None, worker: Executor | None = None
) -> Array:
    """Return the network input for `image`, with shape (channels, height, width), in [0, 1].

    The result is written to `out`, if given. `worker`, if given, processes some of the rows.
    """
    require_image_input(signature)
    transform = signature.get_resize_transform(image.shape[1], image.shape[0])
    tensor = np.empty(signature.input_shape, np.float32) if out is None else out
    resized_view = tensor
    if signature.fit is ResizeMode.LETTERBOX:
        tensor.fill(signature.pad_value)
        x_axis, y_axis = transform.x, transform.y
        resized_view = tensor[
            :,
            y_axis.offset : y_axis.offset + y_axis.resized,
            x_axis.offset : x_axis.offset + x_axis.resized,
        ]

    pixels = np.atleast_3d(image)
    channel_indices = np.arange(pixels.shape[2])
    if pixels.strides[2] < 0:  # a reversed view of BGR: rows copy far faster in memory order
        pixels, channel_indices = pixels[:, :, ::-1], channel_indices[::-1]
    column_indices, column_weights = _compute_interpolation_taps(transform.x, is_horizontal=True)
    row_indices, row_weights = _compute_interpolation_taps(transform.y, is_horizontal=False)
    indices_in_row = column_indices[:, None, :] * len(channel_indices) + channel_indices[:, None]

    def resize_block(start_row: int) -> None:
        row_slice = slice(start_row, start_row + _BLOCK_ROW_COUNT)
        source_rows = pixels[row_indices[:, row_slice]].reshape(2, -1, pixels[0].size)
        # Axes: (upper or lower neighbor, row, left or right neighbor, channel, column).
        # All indices are in range; mode="wrap" is the fastest mode of `take`.
        neighbors = _normalize_pixels(
            source_rows.take(indices_in_row, axis=2, mode="wrap"), signature.channels
        )
        neighbors *= column_weights[:, None, :]
        interpolated_rows = neighbors[:, :, 0] + neighbors[:, :, 1]
        interpolated_rows *= row_weights[:, row_slice, None, None]
        np.add(
            interpolated_rows[0],
            interpolated_rows[1],
            out=resized_view[:, row_slice].transpose(1, 0, 2),
        )

    run_with_worker(resize_block, range(0, row_indices.shape[1], _BLOCK_ROW_COUNT), worker)
    return tensor


@lru_cache(maxsize=64)
def _compute_interpolation_taps(
    axis: AxisTransform, is_horizontal: bool
) -> tuple[NDArray[np.intp], Array]:
    """Return the two source indices and the two weights for each visible pixel along `axis`."""
    if axis.fit is ResizeMode.CROP:
        output_indices = (np.arange(axis.network) - axis.offset).clip(0, axis.resized - 1)
    else:
        output_indices = np.arange(axis.resized)
    source_positions, last_pixel_mask = (
        output_indices.astype(np.float32) * axis.step,
        output_indices == axis.resized - 1,
    )
    if is_horizontal:
        source_positions[last_pixel_mask] = axis.source - 1
    integer_part = np.floor(source_positions)
    lower_indices = integer_part.astype(np.intp).clip(0, axis.source - 1)
    weights = np.stack([1 - (source_positions - integer_part), source_positions - integer_part])
    # The last row gets only its first term, so rounding can reduce its values to almost 0.
    weights[1, last_pixel_mask] = 0
    return np.stack([lower_indices, np.minimum(lower_indices + 1, axis.source - 1)]), weights


def _normalize_pixels(samples: NDArray[np.uint8], channel_count: int) -> Array:
    """Convert `samples` to `channel_count` channels in [0, 1]. The channels are on axis -2."""
    source_channel_count = samples.shape[-2]
    if channel_count == 1 and source_channel_count > 1:
        red, green, blue = (samples[..., [index], :].astype(np.uint16) for index in range(3))
        samples = ((77 * red + 150 * green + 29 * blue) >> 8).astype(np.uint8)
    normalized_samples = np.empty(
        (*samples.shape[:-2], channel_count, samples.shape[-1]), np.float32
    )
    normalized_samples[..., :3, :] = samples[..., :3, :]  # grayscale broadcasts to all three
    if channel_count == 4:
        normalized_samples[..., 3, :] = samples[..., 3, :] if source_channel_count == 4 else 255
    normalized_samples /= np.float32(255)
    return normalized_samples
