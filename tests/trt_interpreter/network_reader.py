"""Copy an INetworkDefinition into plain data, with the values that TensorRT reports."""

from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    shape: tuple[int, ...]
    """The shape that TensorRT infers, with -1 for a dynamic dimension."""


@dataclass(frozen=True)
class Layer:
    kind: str
    inputs: tuple[str | None, ...]
    output: Tensor
    attributes: dict[str, Any]
    """The layer's properties, keyed by their TensorRT names."""


@dataclass(frozen=True)
class Definition:
    input: Tensor
    outputs: tuple[Tensor, ...]
    layers: tuple[Layer, ...]
    """In topological order."""


def read_network(api, network):
    """Copy the INetworkDefinition `network` into a Definition. `api` is the TensorRT module."""
    assert network.num_inputs == 1
    unsorted_layers = (
        _read_layer(api, network.get_layer(index)) for index in range(network.num_layers)
    )
    producers = {layer.output.name: layer for layer in unsorted_layers}
    assert len(producers) == network.num_layers
    sorted_tensor_names = TopologicalSorter(
        {name: layer.inputs for name, layer in producers.items()}
    ).static_order()
    layers = tuple(producers[name] for name in sorted_tensor_names if name in producers)
    outputs = tuple(_read_tensor(network.get_output(index)) for index in range(network.num_outputs))
    return Definition(_read_tensor(network.get_input(0)), outputs, layers)


def _read_tensor(tensor):
    return Tensor(tensor.name, tensor.dtype.name, tuple(tensor.shape))


def _read_layer(api, layer):
    kind = api.ILayer.type.fget(layer).name  # some subclasses give `type` another meaning
    class_name = f"I{kind.replace('_', '')}LAYER"
    (subclass,) = (getattr(api, name) for name in dir(api) if name.upper() == class_name)
    layer.__class__ = subclass  # the bindings' way to downcast
    attributes = {
        name: _read_attribute(api, layer, name)
        for name, member in vars(subclass).items()
        if isinstance(member, property)
    }
    input_tensors = (layer.get_input(index) for index in range(layer.num_inputs))
    inputs = tuple(
        None if input_tensor is None else input_tensor.name for input_tensor in input_tensors
    )
    return Layer(kind, inputs, _read_tensor(layer.get_output(0)), attributes)


def _read_attribute(api, layer, name):
    """Return the property `name` of `layer` as plain data, or None if it is empty or unset."""
    try:
        value = getattr(layer, name)
    except RuntimeError:  # reading some unset dimensions raises
        return None
    if isinstance(value, api.Weights):
        value = value.numpy() if value.size else np.empty(0)
    if isinstance(value, np.ndarray):
        return value.copy() if value.size else None
    if isinstance(value, api.Dims | api.Permutation):
        return tuple(value) if value.__len__() >= 0 else None  # len() rejects -1
    return getattr(value, "name", value)  # an enum member becomes its name
