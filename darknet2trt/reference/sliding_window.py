"""Sliding-window operations: im2col, convolution and pooling."""

from collections.abc import Callable
from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from darknet2trt.model.layers import Array, Blur, Window


def _pad_input(x: Array, window: Window, pad_value: float) -> Array:
    if not window.before and not window.after:
        return x
    batch_size, channels, height, width = x.shape
    start, total_padding = window.before, window.before + window.after
    padded_input = np.full(
        (batch_size, channels, height + total_padding, width + total_padding), pad_value, np.float32
    )
    padded_input[:, :, start : start + height, start : start + width] = x
    return padded_input


def im2col(x: Array, window: Window, pad_value: float = 0) -> Array:
    """Return a view of every patch of `x`, which is padded with `pad_value`.

    Its shape is (batch, channels, size, size, output rows, output columns).
    """
    dilated_size, (stride_y, stride_x) = window.dilation * (window.size - 1) + 1, window.stride
    patches = sliding_window_view(
        _pad_input(x, window, pad_value), (dilated_size, dilated_size), axis=(2, 3)
    )
    patches = patches[:, :, ::stride_y, ::stride_x, :: window.dilation, :: window.dilation]
    return patches.transpose(0, 1, 4, 5, 2, 3)


def apply_convolution(
    x: Array, kernel: Array, window: Window, group_count: int, pad_value: float = 0
) -> Array:
    """Convolve `x`, padded with `pad_value`, with `kernel` in `group_count` groups."""
    patches = im2col(x, window, pad_value)
    batch_size, (row_count, column_count) = len(x), patches.shape[-2:]
    kernel_matrix = kernel.reshape(group_count, len(kernel) // group_count, -1)
    product: Array = kernel_matrix @ patches.reshape(
        batch_size, group_count, -1, row_count * column_count
    )
    return product.reshape(batch_size, -1, row_count, column_count)


def apply_pooling(
    x: Array, window: Window, reduction: Callable[[Array, Array], Array], pad_value: float
) -> Array:
    """Reduce each window of `x`, padded with `pad_value`, with `reduction`, one axis at a time."""
    x = _pad_input(x, window, pad_value)
    for axis, stride in zip((2, 3), window.stride, strict=True):
        windows = sliding_window_view(x, window.size, axis).swapaxes(0, axis)[::stride]
        x = reduce(reduction, np.moveaxis(windows, -1, 0)).swapaxes(0, axis)
    return x


def apply_antialiasing(x: Array, blur: Blur) -> Array:
    """Apply the antialiasing filter `blur` to `x` as a depthwise convolution."""
    taps, channel_count = np.array(blur.taps, np.float32), x.shape[1]
    kernel = np.tile(np.outer(taps, taps), (channel_count, 1, 1, 1))
    return apply_convolution(
        x, kernel, Window(len(taps), blur.stride, blur.padding, blur.padding), channel_count
    )
