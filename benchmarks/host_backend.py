"""The real CUDA backend on a null device, whose work takes no time, to measure host time alone."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from threading import Lock
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

import darknet2trt
from benchmarks.baselines import ClassicLoop
from darknet2trt.compiler.graph import INPUT_NAME
from darknet2trt.model.network import Signature
from darknet2trt.runtime.cuda_backend import CudaBackend
from darknet2trt.runtime.cuda_request import CudaInferRequest

BATCH_SIZE = 16
_CANDIDATES_PER_OBJECT = 3
_DEVICE_BUFFER = SimpleNamespace(address=256)


def _create_objects(object_count: int, class_count: int) -> tuple[np.ndarray, ...]:
    """Return the normalized boxes, descending scores and class IDs of `object_count` objects."""
    generator = np.random.default_rng(0)
    corners = generator.random((object_count, 2), np.float32) * 0.8
    scores = np.linspace(0.99, 0.3, object_count, dtype=np.float32)
    return np.hstack([corners, corners + 0.15]), scores, np.arange(object_count) % class_count


def create_classic_loop(model: darknet2trt.Model, object_count: int) -> ClassicLoop:
    """Return the classic loop with an engine that takes no time, and finds `object_count` boxes."""
    objects = np.column_stack(_create_objects(object_count, model.signature.classes))
    rows = np.zeros((model.signature.boxes, 7), np.float32)
    rows[: object_count * _CANDIDATES_PER_OBJECT, :6] = objects.repeat(_CANDIDATES_PER_OBJECT, 0)
    return ClassicLoop(model, lambda tensor: rows)


def create_null_detector(model: darknet2trt.Model, object_count: int) -> darknet2trt.Detector:
    """Return a Detector on the null device, which finds `object_count` boxes in every image."""
    with patch("darknet2trt.runtime.cuda_backend.Kernels"):
        backend = _NullBackend(model.signature, object_count)
    with patch("darknet2trt.runtime.detector.open_backend", return_value=backend):
        return darknet2trt.Detector(model)


def _allocate_pinned(size_bytes: int) -> np.ndarray:
    """Return an array whose pages are resident, as pinned pages are."""
    return np.full(size_bytes, 0, np.uint8)


class _NullStream:
    def __init__(self, launch_times: list[float]) -> None:
        self._launch_times = launch_times

    def capture(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        return lambda: self._launch_times.append(time.thread_time())

    def synchronize(self) -> None:
        pass

    def is_idle(self) -> bool:
        return True


class _NullEngine:
    """Replaces a `LoadedEngine`, and is its own `cuda.Device`."""

    index, name, tensorrt = 0, "null device", "null runtime"
    activate = nullcontext
    allocate_pinned = staticmethod(_allocate_pinned)

    def __init__(self, signature: Signature) -> None:
        self.device, self.setup_lock = self, Lock()
        self.launch_times: list[float] = []
        """The CPU time of the submitting thread at each launch of a batch, in seconds."""
        self._tensor_names = [INPUT_NAME, *signature.output_shapes]

    def allocate(self, size_bytes: int) -> SimpleNamespace:
        return _DEVICE_BUFFER

    def create_context(self, batch_size: int) -> SimpleNamespace:
        return SimpleNamespace(
            loaded_engine=self,
            stream=_NullStream(self.launch_times),
            shapes={INPUT_NAME: (batch_size,)},
            buffers=dict.fromkeys(self._tensor_names, _DEVICE_BUFFER),
        )


class _NullBackend(CudaBackend):
    def __init__(self, signature: Signature, object_count: int) -> None:
        batch = SimpleNamespace(min=1, opt=BATCH_SIZE)
        super().__init__(_NullEngine(signature), SimpleNamespace(signature=signature, batch=batch))
        self._object_count = object_count

    def create_request(self, batch_size: int) -> CudaInferRequest:
        """Return a request that already holds what the kernels would write for a 720p image."""
        request = super().create_request(batch_size)
        boxes, scores, class_ids = _create_objects(self._object_count, self.signature.classes)
        columns = boxes * (1280, 720, 1280, 720), scores, class_ids
        for image_buffers in request.buffers._images:
            image_buffers.params.counts.detection_count = self._object_count
            for destination, column in zip(image_buffers._columns, columns, strict=True):
                destination[: self._object_count] = column
        return request
