"""Graph queries for quantization: consumers, convolutions and upstream nodes."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from darknet2trt.compiler.graph import Graph, Node, ops

ConsumerMap = dict[Node, list[Node]]


def find_consumers(graph: Graph) -> ConsumerMap:
    """Map each node of `graph` to the nodes that take it as an input."""
    consumers: ConsumerMap = defaultdict(list)
    for node in graph.get_sorted_nodes():
        for input_node in node.inputs:
            consumers[input_node].append(node)
    return consumers


def find_convolutions(graph: Graph) -> dict[int, Node]:
    """Map each cfg layer's index to its first convolution, ignoring any antialiasing filter."""
    return {
        node.layer: node for node in graph.get_sorted_nodes()[::-1] if isinstance(node.op, ops.Conv)
    }


def find_nearest_upstream(
    start_nodes: Iterable[Node], predicate: Callable[[Node], bool]
) -> set[Node]:
    """Return the first node that satisfies `predicate` on each path upstream of `start_nodes`."""
    visited, stack = set(), list(start_nodes)
    while stack:
        if (node := stack.pop()) not in visited:
            visited.add(node)
            stack += () if predicate(node) else node.inputs
    return set(filter(predicate, visited))
