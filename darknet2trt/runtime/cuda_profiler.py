"""Measures pipeline stages and layers on a GPU, each in isolation, in milliseconds."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

from darknet2trt.model.image import Image
from darknet2trt.runtime.backend import Thresholds
from darknet2trt.runtime.cuda_request import CudaInferRequest
from darknet2trt.runtime.execution_context import ExecutionContext
from darknet2trt.runtime.image_view import create_host_view
from darknet2trt.runtime.kernel_compiler import Launch
from darknet2trt.runtime.timing import measure_median_latency

_LAUNCHES_PER_SAMPLE = 20
_LAYER_RUN_COUNT = 20


def measure_gpu_time(
    context: ExecutionContext, enqueue: Callable[[], None], duration_seconds: float
) -> float:
    """Return the median time of the work that `enqueue` submits, sampled for `duration_seconds`.

    The work is captured as a CUDA graph and launched back to back, to exclude host overhead.
    """
    with context.loaded_engine.device.activate():
        launch_graph = context.stream.capture(enqueue)

        def run_sample() -> None:
            for _ in range(_LAUNCHES_PER_SAMPLE):
                launch_graph()
            context.stream.synchronize()

        return measure_median_latency(run_sample, duration_seconds) / _LAUNCHES_PER_SAMPLE


def measure_stage_times(
    request: CudaInferRequest, image: Image, thresholds: Thresholds, duration_seconds: float
) -> dict[str, float]:
    """Return each stage's time on `image`. `bench --json` prints the keys."""
    buffers, context = request.buffers, request.context

    def stage_frame() -> None:
        buffers.clear()
        request.add_frame(create_host_view(image), thresholds, copy_input=True)

    def measure_kernels(launches: list[Launch]) -> float:
        return measure_gpu_time(context, partial(request.enqueue, launches), duration_seconds)

    stage_frame()
    request.start_async()
    request.wait_for_results()  # grows the buffers to the size that `image` needs
    init_params_launch, upload_launch, preprocess_launch = buffers.preprocess_launches
    return {
        "copy to pinned memory": measure_median_latency(stage_frame, duration_seconds),
        "upload": measure_kernels([init_params_launch, upload_launch]),
        "fit": measure_kernels([preprocess_launch]),
        "engine": measure_gpu_time(context, context.enqueue, duration_seconds),
        "threshold, NMS and download": measure_kernels(
            [init_params_launch, *buffers.postprocess_launches]
        ),
        "copy results on the host": measure_median_latency(buffers.read_results, duration_seconds),
    }


def measure_layer_times(context: ExecutionContext) -> dict[str, float]:
    """Return the time of each TensorRT layer, after fusion.

    Where TensorRT preserves the emitter's layer names, they identify the cfg layer.
    """
    layer_times: dict[str, float] = defaultdict(float)

    class LayerProfiler(context.loaded_engine.tensorrt.api.IProfiler):  # type: ignore[misc, name-defined]
        def report_layer_time(self, name: str, milliseconds: float) -> None:
            layer_times[name] += milliseconds / _LAYER_RUN_COUNT

    profiler = LayerProfiler()
    with context.loaded_engine.device.activate():
        context.tensorrt_context.profiler = profiler
        for _ in range(_LAYER_RUN_COUNT):
            context.enqueue()
            context.stream.synchronize()
    return dict(layer_times)
