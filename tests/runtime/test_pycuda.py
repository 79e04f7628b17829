"""PyCUDA interoperability. Each program runs in a subprocess, so that no context leaks."""

import json
import runpy
import subprocess
import sys
from dataclasses import asdict
from importlib.util import find_spec
from textwrap import dedent, indent

import cv2
import numpy as np
import pytest

import darknet2trt
from darknet2trt.reference.preprocess import preprocess_image
from tests.model_fixtures import ROOT, SHAPES_CFG, SHAPES_IMAGE

EXAMPLE_PATH = ROOT / "examples" / "pycuda_engine.py"

PROGRAM = """
import sys
import numpy as np
import pycuda.driver as cuda
from pycuda import gpuarray
import darknet2trt
from darknet2trt.engine.cuda import call_driver
from tests.assertions import ENGINE_TOLERANCE, assert_same_result

def assert_same_detections(actual, expected):
    assert len(expected) == 6
    assert_same_result(actual, expected, ENGINE_TOLERANCE)

def assert_context_is_current():
    # Query the driver, since PyCUDA keeps its own context stack.
    assert int(call_driver("cuCtxGetCurrent")) == context.handle

def run_scenario(engine, image):
{scenario}

cuda.init()
{open_context}
try:
    run_scenario(sys.argv[1], darknet2trt.read_image(sys.argv[2]))
    assert_context_is_current()
finally:
    context.pop()
print("done")
"""

CONTEXTS = {
    "own": "context = cuda.Device(0).make_context()",
    "primary": "context = cuda.Device(0).retain_primary_context(); context.push()",
}

SCENARIOS = {
    "context stays current": """
        before = gpuarray.to_gpu(image)
        with darknet2trt.Detector(engine) as detector:
            assert_context_is_current()
            assert len(detector(image)) == 6
            assert_context_is_current()
            for _ in detector.stream([image] * 9):
                assert_context_is_current()
        assert_context_is_current()
        np.testing.assert_array_equal(before.get(), image)
    """,
    "arrays and views": """
        padded = np.pad(image, ((5, 3), (7, 2), (0, 1)))
        views = [
            gpuarray.to_gpu(image),
            gpuarray.to_gpu(padded)[5:-3, 7:-2],
            gpuarray.to_gpu(image[..., ::-1].copy())[:, :, ::-1],
            gpuarray.to_gpu(image.transpose(2, 0, 1).copy()).transpose((1, 2, 0)),
        ]
        with darknet2trt.Detector(engine) as detector:
            for view in views:
                assert_same_detections(detector(view), detector(image))
    """,
    "one array iter_reused_array": """
        frames = [image, image[:, ::-1].copy()] * 5
        array = gpuarray.empty(image.shape, np.uint8)

        def iter_reused_array():
            for frame in frames:
                array.set(frame)
                yield array

        with darknet2trt.Detector(engine) as detector:
            results = list(detector.stream(iter_reused_array()))
            for actual, frame in zip(results, frames, strict=True):
                assert_same_detections(actual, detector(frame))
    """,
    "another thread": """
        from concurrent.futures import ThreadPoolExecutor

        array = gpuarray.to_gpu(image)
        with darknet2trt.Detector(engine) as detector, ThreadPoolExecutor(1) as thread:
            assert_same_detections(thread.submit(detector, array).result(), detector(image))
    """,
}


@pytest.fixture(scope="module")
def engine_path(tmp_path_factory):
    if not find_spec("pycuda"):
        pytest.skip("needs the pycuda extra")
    path = tmp_path_factory.mktemp("pycuda") / "shapes.engine"
    darknet2trt.load(SHAPES_CFG).build(path, precision="fp32", batch="1:2:4")
    return path


def run_python(*arguments):
    process = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


def compute_outputs(model, tensor):
    return {name: batch_output[0] for name, batch_output in model.predict(tensor[None]).items()}


def to_sorted_rows(detections):
    return np.array(
        sorted(
            [detection["class_id"], *detection["xyxy"], detection["score"]]
            for detection in detections
        )
    )


@pytest.mark.gpu
@pytest.mark.real_gpu("PyCUDA links the driver itself")
@pytest.mark.parametrize("context_name", CONTEXTS)
@pytest.mark.parametrize("scenario_name", SCENARIOS)
def test_detector_runs_inside_pycuda_program(engine_path, context_name, scenario_name):
    scenario_code = indent(dedent(SCENARIOS[scenario_name]), "    ")
    program = PROGRAM.format(scenario=scenario_code, open_context=CONTEXTS[context_name])
    assert run_python("-c", program, engine_path, SHAPES_IMAGE) == "done\n"


@pytest.mark.gpu
@pytest.mark.real_gpu("PyCUDA links the driver itself")
def test_pycuda_example_matches_reference(engine_path):
    example_globals, model = runpy.run_path(str(EXAMPLE_PATH)), darknet2trt.load(SHAPES_CFG)
    image = cv2.imread(str(SHAPES_IMAGE))
    tensor, image_fraction = example_globals["preprocess_image"](image, asdict(model.signature))
    expected = example_globals["decode_detections"](
        compute_outputs(model, tensor), image_fraction, image.shape[1::-1]
    )
    actual = map(json.loads, run_python(EXAMPLE_PATH, engine_path, SHAPES_IMAGE).splitlines())
    assert len(expected) == 6
    np.testing.assert_allclose(to_sorted_rows(actual), to_sorted_rows(expected), rtol=0.005)


@pytest.mark.parametrize("fit", ["letterbox", "stretch"])
def test_pycuda_example_preprocessing_and_decoding_match_detector(fit):
    example_globals, model = (
        runpy.run_path(str(EXAMPLE_PATH)),
        darknet2trt.load(SHAPES_CFG, fit=fit),
    )
    image = cv2.imread(str(SHAPES_IMAGE))
    image_size, reference_tensor = (
        image.shape[1::-1],
        preprocess_image(image[..., ::-1], model.signature),
    )
    tensor, image_fraction = example_globals["preprocess_image"](image, asdict(model.signature))
    # Darknet's rounding can turn the image's last row black, which the example does not copy.
    y_transform = model.signature.get_resize_transform(*image_size).y
    difference = np.delete(
        tensor - reference_tensor, y_transform.offset + y_transform.resized - 1, axis=1
    )
    assert np.abs(difference).mean() < 1e-3

    outputs, expected = (
        compute_outputs(model, reference_tensor),
        darknet2trt.Detector(model)(image[..., ::-1]),
    )
    columns = np.column_stack([expected.class_id, expected.xyxy, expected.confidence])
    actual = to_sorted_rows(
        example_globals["decode_detections"](outputs, image_fraction, image_size)
    )
    np.testing.assert_allclose(actual, sorted(columns.tolist()), rtol=0.005)
    outputs["scores"][:] = 0
    assert example_globals["decode_detections"](outputs, image_fraction, image_size) == []
