"""Layers with trainable parameters: convolutions, dense layers, BatchNorm and constants."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import ClassVar, TypedDict

import numpy as np

from darknet2trt.model.fork_detection import is_early_pjreddie
from darknet2trt.model.layers.activations import CONVOLUTION_ACTIVATIONS, read_activation
from darknet2trt.model.layers.layer import Array, Epsilon, Layer, ParseContext, Shape
from darknet2trt.model.layers.window import Window, read_padding, read_stride

_STATISTICS = ("scale", "mean", "variance")


@dataclass(frozen=True, kw_only=True)
class Normalized(Layer):
    """The base class of layers that apply a kernel, then either a bias or BatchNorm."""

    kernel_shape: Shape
    epsilon: Epsilon | None
    """None without BatchNorm."""
    statistics_stored: bool

    @property
    def _statistics(self) -> dict[str, Shape]:
        return dict.fromkeys(_STATISTICS, self.shape[:1]) if self.statistics_stored else {}

    @property
    def arrays(self) -> dict[str, Shape]:
        return {"bias": self.shape[:1], **self._statistics, "kernel": self.kernel_shape}

    def build_weights(
        self, stored_arrays: dict[str, Array], previous_layers: Sequence[Layer]
    ) -> Mapping[str, Array]:
        if self.epsilon and not self.statistics_stored:
            zeros = np.zeros_like(stored_arrays["bias"])
            return {**stored_arrays, "scale": zeros + 1, "mean": zeros, "variance": zeros}
        return stored_arrays


class _Normalization(TypedDict):
    epsilon: Epsilon | None
    statistics_stored: bool


def _read_normalization(context: ParseContext) -> _Normalization:
    has_batchnorm = context.section.get_bool("batch_normalize") or context.section.get_bool("cbn")
    return _Normalization(
        epsilon=context.epsilon if has_batchnorm else None,
        statistics_stored=has_batchnorm and not context.section.get_bool("dontloadscales"),
    )


def _transpose_kernel(kernel: Array) -> Array:
    """Convert a kernel stored as (inputs, filters) to (filters, inputs) order."""
    return np.ascontiguousarray(kernel.reshape(-1, len(kernel)).T).reshape(kernel.shape)


@dataclass(frozen=True, kw_only=True)
class Convolutional(Normalized):
    """A 2D convolution, optionally grouped, dilated or binarized."""

    sections = ("convolutional", "conv")
    keys = (
        "filters size stride stride_x stride_y groups pad padding dilation antialiasing activation "
        "batch_normalize cbn dontloadscales share_index flipped xnor bin_output binary"
    )
    unsupported_keys: ClassVar = {
        "coordconv": "which Darknet's CPU and GPU code compute differently"
    }
    ignored_keys = (
        "sway rotate stretch stretch_sway angle assisted_excitation grad_centr reverse dot"
    )

    window: Window
    groups: int
    share_index: int | None
    """The index of the layer whose weights this layer reuses."""
    flipped: bool
    binary_kernel: bool
    xnor_border: float | None
    """With xnor, inputs become +1 or -1 and the padding is this value."""

    @classmethod
    def read(cls, context: ParseContext) -> Layer:
        section, input_channels = context.section, context.get_image_shape()[0]
        is_xnor = section.get_bool("xnor")
        is_alexeyab_xnor = is_xnor and not context.fork.is_pjreddie
        filter_count, kernel_size = section.get_int("filters", 1), section.get_int("size", 1)
        group_count = 1 if is_alexeyab_xnor else section.get_int("groups", 1)
        for channel_count, description in (
            (input_channels, "input channels"),
            (filter_count, "filters"),
        ):
            if channel_count % group_count:
                raise section.create_error(
                    f"`groups` must divide the {channel_count} {description}, got {group_count}",
                    f"choose a divisor of both {input_channels} input channels and {filter_count} "
                    "filters",
                    "groups",
                )
        dilation = section.get_int("dilation", 1) if kernel_size > 1 else 1
        padding = read_padding(section, kernel_size)
        if dilation > 1 and 2 * padding != kernel_size - 1:
            raise section.create_error(
                f"dilation={dilation} requires 2 * padding = size - 1, got padding={padding} and "
                f"size={kernel_size}, for which Darknet's output is invalid",
                "use an odd size and pad=1",
                "dilation",
            )
        stride, blur = read_stride(section)
        window = Window(kernel_size, stride, padding * dilation, padding * dilation, dilation)
        activation = read_activation(section, "logistic", CONVOLUTION_ACTIVATIONS)
        layer = cls(
            **context.get_layer_fields(window.compute_output_shape(context, filter_count, blur)),
            **_read_normalization(context),
            activation="linear"
            if is_alexeyab_xnor and section.get_bool("bin_output")
            else activation,
            blur=blur,
            kernel_shape=(filter_count, input_channels // group_count, kernel_size, kernel_size),
            window=window,
            groups=group_count,
            share_index=context.read_layer_index("share_index")
            if "share_index" in section
            else None,
            flipped=section.get_bool("flipped"),
            binary_kernel=is_xnor or section.get_bool("binary"),
            xnor_border=(-1.0 if is_alexeyab_xnor else 0.0) if is_xnor else None,
        )
        if layer.share_index is not None and not layer._can_share_weights(
            context.layers[layer.share_index]
        ):
            raise section.create_error(
                f"`share_index` refers to {context.layers[layer.share_index]}, whose weights are "
                "incompatible",
                "refer to a convolution with the same channels, filters, size and batch_normalize",
                "share_index",
            )
        return layer

    def _can_share_weights(self, source_layer: Layer) -> bool:
        return (
            isinstance(source_layer, Convolutional)
            and source_layer.kernel_shape == self.kernel_shape
            and source_layer.epsilon == self.epsilon
        )

    @property
    def arrays(self) -> dict[str, Shape]:
        return super().arrays if self.share_index is None else {}

    def build_weights(
        self, stored_arrays: dict[str, Array], previous_layers: Sequence[Layer]
    ) -> Mapping[str, Array]:
        if self.share_index is not None:
            return previous_layers[self.share_index].weights
        if self.flipped:
            stored_arrays["kernel"] = _transpose_kernel(stored_arrays["kernel"])
        return super().build_weights(stored_arrays, previous_layers)

    @property
    def flops(self) -> int:
        position_count = prod(self.shape[1:]) * (prod(self.blur.stride) if self.blur else 1)
        return 2 * prod(self.kernel_shape) * position_count


@dataclass(frozen=True, kw_only=True)
class Deconvolutional(Normalized):
    """A transposed convolution."""

    sections = ("deconvolutional", "deconv")
    keys = "filters size stride pad padding activation batch_normalize dontloadscales"

    stride: int
    padding: int
    input_positions: int

    @classmethod
    def read(cls, context: ParseContext) -> Layer:
        section = context.section
        channels, height, width = context.get_image_shape()
        filter_count, kernel_size = section.get_int("filters", 1), section.get_int("size", 1)
        stride, padding = section.get_int("stride", 1), read_padding(section, kernel_size)
        unpadded_sizes = [(axis_size - 1) * stride + kernel_size for axis_size in (height, width)]
        context.check_size((filter_count, *unpadded_sizes))
        return cls(
            **context.get_layer_fields(
                (filter_count, *(axis_size - 2 * padding for axis_size in unpadded_sizes))
            ),
            **_read_normalization(context),
            activation=read_activation(section, "logistic"),
            kernel_shape=(channels, filter_count, kernel_size, kernel_size),
            stride=stride,
            padding=padding,
            input_positions=height * width,
        )

    @property
    def flops(self) -> int:
        return 2 * prod(self.kernel_shape) * self.input_positions


@dataclass(frozen=True, kw_only=True)
class Connected(Normalized):
    """A fully connected layer."""

    sections = ("connected", "conn")
    keys = "output activation batch_normalize dontloadscales"

    stored_transposed: bool

    @classmethod
    def read(cls, context: ParseContext) -> Layer:
        output_count = context.section.get_int("output", 1)
        return cls(
            **context.get_layer_fields((output_count, 1, 1)),
            **_read_normalization(context),
            activation=read_activation(context.section, "logistic"),
            kernel_shape=(output_count, prod(context.input)),
            stored_transposed=is_early_pjreddie(context.version),
        )

    @property
    def arrays(self) -> dict[str, Shape]:
        return {"bias": self.shape[:1], "kernel": self.kernel_shape, **self._statistics}

    def build_weights(
        self, stored_arrays: dict[str, Array], previous_layers: Sequence[Layer]
    ) -> Mapping[str, Array]:
        if self.stored_transposed:
            stored_arrays["kernel"] = _transpose_kernel(stored_arrays["kernel"])
        return super().build_weights(stored_arrays, previous_layers)

    @property
    def flops(self) -> int:
        return 2 * prod(self.kernel_shape)


@dataclass(frozen=True, kw_only=True)
class Local(Layer):
    """A convolution with its own kernel and bias at each position."""

    sections = ("local",)
    keys = "filters size stride pad activation"

    window: Window
    patch_size: int

    @classmethod
    def read(cls, context: ParseContext) -> Layer:
        section = context.section
        kernel_size, stride = section.get_int("size", 1), section.get_int("stride", 1)
        padding = section.get_int("pad", 0, minimum=0)
        if padding and 2 * padding != kernel_size - 1:
            raise section.create_error(
                f"`pad` must be 0 or (size - 1) / 2, got pad={padding} and size={kernel_size}",
                "use pad=0, or pad=1 with size=3; Darknet's output is otherwise invalid",
                "pad",
            )
        window = Window(kernel_size, (stride, stride), padding, padding)
        return cls(
            **context.get_layer_fields(
                window.compute_output_shape(context, section.get_int("filters", 1))
            ),
            activation=read_activation(section, "logistic"),
            window=window,
            patch_size=context.get_image_shape()[0] * kernel_size * kernel_size,
        )

    @property
    def arrays(self) -> dict[str, Shape]:
        filter_count, height, width = self.shape
        return {"bias": self.shape, "kernel": (height * width, filter_count, self.patch_size)}

    @property
    def flops(self) -> int:
        return 2 * prod(self.arrays["kernel"])


@dataclass(frozen=True, kw_only=True)
class BatchNorm(Layer):
    """Standalone batch normalization. pjreddie's Darknet stores no bias for it."""

    sections = ("batchnorm",)
    ignored_keys = "filters"

    epsilon: Epsilon
    has_bias: bool

    @classmethod
    def read(cls, context: ParseContext) -> Layer:
        layer_fields = context.get_layer_fields(context.get_image_shape())
        return cls(**layer_fields, epsilon=context.epsilon, has_bias=not context.fork.is_pjreddie)

    @property
    def arrays(self) -> dict[str, Shape]:
        array_names = ("bias", *_STATISTICS) if self.has_bias else _STATISTICS
        return dict.fromkeys(array_names, self.shape[:1])

    def build_weights(
        self, stored_arrays: dict[str, Array], previous_layers: Sequence[Layer]
    ) -> Mapping[str, Array]:
        return {"bias": np.zeros_like(stored_arrays["scale"]), **stored_arrays}


@dataclass(frozen=True, kw_only=True)
class Implicit(Layer):
    """A learned constant. Its input determines only the batch size."""

    sections: ClassVar[tuple[str, ...]] = ("implicit",)
    keys = "filters atoms"
    ignored_keys = "mean std"

    @classmethod
    def read(cls, context: ParseContext) -> Layer:
        section = context.section
        return cls(
            **context.get_layer_fields(
                (section.get_int("filters", 128), section.get_int("atoms", 1), 1)
            )
        )

    @property
    def arrays(self) -> dict[str, Shape]:
        return {"values": self.shape}
