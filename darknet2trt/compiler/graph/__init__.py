"""A small graph of primitive operations, independent of Darknet, TensorRT and ONNX."""

from darknet2trt.compiler.graph.graph import Graph
from darknet2trt.compiler.graph.node import Node, concat
from darknet2trt.compiler.graph.ops import INPUT_NAME

__all__ = ["INPUT_NAME", "Graph", "Node", "concat"]
