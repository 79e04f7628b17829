"""Darknet's activation functions. Overflow in an exponential is expected and harmless."""

from collections.abc import Callable
from typing import Any

import numpy as np

from darknet2trt.model.layers import Array


def sigmoid(x: Array) -> Array:
    y: Array = 1 / (1 + np.exp(-x))
    return y


def softmax(x: Array, axis: int) -> Array:
    exponentials = np.exp(x - x.max(axis, keepdims=True))
    probabilities: Array = exponentials / exponentials.sum(axis, keepdims=True)
    return probabilities


def _compute_elu(x: Array, alpha: float) -> Array:
    return np.where(x >= 0, x, alpha * np.expm1(x))


def _compute_stair(x: Array) -> Array:
    integer_part = np.floor(x)
    return np.floor(x / 2) + np.where(integer_part % 2 == 1, x - integer_part, 0)


def _normalize_channels(x: Array) -> Array:
    y: Array = x / (1e-4 + x.sum(1, keepdims=True))
    return y


ACTIVATIONS: dict[str, Callable[[Array], Any]] = {
    "linear": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: x.clip(0, 6),
    "leaky": lambda x: np.maximum(x, 0.1 * x),
    "revleaky": lambda x: np.maximum(x, 0.1 * x),
    "relie": lambda x: np.maximum(x, 0.01 * x),
    "ramp": lambda x: np.maximum(x, 0) + 0.1 * x,
    "logistic": sigmoid,
    "loggy": lambda x: 2 * sigmoid(x) - 1,
    "tanh": np.tanh,
    "elu": lambda x: _compute_elu(x, 1),
    "selu": lambda x: 1.0507 * _compute_elu(x, 1.6732),
    "gelu": lambda x: 0.5 * x * (1 + np.tanh(0.797885 * x + 0.035677 * x * x * x)),
    "hardtan": lambda x: x.clip(-1, 1),
    "lhtan": lambda x: np.select([x < 0, x > 1], [0.001 * x, 1 + 0.001 * (x - 1)], x),
    "plse": lambda x: np.select([x < -4, x > 4], [0.01 * (x + 4), 1 + 0.01 * (x - 4)], x / 8 + 0.5),
    "stair": _compute_stair,
    "swish": lambda x: x * sigmoid(x),
    "mish": lambda x: x * np.tanh(np.log1p(np.exp(x))),
    "hard_mish": lambda x: np.select([x > 0, x > -2], [x, x + x * x / 2], np.float32(0)),
    "normalize_channels": lambda x: _normalize_channels(np.maximum(x, 0)),
    "normalize_channels_softmax": lambda x: _normalize_channels(np.exp(x)),
    "normalize_channels_softmax_maxval": (
        lambda x: _normalize_channels(np.exp(x - x.max(1, keepdims=True)))
    ),
}
