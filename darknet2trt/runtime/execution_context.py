"""A deserialized TensorRT engine, and its execution contexts with their I/O buffers."""

import threading
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from darknet2trt.compiler.graph import INPUT_NAME
from darknet2trt.engine import cuda
from darknet2trt.engine.tensorrt_compat import ContextFactory, TensorRT
from darknet2trt.model.layers import Array
from darknet2trt.storage import cache

REBUILD_HINT = "rebuild the engine on this machine"


@dataclass
class _EngineObjects:
    """Holds the only references, to control the order and CUDA context of destruction."""

    runtime: Any = None
    engine: Any = None
    context_factory: ContextFactory | None = None

    def destroy(self) -> None:
        if self.context_factory:
            self.context_factory.close()
        self.engine = None
        self.runtime = None


@dataclass
class _ContextObjects:
    """A TensorRT execution context, and the objects that must outlive it."""

    loaded_engine: "LoadedEngine"
    stream: cuda.Stream
    buffers: dict[str, cuda.Buffer]
    tensorrt_context: Any = None

    def destroy(self) -> None:
        try:
            self.stream.synchronize()
        finally:
            self.tensorrt_context = None


class LoadedEngine:
    """A TensorRT engine deserialized on one GPU."""

    def __init__(
        self,
        plan: bytes | memoryview,
        tensorrt: TensorRT,
        device: cuda.Device,
        display_name: str = "the engine",
        plan_sha256: str | None = None,
    ) -> None:
        """Deserialize `plan` on `device`.

        `display_name` identifies the plan in error messages. `plan_sha256`, the plan's SHA-256,
        enables the disk cache of the kernels that TensorRT compiles at run time.
        """
        self.tensorrt = tensorrt
        self.device = device
        self.setup_lock = threading.Lock()
        self._objects = objects = _EngineObjects()
        device.register_finalizer(self, objects.destroy, at_exit=True)
        with device.activate():
            objects.runtime = tensorrt.create_object("Runtime")
            objects.engine = objects.runtime.deserialize_cuda_engine(plan)
            if objects.engine is None:
                raise tensorrt.create_error(
                    f"cannot load {display_name}, on the {device.name}", REBUILD_HINT
                )
            cache_key = plan_sha256, str(tensorrt), device.name, cuda.get_driver_version()
            cache_path = cache.get_entry_path("tensorrt", cache_key) if plan_sha256 else None
            self.context_factory = objects.context_factory = tensorrt.create_context_factory(
                objects.engine, cache_path
            )
        self.shapes = _get_tensor_shapes(objects.engine)
        """The shape of the input and of each output by name, without the batch dimension."""
        self._warm_batch_sizes: set[int] = set()

    def create_context(self, batch_size: int) -> "ExecutionContext":
        """Return a new context for `batch_size`, run once so that its kernels are compiled."""
        with self.setup_lock, self.device.activate():
            context = ExecutionContext(self, batch_size)
            context.enqueue()
            context.stream.synchronize()
            if batch_size not in self._warm_batch_sizes:
                self._warm_batch_sizes.add(batch_size)
                self.context_factory.save_kernels()
            return context


def _get_tensor_shapes(engine: Any) -> dict[str, tuple[int, ...]]:
    tensor_names = map(engine.get_tensor_name, range(engine.num_io_tensors))
    return {name: tuple(engine.get_tensor_shape(name))[1:] for name in tensor_names}


class ExecutionContext:
    """A TensorRT execution context with its own stream and I/O buffers, for one batch size."""

    def __init__(self, loaded_engine: LoadedEngine, batch_size: int) -> None:
        device = loaded_engine.device
        self.loaded_engine = loaded_engine
        self.stream = cuda.Stream(device)
        self.shapes = {name: (batch_size, *shape) for name, shape in loaded_engine.shapes.items()}
        self.buffers = {
            name: device.allocate(4 * prod(shape)) for name, shape in self.shapes.items()
        }
        self._objects = _ContextObjects(loaded_engine, self.stream, self.buffers)
        device.register_finalizer(self, self._objects.destroy, at_exit=True)
        self._objects.tensorrt_context = loaded_engine.context_factory.create_context()
        if self.tensorrt_context is None:
            raise loaded_engine.tensorrt.create_error(
                f"cannot run the engine on the {device.name}", REBUILD_HINT
            )
        if not self.tensorrt_context.set_input_shape(INPUT_NAME, self.shapes[INPUT_NAME]):
            raise loaded_engine.tensorrt.create_error(
                f"rejected batch size {batch_size}", REBUILD_HINT
            )
        for name, buffer in self.buffers.items():
            if not self.tensorrt_context.set_tensor_address(name, buffer.address):
                raise loaded_engine.tensorrt.create_error(
                    f"rejected the buffer of tensor {name}", REBUILD_HINT
                )
        input_buffer, element_count = self.buffers[INPUT_NAME], prod(self.shapes[INPUT_NAME])
        cuda.call_driver(
            "cuMemsetD32Async", input_buffer.address, 0, element_count, self.stream.handle
        )

    @property
    def tensorrt_context(self) -> Any:
        """The `IExecutionContext`. Do not store it: the finalizer needs the only reference."""
        return self._objects.tensorrt_context

    def enqueue(self) -> None:
        """Submit one run of the engine to `stream`. The device must be current."""
        if not self.tensorrt_context.execute_async_v3(int(self.stream.handle)):
            raise self.loaded_engine.tensorrt.create_error("could not run the engine", REBUILD_HINT)

    def __call__(self, images: Array) -> dict[str, Array]:
        """Run the engine on host tensors, and block. A single image is broadcast to the batch."""
        inputs = np.ascontiguousarray(np.broadcast_to(images, self.shapes[INPUT_NAME]), np.float32)
        outputs = {
            name: np.empty(shape, np.float32)
            for name, shape in self.shapes.items()
            if name != INPUT_NAME
        }
        with self.loaded_engine.device.activate():
            self.stream.upload(self.buffers[INPUT_NAME], inputs)
            self.enqueue()
            for name, output in outputs.items():
                self.stream.download(output, self.buffers[name])
            self.stream.synchronize()
        return {name: output[: len(images)] for name, output in outputs.items()}
