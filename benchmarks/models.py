"""Models with random weights, whose heads are tuned to detect a given number of objects."""

from dataclasses import replace
from pathlib import Path

import numpy as np

import darknet2trt
from darknet2trt.model.image import Image
from darknet2trt.model.layers import AnchoredHead, Array, Layer
from darknet2trt.options import DEFAULT_NMS, DEFAULT_THRESHOLD
from darknet2trt.reference.activations import ACTIVATIONS
from darknet2trt.reference.forward import iter_layer_results
from darknet2trt.reference.heads import decode_head
from darknet2trt.reference.layers import compute_layer
from darknet2trt.reference.postprocess import postprocess_outputs
from darknet2trt.reference.preprocess import preprocess_image
from darknet2trt.reference.synthetic_inputs import create_synthetic_image

CONFIGS = Path(__file__).parents[1] / "configs"
DEFAULT_OBJECT_COUNT, CROWDED_OBJECT_COUNT = 20, 500


def create_scene(height: int = 720, width: int = 1280) -> Image:
    """Create the synthetic image that the models are tuned on."""
    return create_synthetic_image(height, width)


def create_tuned_model(
    cfg_path: Path, input_size: int | None = None, object_count: int = DEFAULT_OBJECT_COUNT
) -> darknet2trt.Model:
    """Load `cfg_path` with random weights, tuned to detect about `object_count` objects.

    The model uses fit="stretch", as the classic loop does. A classifier is not tuned.
    """
    model = darknet2trt.load(
        cfg_path, random_weights=True, size=input_size and (input_size, input_size), fit="stretch"
    )
    heads = [head for head in model.heads if isinstance(head, AnchoredHead)]
    if not heads:
        return model
    head_by_input_index = {head.index - 1: head for head in heads}
    layers, logits = list(model.layers), {}
    for layer, z, _ in iter_layer_results(
        model, preprocess_image(create_scene(), model.signature)[None]
    ):
        if head := head_by_input_index.get(layer.index):
            layers[layer.index], logits[layer.index] = _standardize_logits(layer, head, z)

    def count_detections(bias: float) -> int:
        decoded_heads = []
        for layer_index, head in head_by_input_index.items():
            z = logits[layer_index] + bias * _create_objectness_mask(head)[:, None, None]
            decoded_heads.append(
                decode_head(
                    head, compute_layer(head, ACTIVATIONS[layers[layer_index].activation](z))
                )
            )
        outputs = {
            name: np.concatenate([getattr(decoded_head, name)[0] for decoded_head in decoded_heads])
            for name in model.signature.output_shapes
        }
        transform = model.signature.get_resize_transform(1280, 720)
        return len(
            postprocess_outputs(outputs, model.signature, transform, DEFAULT_THRESHOLD, DEFAULT_NMS)
        )

    # Search upward from a bias with no detections, since NMS on many boxes is slow.
    bias = -24.0
    for bias_step in (4, 2, 1, 1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 32):
        while bias < 8 and count_detections(bias + bias_step) <= object_count:
            bias += bias_step
    for layer_index, head in head_by_input_index.items():
        weights = layers[layer_index].weights
        shifted_bias = weights["bias"] + bias * _create_objectness_mask(head)
        layers[layer_index] = replace(
            layers[layer_index], weights={**weights, "bias": shifted_bias}
        )
    return replace(model, layers=tuple(layers))


def _create_channel_values(
    head: AnchoredHead, box_value: float, objectness_value: float, class_value: float
) -> Array:
    fields = (
        [box_value] * head.box_field_count + [objectness_value] + [class_value] * head.class_count
    )
    return np.array(fields * len(head.anchors), np.float32)


def _create_objectness_mask(head: AnchoredHead) -> Array:
    return _create_channel_values(head, 0, 1, 0)


def _standardize_logits(layer: Layer, head: AnchoredHead, z: Array) -> tuple[Layer, Array]:
    """Rescale a head's convolution so that its logits `z` are distributed like trained ones."""
    gain = _create_channel_values(head, 0.3, 2, 2) / z.std((0, 2, 3))
    shift = _create_channel_values(head, 0, 0, -np.log(head.class_count)) - gain * z.mean((0, 2, 3))
    weights = {
        "kernel": layer.weights["kernel"] * gain[:, None, None, None],
        "bias": layer.weights["bias"] * gain + shift,
    }
    return replace(layer, weights=weights), z * gain[:, None, None] + shift[:, None, None]
