"""The baselines are equivalent to the code that they are compared with. No test asserts a time."""

from dataclasses import replace

import pytest

import darknet2trt
from benchmarks import __main__ as benchmark_cli
from benchmarks import baselines, decoding, gpu
from benchmarks.equivalence import check_same_boxes
from benchmarks.models import CONFIGS, create_scene, create_tuned_model
from benchmarks.results import Row, save_plot
from benchmarks.workload import Workload
from darknet2trt.compiler.onnxruntime_session import create_infer_function
from darknet2trt.engine import tensorrt_compat
from darknet2trt.engine.builder import build_plan
from darknet2trt.options import Batch


@pytest.fixture(scope="module", params=["yolov4-tiny", "yolov2-tiny"])
def model(request):
    return create_tuned_model(CONFIGS / f"{request.param}.cfg", 192)


def create_cpu_baseline_loop(model):
    infer = create_infer_function(baselines.build_classic_loop_graph(model))
    return baselines.ClassicLoop(model, lambda tensor: infer(tensor)["rows"][0])


def test_tuned_model_detects_about_twenty_objects(model):
    assert 15 <= len(darknet2trt.Detector(model)(create_scene())) <= 21


def test_check_same_boxes_accepts_baseline_loop_and_rejects_mirrored_input(model):
    baseline_loop = create_cpu_baseline_loop(model)
    check_same_boxes(darknet2trt.Detector(model), baseline_loop)
    with pytest.raises(AssertionError):
        check_same_boxes(
            darknet2trt.Detector(model), lambda bgr, nms: baseline_loop(bgr[:, ::-1].copy(), nms)
        )


@pytest.mark.parametrize(
    "build_graph", [baselines.build_plain_graph, baselines.build_classic_loop_graph]
)
def test_baseline_graph_builds_engine(model, build_graph):
    plan = build_plan(
        baselines.convert_model_graph_to_fp16(build_graph(model), model),
        Batch(),
        tensorrt_compat.select_for_building(),
    )
    assert len(plan) > model.parameters


def test_row_formats_target_status():
    row = Row("latency", 0.5, baseline=1.5, target=2)
    assert str(row) == "| latency | 0.5 ms | 1.5 ms | 3.00x | 2x | yes |"
    assert str(replace(row, baseline=None, target=0.4)).endswith("| under 0.4 ms | NO |")


@pytest.mark.parametrize("rows", [[Row("a", 1, baseline=2)], [Row("b", 1)], []])
def test_save_plot_accepts_rows_without_targets(rows, tmp_path):
    save_plot(rows, tmp_path / "speed.png")
    assert (tmp_path / "speed.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("has_data", [False, True])
@pytest.mark.parametrize("has_nvimgcodec", [False, True])
def test_default_groups_include_decoding_only_with_its_requirements(
    has_data, has_nvimgcodec, monkeypatch
):
    def import_nvimgcodec():
        if not has_nvimgcodec:
            raise darknet2trt.MachineError("nvImageCodec is not installed", "install it")

    monkeypatch.setattr(benchmark_cli, "get_device_count", lambda: 1)
    monkeypatch.setattr(decoding, "import_nvimgcodec", import_nvimgcodec)
    monkeypatch.setenv("DARKNET2TRT_TEST_DATA", "data" if has_data else "")
    expected_excluded_groups = {"rewrites"}
    if not (has_data and has_nvimgcodec):
        expected_excluded_groups |= {"decoding", "decoding_accuracy"}
    assert (
        benchmark_cli.GROUPS.keys() - benchmark_cli.get_default_groups() == expected_excluded_groups
    )


@pytest.mark.gpu
def test_latency_benchmark_yields_positive_times(tmp_path):
    row = next(gpu.benchmark_latency(tmp_path, 0.01, Workload(model_name="yolov4-tiny")))
    assert min(row.value, row.baseline) > 0
