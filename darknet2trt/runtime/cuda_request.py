"""One batch as a CUDA graph: upload, preprocess, engine, threshold, NMS and download."""

import logging

from darknet2trt.compiler.graph import INPUT_NAME
from darknet2trt.engine import cuda
from darknet2trt.errors import InputError, MachineError
from darknet2trt.model.network import Signature
from darknet2trt.model.results import Result
from darknet2trt.runtime.backend import Thresholds
from darknet2trt.runtime.batch_buffers import BatchBuffers
from darknet2trt.runtime.execution_context import ExecutionContext
from darknet2trt.runtime.image_view import ImageView
from darknet2trt.runtime.kernel_compiler import Kernels, Launch
from darknet2trt.runtime.parallel_copy import RowCopy, run_copies
from darknet2trt.runtime.staging import Stager

log = logging.getLogger(__name__)


class CudaInferRequest:
    """The `InferRequest` of the CUDA backend. It owns an execution context and a stream."""

    def __init__(
        self,
        context: ExecutionContext,
        kernels: Kernels,
        signature: Signature,
        stager: Stager,
    ) -> None:
        self.batch_size = context.shapes[INPUT_NAME][0]
        self.context = context
        self._kernels = kernels
        self._device = context.loaded_engine.device
        self._stager = stager
        self._pending_copies: list[RowCopy] = []
        self._has_gpu_frames = False
        addresses = {name: buffer.address for name, buffer in context.buffers.items()}
        self.buffers = BatchBuffers(self._device, signature, self.batch_size, addresses)
        self._graph = None
        with context.loaded_engine.setup_lock, self._device.activate():
            try:
                self._graph = context.stream.capture(self._enqueue_all)
            except MachineError as error:
                # A device-wide synchronization on any thread invalidates the capture. If a run
                # without capture fails too, the error has another cause and propagates.
                self._enqueue_all()
                context.stream.synchronize()
                log.warning("running without a CUDA graph, which is slower: %s", error.cause)

    def _launch_pipeline(self) -> None:
        (self._graph or self._enqueue_all)()

    def enqueue(self, launches: list[Launch]) -> None:
        """Submit `launches` to this request's stream. The device must be current."""
        self._kernels.enqueue(launches, self.buffers.params, self.context.stream)

    def _enqueue_all(self) -> None:
        self.enqueue(self.buffers.preprocess_launches)
        self.context.enqueue()
        self.enqueue(self.buffers.postprocess_launches)

    def add_frame(self, frame: ImageView, thresholds: Thresholds, *, copy_input: bool) -> None:
        if frame.device_index not in (None, self._device.index):
            raise InputError(
                f"image must be on the Detector's GPU {self._device.index}, "
                f"got GPU {frame.device_index}",
                f"open the Detector with device={frame.device_index}",
            )
        if frame.is_pageable:
            frame, copies = self._stager.stage(frame)
            if copy_input:
                run_copies(copies)
            else:  # threads share a whole batch more efficiently than one frame
                self._pending_copies += copies
        self.buffers.add_frame(frame, thresholds)
        self._has_gpu_frames |= frame.device_index is not None
        if copy_input and not frame.is_immutable:
            self._preprocess_now()

    def _preprocess_now(self) -> None:
        """Fill the engine's input from the frames that are still referenced, and release them."""
        with self._device.activate():
            self._wait_for_inputs()
            self.enqueue(self.buffers.preprocess_launches)
            self.context.stream.synchronize()
        self.buffers.release_input()

    def _wait_for_inputs(self) -> None:
        if self._pending_copies:
            copies, self._pending_copies = self._pending_copies, []
            run_copies(copies)
        if self._has_gpu_frames:
            self._has_gpu_frames = False
            cuda.call_driver("cuStreamSynchronize", cuda.LEGACY_STREAM)

    def start_async(self) -> None:
        with self._device.activate():
            self._wait_for_inputs()
            self._launch_pipeline()

    def is_done(self) -> bool:
        with self._device.activate():
            return self.context.stream.is_idle()

    def wait_for_results(self) -> list[Result]:
        try:
            with self._device.activate():
                self.context.stream.synchronize()
                while self.buffers.grow_buffers():
                    self._launch_pipeline()
                    self.context.stream.synchronize()
            return self.buffers.read_results()
        finally:
            self.buffers.clear()
