"""Lower each activation function to primitive ops."""

from collections.abc import Callable

from darknet2trt.compiler.graph import Node


def _lower_relu(x: Node) -> Node:
    return x.activation("relu")


def _lower_clip(x: Node, minimum: float, maximum: float) -> Node:
    return x.activation("clip", minimum, maximum)


def _lower_gelu(x: Node) -> Node:
    return x * ((x * (x * x * 0.035677 + 0.797885)).activation("tanh") * 0.5 + 0.5)


def _lower_stair(x: Node) -> Node:
    step_index = (x * 0.5).unary("floor")
    return step_index + _lower_relu(x - step_index * 2 - 1)


def _normalize_channels(x: Node) -> Node:
    return x / (x.reduce("sum", 0) + 1e-4)


ACTIVATIONS: dict[str, Callable[[Node], Node]] = {
    "linear": lambda x: x,
    "relu": _lower_relu,
    "relu6": lambda x: _lower_clip(x, 0, 6),
    "leaky": lambda x: x.activation("leaky", 0.1),
    "revleaky": lambda x: x.activation("leaky", 0.1),
    "relie": lambda x: x.activation("leaky", 0.01),
    "ramp": lambda x: _lower_relu(x) + x * 0.1,
    "logistic": Node.sigmoid,
    "loggy": lambda x: (x * 0.5).activation("tanh"),
    "tanh": lambda x: x.activation("tanh"),
    "elu": lambda x: x.activation("elu"),
    "selu": lambda x: x.activation("elu", 1.6732) * 1.0507,
    "gelu": _lower_gelu,
    "hardtan": lambda x: _lower_clip(x, -1, 1),
    "lhtan": lambda x: _lower_clip(x, 0, 1) * 0.999 + x * 0.001,
    "plse": lambda x: _lower_clip(x, -4, 4) * 0.115 + x * 0.01 + 0.5,
    "stair": _lower_stair,
    "swish": lambda x: x * x.sigmoid(),
    "mish": lambda x: x * x.activation("softplus").activation("tanh"),
    "hard_mish": lambda x: x * _lower_clip(x * 0.5 + 1, 0, 1),
    "normalize_channels": lambda x: _normalize_channels(_lower_relu(x)),
    "normalize_channels_softmax": lambda x: _normalize_channels(x.unary("exp")),
    "normalize_channels_softmax_maxval": (
        lambda x: _normalize_channels((x - x.reduce("max", 0)).unary("exp"))
    ),
}
