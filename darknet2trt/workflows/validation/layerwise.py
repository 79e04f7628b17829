"""Measure each layer's error on its actual inputs, so that errors do not accumulate."""

from collections.abc import Iterator, Sequence

import numpy as np

from darknet2trt.model.layers import NETWORK_INPUT, Array
from darknet2trt.model.network import Network
from darknet2trt.reference.forward import run_layer

_MIN_NORM = 0.01
"""The minimum divisor of a relative error, because FP16 underflows on tiny outputs."""


def iter_layer_errors(network: Network, images: Array, outputs: Sequence[Array]) -> Iterator[Array]:
    """Yield the result of `compute_layer_errors` for each layer's entry in `outputs`.

    The expected value is the reference layer's result on the inputs found in `outputs`.
    """
    for layer in network.layers:
        inputs = (images if index == NETWORK_INPUT else outputs[index] for index in layer.sources)
        expected = run_layer(layer, *inputs).output
        yield compute_layer_errors(expected[0], outputs[layer.index].reshape(expected.shape)[0])


def compute_layer_errors(expected: Array, actual: Array) -> Array:
    """Return the relative L2 errors of the whole tensor and of its worst channel.

    The second reveals a fault in one channel of many. Both are infinite if a value is not finite.
    """
    with np.errstate(all="ignore"):
        error_norms, norms = (
            np.linalg.norm(values.reshape(len(expected), -1).astype(float), axis=1)
            for values in (actual - expected, expected)
        )
    if not np.isfinite(error_norms).all():
        return np.full(2, np.inf, np.float32)
    total_norm = max(np.linalg.norm(norms), _MIN_NORM)
    # A nearly inactive channel has a large relative error, so it is scaled like an average one.
    channel_errors = error_norms / np.maximum(norms, max(total_norm / len(norms) ** 0.5, _MIN_NORM))
    return np.array([np.linalg.norm(error_norms) / total_norm, channel_errors.max()], np.float32)
