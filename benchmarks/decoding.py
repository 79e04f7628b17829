"""Compares the speed and mAP of `run --gpu-decode` with those of CPU decoding."""

import os
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import cv2
import numpy as np

import darknet2trt
from benchmarks.models import CONFIGS, create_tuned_model
from benchmarks.results import Row
from benchmarks.workload import Workload
from darknet2trt.media.device_image import CudaDevice
from darknet2trt.media.events import DecodedFrame
from darknet2trt.media.file_reader import DecodeOptions, read_files
from darknet2trt.media.image.gpu_jpeg import import_nvimgcodec
from darknet2trt.media.sources import StreamTimeouts, find_sources
from darknet2trt.model.image import Image
from darknet2trt.workflows.evaluation.boxes import convert_to_boxes
from darknet2trt.workflows.evaluation.metrics.average_precision import compute_curves
from darknet2trt.workflows.inference import InferenceRun, OutputPaths, get_decode_device

PHOTO_NAMES = ("dog", "eagle", "giraffe", "horses", "kite", "person")
JPEG_COUNTS = {(640, 480): 2000, (1920, 1080): 1000, (4000, 3000): 200}
VIDEO_FRAME_COUNTS = {(1920, 1080): 750, (3840, 2160): 250}
GOP_SIZE = 25
CROP_COUNT = 1000


def find_missing_requirement() -> str | None:
    """Return a description of a missing requirement of the decoding groups, or None."""
    if not os.environ.get("DARKNET2TRT_TEST_DATA"):
        return "third-party data: set DARKNET2TRT_TEST_DATA"
    try:
        import_nvimgcodec()
    except darknet2trt.MachineError:
        return "nvImageCodec: install the `gpu-decode` extra"
    return None


def _get_data_directory() -> Path:
    return Path(os.environ["DARKNET2TRT_TEST_DATA"], "darknet")


def _read_source_images() -> list[Image]:
    return [
        darknet2trt.read_image(_get_data_directory() / f"images/{name}.jpg") for name in PHOTO_NAMES
    ]


def _create_mosaic(width: int, height: int) -> Image:
    """Tile the photos without scaling, since an upscaled image compresses unrealistically well."""
    row = np.hstack([source_image[:400] for source_image in _read_source_images()])
    return np.tile(row, (height // 400 + 1, width // row.shape[1] + 1, 1))[:height, :width].copy()


def _write_jpeg(path: Path, image: Image) -> None:
    cv2.imwrite(str(path), image[:, :, ::-1], [cv2.IMWRITE_JPEG_QUALITY, 90])


def _write_h264(path: Path, images: Sequence[Image], repeat_count: int = 1) -> None:
    """Write a raw H.264 stream, which can be repeated `repeat_count` times without re-encoding."""
    with av.open(path, "w", format="h264") as container:
        encoder_options = {"preset": "veryfast", "g": str(GOP_SIZE)}
        stream = container.add_stream("libx264", 25, options=encoder_options)
        stream.height, stream.width = images[0].shape[:2]
        stream.codec_context.thread_type = "FRAME"  # one slice for each frame, as cameras write
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode(None))
    path.write_bytes(path.read_bytes() * repeat_count)


def _measure_frame_time(
    detector: darknet2trt.Detector, source_path: Path, device: CudaDevice | None
) -> float:
    """Return the time per frame of `run --json` in milliseconds, excluding process startup."""
    run = InferenceRun(find_sources([str(source_path)]), report_skip=print)
    run.add_file_writers(
        OutputPaths(json=source_path.with_suffix(".jsonl")), detector.signature, []
    )
    start_time = time.perf_counter()
    run.process_frames(detector, threading.Event(), StreamTimeouts(), decode_device=device)
    run.close()
    return 1000 * (time.perf_counter() - start_time) / run.frame_count


def _create_sources(directory: Path, workload: Workload) -> Iterator[tuple[str, Path]]:
    for (width, height), count in JPEG_COUNTS.items():
        (jpeg_directory := directory / f"jpegs-{width}").mkdir()
        _write_jpeg(first_path := jpeg_directory / "0000.jpg", _create_mosaic(width, height))
        for index in range(1, workload.limit_count(count)):
            (jpeg_directory / f"{index:04}.jpg").hardlink_to(first_path)
        yield f"{width}x{height} JPEGs", jpeg_directory
    for (width, height), count in VIDEO_FRAME_COUNTS.items():
        mosaic, video_path = _create_mosaic(width, height), directory / f"video-{width}.h264"
        frames = [np.roll(mosaic, 3 * i, 1) for i in range(workload.limit_count(GOP_SIZE))]
        _write_h264(video_path, frames, workload.limit_count(count // GOP_SIZE))
        yield f"{width}x{height} H.264", video_path


def benchmark_decoding(directory: Path, seconds: float, workload: Workload) -> Iterator[Row]:
    """Time GPU decoding against CPU decoding, on JPEG and H.264 files of several sizes."""
    model = create_tuned_model(*workload.select_network(CONFIGS / "yolov4-tiny.cfg", 416))
    engine_path = model.build(
        directory / "model.engine", batch=workload.limit_count(16), check=False
    ).path
    with darknet2trt.Detector(engine_path) as detector:
        devices = get_decode_device(detector, OutputPaths()), None
        for index, (source_name, source_path) in enumerate(_create_sources(directory, workload)):
            if not index:  # warm-up: creates the execution contexts and the GPU's decoder
                _measure_frame_time(detector, source_path, devices[0])
            frame_times_ms = (
                _measure_frame_time(detector, source_path, device) for device in devices
            )
            yield Row(f"`run --gpu-decode`, {source_name}", *frame_times_ms)


def _create_crops(crop_count: int) -> list[Image]:
    generator, source_images, crops = np.random.default_rng(0), _read_source_images(), []
    for index in range(crop_count):
        source_image = source_images[index % len(source_images)]
        crop_size = (generator.uniform(0.5, 1, 2) * source_image.shape[:2]).astype(int)
        top, left = generator.integers(0, source_image.shape[:2] - crop_size + 1)
        crop = source_image[top : top + crop_size[0], left : left + crop_size[1]]
        crops.append(cv2.resize(crop, (640, 480), interpolation=cv2.INTER_AREA))
    return crops


def benchmark_decoding_accuracy(
    directory: Path, seconds: float, workload: Workload
) -> Iterator[Row]:
    """Compare mAP with GPU and CPU decoding.

    The ground truth is the model's own detections on the uncompressed crops.
    """
    model = darknet2trt.load(_get_data_directory() / "models/yolo-fastest-1.1/model.cfg")
    crops = _create_crops(workload.limit_count(CROP_COUNT))
    (jpeg_directory := directory / "jpegs").mkdir()
    with ThreadPoolExecutor() as executor:
        list(
            executor.map(
                _write_jpeg, (jpeg_directory / f"{i:04}.jpg" for i in range(len(crops))), crops
            )
        )
    _write_h264(video_path := directory / "crops.h264", crops)
    engine_path = model.build(directory / "model.engine", check=False).path
    with darknet2trt.Detector(engine_path) as detector:
        ground_truth = convert_to_boxes(list(detector.stream(crops)))

        def measure_map(source_path: Path, device: CudaDevice | None) -> float:
            events = read_files(find_sources([str(source_path)]), DecodeOptions(device=device))
            images = (event.image for event in events if isinstance(event, DecodedFrame))
            detections = convert_to_boxes(list(detector.stream(images, threshold=0.05)))
            return float(compute_curves(ground_truth, detections, areas=["all"]).precision.mean())

        device = get_decode_device(detector, OutputPaths())
        for format_name, source_path in (("JPEG", jpeg_directory), ("H.264", video_path)):
            gpu_map, cpu_map = measure_map(source_path, device), measure_map(source_path, None)
            title = (
                f"mAP difference, {format_name}: {gpu_map:.4f} on the GPU, {cpu_map:.4f} on the CPU"
            )
            yield Row(
                title, abs(gpu_map - cpu_map), target=workload.select_target(0.002), unit="mAP"
            )
