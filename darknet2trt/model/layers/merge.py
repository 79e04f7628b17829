"""Layers that merge the outputs of earlier layers."""

from dataclasses import dataclass
from math import prod
from typing import ClassVar

from darknet2trt.errors import format_option
from darknet2trt.model.cfg import AmbiguityPolicy
from darknet2trt.model.fork_detection import ALEXEYAB_VERSION
from darknet2trt.model.layers.activations import SHORTCUT_ACTIVATIONS, read_activation
from darknet2trt.model.layers.layer import (
    SHAPE_MISMATCH_HINT,
    Layer,
    ParseContext,
    Shape,
    format_shape,
)
from darknet2trt.options import Fork


@dataclass(frozen=True, kw_only=True)
class Route(Layer):
    """Concatenates the channels of its sources, taking slice `group_id` of `groups` from each."""

    sections: ClassVar[tuple[str, ...]] = ("route", "route2", "route3")
    keys = "layers groups group_id"

    groups: int
    group_id: int

    @classmethod
    def read_group_options(cls, context: ParseContext) -> tuple[int, int]:
        """Return (groups, group_id): the number of slices per source, and the slice to use."""
        section = context.section
        return section.get_int("groups", 1), section.get_int("group_id", 0, minimum=0)

    @classmethod
    def read(cls, context: ParseContext) -> Layer:
        section = context.section
        source_indices = context.read_layer_indices("layers")
        group_count, group_id = cls.read_group_options(context)
        if group_id >= group_count:
            cause = f"`group_id` must be less than groups={group_count}, got {group_id}"
            raise section.create_error(cause, f"set `group_id` below {group_count}", "group_id")
        source_shapes = [context.layers[source_index].shape for source_index in source_indices]
        for channels, *_ in source_shapes:
            if channels % group_count:
                cause = f"`groups` must divide a source's {channels} channels, got {group_count}"
                fix = "choose a number of groups that divides each source's channels"
                raise section.create_error(cause, fix, "groups")
        if all(shape[1:] == source_shapes[0][1:] for shape in source_shapes):
            shape = (sum(shape[0] for shape in source_shapes) // group_count, *source_shapes[0][1:])
        else:
            shape = (sum(map(prod, source_shapes)) // group_count,)
        return cls(
            **context.get_layer_fields(shape, source_indices), groups=group_count, group_id=group_id
        )


@dataclass(frozen=True, kw_only=True)
class RouteFirstHalf(Route):
    """A Route that takes the first half of each source's channels."""

    sections = ("route_lhalf",)
    keys = "layers"

    @classmethod
    def read_group_options(cls, context: ParseContext) -> tuple[int, int]:
        return 2, 0


@dataclass(frozen=True, kw_only=True)
class Shortcut(Layer):
    """Adds earlier layers to the previous one, on the channels and positions that both have."""

    sections = ("shortcut",)
    keys = "from activation alpha beta weights_type weights_normalization"

    alpha: float
    beta: float
    weights_per_input: int
    """0 if unweighted, else 1 or the number of channels."""
    normalization: str
    adds_flat: bool
    """Whether each source is flattened, then truncated or zero-padded, instead of subsampled."""

    @classmethod
    def read(cls, context: ParseContext) -> Layer:
        section = context.section
        source_indices = context.read_layer_indices("from", is_list=not context.fork.is_pjreddie)
        if context.fork.is_pytorch and "weights_type" in section:
            raise section.create_error(
                f"has weights that the code of {context.fork} does not save in a .weights file",
                "use a model without weighted shortcuts",
                "weights_type",
            )
        alpha, beta = _read_scale_factors(context)
        channels = context.get_image_shape()[0]
        weight_counts = {"none": 0, "per_feature": 1, "per_layer": 1, "per_channel": channels}
        normalization = section.get_choice(
            "weights_normalization", ("none", "relu", "avg_relu", "softmax"), "none"
        )
        layer = cls(
            **context.get_layer_fields(context.input, (context.index - 1, *source_indices)),
            activation=read_activation(section, "linear", SHORTCUT_ACTIVATIONS),
            alpha=alpha,
            beta=beta,
            weights_per_input=weight_counts[
                section.get_choice("weights_type", weight_counts, "none")
            ],
            normalization=normalization.removeprefix("avg_"),
            adds_flat=_should_add_flattened(context, source_indices),
        )
        if (alpha, beta) != (1, 1) and (layer.weights_per_input or len(source_indices) > 1):
            raise section.create_error(
                "has `alpha` or `beta` with several sources or weights, which no fork supports",
                "remove the keys that training ignored",
            )
        if not layer.adds_flat:
            for source_index in source_indices:
                _check_spatial_sizes(context, source_index)
        return layer

    @property
    def arrays(self) -> dict[str, Shape]:
        shape = len(self.sources), self.weights_per_input
        return {"mix": shape} if self.weights_per_input else {}


def _check_spatial_sizes(context: ParseContext, source_index: int) -> None:
    (_, height, width), (_, source_height, source_width) = (
        context.get_image_shape(),
        context.get_image_shape(source_index),
    )
    if (height, width) == (source_height, source_width):
        return
    if (height // source_height, source_height // height) != (
        width // source_width,
        source_width // width,
    ):
        raise context.section.create_error(
            f"cannot add a {source_height}x{source_width} feature map to a {height}x{width} one",
            SHAPE_MISMATCH_HINT,
            "from",
        )


def _read_scale_factors(context: ParseContext) -> tuple[float, float]:
    section = context.section
    factors = section.get_float("alpha", 1), section.get_float("beta", 1)
    is_ambiguous = (
        context.version == ALEXEYAB_VERSION
        or section.state.ambiguity_policy is AmbiguityPolicy.FOLLOW_FORK
    )
    if factors == (1, 1) or not is_ambiguous:
        return factors
    ignores_factors = section.resolve_fork_deviation(
        [fork for fork in Fork if not fork.is_pjreddie],
        "has `alpha` or `beta`, which only pjreddie's Darknet applies, but another fork seems to "
        "have saved the weights",
        f"pass {format_option('fork', 'pjreddie')} to apply them, or "
        f"{format_option('fork', 'alexeyab')} to ignore them",
        "alpha" if "alpha" in section else "beta",
    )
    return (1, 1) if ignores_factors else factors


def _should_add_flattened(context: ParseContext, source_indices: tuple[int, ...]) -> bool:
    has_equal_sizes = all(
        context.get_image_shape(source_index)[1:] == context.get_image_shape()[1:]
        for source_index in source_indices
    )
    if has_equal_sizes or context.version != ALEXEYAB_VERSION:
        return False
    return context.section.resolve_fork_deviation(
        [Fork.HANK_AI],
        "adds feature maps of different sizes, which the forks with this weights header "
        "implement in two ways",
        f"pass {format_option('fork', 'alexeyab')} to subsample with a stride, as AlexeyAB's did "
        f"until January 2020, or {format_option('fork', 'hank-ai')} to add the flattened maps, as "
        "both have since",
        "from",
    )


@dataclass(frozen=True, kw_only=True)
class ScaleChannels(Layer):
    """Multiplies an earlier layer by the previous one, a factor per channel or per pixel."""

    sections = ("scale_channels",)
    keys = "from scale_wh activation"

    @classmethod
    def get_factor_shape(cls, context: ParseContext, shape: Shape) -> Shape:
        """Return the expected shape of the factors for a source of `shape`."""
        return (1, *shape[1:]) if context.section.get_bool("scale_wh") else (shape[0], 1, 1)

    @classmethod
    def read(cls, context: ParseContext) -> Layer:
        source_index = context.read_layer_index("from")
        source_shape = context.get_image_shape(source_index)
        if context.input != (expected_shape := cls.get_factor_shape(context, source_shape)):
            cause = (
                f"expects a {format_shape(expected_shape)} input but gets "
                f"{format_shape(context.input)}"
            )
            raise context.section.create_error(cause, SHAPE_MISMATCH_HINT, "from")
        activation = read_activation(context.section, "linear")
        return cls(
            **context.get_layer_fields(source_shape, (context.index - 1, source_index)),
            activation=activation,
        )


@dataclass(frozen=True, kw_only=True)
class Sam(ScaleChannels):
    """Spatial attention: an elementwise product."""

    sections = ("sam",)
    keys = "from activation"

    @classmethod
    def get_factor_shape(cls, context: ParseContext, shape: Shape) -> Shape:
        return shape
