"""Layers that rearrange or resample values, with no arithmetic across channels."""

from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar

from darknet2trt.model.layers.layer import Layer, ParseContext, Shape
from darknet2trt.options import Fork


def _divide_by_stride(context: ParseContext, stride: int) -> tuple[int, int]:
    _, height, width = context.get_image_shape()
    if height % stride or width % stride:
        raise context.section.create_error(
            f"input height and width must be multiples of stride {stride}, got {height}x{width}",
            "choose an input size that is a multiple of the network's total stride",
            "stride",
        )
    return height // stride, width // stride


@dataclass(frozen=True, kw_only=True)
class Upsample(Layer):
    """Repeats each pixel, or with a negative stride sums each block."""

    sections = ("upsample",)
    keys = "stride scale"
    ignored_keys = "size"

    stride: int
    scale: float

    @classmethod
    def read(cls, context: ParseContext) -> Layer:
        channels, height, width = context.get_image_shape()
        stride = context.section.get_int("stride", 2, minimum=None)
        if stride == 0:
            fix = "use stride=2 to double the height and width"
            raise context.section.create_error("`stride` must be nonzero, got 0", fix, "stride")
        spatial_shape = (
            (height * stride, width * stride) if stride > 0 else _divide_by_stride(context, -stride)
        )
        scale = context.section.get_float("scale", 1)
        return cls(
            **context.get_layer_fields((channels, *spatial_shape)), stride=stride, scale=scale
        )


class ReorgMode(IntEnum):
    """The permutation that a Reorg applies. The values match the plugin's `mode` field."""

    DEFAULT = 0
    REVERSE = 1
    FLATTEN = 2
    UNFLATTEN = 3
    EXTRA = 4
    SPACE_TO_DEPTH = 5


@dataclass(frozen=True, kw_only=True)
class Reorg(Layer):
    """Darknet's reorg permutation, in the variant that `mode` selects."""

    sections = ("reorg",)
    keys = "stride reverse flatten extra"

    mode: ReorgMode
    stride: int
    extra: int = 0

    @classmethod
    def read(cls, context: ParseContext) -> Layer:
        if context.fork is Fork.SCALED_YOLOV4:
            return Focus.read(context)
        section = context.section
        channels, height, width = context.get_image_shape()
        stride, extra_count = section.get_int("stride", 1), section.get_int("extra", 0, minimum=0)
        is_reversed, is_flattened = section.get_bool("reverse"), section.get_bool("flatten")
        if extra_count:
            section.reject_flag(
                "reverse", "because with `extra` Darknet's forward and backward passes disagree"
            )
            section.reject_flag("flatten", "because with `extra` the trailing values are undefined")
            layer_fields = context.get_layer_fields((channels * height * width + extra_count,))
            return cls(**layer_fields, mode=ReorgMode.EXTRA, stride=stride, extra=extra_count)
        if channels % stride**2 and (is_reversed or not is_flattened):
            raise section.create_error(
                f"input channels must be a multiple of {stride**2} (`stride` squared), "
                f"got {channels}",
                f"use a multiple of {stride**2} channels, or use [reorg3d] for space-to-depth",
                "stride",
            )
        shape: Shape
        if is_reversed:
            mode = ReorgMode.UNFLATTEN if is_flattened else ReorgMode.REVERSE
            shape = channels // stride**2, height * stride, width * stride
        else:
            mode = ReorgMode.FLATTEN if is_flattened else ReorgMode.DEFAULT
            shape = channels * stride**2, *_divide_by_stride(context, stride)
        return cls(**context.get_layer_fields(shape), mode=mode, stride=stride)


@dataclass(frozen=True, kw_only=True)
class Reorg3d(Reorg):
    """Space-to-depth."""

    sections = ("reorg3d",)
    keys = "stride"
    unsupported_keys: ClassVar = {"reverse": "for which Darknet's output is invalid"}

    @classmethod
    def read(cls, context: ParseContext) -> Layer:
        stride = context.section.get_int("stride", 1)
        shape = context.get_image_shape()[0] * stride**2, *_divide_by_stride(context, stride)
        return cls(**context.get_layer_fields(shape), mode=ReorgMode.SPACE_TO_DEPTH, stride=stride)


@dataclass(frozen=True, kw_only=True)
class Focus(Layer):
    """YOLOv5's stem: every second pixel from four offsets, stacked as channels."""

    sections = ("focus",)
    keys = "filters"

    @classmethod
    def read(cls, context: ParseContext) -> Layer:
        output_channels = context.get_image_shape()[0] * 4
        if (filter_count := context.section.get_int("filters", output_channels)) != output_channels:
            fix = "remove `filters`, and put the convolution in a section of its own"
            cause = (
                f"`filters` must be {output_channels} (4 x the input channels), got {filter_count}"
            )
            raise context.section.create_error(cause, fix, "filters")
        return cls(**context.get_layer_fields((output_channels, *_divide_by_stride(context, 2))))


@dataclass(frozen=True, kw_only=True)
class Crop(Layer):
    """A center crop."""

    sections = ("crop",)
    keys = "crop_height crop_width noadjust"
    ignored_keys = "flip angle saturation exposure shift"

    adjust: bool
    """Whether values are rescaled from [0, 1] to [-1, 1]."""

    @classmethod
    def read(cls, context: ParseContext) -> Layer:
        section = context.section
        channels, height, width = context.get_image_shape()
        crop_height, crop_width = (
            section.get_int("crop_height", 1),
            section.get_int("crop_width", 1),
        )
        for key, crop_size, max_size in (
            ("crop_height", crop_height, height),
            ("crop_width", crop_width, width),
        ):
            if crop_size > max_size:
                cause = (
                    f"`{key}` must be at most {max_size} for a {height}x{width} input, got "
                    f"{crop_size}"
                )
                raise section.create_error(cause, "use a larger input size")
        return cls(
            **context.get_layer_fields((channels, crop_height, crop_width)),
            adjust=not section.get_bool("noadjust"),
        )
