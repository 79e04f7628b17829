"""Lower a network's layers in order, and concatenate its heads into the graph outputs."""

from darknet2trt.compiler.graph import Graph, Node, concat, ops
from darknet2trt.compiler.lowering.activations import ACTIVATIONS
from darknet2trt.compiler.lowering.heads import LoweredHead, lower_head
from darknet2trt.compiler.lowering.layers import lower_antialiasing, lower_layer, lower_reorg_plugin
from darknet2trt.model.layers import NETWORK_INPUT, Head, Reorg
from darknet2trt.model.network import Network


def lower_network(network: Network, *, use_plugin: bool = False) -> Graph:
    """Lower `network` to an unoptimized FP32 graph.

    If `use_plugin` is True, [reorg] layers use the TensorRT plugin.
    """
    images = Node(ops.Input(), (), network.signature.input_shape, layer=NETWORK_INPUT)
    layer_outputs = {NETWORK_INPUT: images}
    heads: list[LoweredHead] = []
    for layer in network.layers:
        inputs = [layer_outputs[source_index] for source_index in layer.sources]
        if isinstance(layer, Head):
            heads.append(
                LoweredHead(
                    *(node.assign_layer(layer.index) for node in lower_head(layer, *inputs))
                )
            )
            layer_output = heads[-1].output
        elif isinstance(layer, Reorg) and use_plugin:
            layer_output = lower_reorg_plugin(layer, *inputs)
        else:
            layer_output = ACTIVATIONS[layer.activation](lower_layer(layer, *inputs))
        if layer.blur:
            layer_output = lower_antialiasing(layer_output, layer.blur)
        layer_outputs[layer.index] = layer_output.reshape(*layer.shape).assign_layer(layer.index)
    del layer_outputs[NETWORK_INPUT]

    if not heads:
        return Graph(images, {"output": layer_outputs[network.output_layer.index]}, layer_outputs)
    concatenated_outputs = {
        "boxes": concat([head.boxes for head in heads]),
        "scores": concat([head.scores for head in heads]),
        "objectness": concat([head.objectness for head in heads]).reshape(-1),
    }
    last_head_index = network.heads[-1].index
    outputs = {
        name: concatenated_outputs[name].assign_layer(last_head_index)
        for name in network.signature.output_shapes
    }
    return Graph(images, outputs, layer_outputs)
