"""Expose the layer outputs of an exported ONNX file, so that its own layers can be validated."""

import re

import onnx

from darknet2trt.compiler.emitters.onnx import convert_to_onnx
from darknet2trt.compiler.graph import Graph
from darknet2trt.options import Batch

_NAME_PREFIX = re.compile(r"^.*(?=layer\d+/)")


def add_layer_outputs(onnx_bytes: bytes, graph: Graph) -> bytes | None:
    """Return the model `onnx_bytes` with the outputs of `graph.mark_all_outputs()`.

    `graph` supplies only the tensor names, and the nodes that convert a tensor to the layer's
    Darknet layout and scale. Returns None if the model lacks an input of those nodes, as it may if
    another tool rewrote it.
    """
    model, batch = onnx.load_from_string(onnx_bytes), Batch()
    # Optimizers add prefixes to names. Sorting by length lets an unchanged name take precedence.
    file_names = {
        _NAME_PREFIX.sub("", name): name
        for name in sorted(_get_tensor_names(model.graph), key=len, reverse=True)
    }
    plain_graph = convert_to_onnx(graph, batch, external_weights={}).graph
    # Optimizers also remove Casts, so those are added again.
    cast_names = {node.output[0] for node in plain_graph.node if node.op_type == "Cast"}
    plain_names = _get_tensor_names(plain_graph) - cast_names.difference(file_names)
    debug_graph = convert_to_onnx(graph.mark_all_outputs(), batch).graph
    # The emitter numbers nodes in topological order, so added nodes do not rename existing ones.
    added_nodes = [node for node in debug_graph.node if node.output[0] not in plain_names]
    for node in added_nodes:
        if not plain_names.intersection(node.input) <= file_names.keys():
            return None
        node.input[:] = [file_names.get(name, name) for name in node.input]
    model.graph.node.extend(added_nodes)
    model.graph.initializer.extend(
        tensor for tensor in debug_graph.initializer if tensor.name not in plain_names
    )
    for field_name in ("input", "output", "value_info"):
        model.graph.ClearField(field_name)
        getattr(model.graph, field_name).extend(getattr(debug_graph, field_name))
    return bytes(model.SerializeToString())


def _get_tensor_names(graph: onnx.GraphProto) -> set[str]:
    node_output_names = {name for node in graph.node for name in node.output}
    return node_output_names | {tensor.name for tensor in graph.initializer}
