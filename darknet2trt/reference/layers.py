"""Compute each layer type, without its activation. Heads are in `heads`."""

from functools import singledispatch

import numpy as np

from darknet2trt.model import layers
from darknet2trt.model.layers import Array, Layer, ReorgMode, yolor
from darknet2trt.model.tree import Tree
from darknet2trt.reference.activations import sigmoid, softmax
from darknet2trt.reference.sliding_window import apply_convolution, apply_pooling, im2col


@singledispatch
def compute_layer(layer: Layer, *inputs: Array) -> Array:
    """Compute `layer` on `inputs`, without its activation.

    The caller reshapes the result to `layer.shape`, so only the row-major order of its values
    matters.
    """
    raise NotImplementedError(type(layer))


def _apply_batchnorm_and_bias(z: Array, layer: layers.Normalized | layers.BatchNorm) -> Array:
    """Apply the layer's BatchNorm, if any, and its bias to `z`, in place."""
    weights = {name: array.reshape(-1, 1, 1) for name, array in layer.weights.items()}
    if epsilon := layer.epsilon:
        z -= weights["mean"]
        z *= weights["scale"] / (
            np.sqrt(weights["variance"] + epsilon.under_root) + epsilon.after_root
        )
    z += weights["bias"]
    return z


@compute_layer.register
def _compute_convolutional(layer: layers.Convolutional, x: Array) -> Array:
    kernel = layer.weights["kernel"]
    if layer.binary_kernel:
        magnitude = np.abs(kernel).mean((1, 2, 3), keepdims=True)
        kernel = np.where(kernel > 0, magnitude, -magnitude)
    if layer.xnor_border is not None:
        x = np.where(x > 0, np.float32(1), np.float32(-1))
    return _apply_batchnorm_and_bias(
        apply_convolution(x, kernel, layer.window, layer.groups, layer.xnor_border or 0), layer
    )


@compute_layer.register
def _compute_deconvolutional(layer: layers.Deconvolutional, x: Array) -> Array:
    kernel, stride, padding = layer.weights["kernel"], layer.stride, layer.padding
    filter_count, height, width = layer.shape
    padded_output = np.zeros(
        (len(x), filter_count, height + 2 * padding, width + 2 * padding), np.float32
    )
    for row, column in np.ndindex(kernel.shape[2:]):
        output_view = padded_output[:, :, row::stride, column::stride][
            :, :, : x.shape[2], : x.shape[3]
        ]
        output_view += np.einsum("nchw,cf->nfhw", x, kernel[:, :, row, column], optimize=True)
    return _apply_batchnorm_and_bias(
        padded_output[:, :, padding : padding + height, padding : padding + width], layer
    )


@compute_layer.register
def _compute_connected(layer: layers.Connected, x: Array) -> Array:
    return _apply_batchnorm_and_bias(
        (x.reshape(len(x), -1) @ layer.weights["kernel"].T)[:, :, None, None], layer
    )


@compute_layer.register
def _compute_local(layer: layers.Local, x: Array) -> Array:
    patches = im2col(x, layer.window).reshape(len(x), layer.patch_size, -1)
    z: Array = (layer.weights["kernel"] @ patches.T).T
    return z.reshape(len(x), *layer.shape) + layer.weights["bias"]


@compute_layer.register
def _compute_batchnorm(layer: layers.BatchNorm, x: Array) -> Array:
    return _apply_batchnorm_and_bias(x.copy(), layer)


@compute_layer.register
def _compute_implicit(layer: layers.Implicit, x: Array) -> Array:
    return np.repeat(layer.weights["values"][None], len(x), axis=0)


@compute_layer.register
def _compute_maxpool(layer: layers.MaxPool, x: Array) -> Array:
    return apply_pooling(x, layer.window, np.maximum, 0 if layer.pads_with_zeros else -np.inf)


@compute_layer.register
def _compute_channel_maxpool(layer: layers.ChannelMaxPool, x: Array) -> Array:
    output_count = layer.shape[0]
    return np.stack(
        [x[:, start_index::output_count].max(1) for start_index in range(output_count)], axis=1
    )


@compute_layer.register
def _compute_local_avgpool(layer: layers.LocalAvgPool, x: Array) -> Array:
    element_counts = apply_pooling(
        np.ones_like(x[:1, :1]), layer.window, np.add, 1 if layer.counts_padding else 0
    )
    return apply_pooling(x, layer.window, np.add, 0) / element_counts


@compute_layer.register
def _compute_avgpool(layer: layers.AvgPool, x: Array) -> Array:
    means: Array = x.mean((2, 3))
    return means


@compute_layer.register
def _compute_route(layer: layers.Route, *inputs: Array) -> Array:
    group_slices = [x.reshape(len(x), layer.groups, -1)[:, layer.group_id] for x in inputs]
    return np.concatenate(group_slices, axis=1)


def _compute_shortcut_weights(layer: layers.Shortcut) -> Array:
    """Return the weight of each input, with shape (inputs, channels, 1, 1)."""
    input_weights = layer.weights.get("mix", np.ones((len(layer.sources), 1), np.float32))
    if layer.weights_per_input and layer.normalization != "none":
        input_weights = (
            np.maximum(input_weights, 0.001)
            if layer.normalization == "relu"
            else np.exp(input_weights - input_weights.max(0))
        )
        input_weights = input_weights / (1e-4 + input_weights.sum(0))
    return np.broadcast_to(input_weights, (len(input_weights), layer.shape[0]))[:, :, None, None]


def _resize_flat_like(x: Array, source: Array) -> Array:
    """Return the flattened `source`, truncated or zero-padded, in the shape of `x`."""
    flat_output, element_count = (
        np.zeros((len(x), x[0].size), np.float32),
        min(x[0].size, source[0].size),
    )
    flat_output[:, :element_count] = source.reshape(len(x), -1)[:, :element_count]
    return flat_output.reshape(x.shape)


@compute_layer.register
def _compute_shortcut(layer: layers.Shortcut, x: Array, *sources: Array) -> Array:
    input_weight, *weights = _compute_shortcut_weights(layer)
    y: Array = x * input_weight
    for source, weight in zip(sources, weights, strict=True):
        if layer.adds_flat:
            source = _resize_flat_like(x, source)
        channel_count, row_count, column_count = map(min, x.shape[1:], source.shape[1:])
        read_stride, write_stride = (
            max(source.shape[3] // x.shape[3], 1),
            max(x.shape[3] // source.shape[3], 1),
        )
        output_view = y[:, :channel_count, ::write_stride, ::write_stride][
            :, :, :row_count, :column_count
        ]
        addend = source[:, :channel_count, ::read_stride, ::read_stride][
            :, :, :row_count, :column_count
        ]
        output_view *= layer.alpha
        output_view += addend * (layer.beta * weight[:channel_count])
    return y


@compute_layer.register
def _compute_scale_channels(layer: layers.ScaleChannels, factors: Array, x: Array) -> Array:
    return x * factors


@compute_layer.register
def _compute_shift_channels(layer: yolor.ShiftChannels, x: Array, operand: Array) -> Array:
    return x + operand.reshape(-1, *layer.operand_shape)


@compute_layer.register
def _compute_control_channels(layer: yolor.ControlChannels, x: Array, operand: Array) -> Array:
    return x * operand.reshape(-1, *layer.operand_shape)


@compute_layer.register
def _compute_select_channels(layer: yolor.SelectChannels, x: Array, operand: Array) -> Array:
    return x * sigmoid(operand.reshape(-1, *layer.operand_shape))


@compute_layer.register
def _compute_alternate_channels(layer: yolor.AlternateChannels, x: Array, operand: Array) -> Array:
    broadcast_operand = np.broadcast_to(operand.reshape(-1, *layer.operand_shape), x.shape)
    return np.concatenate([broadcast_operand, x], axis=1)


@compute_layer.register
def _compute_upsample(layer: layers.Upsample, x: Array) -> Array:
    if layer.stride > 0:
        return (x * layer.scale).repeat(layer.stride, axis=3).repeat(layer.stride, axis=2)
    channels, height, width = layer.shape
    blocks = x.reshape(len(x), channels, height, -layer.stride, width, -layer.stride)
    sums: Array = blocks.sum((3, 5))
    return sums * layer.scale


@compute_layer.register
def _compute_reorg(layer: layers.Reorg, x: Array) -> Array:
    """Use Darknet's index arithmetic, to stay independent of the reshapes in lowering."""
    channels, height, width = x.shape[1:]
    flat_input, stride = x.reshape(len(x), -1), layer.stride

    def compute_space_indices(channels: int, height: int, width: int) -> np.ndarray:
        """Map each flat index of the depth layout to the same value's index in the space layout."""
        channel, row, column = np.indices((channels, height, width), sparse=True)
        offset, space_channel = np.divmod(channel, channels // stride**2)
        space_row, space_column = row * stride + offset // stride, column * stride + offset % stride
        return np.ravel(
            (space_channel * height * stride + space_row) * width * stride + space_column
        )

    match layer.mode:
        case ReorgMode.DEFAULT:
            return flat_input[:, compute_space_indices(channels, height, width)]
        case ReorgMode.SPACE_TO_DEPTH:
            return flat_input[:, compute_space_indices(*layer.shape)]
        case ReorgMode.REVERSE:
            y = np.empty_like(flat_input)
            y[:, compute_space_indices(channels, height, width)] = flat_input
            return y
        case ReorgMode.FLATTEN:
            return x.transpose(0, 2, 3, 1)
        case ReorgMode.UNFLATTEN:
            return x.reshape(len(x), height * width, channels).transpose(0, 2, 1)
        case ReorgMode.EXTRA:
            return np.pad(flat_input, ((0, 0), (0, layer.extra)))


@compute_layer.register
def _compute_focus(layer: layers.Focus, x: Array) -> Array:
    batch_size, channels, height, width = x.shape
    return x.reshape(batch_size, channels, height // 2, 2, width // 2, 2).transpose(
        0, 5, 3, 1, 2, 4
    )


@compute_layer.register
def _compute_crop(layer: layers.Crop, x: Array) -> Array:
    _, crop_height, crop_width = layer.shape
    top, left = (x.shape[2] - crop_height) // 2, (x.shape[3] - crop_width) // 2
    y = x[:, :, top : top + crop_height, left : left + crop_width]
    return 2 * y - 1 if layer.adjust else y


@compute_layer.register
def _compute_identity(layer: layers.Identity, x: Array) -> Array:
    return x


@compute_layer.register
def _compute_l2norm(layer: layers.L2Norm, x: Array) -> Array:
    y: Array = x / np.linalg.norm(x, axis=1, keepdims=True)
    return y


@compute_layer.register
def _compute_normalization(layer: layers.Normalization, x: Array) -> Array:
    squares, pad_before, pad_after = x * x, (layer.size - 1) // 2, layer.size // 2
    sums = np.stack(
        [squares[:, max(c - pad_before, 0) : c + pad_after + 1].sum(1) for c in range(x.shape[1])],
        axis=1,
    )
    # Darknet's running sum never adds this one channel, though it subtracts it later.
    sums -= squares[:, pad_after : pad_after + 1].sum(1, keepdims=True)
    y: Array = x * (layer.kappa + layer.alpha * sums) ** -layer.beta
    return y


def compute_tree_softmax(x: Array, tree: Tree, axis: int) -> Array:
    """Apply a softmax to each group of sibling classes of `tree` along `axis`."""
    sibling_groups = np.split(x, [group.start for group in tree.groups[1:]], axis)
    return np.concatenate([softmax(group, axis) for group in sibling_groups], axis)


@compute_layer.register
def _compute_softmax(layer: layers.Softmax, x: Array) -> Array:
    x = x / layer.temperature
    if layer.tree:
        return compute_tree_softmax(x.reshape(len(x), -1), layer.tree, axis=1)
    return softmax(x.reshape(len(x), layer.groups, -1), axis=2)
