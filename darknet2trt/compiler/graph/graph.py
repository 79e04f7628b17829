"""A graph consists of its outputs and their dependencies, so dead nodes need no removal pass."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from darknet2trt.compiler.graph.node import Node


@dataclass(frozen=True)
class Graph:
    """An immutable dataflow graph with one input and named outputs."""

    input: Node
    outputs: Mapping[str, Node]
    layer_outputs: Mapping[int, Node]
    """The output node of each cfg layer, by index. Passes update these even if they are unused."""

    def get_sorted_nodes(self) -> list[Node]:
        """Return the input and every node that an output depends on, in topological order."""
        return _sort_topologically([self.input, *self.outputs.values()])

    def rewrite(self, rule: Callable[[Node], Node | None]) -> "Graph":
        """Return a new graph in which each node is replaced by `rule(node)`, unless that is None.

        `rule` receives the nodes in topological order, with their inputs already rewritten.
        """
        rewritten_nodes = {self.input: self.input}
        for original_node in _sort_topologically(
            [*self.layer_outputs.values(), *self.outputs.values()]
        ):
            if original_node is not self.input:
                node = replace(
                    original_node,
                    inputs=tuple(
                        rewritten_nodes[input_node] for input_node in original_node.inputs
                    ),
                )
                rewritten_nodes[original_node] = (rule(node) or node).assign_layer(
                    original_node.layer
                )
        return Graph(
            self.input,
            {name: rewritten_nodes[node] for name, node in self.outputs.items()},
            {
                layer_index: rewritten_nodes[node]
                for layer_index, node in self.layer_outputs.items()
            },
        )

    def mark_layer_outputs(self, layer_indices: Iterable[int]) -> "Graph":
        """Return a copy whose only outputs are those of `layer_indices`, named by layer index."""
        return replace(
            self,
            outputs={
                str(layer_index): self.layer_outputs[layer_index] for layer_index in layer_indices
            },
        )

    def mark_all_outputs(self) -> "Graph":
        """Return a copy that also outputs every layer's result."""
        return replace(
            self, outputs={**self.outputs, **self.mark_layer_outputs(self.layer_outputs).outputs}
        )


def _sort_topologically(roots: list[Node]) -> list[Node]:
    # Iterative, because a deep network would exceed Python's recursion limit.
    visited: dict[Node, None] = {}
    stack = roots[::-1]
    while stack:
        if unvisited_inputs := [
            input_node for input_node in stack[-1].inputs if input_node not in visited
        ]:
            stack += unvisited_inputs[::-1]
        else:
            visited[stack.pop()] = None
    return list(visited)
