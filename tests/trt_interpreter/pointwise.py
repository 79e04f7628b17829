"""TensorRT's elementwise functions and reductions, following the formulas in its documentation."""

import numpy as np


def _compute_sigmoid(x):
    return 1 / (1 + np.exp(-x))


def _compute_gelu_tanh(x):
    return 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (0.044715 * x * x * x + x)))


ACTIVATIONS = {
    "RELU": lambda x, alpha, beta: np.maximum(x, 0),
    "SIGMOID": lambda x, alpha, beta: _compute_sigmoid(x),
    "TANH": lambda x, alpha, beta: np.tanh(x),
    "LEAKY_RELU": lambda x, alpha, beta: np.maximum(x, 0) + alpha * np.minimum(x, 0),
    "ELU": lambda x, alpha, beta: np.where(x >= 0, x, alpha * np.expm1(x)),
    "SELU": lambda x, alpha, beta: beta * np.where(x > 0, x, alpha * np.expm1(x)),
    "SOFTPLUS": lambda x, alpha, beta: alpha * np.logaddexp(beta * x, 0),
    "CLIP": lambda x, alpha, beta: np.maximum(alpha, np.minimum(beta, x)),
    "HARD_SIGMOID": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "GELU_TANH": lambda x, alpha, beta: _compute_gelu_tanh(x),
}

UNARY_OPERATIONS = {
    "ABS": np.abs,
    "EXP": np.exp,
    "FLOOR": np.floor,
    "LOG": np.log,
    "NEG": np.negative,
    "RECIP": np.reciprocal,
    "SQRT": np.sqrt,
}

ELEMENTWISE_OPERATIONS = {
    "SUM": np.add,
    "SUB": np.subtract,
    "PROD": np.multiply,
    "DIV": np.true_divide,
    "POW": np.power,
    "MAX": np.maximum,
    "MIN": np.minimum,
    "GREATER": np.greater,
    "LESS": np.less,
}

REDUCE_OPERATIONS = {"SUM": np.sum, "PROD": np.prod, "MAX": np.max, "MIN": np.min, "AVG": np.mean}
