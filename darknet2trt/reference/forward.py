"""The forward pass: run a network's layers in order."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from darknet2trt.model.layers import NETWORK_INPUT, Array, Head, Layer
from darknet2trt.model.network import Network
from darknet2trt.reference.activations import ACTIVATIONS
from darknet2trt.reference.heads import decode_head
from darknet2trt.reference.layers import compute_layer
from darknet2trt.reference.sliding_window import apply_antialiasing

Outputs = Mapping[str, Array]
"""A network's output tensors, by name."""


class LayerResult(NamedTuple):
    """A layer's values before its activation, and its final output."""

    layer: Layer
    before_activation: Array
    output: Array


def run_layer(layer: Layer, *inputs: Array) -> LayerResult:
    """Compute `layer` on `inputs`, including its activation and antialiasing."""
    with np.errstate(all="ignore"):  # callers check that results are finite
        pre_activation = compute_layer(layer, *inputs)
        output = ACTIVATIONS[layer.activation](pre_activation)
        if layer.blur:
            output = apply_antialiasing(output, layer.blur)
    return LayerResult(layer, pre_activation, output.reshape(len(inputs[0]), *layer.shape))


def iter_layer_results(
    network: Network, images: Array, run: Callable[..., LayerResult] = run_layer
) -> Iterator[LayerResult]:
    """Yield each layer's result, computed by `run`, for the batch `images`.

    Only the outputs that a later layer consumes are kept in memory.
    """
    last_consumer_index = {
        source_index: layer.index for layer in network.layers for source_index in layer.sources
    }
    live_outputs = {NETWORK_INPUT: images}
    for layer in network.layers:
        result = run(layer, *(live_outputs[source_index] for source_index in layer.sources))
        if layer.index in last_consumer_index:
            live_outputs[layer.index] = result.output
        for source_index in set(layer.sources):
            if last_consumer_index[source_index] == layer.index:
                del live_outputs[source_index]
        yield result


def compute_layer_outputs(network: Network, images: Array) -> list[Array]:
    """Return the output of every layer for the batch `images`."""
    return [result.output for result in iter_layer_results(network, images)]


def predict(network: Network, images: Array) -> dict[str, Array]:
    """Return the tensors that an engine for `network` outputs for the batch `images`."""
    return compute_final_outputs(
        network, (result.output for result in iter_layer_results(network, images))
    )


def compute_final_outputs(network: Network, layer_outputs: Iterable[Array]) -> dict[str, Array]:
    """Return the network's named outputs, given every layer's output in `layer_outputs`."""
    layer_output_pairs = zip(network.layers, layer_outputs, strict=True)
    if not network.signature.is_detector:
        output_layer = network.output_layer
        return {
            "output": next(output for layer, output in layer_output_pairs if layer is output_layer)
        }
    with np.errstate(all="ignore"):
        decoded_heads = [
            decode_head(layer, output)
            for layer, output in layer_output_pairs
            if isinstance(layer, Head)
        ]
    return {
        name: np.concatenate([getattr(head, name) for head in decoded_heads], axis=1)
        for name in network.signature.output_shapes
    }


def get_image_outputs(outputs: Outputs, index: int = 0) -> dict[str, Array]:
    """Return the outputs of the image at `index`, without the batch axis."""
    return {name: batch_output[index] for name, batch_output in outputs.items()}
