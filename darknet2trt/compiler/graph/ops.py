"""The primitive operations. Shapes and axes omit the batch axis, so axis 0 is the channels."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

INPUT_NAME = "images"

Values = NDArray[np.floating[Any]]
Pair = tuple[int, int]

BinaryKind = Literal["add", "sub", "mul", "div", "pow", "greater"]
UnaryKind = Literal["exp", "log", "sqrt", "floor"]
ActivationKind = Literal["relu", "leaky", "sigmoid", "tanh", "softplus", "elu", "clip"]
ReduceKind = Literal["sum", "mean", "max"]


@dataclass(frozen=True, eq=False)
class Op:
    """The base class of all operations. Ops compare and hash by identity."""

    @property
    def weights(self) -> dict[str, Values]:
        """The floating-point array fields, by name. They are stored in the node's dtype."""
        return {
            name: value
            for name, value in vars(self).items()
            if isinstance(value, np.ndarray) and value.dtype.kind == "f"
        }


@dataclass(frozen=True, eq=False)
class Input(Op):
    """A graph input."""

    name: str = INPUT_NAME


@dataclass(frozen=True, eq=False)
class Constant(Op):
    """A constant tensor."""

    values: Values


@dataclass(frozen=True, eq=False)
class Conv(Op):
    """A 2D convolution. `before` pads the top and left, and `after` the bottom and right."""

    kernel: Values
    """Shape: (filters, channels per group, height, width)."""
    bias: Values | None = None
    stride: Pair = (1, 1)
    before: int = 0
    after: int = 0
    dilation: int = 1
    groups: int = 1
    scales: Values | None = None
    """An INT8 kernel's per-filter scales: each filter's weights are multiples of its scale."""

    def pad_channels(self, filter_count: int, channel_count: int) -> "Conv":
        """Return a copy zero-padded to `filter_count` filters of `channel_count` channels each."""
        extra_filter_count, extra_channel_count = (
            filter_count - len(self.kernel),
            channel_count - self.kernel.shape[1],
        )
        kernel = np.pad(
            self.kernel, ((0, extra_filter_count), (0, extra_channel_count), (0, 0), (0, 0))
        )
        bias = None if self.bias is None else np.pad(self.bias, (0, extra_filter_count))
        return replace(self, kernel=kernel, bias=bias)


@dataclass(frozen=True, eq=False)
class Deconv(Op):
    """A 2D transposed convolution."""

    kernel: Values
    """Shape: (channels, filters, height, width)."""
    bias: Values | None
    stride: int
    padding: int


@dataclass(frozen=True, eq=False)
class MaxPool(Op):
    """2D max pooling. `before` pads the top and left, and `after` the bottom and right."""

    size: int
    stride: Pair
    before: int
    after: int


@dataclass(frozen=True, eq=False)
class Scale(Op):
    """A per-channel affine transform: x * scale + shift."""

    scale: Values
    shift: Values


@dataclass(frozen=True, eq=False)
class Activation(Op):
    """An elementwise activation function."""

    kind: ActivationKind
    alpha: float = 1.0
    """The slope of leaky, the factor of elu, or the lower bound of clip."""
    beta: float = 1.0
    """The upper bound of clip."""


@dataclass(frozen=True, eq=False)
class Unary(Op):
    """An elementwise function of one tensor."""

    kind: UnaryKind


@dataclass(frozen=True, eq=False)
class Binary(Op):
    """An elementwise function of two tensors of equal rank, with broadcasting.

    `greater` yields 1.0 or 0.0.
    """

    kind: BinaryKind


@dataclass(frozen=True, eq=False)
class Reduce(Op):
    """A reduction over `axes`, which are kept with size 1."""

    kind: ReduceKind
    axes: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Softmax(Op):
    """A softmax along `axis`."""

    axis: int


@dataclass(frozen=True, eq=False)
class Slice(Op):
    """A strided slice. The node's shape gives the element count along each axis."""

    starts: tuple[int, ...]
    steps: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Gather(Op):
    """Selects `indices` along `axis`."""

    axis: int
    indices: NDArray[np.int32]


@dataclass(frozen=True, eq=False)
class Concat(Op):
    """Concatenates the inputs along `axis`."""

    axis: int


@dataclass(frozen=True, eq=False)
class Reshape(Op):
    """Reshapes to the node's shape."""


@dataclass(frozen=True, eq=False)
class Transpose(Op):
    """Permutes the axes into `order`."""

    order: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Resize(Op):
    """Nearest-neighbor upsampling by the integer `factor`."""

    factor: int


@dataclass(frozen=True, eq=False)
class Cast(Op):
    """Converts to the node's dtype."""


@dataclass(frozen=True, eq=False)
class Quantize(Op):
    """A Q/DQ pair: rounds to a multiple of `scale` in [-128 * scale, 127 * scale]."""

    scale: float


@dataclass(frozen=True, eq=False)
class ReorgPlugin(Op):
    """A [reorg] layer that the TensorRT plugin computes. `mode` is a `ReorgMode` value."""

    mode: int
    stride: int
    extra: int
