"""Lower class trees to gathers, with a node count that is independent of the class count."""

from itertools import groupby

import numpy as np

from darknet2trt.compiler.graph import Node, concat
from darknet2trt.model.tree import Tree


def lower_sibling_softmax(x: Node, tree: Tree) -> Node:
    """Apply a softmax to each group of sibling classes in `x`, which has shape (rows, classes).

    Groups of equal size share one Softmax op.
    """
    row_count, group_probabilities, class_order = x.shape[0], [], []
    for group_size, groups in groupby(sorted(tree.groups, key=len), key=len):
        class_indices = [index for group in groups for index in group]
        group_probabilities.append(
            x.gather(1, class_indices)
            .reshape(row_count, -1, group_size)
            .softmax(2)
            .reshape(row_count, -1)
        )
        class_order += class_indices
    return concat(group_probabilities, 1).gather(1, np.argsort(class_order))


def select_deepest_class(conditional_probabilities: Node, tree: Tree) -> Node:
    """Convert `conditional_probabilities` to absolute probabilities, and keep one class per row.

    The class kept is the last one whose probability exceeds 0.5. All other scores become 0.
    """
    absolute_probabilities, ancestor_indices = conditional_probabilities, np.array(tree.parents)
    while (ancestor_indices >= 0).any():  # each iteration doubles the path length covered
        absolute_probabilities = absolute_probabilities * absolute_probabilities.gather(
            1, ancestor_indices, fill=1
        )
        ancestor_indices = np.where(ancestor_indices >= 0, ancestor_indices[ancestor_indices], -1)
    threshold_mask = absolute_probabilities.greater(0.5)
    one_based_indices = threshold_mask * np.arange(1, len(ancestor_indices) + 1)
    return (
        absolute_probabilities
        * threshold_mask
        * one_based_indices.greater(one_based_indices.reduce("max", 1) - 0.5)
    )
