"""Lower each layer type to primitive ops, without its activation. Heads are in `heads`."""

from dataclasses import replace
from functools import singledispatch
from math import prod

import numpy as np

from darknet2trt.compiler.graph import Node, concat, ops
from darknet2trt.compiler.lowering.trees import lower_sibling_softmax
from darknet2trt.model import layers
from darknet2trt.model.layers import Blur, Layer, ReorgMode, Window, yolor


@singledispatch
def lower_layer(layer: Layer, *inputs: Node) -> Node:
    """Lower `layer` without its activation.

    The caller reshapes the result to `layer.shape`, so only the row-major order of its values
    matters.
    """
    raise NotImplementedError(type(layer))


def _create_conv(kernel: ops.Values, window: Window, groups: int) -> ops.Conv:
    return ops.Conv(
        kernel, None, window.stride, window.before, window.after, window.dilation, groups
    )


def _apply_depthwise_filter(x: Node, taps: ops.Values, window: Window) -> Node:
    kernel = np.tile(taps.astype(np.float32), (x.shape[0], 1, 1, 1))
    return x.conv(_create_conv(kernel, window, groups=x.shape[0]))


def lower_antialiasing(x: Node, blur: Blur) -> Node:
    """Apply the antialiasing filter `blur` to `x` as a depthwise convolution."""
    window = Window(len(blur.taps), blur.stride, blur.padding, blur.padding)
    return _apply_depthwise_filter(x, np.outer(blur.taps, blur.taps), window)


def _apply_batchnorm_or_bias(z: Node, layer: layers.Normalized | layers.BatchNorm) -> Node:
    """Apply BatchNorm to `z` as one Scale. Without BatchNorm, add the bias to z's convolution."""
    weights, epsilon = layer.weights, layer.epsilon
    if not epsilon:
        return replace(z, op=_add_bias(z.op, weights["bias"]))
    standard_deviation = (
        np.sqrt(weights["variance"].astype(float) + epsilon.under_root) + epsilon.after_root
    )
    scale = weights["scale"] / standard_deviation
    shift = weights["bias"] - weights["mean"] * scale
    return z.apply_op(ops.Scale(scale.astype(np.float32), shift.astype(np.float32)))


def _add_bias(op: ops.Op, bias: ops.Values) -> ops.Op:
    assert isinstance(op, ops.Conv | ops.Deconv)
    return replace(op, bias=bias if op.bias is None else op.bias + bias)


@lower_layer.register
def _lower_convolutional(layer: layers.Convolutional, x: Node) -> Node:
    kernel = layer.weights["kernel"]
    if layer.binary_kernel:
        magnitudes = np.abs(kernel).reshape(len(kernel), -1).mean(1).reshape(-1, 1, 1, 1)
        kernel = np.where(kernel > 0, magnitudes, -magnitudes)
    conv = _create_conv(kernel, layer.window, layer.groups)
    if layer.xnor_border is not None:
        # Offset the signs so that zero padding equals `xnor_border`, and compensate in the bias.
        x = x.greater(0) * 2 - (1 + layer.xnor_border)
        conv = replace(conv, bias=layer.xnor_border * kernel.sum((1, 2, 3)))
    return _apply_batchnorm_or_bias(x.conv(conv), layer)


@lower_layer.register
def _lower_deconvolutional(layer: layers.Deconvolutional, x: Node) -> Node:
    op = ops.Deconv(layer.weights["kernel"], None, layer.stride, layer.padding)
    return _apply_batchnorm_or_bias(x.apply_op(op, layer.shape), layer)


@lower_layer.register
def _lower_connected(layer: layers.Connected, x: Node) -> Node:
    conv = ops.Conv(layer.weights["kernel"][:, :, None, None])
    return _apply_batchnorm_or_bias(x.reshape(-1, 1, 1).conv(conv), layer)


def _compute_axis_window_indices(
    input_size: int, output_size: int, window_size: int, stride: int, padding_before: int
) -> np.ndarray:
    """Return the input indices of each window along one axis, with -1 for padding.

    The result has shape (output_size, window_size).
    """
    positions = np.arange(output_size)[:, None] * stride + np.arange(window_size) - padding_before
    return np.where((positions >= 0) & (positions < input_size), positions, -1)


def _compute_window_indices(
    x: Node, layer: layers.MaxPool | layers.Local | layers.LocalAvgPool
) -> list[np.ndarray]:
    window = layer.window
    return [
        _compute_axis_window_indices(input_size, output_size, window.size, stride, window.before)
        for input_size, output_size, stride in zip(
            x.shape[1:], layer.shape[1:], window.stride, strict=True
        )
    ]


@lower_layer.register
def _lower_local(layer: layers.Local, x: Node) -> Node:
    row_indices, column_indices = _compute_window_indices(x, layer)
    filter_count, position_count = layer.shape[0], prod(layer.shape[1:])
    patches = (
        x.gather(1, row_indices)
        .gather(2, column_indices)
        .reshape(x.shape[0], *row_indices.shape, *column_indices.shape)
    )
    patches = patches.transpose(1, 3, 0, 2, 4).reshape(-1, 1, 1)
    # One convolution group per position: TensorRT-RTX has no FP32 matrix multiply on Turing.
    kernel = layer.weights["kernel"].reshape(position_count * filter_count, -1, 1, 1)
    z = patches.conv(ops.Conv(kernel, groups=position_count)).reshape(position_count, filter_count)
    return z.transpose(1, 0).reshape(*layer.shape) + layer.weights["bias"]


@lower_layer.register
def _lower_batchnorm(layer: layers.BatchNorm, x: Node) -> Node:
    return _apply_batchnorm_or_bias(x, layer)


@lower_layer.register
def _lower_implicit(layer: layers.Implicit, x: Node) -> Node:
    one_zero_per_image = x.reshape(-1, 1, 1)[:1] * 0
    return one_zero_per_image.binary("add", layer.weights["values"])


@lower_layer.register
def _lower_maxpool(layer: layers.MaxPool, x: Node) -> Node:
    window = layer.window
    asymmetric_pool = x.maxpool(
        ops.MaxPool(window.size, window.stride, window.before, window.after)
    )
    # Asymmetric padding can cost a copy, so omit it if no window overlaps it.
    symmetric_pool = x.maxpool(
        ops.MaxPool(window.size, window.stride, window.before, window.before)
    )
    y = symmetric_pool if symmetric_pool.shape == asymmetric_pool.shape else asymmetric_pool
    if not layer.pads_with_zeros:
        return y
    # Where a window overlaps the padding, a negative maximum becomes 0.
    row_padding_mask, column_padding_mask = (
        positions.min(1) < 0 for positions in _compute_window_indices(x, layer)
    )
    signs: ops.Values = np.where(
        np.logical_or.outer(row_padding_mask, column_padding_mask), -1.0, 0.0
    )
    return y + (y * signs).activation("relu")


@lower_layer.register
def _lower_channel_maxpool(layer: layers.ChannelMaxPool, x: Node) -> Node:
    input_channel_count, output_channel_count = x.shape[0], layer.shape[0]
    if (
        input_channel_count % output_channel_count
    ):  # pad with duplicates, which leave the maxima unchanged
        x = concat([x, x[input_channel_count % output_channel_count : output_channel_count]])
    return x.reshape(-1, output_channel_count, prod(x.shape[1:])).reduce("max", 0)


@lower_layer.register
def _lower_local_avgpool(layer: layers.LocalAvgPool, x: Node) -> Node:
    window_area = layer.window.size**2
    taps = np.full((layer.window.size, layer.window.size), 1 / window_area)
    means = _apply_depthwise_filter(x, taps, layer.window)
    if layer.counts_padding:
        return means
    valid_row_counts, valid_column_counts = (
        (positions >= 0).sum(1) for positions in _compute_window_indices(x, layer)
    )
    valid_fraction: ops.Values = np.outer(valid_row_counts, valid_column_counts) / window_area
    return means / valid_fraction


@lower_layer.register
def _lower_avgpool(layer: layers.AvgPool, x: Node) -> Node:
    return x.reduce("mean", 1, 2)


@lower_layer.register
def _lower_route(layer: layers.Route, *inputs: Node) -> Node:
    def select_group(x: Node) -> Node:
        group_size = x.shape[0] // layer.groups
        group_channels = x[layer.group_id * group_size : (layer.group_id + 1) * group_size]
        return group_channels.reshape(-1, *layer.shape[1:])

    return concat([select_group(x) for x in inputs])


def _compute_shortcut_factors(layer: layers.Shortcut) -> ops.Values:
    """Return the weight of each input, with shape (inputs, channels or 1, 1, 1)."""
    if not layer.weights_per_input:
        return np.array([1] + [layer.beta] * (len(layer.sources) - 1)).reshape(-1, 1, 1, 1)
    factors = layer.weights["mix"].astype(float)[:, :, None, None]
    if layer.normalization == "none":
        return factors
    unnormalized_factors = (
        factors.clip(0.001) if layer.normalization == "relu" else np.exp(factors - factors.max(0))
    )
    normalized_factors: ops.Values = unnormalized_factors / (unnormalized_factors.sum(0) + 1e-4)
    return normalized_factors


def _resample_like(source: Node, x: Node) -> tuple[Node, np.ndarray]:
    """Resample `source` to the height and width of `x`, with zeros where it has no sample.

    Also returns a mask of the positions that have a sample.
    """
    if source.shape[2] >= x.shape[2] and source.shape[1] >= x.shape[1]:
        stride = source.shape[2] // x.shape[2]
        return source[:, : x.shape[1] * stride : stride, : x.shape[2] * stride : stride], np.ones(
            (1, 1)
        )
    stride, masks = x.shape[2] // source.shape[2], []
    for axis in (1, 2):
        source_index, remainder = np.divmod(np.arange(x.shape[axis]), stride)
        masks.append((remainder == 0) & (source_index < source.shape[axis]))
        source = source.gather(axis, np.where(masks[-1], source_index, -1))
    return source, np.outer(*masks)


def _resize_flat_like(x: Node, source: Node) -> Node:
    """Return the flattened `source`, truncated or zero-padded, in the shape of `x`."""
    flat_source = source.reshape(-1)[: prod(x.shape)]
    return concat([flat_source, x.reshape(-1)[flat_source.shape[0] :] * 0]).reshape(*x.shape)


@lower_layer.register
def _lower_shortcut(layer: layers.Shortcut, x: Node, *sources: Node) -> Node:
    input_factor, *factors = _compute_shortcut_factors(layer)
    x = x * input_factor
    for source, factor in zip(sources, factors, strict=True):
        if layer.adds_flat:
            source = _resize_flat_like(x, source)
        common_channel_count = min(x.shape[0], source.shape[0])
        addend, sample_mask = _resample_like(source[:common_channel_count], x)
        weighted_sum = (
            x[:common_channel_count] * np.where(sample_mask, layer.alpha, 1)
            + addend * factor[:common_channel_count]
        )
        x = concat([weighted_sum, x[common_channel_count:]])
    return x


@lower_layer.register
def _lower_scale_channels(layer: layers.ScaleChannels, factors: Node, x: Node) -> Node:
    return x * factors


@lower_layer.register
def _lower_shift_channels(layer: yolor.ShiftChannels, x: Node, operand: Node) -> Node:
    return x + operand.reshape(*layer.operand_shape)


@lower_layer.register
def _lower_control_channels(layer: yolor.ControlChannels, x: Node, operand: Node) -> Node:
    return x * operand.reshape(*layer.operand_shape)


@lower_layer.register
def _lower_select_channels(layer: yolor.SelectChannels, x: Node, operand: Node) -> Node:
    return x * operand.reshape(*layer.operand_shape).sigmoid()


@lower_layer.register
def _lower_alternate_channels(layer: yolor.AlternateChannels, x: Node, operand: Node) -> Node:
    broadcast_operand = x * 0 + operand.reshape(*layer.operand_shape)
    return concat([broadcast_operand, x])


@lower_layer.register
def _lower_upsample(layer: layers.Upsample, x: Node) -> Node:
    factor = abs(layer.stride)
    if layer.stride < 0:
        return _apply_depthwise_filter(
            x, np.full((factor, factor), layer.scale), Window(factor, (factor, factor))
        )
    return (x * layer.scale).apply_op(ops.Resize(factor), layer.shape)


@lower_layer.register
def _lower_reorg(layer: layers.Reorg, x: Node) -> Node:
    (channel_count, height, width), stride = x.shape, layer.stride
    match layer.mode:
        case ReorgMode.DEFAULT:
            return x.reshape(channel_count // stride**2, height, stride, width, stride).transpose(
                2, 4, 0, 1, 3
            )
        case ReorgMode.SPACE_TO_DEPTH:
            return x.reshape(
                channel_count, height // stride, stride, width // stride, stride
            ).transpose(2, 4, 0, 1, 3)
        case ReorgMode.REVERSE:
            return x.reshape(stride, stride, channel_count // stride**2, height, width).transpose(
                2, 3, 0, 4, 1
            )
        case ReorgMode.FLATTEN:
            return x.reshape(channel_count, height * width).transpose(1, 0)
        case ReorgMode.UNFLATTEN:
            return x.reshape(height * width, channel_count).transpose(1, 0)
        case ReorgMode.EXTRA:
            flat_input = x.reshape(-1)
            return concat([flat_input, flat_input.gather(0, [-1] * layer.extra)])


def lower_reorg_plugin(layer: layers.Reorg, x: Node) -> Node:
    """Lower `layer` to the reorg plugin instead of to reshapes and transposes."""
    op = ops.ReorgPlugin(layer.mode, layer.stride, layer.extra)
    return x.apply_op(op, (*layer.shape, 1, 1)[:3])


@lower_layer.register
def _lower_focus(layer: layers.Focus, x: Node) -> Node:
    return concat([x[:, row::2, column::2] for row, column in ((0, 0), (1, 0), (0, 1), (1, 1))])


@lower_layer.register
def _lower_crop(layer: layers.Crop, x: Node) -> Node:
    row_slice, column_slice = (
        slice((input_size - crop_size) // 2, (input_size - crop_size) // 2 + crop_size)
        for input_size, crop_size in zip(x.shape[1:], layer.shape[1:], strict=True)
    )
    return x[:, row_slice, column_slice] * 2 - 1 if layer.adjust else x[:, row_slice, column_slice]


@lower_layer.register
def _lower_identity(layer: layers.Identity, x: Node) -> Node:
    return x


@lower_layer.register
def _lower_l2norm(layer: layers.L2Norm, x: Node) -> Node:
    return x / (x * x).reduce("sum", 0).unary("sqrt")


@lower_layer.register
def _lower_normalization(layer: layers.Normalization, x: Node) -> Node:
    """Lower LRN to a convolution: unlike standard LRN, Darknet omits one fixed channel."""
    channel_indices = np.arange(x.shape[0])
    channel_offsets = channel_indices - channel_indices[:, None]
    window_mask = (-((layer.size - 1) // 2) <= channel_offsets) & (
        channel_offsets <= layer.size // 2
    )
    kernel = layer.alpha * (window_mask.astype(np.float32) - (channel_indices == layer.size // 2))
    conv = ops.Conv(
        kernel[:, :, None, None], np.full(len(channel_indices), layer.kappa, np.float32)
    )
    return x * (x * x).conv(conv).binary("pow", -layer.beta)


@lower_layer.register
def _lower_softmax(layer: layers.Softmax, x: Node) -> Node:
    x = x * (1 / layer.temperature)
    if layer.tree:
        return lower_sibling_softmax(x.reshape(1, -1), layer.tree)
    return x.reshape(layer.groups, -1).softmax(1)
