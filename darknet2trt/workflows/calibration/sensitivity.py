"""Measure the output error caused by quantizing one layer at a time.

The graph is split into one stage per cfg layer, so each measurement reruns only the quantized stage
and those after it.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from darknet2trt.compiler.graph import Graph, Node, ops
from darknet2trt.compiler.onnxruntime_session import Session, create_session
from darknet2trt.compiler.quantization.graph_analysis import find_consumers
from darknet2trt.compiler.quantization.insert_qdq import AmaxByLayer, propagate_amax, quantize_graph
from darknet2trt.media.prefetch import WORKER_COUNT, prefetch_map
from darknet2trt.model.layers import Array

log = logging.getLogger(__name__)

Tensors = Mapping[str, Array]

_MAX_WORKER_COUNT = 8
"""Limits memory use: each worker holds the tensors of one image."""


class _Stage(NamedTuple):
    layer: int
    graph: Graph
    inputs: set[str]
    live_tensors: set[str]
    """The names of the tensors that later stages read, and of the network's outputs."""

    def compute_live_tensors(self, session: Session, tensors: Tensors) -> Tensors:
        merged_tensors = {**tensors, **session({name: tensors[name] for name in self.inputs})}
        return {
            name: tensor for name, tensor in merged_tensors.items() if name in self.live_tensors
        }


def measure_sensitivities(
    graph: Graph, amax_by_layer: AmaxByLayer, inputs: Sequence[Array]
) -> dict[int, float]:
    """Return, by layer index, the relative output error with only that layer in INT8."""
    tensor_names = {node: str(index) for index, node in enumerate(graph.get_sorted_nodes())}
    stages, amax_by_layer = (
        _split_into_stages(graph, tensor_names),
        propagate_amax(graph, amax_by_layer),
    )
    sessions = [create_session(stage.graph, threads=1) for stage in stages]

    def run_stages(tensors: Tensors, start_index: int) -> Tensors:
        for stage, session in zip(stages[start_index:], sessions[start_index:], strict=True):
            tensors = stage.compute_live_tensors(session, tensors)
        return {name: tensors[tensor_names[node]] for name, node in graph.outputs.items()}

    initial_states: list[Tensors] = [{tensor_names[graph.input]: tensor} for tensor in inputs]
    worker_count = min(WORKER_COUNT, _MAX_WORKER_COUNT)
    expected_outputs = list(
        prefetch_map(lambda tensors: run_stages(tensors, 0), initial_states, worker_count)
    )

    def iter_branches() -> Iterator[tuple[int, list[Tensors]]]:
        states = initial_states
        for stage_index, stage in enumerate(stages):
            if stage.layer in amax_by_layer:
                yield stage_index, states
            states = [
                stage.compute_live_tensors(sessions[stage_index], tensors) for tensors in states
            ]

    def measure_layer(branch: tuple[int, list[Tensors]]) -> tuple[int, float]:
        stage_index, states = branch
        stage = stages[stage_index]
        int8_session = create_session(
            quantize_graph(stage.graph, {stage.layer: amax_by_layer[stage.layer]}), threads=1
        )
        actual_outputs = (
            run_stages(stage.compute_live_tensors(int8_session, tensors), stage_index + 1)
            for tensors in states
        )
        error, squared_norm = np.sum(
            list(map(_compute_squared_error, expected_outputs, actual_outputs)), 0
        )
        return stage.layer, float(np.sqrt(error / (squared_norm or 1)))

    sensitivities: dict[int, float] = {}
    for layer_index, error in prefetch_map(measure_layer, iter_branches(), worker_count):
        sensitivities[layer_index] = error
        log.debug("Measuring sensitivity: layer %d of %d", len(sensitivities), len(amax_by_layer))
    return sensitivities


def _split_into_stages(graph: Graph, tensor_names: Mapping[Node, str]) -> list[_Stage]:
    consumers, output_nodes = find_consumers(graph), set(graph.outputs.values())
    nodes_by_layer: dict[int, list[Node]] = defaultdict(list)
    for node in graph.get_sorted_nodes():
        if node is not graph.input:
            nodes_by_layer[node.layer].append(node)

    stages, live_tensor_names = [], {tensor_names[node] for node in output_nodes}
    for layer_index, nodes in sorted(nodes_by_layer.items(), reverse=True):
        external_inputs = [
            source for node in nodes for source in node.inputs if source.layer != layer_index
        ]
        clones = {
            source: replace(source, op=ops.Input(tensor_names[source]), inputs=())
            for source in external_inputs
        }
        for node in nodes:
            clones[node] = replace(node, inputs=tuple(clones[source] for source in node.inputs))
        stage_outputs = {
            tensor_names[node]: clones[node]
            for node in nodes
            if node in output_nodes
            or any(consumer.layer != layer_index for consumer in consumers[node])
        }
        input_names = {tensor_names[source] for source in external_inputs}
        stages.append(
            _Stage(
                layer_index,
                Graph(clones[external_inputs[0]], stage_outputs, {}),
                input_names,
                live_tensor_names,
            )
        )
        live_tensor_names = live_tensor_names | input_names
    return stages[::-1]


def _compute_squared_error(expected: Tensors, actual: Tensors) -> tuple[float, float]:
    """Return the squared error, and the squared norm of `expected` that normalizes it."""
    output_name = "scores" if "scores" in expected else "output"
    # Square roots increase the weight of low scores, so fewer images are needed.
    expected_roots, actual_roots = (
        np.sqrt(np.abs(tensors[output_name])) for tensors in (expected, actual)
    )
    squared_error = np.square(actual_roots - expected_roots).sum()
    if "boxes" in expected:
        expected_boxes, actual_boxes = (
            tensors["boxes"].clip(-1, 2) for tensors in (expected, actual)
        )
        box_sizes = np.tile(np.abs(expected_boxes[..., 2:] - expected_boxes[..., :2]), 2).clip(1e-3)
        squared_box_offsets = (
            np.square((actual_boxes - expected_boxes) / box_sizes).clip(max=1).mean(-1)
        )
        squared_error += (squared_box_offsets * np.abs(expected[output_name]).sum(-1)).sum()
    return float(squared_error), float(np.square(expected_roots).sum())
