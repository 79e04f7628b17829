"""Faster forms of mish, which is x * tanh(softplus(x))."""

from darknet2trt.compiler.graph import Graph, Node, ops


def expand_softplus(graph: Graph) -> Graph:
    """Rewrite tanh(softplus(x)) as tanh(log(1 + exp(x))), for TensorRT.

    If the exponential overflows to infinity, the tanh still yields 1.
    """

    def expand_node(node: Node) -> Node | None:
        match node:
            case Node(ops.Activation("tanh"), [Node(ops.Activation("softplus"), [x])]):
                return (x.unary("exp") + 1).unary("log").apply_op(node.op)
        return None

    return graph.rewrite(expand_node)


def rewrite_mish_with_sigmoid(graph: Graph) -> Graph:
    """Rewrite mish in terms of sigmoid, which ONNX Runtime's CPU runs faster than exp and log."""

    def rewrite_node(node: Node) -> Node | None:
        match node:
            case Node(
                ops.Binary("mul"),
                [
                    x,
                    Node(
                        ops.Activation("tanh"), [Node(ops.Activation("softplus"), [softplus_input])]
                    ),
                ],
            ) if softplus_input is x:
                # Flatten first. Otherwise the sigmoid keeps the convolution's blocked layout, and
                # its output needs a layout conversion too.
                flat_input = x.reshape(-1)
                two, sigmoid = flat_input.create_constant(2), flat_input.sigmoid()
                numerator = sigmoid * (two - sigmoid)
                return (flat_input * (numerator / (two - numerator))).reshape(*x.shape)
        return None

    return graph.rewrite(rewrite_node)
