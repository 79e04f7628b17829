"""However a Detector is released, the fake CUDA driver must log no violation or leak."""

from textwrap import dedent

import pytest

from tests.model_fixtures import SHAPES_CFG, SHAPES_IMAGE

PRELUDE = """
import gc, sys, threading
import darknet2trt
from darknet2trt.engine import cuda

def get_free_bytes():
    with cuda.Device().activate():
        return cuda.get_driver().cuMemGetInfo()[1]

def run_on_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()

gc.disable()  # so that a reference cycle shows as a leak
image, initial_free_bytes = darknet2trt.read_image(sys.argv[2]), get_free_bytes()
detector = darknet2trt.Detector(sys.argv[1])
"""
RELEASE_SCENARIOS = {
    "closed": "detector(image); detector.close()",
    "closed while its error is kept": """
        detector(image)
        try:
            detector(image / 255)
        except darknet2trt.InputError as error:
            saved_error = error
        detector.close()
    """,
    "dropped": "detector(image); del detector",
    "dropped on another thread": """
        detector(image)
        references = [detector]
        del detector
        run_on_thread(references.clear)
    """,
    "closed during a stream": """
        stream = detector.stream([image] * 20)
        next(stream)
        detector.close()
        assert sum(1 for _ in stream) == 19
    """,
    "stream abandoned": """
        stream = detector.stream([image] * 20)
        next(stream)
        del detector, stream
    """,
}


@pytest.fixture(scope="module")
def engine_path(tmp_path_factory):
    return tmp_path_factory.mktemp("engine") / "shapes.engine"


@pytest.fixture
def program_runner(fake_cuda, engine_path):
    if not engine_path.exists():
        assert fake_cuda("-m", "darknet2trt", "build", SHAPES_CFG, "-o", engine_path).status == 0

    def run_program(code, **driver_settings):
        return fake_cuda("-c", PRELUDE + dedent(code), engine_path, SHAPES_IMAGE, **driver_settings)

    return run_program


@pytest.mark.parametrize("scenario_name", RELEASE_SCENARIOS)
def test_detector_frees_all_memory_on_release(scenario_name, program_runner):
    command_result = program_runner(
        dedent(RELEASE_SCENARIOS[scenario_name]) + "\nprint(initial_free_bytes - get_free_bytes())"
    )
    assert (command_result.out, command_result.err) == ("0\n", "")


def test_detector_can_stay_open_at_exit(program_runner):
    code = "stream = detector.stream([image] * 20); print(len(next(stream)))"
    assert program_runner(code) == (0, "6\n", "")


def test_detector_accepts_array_with_stream_on_any_thread(program_runner):
    code = """
        device = cuda.Device()
        buffer = device.allocate(image.nbytes)
        with device.activate():
            stream = cuda.Stream(device)
            stream.upload(buffer, image)  # the copy is still pending

        class GpuArray:
            __cuda_array_interface__ = {
                **image.__array_interface__,
                "data": (buffer.address, False),
                "stream": int(stream.handle),
            }

        def print_counts():
            print(len(detector(GpuArray())), len(next(detector.stream([GpuArray()]))))

        run_on_thread(print_counts)
    """
    assert program_runner(code) == (0, "6 6\n", "")


def test_failed_capture_falls_back_to_direct_launches(program_runner):
    command_result = program_runner("print(len(detector(image)))", capture="broken")
    assert (command_result.out, "CUDA graph" in command_result.err) == ("6\n", True)


def test_fatal_capture_fault_raises_machine_error(program_runner):
    command_result = program_runner("detector(image)", capture="fatal")
    assert "MachineError: " in command_result.err
    assert ("ILLEGAL_ADDRESS" in command_result.err, "CUDA graph" in command_result.err) == (
        True,
        False,
    )
