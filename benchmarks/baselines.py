"""Other converters' designs, reimplemented because they do not build on current TensorRT."""

from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np

import darknet2trt
from darknet2trt.compiler.graph import INPUT_NAME, Graph, concat
from darknet2trt.compiler.lowering import lower_network
from darknet2trt.compiler.passes.convert_fp16 import convert_to_fp16
from darknet2trt.compiler.passes.fold_batchnorm import fold_batchnorm
from darknet2trt.compiler.passes.fp16_overflow import find_fp32_only_layers
from darknet2trt.engine import cuda, tensorrt_compat
from darknet2trt.engine.builder import build_plan
from darknet2trt.model.image import Image
from darknet2trt.model.layers import Array
from darknet2trt.options import DEFAULT_NMS, DEFAULT_THRESHOLD, Batch
from darknet2trt.reference.postprocess import apply_nms
from darknet2trt.runtime.execution_context import ExecutionContext, LoadedEngine


def build_plain_graph(model: darknet2trt.Model) -> Graph:
    """Build the graph with BatchNorm folded and no other pass. The outputs are the raw heads."""
    output_layer_indices = [head.index - 1 for head in model.heads] or [model.output_layer.index]
    return fold_batchnorm(lower_network(model)).mark_layer_outputs(output_layer_indices)


def build_classic_loop_graph(model: darknet2trt.Model) -> Graph:
    """Build the plain graph, and decode each anchor to seven floats with its top class only."""
    graph = fold_batchnorm(lower_network(model))
    scores = graph.outputs["scores"]
    max_score = scores.reduce("max", 1)
    max_score_mask = max_score.greater(scores) * -1 + 1
    class_id = (max_score_mask * np.arange(scores.shape[1])).reduce("max", 1)
    # tensorrt_demos outputs the score's two factors. Repeating the score gives the same row size.
    rows = concat([graph.outputs["boxes"], max_score, class_id, max_score], 1)
    return replace(graph, outputs={"rows": rows.assign_layer(model.heads[-1].index)})


def convert_model_graph_to_fp16(graph: Graph, model: darknet2trt.Model) -> Graph:
    """Convert `graph` to FP16, except for the layers of `model` that need FP32."""
    return convert_to_fp16(graph, find_fp32_only_layers(model))


def create_execution_context(graph: Graph, batch_size: int = 1) -> ExecutionContext:
    """Build an engine from `graph` for a fixed `batch_size`, and return a context for it."""
    tensorrt, device = tensorrt_compat.select_for_building(), cuda.Device()
    plan = build_plan(graph, Batch.parse(batch_size), tensorrt, device)
    return LoadedEngine(plan, tensorrt, device).create_context(batch_size)


def create_baseline_infer_function(model: darknet2trt.Model) -> Callable[[Array], Array]:
    """Return a synchronous inference function that outputs every row.

    It uploads from pageable memory, and uses no CUDA graph.
    """
    context = create_execution_context(
        convert_model_graph_to_fp16(build_classic_loop_graph(model), model)
    )
    device, stream, buffers = context.loaded_engine.device, context.stream, context.buffers
    rows = device.allocate_pinned(4 * 7 * model.signature.boxes).view(np.float32).reshape(-1, 7)

    def infer(tensor: Array) -> Array:
        with device.activate():
            stream.upload(buffers[INPUT_NAME], tensor)
            context.enqueue()
            stream.download(rows, buffers["rows"])
            stream.synchronize()
        return rows

    return infer


class ClassicLoop:
    """The design of jkjung-avt/tensorrt_demos: one frame at a time, with no pipelining."""

    def __init__(self, model: darknet2trt.Model, infer: Callable[[Array], Array]) -> None:
        self.size = model.signature.width, model.signature.height
        self.infer = infer

    def __call__(self, bgr_image: Image, nms: float = DEFAULT_NMS) -> darknet2trt.Detections:
        rgb_image = cv2.cvtColor(cv2.resize(bgr_image, self.size), cv2.COLOR_BGR2RGB)
        tensor = np.ascontiguousarray(rgb_image.transpose(2, 0, 1), np.float32)
        tensor /= 255
        rows = self.infer(tensor[None])
        rows = rows[rows[:, 4] > DEFAULT_THRESHOLD]
        rows = rows[np.argsort(-rows[:, 4])]
        class_ids = rows[:, 5].astype(np.int64)
        kept_indices = apply_nms(rows[:, :4], class_ids, nms, beta=None)
        boxes = rows[kept_indices, :4].clip(0, 1) * np.float32(bgr_image.shape[1::-1] * 2)
        return darknet2trt.Detections(boxes, rows[kept_indices, 4], class_ids[kept_indices])
