"""YOLOR's layers: learned constants, and the operations that apply one to a feature map."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import ClassVar

import numpy as np

from darknet2trt.model.layers.layer import Array, Layer, ParseContext, Shape, format_shape
from darknet2trt.model.layers.trainable import Implicit


@dataclass(frozen=True, kw_only=True)
class ImplicitAdd(Implicit):
    """A learned constant whose untrained value is 0."""

    sections: ClassVar[tuple[str, ...]] = (
        "implicit_add",
        "implicit_add_2d",
        "implicit_cat",
        "implicit_cat_2d",
    )
    ignored_keys = ""
    initial_value: ClassVar[float] = 0

    is_stored: bool = True
    """Whether the weights file contains the values. YOLOR's exporter omits them."""

    @classmethod
    def read(cls, context: ParseContext) -> Layer:
        filter_count = context.section.get_int("filters", 1)
        if context.section.name.endswith("_2d"):
            return cls(
                **context.get_layer_fields((context.section.get_int("atoms", 1), filter_count, 1))
            )
        return cls(**context.get_layer_fields((filter_count, 1, 1)))

    @property
    def arrays(self) -> dict[str, Shape]:
        return super().arrays if self.is_stored else {}

    def build_weights(
        self, stored_arrays: dict[str, Array], previous_layers: Sequence[Layer]
    ) -> Mapping[str, Array]:
        return stored_arrays or {"values": np.full(self.shape, self.initial_value, np.float32)}


@dataclass(frozen=True, kw_only=True)
class ImplicitMul(ImplicitAdd):
    """A learned constant whose untrained value is 1."""

    sections = ("implicit_mul", "implicit_mul_2d")
    initial_value = 1


@dataclass(frozen=True, kw_only=True)
class BroadcastLayer(Layer):
    """Combines the previous layer with an earlier one, which is broadcast to its shape."""

    keys = "from"

    operand_shape: Shape

    @classmethod
    def get_output_shape(cls, shape: Shape) -> Shape:
        """Return the output shape for an input of `shape`."""
        return shape

    @classmethod
    def read(cls, context: ParseContext) -> Layer:
        source_index, input_shape = context.read_layer_index("from"), context.get_image_shape()
        operand_shape: Shape = context.get_image_shape(source_index)
        if context.section.name.endswith("_2d"):
            operand_shape = prod(operand_shape), 1, 1
        if any(
            operand_size not in (1, input_size)
            for operand_size, input_size in zip(operand_shape, input_shape, strict=True)
        ):
            raise context.section.create_error(
                f"cannot broadcast a {format_shape(operand_shape)} operand to "
                f"{format_shape(input_shape)}",
                f"make {context.layers[source_index]} output {input_shape[0]} channels, or change "
                "`from`",
                "from",
            )
        layer_fields = context.get_layer_fields(
            cls.get_output_shape(input_shape), (context.index - 1, source_index)
        )
        return cls(**layer_fields, operand_shape=operand_shape)


@dataclass(frozen=True, kw_only=True)
class ShiftChannels(BroadcastLayer):
    """Adds the operand."""

    sections = ("shift_channels", "shift_channels_2d")


@dataclass(frozen=True, kw_only=True)
class ControlChannels(BroadcastLayer):
    """Multiplies by the operand."""

    sections = ("control_channels", "control_channels_2d")


@dataclass(frozen=True, kw_only=True)
class SelectChannels(BroadcastLayer):
    """Multiplies by the operand's sigmoid."""

    sections = ("select_channels", "select_channels_2d")


@dataclass(frozen=True, kw_only=True)
class AlternateChannels(BroadcastLayer):
    """Concatenates the operand's channels before the input's."""

    sections = ("alternate_channels", "alternate_channels_2d")

    @classmethod
    def get_output_shape(cls, shape: Shape) -> Shape:
        return 2 * shape[0], *shape[1:]
