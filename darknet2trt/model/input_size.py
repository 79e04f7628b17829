"""Suggest the nearest valid input sizes when a network cannot run at the requested size."""

from dataclasses import replace
from math import ceil

from darknet2trt.errors import InputError, format_option
from darknet2trt.model.layer_parser import read_layers
from darknet2trt.model.layers import Layer
from darknet2trt.model.layers.layer import ParseContext

Size = tuple[int, int]
"""(width, height)."""

_PROBE_SIZE = 768  # a multiple of every common stride


def create_size_error(context: ParseContext, error: InputError) -> InputError:
    """Add valid sizes to `error` if the input size caused it; otherwise return it unchanged."""
    _, height, width = context.network_input
    shapes = [layer.shape for layer in _parse_layers_at_size(context, (_PROBE_SIZE, _PROBE_SIZE))]
    side_lengths = [min(shape[1:]) for shape in shapes if len(shape) == 3 and min(shape[1:]) > 1]
    if not side_lengths:
        return error
    stride = max(round(_PROBE_SIZE / min(side_lengths)), 1)
    valid_sizes = [
        size
        for size in find_nearest_sizes((width, height), stride)
        if _parse_layers_at_size(context, size)
    ]
    if not valid_sizes:
        return error
    cause = f"the model cannot run at {width}x{height}: {error.cause}"
    return InputError(cause, get_size_hint(stride, valid_sizes))


def find_nearest_sizes(size: Size, stride: int) -> list[Size]:
    """Return `size` rounded down and up to multiples of `stride`."""
    width, height = size
    smaller_size = max(width - width % stride, stride), max(height - height % stride, stride)
    larger_size = ceil(width / stride) * stride, ceil(height / stride) * stride
    return sorted({smaller_size, larger_size})


def get_size_hint(stride: int, sizes: list[Size]) -> str:
    """Return the fix text that gives the network's `stride` and the valid `sizes`."""
    size_options = " or ".join(
        format_option("size", f"{width}x{height}") for width, height in sizes
    )
    return f"the model's stride is {stride}, so use multiples of {stride}, such as {size_options}"


def _parse_layers_at_size(context: ParseContext, size: Size) -> list[Layer]:
    """Return the layers for input `size`, or an empty list if the cfg is invalid at that size."""
    width, height = size
    shape = context.network_input[0], height, width
    probe_context = replace(context, network_input=shape, layers=[], tree_files=[])
    try:
        read_layers(probe_context)
    except InputError:
        return []
    return probe_context.layers
