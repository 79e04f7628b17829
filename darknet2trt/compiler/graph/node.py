"""Graph nodes and the operators that combine them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from darknet2trt.compiler.graph import ops

Shape = tuple[int, ...]
DType = Literal["float32", "float16"]

UNASSIGNED = -2


@dataclass(eq=False)
class Node:
    """One op and its output tensor.

    As in NumPy, the methods are named after the operations that they apply, and return new nodes.
    """

    op: ops.Op
    inputs: tuple[Node, ...] = field(repr=False)
    shape: Shape
    """The output shape, without the batch axis."""
    dtype: DType = "float32"
    layer: int = UNASSIGNED
    """The index of the cfg layer that this node belongs to. `assign_layer` sets it."""

    def apply_op(self, op: ops.Op, shape: Shape | None = None, *other_inputs: Node) -> Node:
        """Return a node that applies `op` to this node and `other_inputs`.

        `shape` is the output shape, and defaults to this node's shape.
        """
        return Node(op, (self, *other_inputs), self.shape if shape is None else shape, self.dtype)

    def assign_layer(self, layer_index: int) -> Node:
        """Assign this node and all its unassigned ancestors to the cfg layer `layer_index`."""
        stack = [self]
        while stack:
            node = stack.pop()
            if node.layer == UNASSIGNED:
                node.layer = layer_index
                stack += node.inputs
        return self

    def create_constant(self, values: ArrayLike) -> Node:
        """Return a constant node with this node's rank and dtype, so that it broadcasts."""
        array = np.asarray(values, self.dtype)
        array = array.reshape((1,) * (len(self.shape) - array.ndim) + array.shape)
        return Node(ops.Constant(array), (), array.shape, self.dtype)

    def binary(self, kind: ops.BinaryKind, other: Node | ArrayLike) -> Node:
        """Apply the elementwise operation `kind` to this node and `other`, with broadcasting."""
        operand = other if isinstance(other, Node) else self.create_constant(other)
        return self.apply_op(
            ops.Binary(kind), np.broadcast_shapes(self.shape, operand.shape), operand
        )

    def __add__(self, other: Node | ArrayLike) -> Node:
        return self if _is_constant_equal(other, 0) else self.binary("add", other)

    def __sub__(self, other: Node | ArrayLike) -> Node:
        return self if _is_constant_equal(other, 0) else self.binary("sub", other)

    def __mul__(self, other: Node | ArrayLike) -> Node:
        return self if _is_constant_equal(other, 1) else self.binary("mul", other)

    def __truediv__(self, other: Node | ArrayLike) -> Node:
        return self.binary("div", other)

    def greater(self, other: Node | ArrayLike) -> Node:
        """Return a node that is 1.0 where this node exceeds `other`, and 0.0 elsewhere."""
        return self.binary("greater", other)

    def unary(self, kind: ops.UnaryKind) -> Node:
        return self.apply_op(ops.Unary(kind))

    def activation(self, kind: ops.ActivationKind, alpha: float = 1, beta: float = 1) -> Node:
        """Apply the activation `kind`. See `ops.Activation` for `alpha` and `beta`."""
        return self.apply_op(ops.Activation(kind, alpha, beta))

    def sigmoid(self) -> Node:
        return self.activation("sigmoid")

    def softmax(self, axis: int) -> Node:
        return self.apply_op(ops.Softmax(axis))

    def reduce(self, kind: ops.ReduceKind, *axes: int) -> Node:
        """Reduce over `axes`, which are kept with size 1."""
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(self.shape))
        return self.apply_op(ops.Reduce(kind, axes), shape)

    def conv(self, op: ops.Conv) -> Node:
        window_size = op.dilation * (op.kernel.shape[2] - 1) + 1
        return self.apply_op(op, (len(op.kernel), *self._compute_output_size(window_size, op)))

    def maxpool(self, op: ops.MaxPool) -> Node:
        return self.apply_op(op, (self.shape[0], *self._compute_output_size(op.size, op)))

    def _compute_output_size(self, window_size: int, op: ops.Conv | ops.MaxPool) -> list[int]:
        sizes_and_strides = zip(self.shape[1:], op.stride, strict=True)
        return [
            (size + op.before + op.after - window_size) // stride + 1
            for size, stride in sizes_and_strides
        ]

    def __getitem__(self, index: slice | tuple[slice, ...]) -> Node:
        slices = index if isinstance(index, tuple) else (index,)
        slices += (slice(None),) * (len(self.shape) - len(slices))
        ranges = [
            range(size)[axis_slice] for size, axis_slice in zip(self.shape, slices, strict=True)
        ]
        shape = tuple(map(len, ranges))
        op = ops.Slice(
            tuple(axis_range.start for axis_range in ranges),
            tuple(axis_range.step for axis_range in ranges),
        )
        return self if shape == self.shape else self.apply_op(op, shape)

    def gather(self, axis: int, indices: ArrayLike, fill: float = 0) -> Node:
        """Select the flattened `indices` along `axis`. An index of -1 yields `fill`."""
        flat_indices: NDArray[Any] = np.ravel(indices)
        shape = (*self.shape[:axis], len(flat_indices), *self.shape[axis + 1 :])
        gathered = self.apply_op(ops.Gather(axis, flat_indices.clip(0).astype(np.int32)), shape)
        is_valid = (flat_indices >= 0).reshape(-1, *(1,) * (len(shape) - axis - 1))
        return gathered * is_valid + fill * ~is_valid

    def reshape(self, *shape: int) -> Node:
        """Reshape to `shape`, in which one size may be -1."""
        shape = tuple(prod(self.shape) // -prod(shape) if size == -1 else size for size in shape)
        return self if shape == self.shape else self.apply_op(ops.Reshape(), shape)

    def transpose(self, *permutation: int) -> Node:
        return self.apply_op(
            ops.Transpose(permutation), tuple(self.shape[axis] for axis in permutation)
        )


def concat(nodes: Sequence[Node], axis: int = 0) -> Node:
    """Concatenate `nodes` along `axis`, omitting those that are empty on that axis."""
    first_node, *remaining_nodes = [node for node in nodes if node.shape[axis]]
    shape = list(first_node.shape)
    shape[axis] += sum(node.shape[axis] for node in remaining_nodes)
    return (
        first_node.apply_op(ops.Concat(axis), tuple(shape), *remaining_nodes)
        if remaining_nodes
        else first_node
    )


def _is_constant_equal(operand: Node | ArrayLike, value: float) -> bool:
    return not isinstance(operand, Node) and bool(np.all(np.asarray(operand) == value))
