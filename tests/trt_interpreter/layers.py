"""NumPy implementations of TensorRT's layer types, following TensorRT's documentation.

Each function takes the layer's attributes, then its inputs. It asserts on attribute values that it
does not implement, so that none is silently ignored.
"""

from itertools import product

import numpy as np

from tests.trt_interpreter import pointwise


def _reshape_along_axis(axis, values, rank):
    """Reshape the vector `values` to rank `rank`, so that it broadcasts along `axis`."""
    return np.reshape(values, [-1 if index == axis else 1 for index in range(rank)])


def _decode_axis_mask(mask):
    return tuple(axis for axis in range(mask.bit_length()) if mask >> axis & 1)


def _extract_window_taps(layer, x, window_shape, dilation, padding_value):
    """Return one strided view of the padded `x` per window position, in row-major order."""
    assert layer.padding_mode == "EXPLICIT_ROUND_DOWN"
    padding = list(zip(layer.pre_padding, layer.post_padding, strict=True))
    padded = np.pad(x, [(0, 0), (0, 0), *padding], constant_values=padding_value)
    slices = []
    for axis_size, window_size, dilation_rate, stride in zip(
        padded.shape[2:], window_shape, dilation, layer.stride_nd, strict=True
    ):
        last_start = axis_size - (window_size - 1) * dilation_rate - 1
        slices.append(
            [
                slice(dilation_rate * tap_index, dilation_rate * tap_index + last_start + 1, stride)
                for tap_index in range(window_size)
            ]
        )
    return [padded[:, :, row_slice, column_slice] for row_slice, column_slice in product(*slices)]


def _add_bias(layer, x):
    return x if layer.bias is None else x + _reshape_along_axis(1, layer.bias, x.ndim)


def compute_convolution(layer, x, kernel=None):
    """The kernel's axes are group, output channel, input channel, row and column."""
    assert (kernel is None) != (layer.kernel is None)
    group_count, filter_count = layer.num_groups, layer.num_output_maps
    kernel_matrices = (layer.kernel if kernel is None else kernel).reshape(
        group_count, filter_count // group_count, -1
    )
    taps = _extract_window_taps(layer, x, layer.kernel_size_nd, layer.dilation_nd, 0)
    height, width = taps[0].shape[2:]
    result = np.empty((len(x), filter_count, height, width), x.dtype)
    for image_index in range(len(x)):
        columns = np.stack([tap[image_index] for tap in taps], axis=1).reshape(
            group_count, -1, height * width
        )
        result[image_index] = (kernel_matrices @ columns).reshape(filter_count, height, width)
    return _add_bias(layer, result)


def compute_deconvolution(layer, x):
    """The kernel's axes are input channel, output channel, row and column. Padding is cropped."""
    assert layer.padding_mode == "EXPLICIT_ROUND_DOWN"
    assert (layer.num_groups, layer.dilation_nd) == (1, (1, 1))
    batch_size, channel_count, height, width = x.shape
    kernel = layer.kernel.reshape(channel_count, layer.num_output_maps, *layer.kernel_size_nd)
    stride_y, stride_x = layer.stride_nd
    uncropped_size = (
        (height - 1) * stride_y + kernel.shape[2],
        (width - 1) * stride_x + kernel.shape[3],
    )
    uncropped_output = np.zeros((batch_size, layer.num_output_maps, *uncropped_size), x.dtype)
    for row, column in np.ndindex(kernel.shape[2:]):
        output_view = uncropped_output[:, :, row::stride_y, column::stride_x][:, :, :height, :width]
        output_view += np.einsum("nchw,ck->nkhw", x, kernel[:, :, row, column])
    (top, left), (bottom, right) = layer.pre_padding, layer.post_padding
    return _add_bias(
        layer,
        uncropped_output[:, :, top : uncropped_size[0] - bottom, left : uncropped_size[1] - right],
    )


def compute_pooling(layer, x):
    assert layer.type == "MAX"
    first_tap, *remaining_taps = _extract_window_taps(
        layer, x, layer.window_size_nd, (1, 1), -np.inf
    )
    maximum = first_tap.copy()
    for tap in remaining_taps:
        np.maximum(maximum, tap, out=maximum)
    return maximum


def compute_padding(layer, x):
    pad_widths = zip(layer.pre_padding_nd, layer.post_padding_nd, strict=True)
    return np.pad(x, [(0, 0), (0, 0), *pad_widths])


def compute_scale(layer, x):
    assert layer.mode == "CHANNEL"
    for operation, values in (
        (np.multiply, layer.scale),
        (np.add, layer.shift),
        (np.power, layer.power),
    ):
        if values is not None:
            x = operation(x, _reshape_along_axis(layer.channel_axis, values, x.ndim))
    return x


def compute_activation(layer, x):
    return pointwise.ACTIVATIONS[layer.type](x, layer.alpha, layer.beta)


def compute_unary(layer, x):
    return pointwise.UNARY_OPERATIONS[layer.op](x)


def compute_elementwise(layer, a, b):
    assert a.ndim == b.ndim
    return pointwise.ELEMENTWISE_OPERATIONS[layer.op](a, b)


def compute_matrix_multiply(layer, a, b):
    assert layer.op0 == layer.op1 == "NONE"
    return a @ b


def compute_reduce(layer, x):
    return pointwise.REDUCE_OPERATIONS[layer.op](
        x, _decode_axis_mask(layer.axes), keepdims=layer.keep_dims
    )


def compute_softmax(layer, x):
    (axis,) = _decode_axis_mask(layer.axes)
    exponentials = np.exp(x - x.max(axis, keepdims=True))
    return exponentials / exponentials.sum(axis, keepdims=True)


def compute_slice(layer, x, start=None, size=None):
    assert (layer.mode, layer.axes) == ("STRICT_BOUNDS", None)
    starts = layer.start if start is None else start
    sizes = layer.shape if size is None else size
    slices = []
    for first_index, element_count, stride, axis_size in zip(
        starts, sizes, layer.stride, x.shape, strict=True
    ):
        last_index = first_index + (element_count - 1) * stride
        assert 0 <= first_index <= last_index < axis_size
        slices.append(slice(first_index, last_index + 1, stride))
    return x[tuple(slices)]


def compute_gather(layer, x, indices):
    assert (layer.mode, layer.num_elementwise_dims) == ("DEFAULT", 0)
    return np.take(x, indices, layer.axis)


def compute_concatenation(layer, *inputs):
    return np.concatenate(inputs, layer.axis)


def compute_shuffle(layer, x):
    assert layer.zero_is_placeholder
    x = x.transpose(layer.first_transpose[: x.ndim])
    if layer.reshape_dims is not None:
        x = x.reshape([size or x.shape[axis] for axis, size in enumerate(layer.reshape_dims)])
    return x.transpose(layer.second_transpose[: x.ndim])


def compute_resize(layer, x):
    assert layer.resize_mode == "NEAREST"
    assert (layer.coordinate_transformation, layer.nearest_rounding) == ("ASYMMETRIC", "FLOOR")
    for axis, (size, factor) in enumerate(zip(x.shape, layer.scales, strict=True)):
        if factor != 1:
            x = np.take(x, (np.arange(int(size * factor)) / factor).astype(int), axis)
    return x


def _broadcast_scales(layer, scales, x):
    """Return `scales` shaped for `x`: one per tensor, or one per index along `layer.axis`."""
    if scales.size == 1:
        return scales.reshape(())
    assert scales.shape == (x.shape[layer.axis],)
    return _reshape_along_axis(layer.axis, scales, x.ndim)


def compute_quantize(layer, x, scales):
    assert layer.to_type == "INT8"
    return np.clip(np.rint(x / _broadcast_scales(layer, scales, x)), -128, 127)


def compute_dequantize(layer, x, scales):
    return x * _broadcast_scales(layer, scales, x)


LAYER_FUNCTIONS = {
    "ACTIVATION": compute_activation,
    "CAST": lambda layer, x: x,  # every result is converted to its tensor's type
    "CONCATENATION": compute_concatenation,
    "CONSTANT": lambda layer: layer.weights.reshape(layer.shape),
    "CONVOLUTION": compute_convolution,
    "DECONVOLUTION": compute_deconvolution,
    "DEQUANTIZE": compute_dequantize,
    "ELEMENTWISE": compute_elementwise,
    "GATHER": compute_gather,
    "IDENTITY": lambda layer, x: x,
    "MATRIX_MULTIPLY": compute_matrix_multiply,
    "PADDING": compute_padding,
    "POOLING": compute_pooling,
    "QUANTIZE": compute_quantize,
    "REDUCE": compute_reduce,
    "RESIZE": compute_resize,
    "SCALE": compute_scale,
    "SHAPE": lambda layer, x: np.array(x.shape),
    "SHUFFLE": compute_shuffle,
    "SLICE": compute_slice,
    "SOFTMAX": compute_softmax,
    "UNARY": compute_unary,
}
