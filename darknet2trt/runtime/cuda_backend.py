"""The Detector's backend for a TensorRT engine on a GPU."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from darknet2trt.compiler.graph import INPUT_NAME
from darknet2trt.engine import plugin, tensorrt_compat
from darknet2trt.engine.compatibility import open_compatible_device
from darknet2trt.engine.manifest import Manifest, read_engine
from darknet2trt.errors import InputError, MachineError, format_option
from darknet2trt.media.device_image import DeviceImage
from darknet2trt.media.yuv_image import YuvImage
from darknet2trt.model.image import Image
from darknet2trt.options import ReorgMethod, Target
from darknet2trt.runtime import cuda_profiler
from darknet2trt.runtime.backend import Profile, Thresholds
from darknet2trt.runtime.cuda_request import CudaInferRequest
from darknet2trt.runtime.execution_context import LoadedEngine
from darknet2trt.runtime.image_view import (
    ImageView,
    create_device_image_view,
    create_gpu_view,
    create_host_view,
    create_yuv_view,
    is_on_gpu,
)
from darknet2trt.runtime.kernel_compiler import Kernels
from darknet2trt.runtime.staging import PinnedFrames, Stager, is_staging_buffer

log = logging.getLogger(__name__)


def open_engine(path: Path, device_index: int) -> tuple[LoadedEngine, Manifest]:
    """Read the engine file at `path`, and load it on the GPU with index `device_index`."""
    plan, manifest = read_engine(path)
    if manifest.sources.random_weights:
        log.warning("%s has random weights, so its results are meaningless", path)
    return load_plan(plan, manifest, device_index, str(path)), manifest


def load_plan(
    plan: bytes | memoryview, manifest: Manifest, device_index: int, display_name: str
) -> LoadedEngine:
    """Deserialize `plan` on GPU `device_index`, after checking it against `manifest`.

    `display_name` identifies the plan in error messages.
    """
    tensorrt = tensorrt_compat.select_for_loading(
        manifest.tensorrt, manifest.tensorrt_version, display_name
    )
    gpu = open_compatible_device(tensorrt, device_index)
    if manifest.target and not manifest.target.supports_capability(gpu.capability):
        major, minor = gpu.capability
        raise MachineError(
            f"{display_name} was built for target {manifest.target}, which excludes the "
            f"{gpu.name} (compute capability {major}.{minor})",
            f"rebuild it with {format_option('target', Target.get_default(gpu.capability))}",
        )
    if manifest.recipe.reorg is ReorgMethod.PLUGIN:
        tensorrt.check_build_options(manifest.recipe.precision, ReorgMethod.PLUGIN)
        plugin.load_plugin(tensorrt.api)
    engine_display_name = f"{display_name}, built by {manifest.built_by}"
    engine = LoadedEngine(plan, tensorrt, gpu, engine_display_name, manifest.engine_sha256)
    # The kernels take their sizes from the manifest, so a mismatch would read out of bounds.
    expected_shapes = {
        INPUT_NAME: manifest.signature.input_shape,
        **manifest.signature.output_shapes,
    }
    if engine.shapes != expected_shapes:
        raise InputError(
            f"{display_name} has tensor shapes {engine.shapes}, expected {expected_shapes} "
            "from its JSON file",
            "rebuild the engine",
        )
    return engine


class CudaBackend:
    """Runs preprocessing, the engine and postprocessing on one GPU."""

    max_in_flight = 4

    def __init__(self, engine: LoadedEngine, manifest: Manifest) -> None:
        self.loaded_engine = engine
        self.signature = manifest.signature
        self.device_name, self.runtime_name = engine.device.name, str(engine.tensorrt)
        self.min_batch_size, self.opt_batch_size = manifest.batch.min, manifest.batch.opt
        with engine.device.activate():
            self._kernels = Kernels(engine.device)
        self._pinned_frames = PinnedFrames(engine.device.allocate_pinned)
        self._stager = Stager(engine.device.allocate_pinned, self.signature)

    def create_request(self, batch_size: int) -> CudaInferRequest:
        return CudaInferRequest(
            self.loaded_engine.create_context(batch_size),
            self._kernels,
            self.signature,
            self._stager,
        )

    def create_view(self, image: Any) -> ImageView:
        if isinstance(image, ImageView):
            return image
        if isinstance(image, YuvImage):
            return create_yuv_view(image)
        if isinstance(image, DeviceImage):
            return create_device_image_view(image)
        if isinstance(image, np.ndarray) or not is_on_gpu(image):
            return create_host_view(image, is_pinned=image in self._pinned_frames)
        with self.loaded_engine.device.activate():
            return create_gpu_view(image)

    def allocate_image(self, height: int, width: int) -> Image:
        """Return an uninitialized RGB array for a decoder to fill, and to pass to `stage_image`."""
        return self._stager.allocate_image(height, width)

    def stage_image(self, image: Any) -> ImageView:
        """Return a view of `image` that the GPU can read. The pixels must not change afterwards.

        Decoding threads call this, so that the thread that submits batches copies nothing.
        """
        frame = self.create_view(image)
        if is_staging_buffer(image):
            return frame._replace(is_pinned=True, is_immutable=True)
        if frame.is_pageable:
            frame, copies = self._stager.stage(frame)
            for copy in copies:
                copy.run()
        return frame

    def allocate_pinned_frame(self, shape: tuple[int, ...]) -> Image:
        return self._pinned_frames.allocate(shape)

    def measure_profile(self, image: Image, thresholds: Thresholds, seconds: float) -> Profile:
        return Profile(
            cuda_profiler.measure_stage_times(
                self.create_request(self.min_batch_size), image, thresholds, seconds
            ),
            cuda_profiler.measure_layer_times(
                self.loaded_engine.create_context(self.min_batch_size)
            ),
        )

    def close(self) -> None:
        # Their finalizers free them in their CUDA context.
        del self.loaded_engine, self._kernels, self._stager
