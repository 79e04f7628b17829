"""The Detector's CPU backends: the NumPy reference, and ONNX Runtime."""

import statistics
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from darknet2trt.compiler import onnxruntime_session
from darknet2trt.compiler.graph import INPUT_NAME
from darknet2trt.compiler.onnxruntime_session import Program
from darknet2trt.errors import InputError
from darknet2trt.model.image import Image
from darknet2trt.model.layers import Array
from darknet2trt.model.network import Network, Signature
from darknet2trt.model.resize_transform import ResizeTransform
from darknet2trt.model.results import Result
from darknet2trt.reference.forward import get_image_outputs, iter_layer_results, predict
from darknet2trt.reference.postprocess import postprocess_outputs
from darknet2trt.reference.preprocess import preprocess_image
from darknet2trt.runtime.backend import InferRequest, Profile, Thresholds
from darknet2trt.runtime.image_view import ImageView, create_host_view, is_on_gpu
from darknet2trt.runtime.timing import measure_median_latency

_PROFILE_RUN_COUNT = 3


class CpuBackend(ABC):
    """Preprocessing and NMS in NumPy. A subclass runs the network."""

    signature: Signature
    runtime_name: str
    device_name = "CPU"
    min_batch_size = opt_batch_size = max_in_flight = 1  # one image already saturates every core
    worker: ThreadPoolExecutor | None = None
    """A second thread for preprocessing. More threads would only contend for the GIL."""

    @abstractmethod
    def run_network(self, images: Array) -> dict[str, Array]:
        """Return the outputs by name for the preprocessed batch `images`."""

    @abstractmethod
    def measure_layer_times(self, images: Array) -> dict[str, float]:
        """Return each layer's time in milliseconds."""

    @abstractmethod
    def close(self) -> None:
        """Release the network."""

    def create_request(self, batch_size: int) -> InferRequest:
        return _CpuInferRequest(self, batch_size)

    def create_view(self, image: Any) -> ImageView:
        if is_on_gpu(image):
            raise InputError(
                "image must be in host memory, as this Detector runs on the CPU, got a GPU array",
                "open an engine, or copy the image to a NumPy array",
            )
        return create_host_view(image)

    def allocate_pinned_frame(self, shape: tuple[int, ...]) -> Image:
        return np.empty(shape, np.uint8)

    def measure_profile(self, image: Image, thresholds: Thresholds, seconds: float) -> Profile:
        signature = self.signature
        tensor = preprocess_image(image, signature)[None]
        outputs = get_image_outputs(self.run_network(tensor))
        transform = signature.get_resize_transform(image.shape[1], image.shape[0])
        stages: dict[str, Callable[[], object]] = {
            "fit": lambda: preprocess_image(image, signature, worker=self.worker),
            "network": lambda: self.run_network(tensor),
            "threshold and NMS": lambda: postprocess_outputs(
                outputs, signature, transform, *thresholds
            ),
        }
        stage_times_ms = {
            stage_name: measure_median_latency(run_stage, seconds)
            for stage_name, run_stage in stages.items()
        }
        return Profile(stage_times_ms, self.measure_layer_times(tensor))


class ReferenceBackend(CpuBackend):
    """Runs the network in the NumPy reference implementation."""

    runtime_name = "the NumPy reference"

    def __init__(self, network: Network) -> None:
        self.signature = network.signature
        self._network = network

    def run_network(self, images: Array) -> dict[str, Array]:
        return predict(self._network, images)

    def measure_layer_times(self, images: Array) -> dict[str, float]:
        layer_times_ms = defaultdict(list)
        for _ in range(_PROFILE_RUN_COUNT):
            start_time = time.perf_counter()
            for layer_result in iter_layer_results(self._network, images):
                layer_times_ms[str(layer_result.layer)].append(
                    1000 * (time.perf_counter() - start_time)
                )
                start_time = time.perf_counter()
        return {
            layer_name: statistics.median(samples) for layer_name, samples in layer_times_ms.items()
        }

    def close(self) -> None:
        del self._network


class OnnxBackend(CpuBackend):
    """Runs the network in ONNX Runtime."""

    def __init__(
        self,
        program: Program,
        signature: Signature,
        batch_size: int,
        thread_count: int | None,
        display_name: str,
    ) -> None:
        """`display_name` identifies the program in error messages."""
        self.signature = signature
        self.runtime_name = f"ONNX Runtime {onnxruntime_session.require_onnxruntime().__version__}"
        self.min_batch_size = self.opt_batch_size = batch_size
        self._program = program
        self._threads = thread_count
        self._session = onnxruntime_session.open_session(
            program, display_name, threads=thread_count, batch_size=batch_size
        )
        self.worker = None if thread_count == 1 else ThreadPoolExecutor(1)

    def run_network(self, images: Array) -> dict[str, Array]:
        outputs = self._session({INPUT_NAME: self._pad_batch(images)})
        return {name: output[: len(images)] for name, output in outputs.items()}

    def measure_layer_times(self, images: Array) -> dict[str, float]:
        padded_images = self._pad_batch(images)
        return onnxruntime_session.measure_layer_times(
            self._program, padded_images, self._threads, _PROFILE_RUN_COUNT
        )

    def close(self) -> None:
        del self._session, self._program
        if self.worker:
            self.worker.shutdown()

    def _pad_batch(self, images: Array) -> Array:
        """Repeat `images` up to `opt_batch_size`, which a fixed-batch ONNX model requires."""
        if len(images) == self.opt_batch_size:
            return images
        return np.resize(images, (self.opt_batch_size, *images.shape[1:]))


class _CpuInferRequest:
    def __init__(self, backend: CpuBackend, batch_size: int) -> None:
        self.batch_size = batch_size
        self._backend = backend
        self._images = np.empty((batch_size, *backend.signature.input_shape), np.float32)
        self._pending: list[tuple[ResizeTransform, Thresholds]] = []

    def add_frame(self, frame: ImageView, thresholds: Thresholds, *, copy_input: bool) -> None:
        signature = self._backend.signature
        preprocess_image(
            frame.owner, signature, self._images[len(self._pending)], self._backend.worker
        )
        self._pending.append(
            (signature.get_resize_transform(frame.layout.width, frame.layout.height), thresholds)
        )

    def start_async(self) -> None:
        """Do nothing: inference runs synchronously in `wait_for_results`."""

    def is_done(self) -> bool:
        return True

    def wait_for_results(self) -> list[Result]:
        pending_frames, self._pending = self._pending, []
        if not pending_frames:
            return []
        outputs = self._backend.run_network(self._images[: len(pending_frames)])
        return [
            postprocess_outputs(
                get_image_outputs(outputs, index), self._backend.signature, transform, *thresholds
            )
            for index, (transform, thresholds) in enumerate(pending_frames)
        ]
