"""Benchmarks a real Triton server from JPEG to boxes, with and without a Detector in the server.

Both variants run the same ONNX file in ONNX Runtime on the CPU, under the Python backend, which is
the only backend of that server. For the bare network, the client does the preprocessing and NMS
with this package's code. The loopback interface understates the cost of transfers.
"""

import os
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.models import CONFIGS, create_scene, create_tuned_model
from benchmarks.results import Row
from darknet2trt.compiler.pipeline import BuildConfig
from darknet2trt.deploy.export import FORMATS, export_model
from darknet2trt.media.image.reader import decode_image, encode_image
from darknet2trt.options import DEFAULT_NMS, DEFAULT_THRESHOLD
from darknet2trt.reference.postprocess import postprocess_outputs
from darknet2trt.reference.preprocess import preprocess_image

_MIN_ROUND_COUNT = 7
_REQUEST_DELAY_SECONDS = 0.1
"""The delay before each request: the other server's threads spin-wait after a request."""


def benchmark_triton(directory: Path, seconds: float) -> Iterator[Row]:
    """Compare the upload size, the download size and the latency of the two variants."""
    if "DARKNET2TRT_TEST_TRITON" not in os.environ:
        print("For Triton's rows, run `.ci/triton python -m benchmarks triton`.", file=sys.stderr)
        return
    for model_name, input_size in ("yolov4-tiny", 416), ("yolov4", 608):
        yield from _compare_servers(model_name, input_size, directory / model_name, seconds)


def _compare_servers(
    model_name: str, input_size: int, directory: Path, seconds: float
) -> Iterator[Row]:
    # Imported here, because only this benchmark needs tritonclient.
    from tritonclient.grpc import InferenceServerClient

    from tests.deploy.triton.server import (
        create_input,
        create_upload_input,
        move_to_python_backend,
        run_server,
    )

    model = create_tuned_model(CONFIGS / f"{model_name}.cfg", input_size)
    jpeg_bytes = encode_image(create_scene(), ".jpg")
    signature = model.signature
    for format_name in "triton-python", "triton":
        export_model(model, FORMATS[format_name], directory / format_name, BuildConfig())
    move_to_python_backend(directory / "triton" / model_name)

    def send_detector_request() -> tuple[np.ndarray, int, int]:
        response = detector_client.infer(model_name, [create_upload_input(jpeg_bytes)])
        return (
            response.as_numpy("confidence")[0],
            len(jpeg_bytes),
            response.get_response().ByteSize(),
        )

    def send_network_request() -> tuple[np.ndarray, int, int]:
        image = decode_image(jpeg_bytes, "the scene")
        tensor = preprocess_image(image, signature)[None]
        response = network_client.infer(model_name, [create_input("images", tensor)])
        outputs = {
            output_name: response.as_numpy(output_name)[0]
            for output_name in signature.output_shapes
        }
        transform = signature.get_resize_transform(image.shape[1], image.shape[0])
        detections = postprocess_outputs(
            outputs, signature, transform, DEFAULT_THRESHOLD, DEFAULT_NMS
        )
        return detections.confidence, tensor.nbytes, response.get_response().ByteSize()

    with (
        run_server(directory / "triton-python") as detector_address,
        run_server(directory / "triton") as network_address,
        InferenceServerClient(detector_address) as detector_client,
        InferenceServerClient(network_address) as network_client,
    ):
        scores, sent_bytes, received_bytes = send_detector_request()
        network_scores, network_sent_bytes, network_received_bytes = send_network_request()
        np.testing.assert_allclose(scores, network_scores, atol=1e-4)
        detector_durations: list[float] = []
        network_durations: list[float] = []
        while len(detector_durations) < _MIN_ROUND_COUNT or sum(detector_durations) < seconds:
            for send_request, durations in (
                (send_detector_request, detector_durations),
                (send_network_request, network_durations),
            ):
                time.sleep(_REQUEST_DELAY_SECONDS)
                start_time = time.perf_counter()
                send_request()
                durations.append(time.perf_counter() - start_time)

    title = f"Triton on the CPU, {model_name} at {input_size}, against the bare network"
    yield Row(f"{title}: upload", sent_bytes / 1000, network_sent_bytes / 1000, unit="kB")
    yield Row(f"{title}: download", received_bytes / 1000, network_received_bytes / 1000, unit="kB")
    yield Row(
        f"{title}: time",
        1000 * statistics.median(detector_durations),
        1000 * statistics.median(network_durations),
    )
