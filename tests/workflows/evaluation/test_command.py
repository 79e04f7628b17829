import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from matplotlib.figure import Figure

import darknet2trt
from darknet2trt.cli.eval_report import print_report
from darknet2trt.workflows.evaluation.boxes import convert_to_boxes
from darknet2trt.workflows.evaluation.datasets.annotations import read_dataset
from darknet2trt.workflows.evaluation.metrics.average_precision import compute_curves
from darknet2trt.workflows.evaluation.metrics.detection import evaluate_detector
from darknet2trt.workflows.evaluation.report import EvaluationReport
from darknet2trt.workflows.evaluation.workflow import evaluate
from tests.model_fixtures import ROOT, SHAPES_CFG
from tests.workflows.evaluation.error_assertions import assert_contains


def test_eval_matches_analytic_metrics(coco_dataset, get_eval_metrics):
    detections = darknet2trt.Detector(SHAPES_CFG)(darknet2trt.read_image("a.jpg"))
    circle_box, square_box = (
        detections.xyxy[detections.class_id == class_id][0].tolist() for class_id in (0, 1)
    )

    def create_annotation(category_id, left, top, right, bottom, width_fraction=1):
        bbox = [left, top, (right - left) * width_fraction, bottom - top]
        return {"image_id": 42, "category_id": category_id, "bbox": bbox}

    # One of two circles is detected. The square's IoU of 0.72 passes 5 of the 10 IoU thresholds.
    coco_dataset["annotations"] = [
        create_annotation(17, *circle_box),
        create_annotation(17, 0, 0, 5, 5),
        create_annotation(90, *square_box, 0.72),
    ]
    report = get_eval_metrics(coco_dataset)
    half_recall_ap = 51 / 101
    ap_per_class = [[entry[key] for key in ("ap", "ap50", "ap75")] for entry in report["classes"]]
    np.testing.assert_allclose(
        ap_per_class, [[half_recall_ap, half_recall_ap, half_recall_ap], [0.5, 1, 0]], atol=1e-6
    )
    assert report["ap"] == pytest.approx((half_recall_ap + 0.5) / 2, abs=1e-6)
    assert report["ap50"] == pytest.approx((half_recall_ap + 1) / 2, abs=1e-6)
    assert (report["ap_small"], report["threshold"], report["nms"]) == (0, 0.005, 0.45)


def test_evaluate_detector_detection_limit_preserves_curves():
    model = darknet2trt.load(SHAPES_CFG, random_weights=True)
    detector = darknet2trt.Detector(model, threshold=0, nms=1)
    all_boxes = convert_to_boxes([detector(darknet2trt.read_image("a.jpg"))])
    assert np.bincount(all_boxes["class_id"]).min() > 100
    objects = all_boxes[::7][:100]
    dataset = read_dataset(Path("valid.txt"), None, model.signature)
    dataset = replace(dataset, objects=objects, is_normalized=[False])
    expected_precision = compute_curves(objects, all_boxes).precision
    assert np.nanmax(expected_precision) > 0
    np.testing.assert_array_equal(
        evaluate_detector(detector, dataset).curves.precision, expected_precision
    )


def test_eval_writes_table_json_and_plot(cli, baseline_metrics):
    output_options = "--json", "out/ap.json", "--plot", "out/curve.png"
    exit_status, stdout, stderr = cli(
        "eval", SHAPES_CFG, "--annotations", "valid.txt", *output_options
    )
    assert exit_status == 0
    assert "runs on the CPU" in stderr
    rows = [line.split() for line in stdout.splitlines()]
    assert [row[:2] for row in rows[1:4]] == [["circle", "2"], ["square", "1"], ["triangle", "3"]]
    assert rows[4][:4] == ["all", "6", f"{baseline_metrics['ap']:.3f}", "1.000"]
    assert json.loads(Path("out/ap.json").read_text()) == baseline_metrics
    with PIL.Image.open("out/curve.png") as plot:
        assert len(plot.getcolors(1 << 20)) > 100


def test_eval_summary_reports_fork_and_resize_mode(cli):
    def get_summary(*cli_options):
        _, stdout, _ = cli("eval", SHAPES_CFG, "--annotations", "valid.txt", *cli_options)
        return " ".join(stdout.split())

    summary_text = get_summary("--fork", "alexeyab", "--fit", "letterbox")
    assert summary_text.endswith("fork alexeyab (as asked) fit letterbox (as asked)")


def test_eval_advises_only_with_evidence(run_eval):
    assert "note:" not in run_eval("valid.txt").err
    stderr = run_eval("valid.txt", "--random-weights").err
    assert "--fork" not in stderr
    assert "untrained" in stderr
    Path("a.txt").write_text("0 .5 .1 .05 .05")
    assert "--save" in run_eval("valid.txt").err


@pytest.mark.parametrize("suffix", [".png", ".JPG", ".jpeg", ".svg", ".pdf"])
def test_eval_overwrites_only_generated_plot(get_eval_metrics, get_eval_error, suffix):
    plot_path = Path(f"unrelated{suffix}")
    Figure().savefig(plot_path)
    original_bytes = plot_path.read_bytes()
    assert_contains(get_eval_error("valid.txt", "--plot", plot_path), plot_path.name, "a plot")
    assert plot_path.read_bytes() == original_bytes
    plot_path.unlink()
    get_eval_metrics("valid.txt", "--plot", plot_path)
    previous_inode = plot_path.stat().st_ino
    get_eval_metrics("valid.txt", "--plot", plot_path)
    assert plot_path.stat().st_ino != previous_inode


def test_eval_overwrites_only_generated_report(cli, coco_dataset, get_eval_error, baseline_metrics):
    Path("unrelated.json").write_text(json.dumps(coco_dataset))
    assert_contains(
        get_eval_error("valid.txt", "--json", "unrelated.json"), "unrelated.json", "report"
    )
    assert json.loads(Path("unrelated.json").read_text()) == coco_dataset
    for score_threshold in (0.5, 0.25):
        output_options = "--json", "new/", "--plot", "new/"
        assert (
            cli(
                "eval",
                SHAPES_CFG,
                "--annotations",
                ".",
                "--score",
                score_threshold,
                *output_options,
            )[0]
            == 0
        )
    assert json.loads(Path("new/accuracy.json").read_text()) == baseline_metrics
    assert Path("new/precision-recall.png").is_file()


def test_eval_writes_json_to_dev_stdout(get_eval_metrics, baseline_metrics):
    assert get_eval_metrics("valid.txt", "--json", "/dev/stdout") == baseline_metrics


def test_save_plot_renders_class_names_literally(working_directory):
    class_names = "$\\nonsense{$", "_hidden", "三角"
    (working_directory / "odd.names").write_text("\n".join(class_names), "utf-8")
    darknet2trt.load(SHAPES_CFG).export_onnx("shapes.onnx")
    evaluate("shapes.onnx", "valid.txt", names="odd.names", reference=True, plot="curve.svg")
    svg_text = (working_directory / "curve.svg").read_text("utf-8")
    assert all(f"1.000  {name}" in svg_text for name in (*class_names, "all classes", "reference"))
    assert_contains(svg_text, "Score threshold", "background")


def test_eval_skips_and_reports_unreadable_images(run_eval, get_eval_error, baseline_metrics):
    Path("b.jpg").write_text("not an image")
    Path("b.txt").write_text("0 .5 .5 .1 .1")
    Path("valid.txt").write_text("b.jpg\na.jpg\nmissing.jpg\n")
    exit_status, stdout, stderr = run_eval("valid.txt")
    report = json.loads(stdout)
    assert (exit_status, report | {"skipped": []}) == (1, baseline_metrics)
    assert [Path(entry["source"]).name for entry in report["skipped"]] == ["b.jpg", "missing.jpg"]
    assert "2 of 3 images" in stderr
    assert "no label file" not in stderr
    Path("valid.txt").write_text("b.jpg\n")
    assert "b.jpg" in get_eval_error("valid.txt")


@pytest.mark.parametrize(
    ("cli_options", "expected_terms"),
    [
        (("--json", "valid.txt"), ["input", "valid.txt"]),
        (("--json", "a.txt"), ["input", "a.txt"]),
        (("--plot", "a.jpg"), ["input", "a.jpg"]),
        (("--plot", "p.png", "--json", "p.png"), ["--json", "--plot"]),
        (("--plot", "curve.doc"), ["--plot", "curve.doc", ".png"]),
        (("--score", "25"), ["--score", "25"]),
        (("--save", "a.txt"), ["--save", "a.txt"]),
        (("--reference",), ["--reference", "engine"]),
        (("--model", "other.cfg"), ["--model", "--reference"]),
        (("--threshold", "5"), ["threshold", "5"]),
    ],
)
def test_eval_rejects_invalid_options(
    get_eval_error, working_directory, cli_options, expected_terms
):
    original_contents = {path: path.read_bytes() for path in working_directory.iterdir()}
    assert_contains(get_eval_error("valid.txt", *cli_options), *expected_terms)
    assert {path: path.read_bytes() for path in working_directory.iterdir()} == original_contents


def test_eval_uses_stored_nms_but_not_stored_threshold(cli, get_eval_metrics):
    cli("export", SHAPES_CFG, "-o", "shapes.onnx", "--threshold", "0.9", "--nms", "0.7")
    report = get_eval_metrics("valid.txt", model="shapes.onnx")
    assert (report["threshold"], report["nms"]) == (0.005, 0.7)


def test_eval_applies_high_threshold_as_score(run_eval, get_eval_metrics, baseline_metrics):
    _, stdout, stderr = run_eval("valid.txt", "--threshold", "0.99999")
    report = json.loads(stdout)
    assert report == get_eval_metrics("valid.txt", "--score", "0.99999")
    assert report["ap"] == baseline_metrics["ap"]
    assert report["tp"] < baseline_metrics["tp"]
    assert "--score" in stderr
    _, stdout, stderr = run_eval("valid.txt", "--threshold", "0.1")
    assert (json.loads(stdout)["threshold"], "--score" in stderr) == (0.1, True)


@pytest.mark.parametrize("module_name", ["faster_coco_eval", "matplotlib"])
def test_eval_reports_missing_library(run_eval, monkeypatch, module_name):
    monkeypatch.setitem(sys.modules, module_name, None)
    exit_status, _, stderr = run_eval("valid.txt", "--plot", "curve.png")
    assert exit_status == 3
    assert f"pip install {module_name.replace('_', '-')}" in stderr


def test_evaluation_libraries_are_imported_lazily():
    module_names = "darknet2trt.cli, darknet2trt.workflows.evaluation.metrics.agreement"
    script = f"import sys, {module_names}; print(*sys.modules)"
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    loaded_modules = subprocess.check_output(
        [sys.executable, "-c", script], env=environment, text=True
    )
    assert not {"faster_coco_eval", "matplotlib"} & set(loaded_modules.split())


def test_print_report_shows_difference_from_reference(get_eval_metrics, baseline_metrics, capsys):
    report = get_eval_metrics("valid.txt", "--threshold", "1", "--score", "1")
    report["reference"] = baseline_metrics
    print_report(EvaluationReport(report))
    total_row = capsys.readouterr().out.splitlines()[4].split()
    formatted_ap = f"{baseline_metrics['ap']:.3f}"
    assert total_row[:8] == ["all", "6", "0.000", "0.000", "0.000", "0", "0", "6"]
    assert total_row[8:] == [formatted_ap, f"-{formatted_ap}", "1.000", "-1.000"]


def test_eval_compares_onnx_file_without_names_with_reference(
    cli, get_eval_metrics, baseline_metrics
):
    for suffix in (".cfg", ".weights"):
        shutil.copy(SHAPES_CFG.with_suffix(suffix), ".")
    assert cli("export", "shapes.cfg", "shapes.weights", "-o", "shapes.onnx")[0] == 0
    Path("obj.names").write_text("circle\nsquare\ntriangle\n")
    Path("obj.data").write_text("valid=valid.txt\nnames=obj.names")
    report = get_eval_metrics("obj.data", "--reference", model="shapes.onnx")
    assert report["classes"] == report["reference"]["classes"] == baseline_metrics["classes"]
    assert get_eval_metrics("obj.data", "shapes.weights", model="shapes.cfg") == baseline_metrics


@pytest.mark.gpu
def test_eval_compares_engine_with_reference(get_eval_metrics, baseline_metrics):
    darknet2trt.load(SHAPES_CFG).build("shapes.engine", precision="fp32")
    report = get_eval_metrics(
        "valid.txt", "--reference", "--plot", "curve.png", model="shapes.engine"
    )
    assert report["reference"].items() <= baseline_metrics.items()
    assert report["classes"] == baseline_metrics["classes"]
