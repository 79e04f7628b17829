"""Runners to validate: a graph or ONNX file in ONNX Runtime, and an engine on a GPU."""

import logging
from functools import cached_property
from typing import Protocol

from darknet2trt.compiler.graph import INPUT_NAME
from darknet2trt.compiler.metadata import ModelMetadata
from darknet2trt.compiler.onnxruntime_session import (
    InferFunction,
    Program,
    create_infer_function,
    open_session,
)
from darknet2trt.compiler.pipeline import BuildConfig, build_graph, build_onnx_graph
from darknet2trt.engine.builder import build_plan
from darknet2trt.engine.manifest import Manifest
from darknet2trt.model.image import Image
from darknet2trt.model.layers import Array
from darknet2trt.model.network import Network
from darknet2trt.model.results import Result
from darknet2trt.options import DEFAULT_NMS, Batch
from darknet2trt.reference.forward import Outputs
from darknet2trt.runtime.backend import Thresholds
from darknet2trt.runtime.cpu_backend import OnnxBackend
from darknet2trt.runtime.cuda_backend import CudaBackend
from darknet2trt.runtime.execution_context import ExecutionContext, LoadedEngine
from darknet2trt.runtime.request_pool import InferRequestPool

log = logging.getLogger(__name__)


class Runner(Protocol):
    """The implementation under validation. `run` maps an input batch to its raw outputs."""

    config: BuildConfig
    is_engine: bool
    run: InferFunction

    def run_kernels(self, image: Image, threshold: float) -> Result | None:
        """Return the result with GPU preprocessing and NMS, or None if the runner has neither."""

    def run_layerwise(self, images: Array) -> Outputs:
        """Return the outputs, and also each layer's result, keyed by `str(layer.index)`."""


class GraphRunner:
    """Compiles a network, and runs the graph in ONNX Runtime."""

    is_engine = False

    def __init__(self, network: Network, config: BuildConfig | None = None) -> None:
        self.config = config or BuildConfig()
        self._graph = build_onnx_graph(network, self.config)
        self.run = create_infer_function(self._graph)

    def run_kernels(self, image: Image, threshold: float) -> None:
        return None

    def run_layerwise(self, images: Array) -> Outputs:
        return create_infer_function(self._graph.mark_all_outputs())(images)


class OnnxFileRunner:
    """Runs an exported ONNX file in ONNX Runtime."""

    is_engine = False

    def __init__(
        self, network: Network, onnx_bytes: bytes, metadata: ModelMetadata, display_name: str
    ) -> None:
        """`display_name` identifies the file in error messages."""
        program, batch_size = Program(onnx_bytes, {}), metadata.batch.fixed_size or 1
        backend = OnnxBackend(program, metadata.signature, batch_size, None, display_name)
        self.config = metadata.recipe
        self.run: InferFunction = backend.run_network
        self.runtime_name = backend.runtime_name
        self._network, self._onnx_bytes, self._display_name = network, onnx_bytes, display_name

    def run_kernels(self, image: Image, threshold: float) -> None:
        return None

    def run_layerwise(self, images: Array) -> Outputs:
        """Run the file's own layers or, if its tensor names are unknown, a debug build."""
        from darknet2trt.workflows.validation.onnx_instrumentation import (
            add_layer_outputs,  # onnx is slow to import
        )

        graph = build_onnx_graph(self._network, self.config)
        if onnx_bytes := add_layer_outputs(self._onnx_bytes, graph):
            return open_session(Program(onnx_bytes, {}), self._display_name)({INPUT_NAME: images})
        log.warning(
            "%s lacks the tensor names that `export` writes, so only its outputs are checked, "
            "which can miss a wrong layer; export it again to check each layer",
            self._display_name,
        )
        return create_infer_function(graph.mark_all_outputs())(images)


class EngineRunner:
    """Runs a TensorRT engine on its GPU."""

    is_engine = True

    def __init__(self, network: Network, loaded_engine: LoadedEngine, manifest: Manifest) -> None:
        self.config = manifest.recipe
        self.run: InferFunction = loaded_engine.create_context(manifest.batch.min)
        self._network = network
        self._loaded_engine = loaded_engine
        self._pool = InferRequestPool(CudaBackend(loaded_engine, manifest))

    def run_kernels(self, image: Image, threshold: float) -> Result:
        return self._pool.detect(image, Thresholds(threshold, DEFAULT_NMS))

    def run_layerwise(self, images: Array) -> Outputs:
        return self._debug_engine(images)

    @cached_property
    def _debug_engine(self) -> ExecutionContext:
        """A second engine with every layer marked as an output, since TensorRT fuses layers."""
        graph = build_graph(self._network, self.config).mark_all_outputs()
        tensorrt, device = self._loaded_engine.tensorrt, self._loaded_engine.device
        plan = build_plan(graph, Batch(), tensorrt, device)
        return LoadedEngine(plan, tensorrt, device).create_context(1)
