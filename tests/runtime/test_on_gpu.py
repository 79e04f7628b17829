"""Tests that need a GPU: device arrays, memory use, and compute-sanitizer."""

import ctypes
import gc
import itertools
import shutil
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

import darknet2trt
from darknet2trt import Detector, InputError, MachineError
from darknet2trt.engine import cuda
from tests.assertions import ENGINE_TOLERANCE, assert_same_result
from tests.model_fixtures import ROOT, SHAPES_CFG, SHAPES_IMAGE, read_pixels

pytestmark = pytest.mark.gpu

IMAGE = read_pixels(SHAPES_IMAGE)


@pytest.fixture(scope="module")
def engine_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("engine") / "shapes.engine"
    return darknet2trt.load(SHAPES_CFG).build(path, batch="1:4:4").path


def measure_used_megabytes():
    gc.collect()
    with cuda.Device().activate():
        _, free_bytes, total_bytes = cuda.get_driver().cuMemGetInfo()
    resident_page_count = int(Path("/proc/self/statm").read_text().split()[1])
    return np.array([resident_page_count * 4096, total_bytes - free_bytes]) / 1e6


class GpuImage:
    """A device image that implements only the CUDA array interface."""

    def __init__(self, image):
        device = cuda.Device()
        self.buffer = device.allocate(image.nbytes)
        with device.activate():
            stream = cuda.Stream(device)
            stream.upload(self.buffer, image)
            stream.synchronize()
        interface = {**image.__array_interface__, "data": (self.buffer.address, False)}
        self.__cuda_array_interface__ = interface


class DlpackImage:
    """A device image that implements only DLPack. NumPy wraps its address but never reads it."""

    def __init__(self, image):
        self.source = GpuImage(image)
        memory = (ctypes.c_uint8 * image.nbytes).from_address(self.source.buffer.address)
        self.view = np.frombuffer(memory, image.dtype).reshape(image.shape)

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream):
        assert stream == cuda.LEGACY_STREAM
        return self.view.__dlpack__()


def create_planar_dlpack_image(image):
    dlpack_image = DlpackImage(image.transpose(2, 0, 1).copy())
    dlpack_image.view = dlpack_image.view.transpose(1, 2, 0)
    return dlpack_image


def create_planar_gpu_image(image):
    planes = image.transpose(2, 0, 1).copy()
    gpu_image = GpuImage(planes)
    strides = planes.transpose(1, 2, 0).strides
    gpu_image.__cuda_array_interface__ |= {"shape": image.shape, "strides": strides}
    return gpu_image


def create_torch_image(image):
    planes = pytest.importorskip("torch").from_numpy(image).cuda().permute(2, 0, 1).contiguous()
    return planes.permute(1, 2, 0)


@pytest.mark.parametrize(
    "create_gpu_image",
    [
        GpuImage,
        create_planar_gpu_image,
        DlpackImage,
        create_planar_dlpack_image,
        pytest.param(create_torch_image, marks=pytest.mark.real_gpu("PyTorch links CUDA itself")),
    ],
)
def test_gpu_array_matches_host_array(engine_path, create_gpu_image):
    with Detector(engine_path) as detector:
        frame = create_gpu_image(IMAGE)
        expected = detector(IMAGE)
        assert len(expected) == 6
        results = [detector(frame), *detector.stream([frame] * 9)]
        results += detector.stream(iter([frame] * 5))
    assert len(results) == 15
    for actual in results:
        assert_same_result(actual, expected, ENGINE_TOLERANCE)


def test_stream_synchronizes_once_per_batch_for_list(engine_path, monkeypatch):
    frames, synchronized_streams, call_driver = [GpuImage(IMAGE)] * 8, [], cuda.call_driver

    def record_call(function_name, *arguments):
        if function_name == "cuStreamSynchronize":
            synchronized_streams.append(int(arguments[0]))
        return call_driver(function_name, *arguments)

    with Detector(engine_path) as detector:
        monkeypatch.setattr(cuda, "call_driver", record_call)
        assert [len(detections) for detections in detector.stream(frames)] == [6] * 8
    assert synchronized_streams.count(cuda.LEGACY_STREAM) == 2


@pytest.mark.parametrize("create_gpu_image", [GpuImage, DlpackImage])
@pytest.mark.parametrize(
    ("image", "pattern"),
    [
        (IMAGE.astype(np.float32), "dtype.*got float32"),
        (IMAGE.astype(np.int8), "dtype.*got int8"),
        (IMAGE[None], r"dimensions.*shape \(1, "),
    ],
)
def test_call_rejects_invalid_gpu_array(engine_path, create_gpu_image, image, pattern):
    with Detector(engine_path) as detector, pytest.raises(InputError, match=pattern):
        detector(create_gpu_image(image))


def test_call_reports_failed_dlpack_export(engine_path):
    image = DlpackImage(IMAGE)
    image.view.flags.writeable = False  # makes NumPy raise BufferError
    with Detector(engine_path) as detector, pytest.raises(InputError, match="DLPack"):
        detector(image)


def test_call_releases_dlpack_export(engine_path):
    image = DlpackImage(IMAGE)
    exported_view_ref = weakref.ref(image.view)
    with Detector(engine_path) as detector:
        assert len(detector(image)) == 6
        del image.view
        assert exported_view_ref() is None


@pytest.mark.exclusive_gpu
@pytest.mark.parametrize(
    "frame_count",
    [2000, pytest.param(100_000, marks=pytest.mark.real_gpu("it would take minutes"))],
)
def test_stream_does_not_leak_memory(engine_path, frame_count):
    frames = itertools.cycle([IMAGE[::2, ::2].copy(), IMAGE[:100].copy(), IMAGE[:200, :200].copy()])
    with Detector(engine_path) as detector:
        stream = detector.stream(frames)
        assert sum(map(len, itertools.islice(stream, frame_count // 10))) > frame_count // 10
        initial_megabytes = measure_used_megabytes()
        assert sum(map(len, itertools.islice(stream, frame_count))) > frame_count
        assert (measure_used_megabytes() - initial_megabytes < 20).all()


@pytest.mark.exclusive_gpu
def test_reopening_does_not_leak_memory(engine_path):
    def open_and_close_detector(repeat_count):
        for _ in range(repeat_count):
            with Detector(engine_path) as detector:
                assert len(detector(IMAGE)) == 6

    open_and_close_detector(10)
    initial_megabytes = measure_used_megabytes()
    open_and_close_detector(200)
    assert (measure_used_megabytes() - initial_megabytes < 40).all()


def test_allocate_reports_out_of_memory(engine_path):
    with Detector(engine_path) as detector:
        with pytest.raises(MachineError, match="out of memory"):
            cuda.Device().allocate(2**42)
        assert len(detector(IMAGE)) == 6


def test_detector_rejects_unknown_device(engine_path):
    with pytest.raises(MachineError, match=r"device.*got 99"):
        Detector(engine_path, device=99)


def test_detector_preserves_current_context(engine_path):
    initial_context = int(cuda.call_driver("cuCtxGetCurrent"))
    with Detector(engine_path) as detector:
        detector(IMAGE)
        assert int(cuda.call_driver("cuCtxGetCurrent")) == initial_context


def test_bench_profiles_engine(engine_path, cli):
    command_result = cli("bench", engine_path, "--seconds", "0.1")
    assert (command_result.status, "threshold, NMS and download" in command_result.out) == (0, True)


@pytest.mark.real_gpu("the sanitizer links the driver itself")
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer")
@pytest.mark.parametrize("sanitizer_tool", ["memcheck", "racecheck", "synccheck"])
def test_kernels_pass_compute_sanitizer(sanitizer_tool):
    pytest_command = [sys.executable, "-m", "pytest", "-m", "gpu", "tests/runtime/test_kernels.py"]
    command = ["compute-sanitizer", "--tool", sanitizer_tool, "--error-exitcode", "9"]
    command += ["--report-api-errors", "no", *pytest_command]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (process.returncode, " passed" in process.stdout) == (0, True), process.stdout
