"""Run a network definition layer by layer, rounding each tensor to its dtype."""

from types import SimpleNamespace

import numpy as np

from tests.trt_interpreter.layers import LAYER_FUNCTIONS

_NUMPY_TYPES = {
    "BOOL": np.bool_,
    "FLOAT": np.float32,
    "INT8": np.int8,
    "INT32": np.int32,
    "INT64": np.int64,
}
_TENSOR_CORE_LAYER_KINDS = {"CONVOLUTION", "DECONVOLUTION", "MATRIX_MULTIPLY"}


class Interpreter:
    """Computes each layer in FP32, and then rounds FP16 tensors to FP16.

    With `tf32`, the operands of FP32 convolutions are rounded to TF32, as in TensorRT-RTX.
    """

    def __init__(self, definition, tf32=False):
        self.definition = definition
        self._tf32 = tf32
        self._attributes = [self._prepare_attributes(layer) for layer in definition.layers]
        self._last_consumers = {name: layer for layer in definition.layers for name in layer.inputs}
        self._last_consumers |= {tensor.name: None for tensor in definition.outputs}

    def __call__(self, images):
        """Return the outputs for the batch `images`, by name."""
        tensors = {self.definition.input.name: _cast_to_tensor(images, self.definition.input)}
        for layer, attributes in zip(self.definition.layers, self._attributes, strict=True):
            inputs = [None if name is None else tensors[name] for name in layer.inputs]
            if self._uses_tf32(layer):
                inputs = map(_round_to_tf32, inputs)
            with np.errstate(all="ignore"):  # a GPU does not report overflow
                result = LAYER_FUNCTIONS[layer.kind](attributes, *inputs)
                tensors[layer.output.name] = _cast_to_tensor(result, layer.output)
            for name in layer.inputs:
                if self._last_consumers[name] is layer:
                    tensors.pop(name, None)
        return {tensor.name: tensors[tensor.name] for tensor in self.definition.outputs}

    def _uses_tf32(self, layer):
        return (
            self._tf32 and layer.kind in _TENSOR_CORE_LAYER_KINDS and layer.output.dtype == "FLOAT"
        )

    def _prepare_attributes(self, layer):
        attributes = dict(layer.attributes)
        for name, value in layer.attributes.items():
            if isinstance(value, np.ndarray) and value.dtype == np.float16:
                attributes[name] = value.astype(np.float32)
        if self._uses_tf32(layer) and attributes.get("kernel") is not None:
            attributes["kernel"] = _round_to_tf32(attributes["kernel"])
        return SimpleNamespace(**attributes)


def _cast_to_tensor(values, tensor):
    """Check `values` against the shape of `tensor`, and round them to its dtype."""
    size_pairs = zip(np.shape(values), tensor.shape, strict=True)
    assert all(inferred_size in (actual_size, -1) for actual_size, inferred_size in size_pairs), (
        np.shape(values),
        tensor,
    )
    if tensor.dtype == "HALF":
        return values.astype(np.float16).astype(np.float32)
    return np.asarray(values, _NUMPY_TYPES[tensor.dtype])


def _round_to_tf32(values):
    """Round FP32's 23 mantissa bits to TF32's 10."""
    dropped_bit_count = 13
    bits = values.view(np.uint32) + np.uint32(1 << (dropped_bit_count - 1))
    rounded = (bits >> dropped_bit_count << dropped_bit_count).view(np.float32)
    return np.where(np.isnan(values), values, rounded)
