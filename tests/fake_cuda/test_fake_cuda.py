"""The fake CUDA driver detects API usage violations, and applies its settings."""

import subprocess
import sys

import pytest

from tests.fake_cuda import NOTICE
from tests.model_fixtures import ROOT, SHAPES_CFG

PRELUDE = """
import ctypes
import numpy as np
from darknet2trt.engine import cuda
from darknet2trt.runtime.kernel_compiler import Kernels, Launch
from darknet2trt.runtime.kernel_params import ImageParams, KernelParams

device = cuda.Device()
cuda.call_driver("cuCtxPushCurrent", cuda.call_driver("cuDevicePrimaryCtxRetain", 0))
stream, kernels = cuda.Stream(device), Kernels(device)
size = ctypes.sizeof(ImageParams)
pinned, buffer = device.allocate_pinned(size), device.allocate(size)

def launch(host=pinned.ctypes.data, images=buffer.address, grid=(1, 1, 1)):
    params = KernelParams(host_images=host, images=images)
    kernels.enqueue([Launch("init_params", grid, 64)], params, stream)
    stream.synchronize()

launch()
print("started")
"""

OUT_OF_BOUNDS = "out-of-bounds access"
VIOLATIONS = {
    "pageable memory": ("array = np.zeros(size, 'u1'); launch(array.ctypes.data)", OUT_OF_BOUNDS),
    "overrun": ("small = device.allocate(size - 4); launch(images=small.address)", OUT_OF_BOUNDS),
    "freed memory": ("launch(images=device.allocate(size).address)", OUT_OF_BOUNDS),
    "misaligned": (
        "large = device.allocate(size + 8); launch(images=large.address + 1)",
        "misaligned",
    ),
    "large grid": ("launch(grid=(1, 65536, 1))", "grid size"),
    "empty buffer": ("device.allocate(0)", "size must be positive, got 0"),
    "capture": ("stream.capture(lambda: device.allocate(4))", "during stream capture"),
    "no context": (
        "cuda.call_driver('cuCtxPopCurrent'); stream.synchronize()",
        "no context is current",
    ),
    "not implemented": (
        "cuda.call_driver('cuProfilerStart')",
        "cuProfilerStart: the fake driver does not",
    ),
}

LOAD_ENGINE = f"""
import darknet2trt
from darknet2trt.engine import tensorrt_compat

path = darknet2trt.load({str(SHAPES_CFG)!r}).build("shapes.engine", check=False).path
tensorrt = tensorrt_compat.select_for_building()
engine = tensorrt.api.Runtime(tensorrt.logger).deserialize_cuda_engine(path.read_bytes())
config = engine.create_runtime_config()
context = engine.create_execution_context(config)
"""
ENGINE_VIOLATIONS = {
    "order": ("del config, context", "its Config is already destroyed"),
    "no context": (
        "cuda.call_driver('cuCtxPopCurrent'); del context",
        "its CUDA context is not current",
    ),
}


@pytest.mark.parametrize(("code", "expected_violation"), VIOLATIONS.values(), ids=VIOLATIONS)
def test_driver_rejects_and_logs_violation(fake_cuda, code, expected_violation):
    command_result = fake_cuda("-c", PRELUDE + code, expected_violation=expected_violation)
    assert (command_result.status, command_result.out) == (1, "started\n")


@pytest.mark.parametrize(
    ("code", "expected_violation"), ENGINE_VIOLATIONS.values(), ids=ENGINE_VIOLATIONS
)
def test_runtime_logs_violation_without_failing(
    fake_cuda, code, expected_violation, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert (
        fake_cuda("-c", PRELUDE + LOAD_ENGINE + code, expected_violation=expected_violation).status
        == 0
    )


def test_stream_defers_work_until_synchronize(fake_cuda):
    program = """
pinned[:] = 7
stream.download(pinned, buffer)
print(pinned[0] == 7)
stream.synchronize()
print(pinned[0] == 7)
"""
    assert fake_cuda("-c", PRELUDE + program, eager=0).out.split() == ["started", "True", "False"]


@pytest.mark.parametrize(
    ("fault", "capture_status", "synchronize_status"),
    [
        ("broken", "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED", "CUDA_SUCCESS"),
        ("fatal", "CUDA_ERROR_ILLEGAL_ADDRESS", "CUDA_ERROR_ILLEGAL_ADDRESS"),
    ],
)
def test_capture_setting_injects_fault(fake_cuda, fault, capture_status, synchronize_status):
    program = """
driver = cuda.get_driver()
mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
driver.cuStreamBeginCapture(stream.handle, mode)
print(driver.cuStreamEndCapture(stream.handle)[0].name)
print(driver.cuStreamSynchronize(stream.handle)[0].name)
"""
    command_result = fake_cuda("-c", PRELUDE + program, capture=fault)
    assert command_result.out.split() == ["started", capture_status, synchronize_status]


def test_settings_configure_device_properties(fake_cuda):
    program = """
from darknet2trt.engine import cuda
print(cuda.get_device_count(), cuda.get_device_info(1), cuda.get_driver_version())
"""
    command_result = fake_cuda("-c", program, gpus=2, name="Old", capability=61, cuda_version=12040)
    assert command_result.out == "2 ('Old', (6, 1)) (12, 4)\n"


@pytest.mark.usefixtures("without_gpu")
def test_tensorrt_module_is_unpatched_and_finds_no_driver(fake_cuda):
    program = """
import ctypes
from darknet2trt.engine import tensorrt_compat

tensorrt_compat.select_for_building()
import tensorrt_rtx
print(tensorrt_rtx.Runtime.__module__, tensorrt_rtx.Builder.__module__)
assert not hasattr(ctypes.CDLL(None), "cuInit")
ctypes.CDLL("libcuda.so.1")
"""
    command_result = fake_cuda("-c", PRELUDE + program)
    assert command_result.out.count("tensorrt_rtx_bindings") == 2
    assert "OSError: libcuda.so.1" in command_result.err


@pytest.mark.usefixtures("fake_cuda")
@pytest.mark.parametrize(
    ("code", "expected_status"), [("", 0), ("cuda.get_driver().cuMemFree(8)", 1)]
)
def test_main_prints_notice_and_fails_on_violation(code, expected_status):
    command = [sys.executable, "-m", "tests.fake_cuda", sys.executable, "-c", PRELUDE + code]
    command_result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (command_result.returncode, command_result.stdout) == (expected_status, "started\n")
    assert command_result.stderr.endswith(f"{NOTICE}\n")
    assert ("Violation (1x): cuMemFree" in command_result.stderr) == bool(expected_status)
