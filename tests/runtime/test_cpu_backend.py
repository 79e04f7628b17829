"""The ONNX Runtime backend in the Detector and the CLI, and the fallback without it."""

import json
import shutil
import sys

import numpy as np
import onnx
import pytest

import darknet2trt
from darknet2trt import Detector, InputError
from darknet2trt.reference.synthetic_inputs import create_synthetic_image
from darknet2trt.runtime.backend_factory import open_backend
from tests.model_fixtures import CONFIGS, NORMAL_CASES, SHAPES_CFG, SHAPES_IMAGE, load_case
from tests.runners import assert_close

IMAGE = darknet2trt.read_image(SHAPES_IMAGE)


@pytest.fixture
def project_directory(tmp_path, monkeypatch):
    for file_path in CONFIGS.glob("shapes.*"):
        shutil.copy(file_path, tmp_path)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "valid.txt").write_text("shapes.jpg\n")
    return tmp_path


@pytest.mark.parametrize("case_name", NORMAL_CASES)
def test_cpu_graph_matches_reference(case_name):
    model, golden_arrays = load_case(case_name)
    backend = open_backend(model, device=0, threads=1, reference=False)
    assert backend.runtime_name.startswith("ONNX Runtime")
    actual = backend.run_network(golden_arrays["input"])
    for output_name, expected_output in model.predict(golden_arrays["input"]).items():
        assert_close("onnx", actual[output_name], expected_output, output_name)


@pytest.mark.parametrize("batch_spec", ["1", "3", "1:2:4"])
def test_exported_onnx_matches_model(batch_spec, tmp_path):
    model = darknet2trt.load(SHAPES_CFG, size=(192, 128), fit="stretch")
    model.export_onnx(tmp_path / "m.onnx", batch=batch_spec)
    images = [IMAGE, IMAGE[::-1], create_synthetic_image(50, 70), IMAGE[:, ::-1]]
    detector, reference_detector = Detector(tmp_path / "m.onnx"), Detector(model, reference=True)
    assert detector.names == ["circle", "square", "triangle"]
    for results in (detector.stream(images), map(detector, images)):
        for actual, expected in zip(results, map(reference_detector, images), strict=True):
            sorted_actual, sorted_expected = (
                result[np.argsort(result.xyxy[:, 0])] for result in (actual, expected)
            )
            np.testing.assert_array_equal(sorted_actual.class_id, sorted_expected.class_id)
            np.testing.assert_allclose(sorted_actual.xyxy, sorted_expected.xyxy, atol=0.01)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8 --calibrate shapes.jpg"])
def test_commands_accept_onnx_file(precision, project_directory, cli):
    cli_options = "-o", "out/m.onnx", "--precision", *precision.split()
    assert cli("export", "shapes.cfg", "shapes.weights", *cli_options).status == 0
    assert str(project_directory).encode() not in (project_directory / "out/m.onnx").read_bytes()
    status, stdout, stderr = cli("run", "out/m.onnx", "shapes.jpg")
    assert (status, "triangle" in stdout, "ONNX Runtime" in stderr) == (0, True, True)
    validate_result = cli("validate", "out/m.onnx", "shapes.jpg")
    assert (validate_result.status, validate_result.out.endswith("passed on 1 input\n")) == (
        0,
        True,
    )
    assert precision[:4] in cli("inspect", "out/m.onnx").out
    assert "layer 0" in cli("bench", "out/m.onnx", "--seconds", "0", "--json").out
    eval_result = cli(
        "eval", "out/m.onnx", "--annotations", "valid.txt", "--reference", "--json", "-"
    )
    assert (
        json.loads(eval_result.out)["ap50"] == json.loads(eval_result.out)["reference"]["ap50"] == 1
    )


def test_validate_detects_modified_onnx_weights(project_directory, cli):
    cli("export", "shapes.cfg", "-o", "m.onnx")
    model = onnx.load("m.onnx")
    kernel = max(model.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    kernel.raw_data = np.frombuffer(kernel.raw_data, np.float32)[::-1].tobytes()
    onnx.save(model, "m.onnx")
    assert cli("validate", "m.onnx").status == 1


@pytest.mark.parametrize(
    ("edit_model", "pattern"),
    [
        (
            lambda model: model.ClearField("metadata_props"),
            r"m\.onnx.*(description|metadata entry)",
        ),
        (lambda model: model.graph.output.pop(), r"m\.onnx.*tensors"),
        (lambda model: setattr(model.graph.node[0], "op_type", "Mystery"), "Mystery"),
    ],
)
def test_detector_rejects_foreign_or_modified_onnx(edit_model, pattern, tmp_path):
    darknet2trt.load(SHAPES_CFG).export_onnx(onnx_path := tmp_path / "m.onnx")
    edit_model(model := onnx.load(onnx_path))
    onnx.save(model, onnx_path)
    with pytest.raises(InputError, match=pattern):
        Detector(onnx_path)
    onnx_path.write_bytes(onnx_path.read_bytes()[:1000])
    with pytest.raises(InputError, match=r"m\.onnx.*(cut short|truncated)"):
        Detector(onnx_path)


def test_commands_work_without_onnx_runtime(project_directory, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    status, stdout, stderr = cli("run", "shapes.cfg", "shapes.jpg")
    assert (status, "triangle" in stdout, "NumPy reference" in stderr) == (0, True, True)
    assert "slowest of 17 layers" in cli("bench", "shapes.cfg", "--seconds", "0").out
    assert cli("build", "shapes.cfg").status == 0
    assert cli("export", "shapes.cfg", "-o", "m.onnx").status == 0
    for command in (
        "validate shapes.cfg",
        "run m.onnx shapes.jpg",
        "export shapes.cfg -o int8.onnx --precision int8 --calibrate shapes.jpg",
    ):
        status, _, stderr = cli(*command.split())
        assert (status, "`cpu` extra" in stderr) == (3, True), command


@pytest.mark.parametrize(
    "classes", ["square", 1, ["1"], np.array([1]), iter(["square"])], ids=range(5)
)
def test_classes_option_filters_detections(classes):
    unfiltered_detections = Detector(SHAPES_CFG)(IMAGE)
    (actual,) = Detector(SHAPES_CFG, classes=classes).stream([IMAGE])
    assert 0 < len(actual) < len(unfiltered_detections)
    np.testing.assert_array_equal(
        actual.xyxy, unfiltered_detections[unfiltered_detections.class_id == 1].xyxy
    )


@pytest.mark.parametrize(
    ("classes", "pattern"),
    [
        ("sqare", "classes.*`sqare`.*`square`"),
        (3, "(?s)classes.*`3`.*0 to 2"),
        (-1, "classes.*`-1`"),
    ],
)
def test_classes_option_rejects_unknown_class(classes, pattern):
    with pytest.raises(InputError, match=pattern):
        Detector(SHAPES_CFG, classes=classes)


def test_best_class_keeps_one_class_per_box():
    detector_options = {"threshold": 0, "nms": 1}
    unfiltered_detections = Detector(SHAPES_CFG, **detector_options)(IMAGE)
    best_class_result = Detector(SHAPES_CFG, best_class=True, **detector_options)(IMAGE)
    assert (
        len(best_class_result)
        == len(np.unique(unfiltered_detections.xyxy, axis=0))
        < len(unfiltered_detections)
    )
    for box, score, _ in best_class_result:
        assert (
            score
            == unfiltered_detections[(unfiltered_detections.xyxy == box).all(1)].confidence.max()
        )
