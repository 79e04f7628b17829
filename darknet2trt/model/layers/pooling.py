"""Pooling over a window, a whole feature map or a set of channels."""

from dataclasses import dataclass
from typing import ClassVar

from darknet2trt.model.layers.layer import Blur, Layer, ParseContext
from darknet2trt.model.layers.window import Window, read_stride


def _uses_zero_padding(context: ParseContext) -> bool:
    """Return True for a size=2, stride=1 pool in a PyTorch fork, which pads it with zeros."""
    if not context.fork.is_pytorch:
        return False
    window_size, stride = context.section.get_int("size", 1), context.section.get_int("stride", 1)
    return (window_size, stride) == (2, 1)


def _read_pooling_window(context: ParseContext) -> tuple[Window, Blur | None]:
    section = context.section
    stride, blur = read_stride(section)
    window_size = section.get_int("size", 1 if "size" in section else section.get_int("stride", 1))
    if context.fork.is_pytorch and "padding" not in section and not _uses_zero_padding(context):
        return Window(window_size, stride, (window_size - 1) // 2, (window_size - 1) // 2), blur
    total_padding = section.get_int("padding", window_size - 1, minimum=0)
    window = Window(window_size, stride, total_padding // 2, total_padding - total_padding // 2)
    if window.after >= window_size:
        fix = f"set `padding`, the total for both sides, to {2 * window_size - 2} or less"
        cause = (
            f"`padding` must be at most {2 * window_size - 2} for size={window_size}, got "
            f"{total_padding}"
        )
        raise section.create_error(f"{cause}: some windows contain only padding", fix, "padding")
    return window, blur


@dataclass(frozen=True, kw_only=True)
class _MaxPoolSection(Layer):
    """Dispatches [maxpool] to MaxPool or ChannelMaxPool, depending on `maxpool_depth`."""

    sections = ("maxpool", "max")
    keys = "size stride stride_x stride_y padding antialiasing maxpool_depth out_channels"
    unsupported_keys: ClassVar = {"maxpool_zero_nonmax": "which only Darknet's GPU code implements"}
    ignored_keys = "pad"

    @classmethod
    def read(cls, context: ParseContext) -> Layer:
        layer_type = ChannelMaxPool if context.section.get_bool("maxpool_depth") else MaxPool
        return layer_type.read(context)


@dataclass(frozen=True, kw_only=True)
class MaxPool(_MaxPoolSection):
    """Spatial max pooling."""

    window: Window
    pads_with_zeros: bool
    """Whether the padding value is 0. Otherwise padding is excluded from the maximum."""

    @classmethod
    def read(cls, context: ParseContext) -> Layer:
        window, blur = _read_pooling_window(context)
        shape = window.compute_output_shape(context, context.get_image_shape()[0], blur)
        return cls(
            **context.get_layer_fields(shape),
            window=window,
            blur=blur,
            pads_with_zeros=_uses_zero_padding(context),
        )


@dataclass(frozen=True, kw_only=True)
class ChannelMaxPool(_MaxPoolSection):
    """[maxpool] with maxpool_depth=1: output g is the maximum of every n-th channel from g."""

    @classmethod
    def read(cls, context: ParseContext) -> Layer:
        section = context.section
        section.reject_flag("antialiasing", "which cannot be combined with `maxpool_depth`")
        channels, height, width = context.get_image_shape()
        output_channels = section.get_int("out_channels", 1)
        if output_channels > channels:
            fix = f"set `out_channels` to {channels} or less"
            cause = f"`out_channels` must be at most the input's {channels}, got {output_channels}"
            raise section.create_error(cause, fix, "out_channels")
        return cls(**context.get_layer_fields((output_channels, height, width)))


@dataclass(frozen=True, kw_only=True)
class LocalAvgPool(Layer):
    """Average pooling over a sliding window."""

    sections = ("local_avgpool", "local_avg")
    keys = "size stride stride_x stride_y padding"

    window: Window
    counts_padding: bool
    """Whether zero padding is included in the mean."""

    @classmethod
    def read(cls, context: ParseContext) -> Layer:
        window, _ = _read_pooling_window(context)
        layer_fields = context.get_layer_fields(
            window.compute_output_shape(context, context.get_image_shape()[0])
        )
        return cls(**layer_fields, window=window, counts_padding=context.fork.is_pytorch)


@dataclass(frozen=True, kw_only=True)
class AvgPool(Layer):
    """Global average pooling."""

    sections = ("avgpool", "avg")
    ignored_keys = "size stride pad padding"

    @classmethod
    def read(cls, context: ParseContext) -> Layer:
        return cls(**context.get_layer_fields((context.get_image_shape()[0], 1, 1)))
