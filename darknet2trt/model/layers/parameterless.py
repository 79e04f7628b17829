"""Layers without parameters: identities, activations and normalizations."""

from dataclasses import dataclass
from math import prod
from typing import ClassVar

from darknet2trt.model.layers.activations import read_activation
from darknet2trt.model.layers.layer import Layer, ParseContext
from darknet2trt.model.tree import Tree


@dataclass(frozen=True, kw_only=True)
class Identity(Layer):
    """Outputs its input, after applying `activation`."""

    sections: ClassVar[tuple[str, ...]] = ("empty", "silence")


@dataclass(frozen=True, kw_only=True)
class Dropout(Identity):
    """An identity at inference time."""

    sections = ("dropout",)
    ignored_keys = "probability dropblock dropblock_size_rel dropblock_size_abs"


@dataclass(frozen=True, kw_only=True)
class Cost(Identity):
    """A training loss. At inference time it only flattens its input."""

    sections = ("cost",)
    ignored_keys = "type scale ratio noobj thresh"

    @classmethod
    def read(cls, context: ParseContext) -> Layer:
        return cls(**context.get_layer_fields((prod(context.input),)))


@dataclass(frozen=True, kw_only=True)
class Contrastive(Cost):
    """A contrastive training loss, treated like Cost."""

    sections = ("contrastive",)
    ignored_keys = "classes yolo_layer temperature cls_normalizer max_delta contrastive_neg_max"


@dataclass(frozen=True, kw_only=True)
class Activation(Identity):
    """A standalone activation function."""

    sections = ("activation",)
    keys = "activation"

    @classmethod
    def read(cls, context: ParseContext) -> Layer:
        return cls(
            **context.get_layer_fields(context.input),
            activation=read_activation(context.section, "linear"),
        )


@dataclass(frozen=True, kw_only=True)
class Logistic(Identity):
    """A standalone sigmoid."""

    sections = ("logistic",)

    activation: str = "logistic"


@dataclass(frozen=True, kw_only=True)
class L2Norm(Layer):
    """L2 normalization across channels."""

    sections = ("l2norm",)
    needs_fp32 = True


@dataclass(frozen=True, kw_only=True)
class Normalization(Layer):
    """Local response normalization across channels."""

    sections = ("normalization", "lrn")
    keys = "size alpha beta kappa"
    needs_fp32 = True

    size: int
    alpha: float
    beta: float
    kappa: float

    @classmethod
    def read(cls, context: ParseContext) -> Layer:
        section, channel_count = context.section, context.get_image_shape()[0]
        window_size = section.get_int("size", 5)
        if window_size // 2 > channel_count:
            fix = "use a smaller size; Darknet reads out of bounds here"
            cause = (
                f"`size` must be at most {2 * channel_count + 1} for {channel_count} channels, got "
                f"{window_size}"
            )
            raise section.create_error(cause, fix, "size")
        context.check_size((channel_count, channel_count))
        return cls(
            **context.get_layer_fields(context.input),
            size=window_size,
            alpha=section.get_float("alpha", 1e-4),
            beta=section.get_float("beta", 0.75),
            kappa=section.get_float("kappa", 1),
        )


@dataclass(frozen=True, kw_only=True)
class Softmax(Layer):
    """Softmax over `groups` equal slices of the flattened input, or sibling groups of `tree`."""

    sections = ("softmax", "soft")
    keys = "groups temperature tree"
    unsupported_keys: ClassVar = {"spatial": "which Darknet's CPU and GPU code compute differently"}
    ignored_keys = "noloss"
    needs_fp32 = True

    groups: int
    temperature: float
    tree: Tree | None

    @classmethod
    def read(cls, context: ParseContext) -> Layer:
        section, input_size = context.section, prod(context.input)
        group_count, temperature = section.get_int("groups", 1), section.get_float("temperature", 1)
        if input_size % group_count:
            cause = f"`groups` must divide the {input_size} input values, got {group_count}"
            raise section.create_error(
                cause, f"set `groups` to a divisor of {input_size}", "groups"
            )
        if temperature < 1e-6:
            cause = f"`temperature` must be at least 1e-6, got {temperature:g}"
            raise section.create_error(
                cause, "use a positive value; the default is 1", "temperature"
            )
        layer_fields, tree = context.get_layer_fields((input_size,)), context.load_tree(input_size)
        return cls(**layer_fields, groups=group_count, temperature=temperature, tree=tree)
