"""The Layer base class, and the ParseContext from which layers are parsed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Any, ClassVar, TypedDict

import numpy as np
from numpy.typing import NDArray

from darknet2trt import limits
from darknet2trt.model.cfg import Section
from darknet2trt.model.data_file import resolve_path
from darknet2trt.model.fork_detection import Version
from darknet2trt.model.layers.activations import CROSS_CHANNEL_ACTIVATIONS
from darknet2trt.model.tree import Tree, read_tree
from darknet2trt.options import Fork

Array = NDArray[np.float32]
Shape = tuple[int, ...]
"""(channels, height, width), or (values,) where Darknet keeps no image shape."""

NETWORK_INPUT = -1
"""The layer index that denotes the network input."""

SHAPE_MISMATCH_HINT = (
    "check the layer indices, and that the input size is a multiple of the network's stride"
)

LAYERS_BY_SECTION: dict[str, type["Layer"]] = {}
"""The registry of layer types by section name, populated by `Layer.__init_subclass__`."""


@dataclass(frozen=True)
class Epsilon:
    """BatchNorm divides by sqrt(variance + under_root) + after_root."""

    under_root: float
    after_root: float = 0.0


@dataclass(frozen=True)
class Blur:
    """Antialiasing: a strided low-pass filter over each channel, after the activation."""

    taps: tuple[float, ...]
    padding: int
    stride: tuple[int, int]


@dataclass(frozen=True, kw_only=True)
class Layer:
    """One parsed cfg section. Equality ignores `weights` and the cfg `line`."""

    sections: ClassVar[tuple[str, ...]]
    """The section name, then its aliases. Setting this registers the layer type."""
    keys: ClassVar[str] = ""
    """The keys that affect inference."""
    unsupported_keys: ClassVar[Mapping[str, str]] = {}
    """The keys that must be 0, each with the reason."""
    ignored_keys: ClassVar[str] = ""
    """The keys that only affect training, or that Darknet ignores in this section."""
    needs_fp32: ClassVar[bool] = False
    """Whether the layer can exceed FP16's range with any weights, as a sum of squares does."""

    index: int
    line: int = field(compare=False)
    sources: tuple[int, ...]
    shape: Shape
    activation: str = "linear"
    blur: Blur | None = None
    weights: Mapping[str, Array] = field(default_factory=dict, compare=False, repr=False)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for section_name in vars(cls).get("sections", ()):
            if section_name in LAYERS_BY_SECTION:
                raise TypeError(
                    f"[{section_name}] is already registered by "
                    f"{LAYERS_BY_SECTION[section_name].__name__}"
                )
            LAYERS_BY_SECTION[section_name] = cls

    @classmethod
    def read(cls, context: "ParseContext") -> "Layer":
        """Parse `context.section`. By default a layer has no keys and keeps its input shape."""
        return cls(**context.get_layer_fields(context.input))

    @property
    def arrays(self) -> dict[str, Shape]:
        """The shapes of this layer's arrays in the weights file, by name, in file order."""
        return {}

    def build_weights(
        self, stored_arrays: dict[str, Array], previous_layers: Sequence["Layer"]
    ) -> Mapping[str, Array]:
        """Convert `stored_arrays` into `weights`, normalizing the file's layout."""
        return stored_arrays

    @property
    def requires_fp32(self) -> bool:
        """Whether the layer or its activation requires FP32."""
        return self.needs_fp32 or self.activation in CROSS_CHANNEL_ACTIVATIONS

    @property
    def parameters(self) -> int:
        """The number of values that the weights file stores for this layer."""
        return sum(prod(shape) for shape in self.arrays.values())

    @property
    def flops(self) -> int:
        """FLOPs per image, counting 2 for each multiply-add with a weight."""
        return 0

    def __str__(self) -> str:
        return f"layer {self.index} [{self.sections[0]}] at cfg line {self.line}"


class LayerFields(TypedDict):
    """The constructor arguments that every Layer requires."""

    index: int
    line: int
    sources: tuple[int, ...]
    shape: Shape


@dataclass
class ParseContext:
    """The network settings and the layers parsed so far. `section` is the current section."""

    path: Path
    sections: Sequence[Section]
    network_input: Shape
    fork: Fork
    version: Version | None
    epsilon: Epsilon
    layers: list[Layer] = field(default_factory=list)
    tree_files: list[Path] = field(default_factory=list)

    @property
    def index(self) -> int:
        return len(self.layers)

    @property
    def section(self) -> Section:
        return self.sections[self.index]

    @property
    def input(self) -> Shape:
        return self.layers[-1].shape if self.layers else self.network_input

    def get_image_shape(self, source_index: int | None = None) -> tuple[int, int, int]:
        """Return (channels, height, width) of layer `source_index`, or of the previous layer."""
        shape = self.input if source_index is None else self.layers[source_index].shape
        if len(shape) == 3:
            return shape[0], shape[1], shape[2]
        flat_layer = self.layers[-1 if source_index is None else source_index]
        if len(flat_layer.sources) > 1:
            # Concatenating unequal feature maps is legal but almost always a mistake, so report the
            # error at that layer.
            formatted_shapes = " and ".join(
                format_shape(self.layers[i].shape) for i in flat_layer.sources
            )
            cause = f"concatenates feature maps of different sizes: {formatted_shapes}"
            raise self.sections[flat_layer.index].create_error(cause, SHAPE_MISMATCH_HINT, "layers")
        raise self.section.create_error(
            f"expects a (channels, height, width) input, but {flat_layer} outputs a flat vector",
            "check the preceding layers",
        )

    def read_layer_indices(self, key: str, *, is_list: bool = True) -> tuple[int, ...]:
        """Return the absolute layer indices in `key`.

        `is_list` is False if Darknet parses only the first number.
        """
        raw_indices = self.section.get_int_list(key, parses_comment=is_list)
        indices = tuple(index if index >= 0 else self.index + index for index in raw_indices)
        for index in indices:
            if not 0 <= index < self.index:
                raise self.section.create_error(
                    f"`{key}` must refer to a layer before layer {self.index}, got layer {index}",
                    "use an earlier layer: indices from 0 are absolute, negative ones are relative",
                    key,
                )
        return indices

    def read_layer_index(self, key: str) -> int:
        """Return the single absolute layer index in `key`."""
        layer_index, *extra_indices = self.read_layer_indices(key, is_list=False)
        if extra_indices:
            cause = f"`{key}` must have 1 layer index, got {1 + len(extra_indices)}"
            raise self.section.create_error(cause, "remove the extra indices", key)
        return layer_index

    def load_tree(self, class_count: int) -> Tree | None:
        """Load the section's `tree` file, if any, which must list `class_count` classes."""
        if "tree" not in self.section:
            return None
        tree_path = resolve_path(self.section.get_string("tree"), referrer=self.path)
        if not tree_path:
            raise self.section.create_error(
                "`tree` refers to a file that was not found",
                "move it to the cfg's directory, or run from the directory its path is relative to",
                "tree",
            )
        tree = read_tree(tree_path)
        if len(tree.parents) != class_count:
            cause = f"has {class_count} classes, but {tree_path} lists {len(tree.parents)}"
            raise self.section.create_error(
                cause, "use the tree that the model was trained with", "tree"
            )
        self.tree_files.append(tree_path)
        return tree

    def check_size(self, shape: Shape) -> None:
        """Raise InputError if `shape` is empty or exceeds the tensor size limit."""
        if min(shape) < 1:
            raise self.section.create_error(
                f"output dimensions must be at least 1, got {format_shape(shape)} from a "
                f"{format_shape(self.input)} input",
                "use a larger input size, or check the layer's size and stride",
            )
        if prod(shape) > limits.MAX_TENSOR_ELEMENTS:
            raise self.section.create_error(
                f"needs a {format_shape(shape)} tensor, over the limit of "
                f"{limits.MAX_TENSOR_ELEMENTS:,} values",
                "check the layer's options, or use a smaller input size",
            )

    def get_layer_fields(
        self, shape: Shape, source_indices: Sequence[int] | None = None
    ) -> LayerFields:
        """Validate the output `shape`, and return the fields that every layer has.

        `source_indices` defaults to the previous layer.
        """
        self.check_size(shape)
        return LayerFields(
            index=self.index,
            line=self.section.header.number,
            sources=(self.index - 1,) if source_indices is None else tuple(source_indices),
            shape=shape,
        )


def format_shape(shape: Shape) -> str:
    """Format `shape` as in `3x416x416`."""
    return "x".join(map(str, shape))
