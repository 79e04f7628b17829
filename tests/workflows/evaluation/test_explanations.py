"""The confusion matrix, the worst images and the comparison of variants."""

import json
import shutil
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import darknet2trt
from darknet2trt.workflows.evaluation.metrics.matching import (
    MATCH_RESULT,
    compute_f1_curve,
    count_matches,
)
from darknet2trt.workflows.evaluation.outputs import output_paths
from darknet2trt.workflows.evaluation.workflow import evaluate
from tests.model_fixtures import SHAPES_CFG, save_weights
from tests.workflows.evaluation.error_assertions import assert_contains


@pytest.fixture
def flawed_dataset():
    """a.jpg has correct labels, b.jpg has one wrong class, and c.jpg has three more errors."""
    lines = Path("a.txt").read_text().splitlines()
    lines[1] = f"0{lines[1][1:]}"  # the square is labeled as a circle
    Path("b.txt").write_text("\n".join(lines))
    Path("c.txt").write_text("\n".join([*lines[1:-1], "1 .3 .2 .1 .1"]))
    for name in ("b.jpg", "c.jpg"):
        shutil.copy("a.jpg", name)


def test_confusion_matrix_counts_each_kind_of_error(flawed_dataset):
    assert evaluate(SHAPES_CFG, ".").confusion_matrix == {
        "class_ids": [0, 1, 2, -1],
        "names": ["circle", "square", "triangle", "background"],
        "counts": [[6, 2, 0, 0], [0, 1, 0, 1], [0, 0, 7, 0], [0, 0, 2, 0]],
    }


def test_confusion_matrix_sums_to_class_counts(flawed_dataset):
    report = evaluate(SHAPES_CFG, ".", threshold=0, score=0, nms=0.9)
    counts = np.array(report.confusion_matrix["counts"])
    assert report.fp > 100
    for index, entry in enumerate(report.classes):
        actual = counts[index, index], counts[index].sum(), counts[:, index].sum()
        assert actual == (entry["tp"], entry["objects"], entry["tp"] + entry["fp"])


@pytest.mark.parametrize(
    ("columns", "expected_line"),
    [(80, "circle 6 2 0 0"), (40, "0 circle 6 2 0 0"), (20, "circle square 2")],
)
def test_eval_fits_confusion_matrix_to_terminal(
    cli, flawed_dataset, monkeypatch, columns, expected_line
):
    monkeypatch.setenv("COLUMNS", str(columns))
    stdout = cli("eval", SHAPES_CFG, "--annotations", ".").out
    assert expected_line.split() in [line.split() for line in stdout.splitlines()]


def test_compute_f1_curve_matches_counts():
    results = np.zeros(4, MATCH_RESULT)
    results["score"], results["is_tp"] = [0.3, 0.9, 0.5, 0.5], [1, 1, 0, 1]
    thresholds = np.array([0, 0.3, 0.5, 0.7, 1])
    expected = [count_matches(results, 5, threshold).f1 for threshold in thresholds]
    assert compute_f1_curve(results, 5, thresholds).tolist() == expected


def test_save_worst_images_ranks_draws_and_replaces(flawed_dataset):
    report = evaluate(SHAPES_CFG, ".", save="errors")
    assert sorted(path.name for path in Path("errors").iterdir()) == ["01_c.jpg", "02_b.jpg"]
    pixels = np.asarray(PIL.Image.open("errors/01_c.jpg"), int)[-600:]  # scaled to 800x600
    edge_colors = {
        (0.517, 0.536 + 0.339 / 2): (60, 220, 130),  # a true positive
        (0.339, 0.831 + 0.155 / 2): (255, 80, 110),  # a false positive
        (0.255, 0.25): (255, 220, 0),  # a missed object
    }
    for (x, y), color in edge_colors.items():
        edge_pixels = pixels[round(y * 600) - 3 :, round(x * 800)][:7]
        assert abs(edge_pixels - color).max(axis=1).min() < 30

    Path("c.txt").write_text(Path("a.txt").read_text())
    Path("errors/01_b.jpg").write_text("the user's file")
    assert evaluate(SHAPES_CFG, ".", save="errors").images == report.images
    assert sorted(path.name for path in Path("errors").iterdir()) == ["01_b-2.jpg", "01_b.jpg"]
    assert Path("errors/01_b.jpg").read_text() == "the user's file"


def test_eval_compare_preprocessing_prints_flags_of_best_variant(cli, get_eval_metrics):
    # The new header fits several forks, and the two resize modes differ on a tall image.
    model_path = Path(shutil.copy(SHAPES_CFG, "."))
    save_weights(model_path, darknet2trt.load(SHAPES_CFG), version=(0, 1, 0))
    canvas = PIL.Image.new("RGB", (640, 1920), "gray")
    canvas.paste(PIL.Image.open("a.jpg"))
    canvas.save("a.jpg")
    np.savetxt("a.txt", np.loadtxt("a.txt") / [1, 1, 4, 1, 4])
    report = get_eval_metrics("valid.txt", "--compare-preprocessing", model=model_path)
    ranking = report.pop("ranking")
    assert {row["fit"] for row in ranking} == {"stretch", "letterbox"}
    assert len({row["fork"] for row in ranking}) > 1
    assert ranking[0]["ap50"] == max(row["ap50"] for row in ranking) > ranking[-1]["ap50"]
    for row in (ranking[-1], ranking[0]):
        row_report = get_eval_metrics("valid.txt", *row["flags"].split(), model=model_path)
        assert row_report["ap"] == row["ap"]
    assert row_report == report
    stdout = cli("eval", model_path, "--annotations", ".", "--compare-preprocessing").out
    assert stdout.endswith(f"{ranking[0]['flags']}\n")
    fixed_report = evaluate(model_path, ".", compare_preprocessing=True, fit="stretch")
    assert {row["fit"] for row in fixed_report.ranking} == {"stretch"}


def test_rank_candidates_skips_equivalent_variants(run_eval):
    # On a square image, both resize modes give the same input. Both Darknets compute the same.
    model_path = Path(shutil.copy(SHAPES_CFG, "."))
    save_weights(model_path, darknet2trt.load(SHAPES_CFG), version=(0, 1, 0))
    PIL.Image.open("a.jpg").resize((480, 480)).save("a.jpg")
    _, stdout, stderr = run_eval("valid.txt", "--compare-preprocessing", model=model_path)
    ranking = json.loads(stdout)["ranking"]
    assert (stderr.count("Evaluating"), stderr.count("Skipping"), len(ranking)) == (1, 3, 4)
    for row in ranking:
        assert evaluate(model_path, ".", fork=row["fork"], fit=row["fit"]).ap == row["ap"]


def test_eval_agnostic_nms_suppresses_boxes_of_other_classes(get_eval_metrics):
    default_report, agnostic_report = (
        get_eval_metrics("valid.txt", "--size", "96x96", "--fit", "stretch", *flags)
        for flags in ([], ["--agnostic-nms"])
    )
    assert (default_report["agnostic_nms"], agnostic_report["agnostic_nms"]) == (False, True)
    assert agnostic_report["fp"] < default_report["fp"]


@pytest.mark.parametrize("flags", [[], ["--weights"]])
def test_eval_ranks_weights_files_and_skips_invalid_ones(cli, baseline_metrics, flags):
    save_weights(Path("1.cfg"), darknet2trt.load(SHAPES_CFG, random_weights=True))
    shutil.copy(SHAPES_CFG.with_suffix(".weights"), "2.weights")
    Path("0.weights").write_bytes(Path("2.weights").read_bytes()[:999])
    arguments = *flags, "0.weights", "1.weights", "2.weights"
    exit_status, stdout, stderr = cli(
        "eval", SHAPES_CFG, *arguments, "--annotations", ".", "--json", "report.json"
    )
    report = json.loads(Path("report.json").read_text())
    assert [row["weights"] for row in report.pop("ranking")] == ["2.weights", "1.weights"]
    assert report | {"skipped": []} == baseline_metrics
    assert (exit_status, stdout.split()[-1]) == (1, "2.weights")
    assert "skipped: 0.weights" in stderr


def test_evaluate_returns_metrics_of_command(baseline_metrics):
    report = evaluate(darknet2trt.load(SHAPES_CFG), Path("valid.txt"))
    assert report.metrics == baseline_metrics
    assert (report.ap50, report.errors, hasattr(report, "top1")) == (1, [], False)


@pytest.mark.parametrize(
    ("options", "expected_terms"),
    [
        ({"compare_preprocessing": True}, ["compare_preprocessing", "shapes.cfg"]),
        ({"fit": "stretch"}, ["fit"]),
        ({"weights": []}, ["weights"]),
        ({"weights": ["1", "2"], "reference": True}, ["reference", "2"]),
    ],
)
def test_evaluate_rejects_options_for_converted_model(options, expected_terms):
    darknet2trt.load(SHAPES_CFG).export_onnx("shapes.onnx")
    with pytest.raises(darknet2trt.InputError) as error_info:
        evaluate("shapes.onnx", "valid.txt", **options)
    assert_contains(str(error_info.value), *expected_terms)


def test_eval_prints_report_if_output_cannot_be_written(run_eval, baseline_metrics, monkeypatch):
    def save_plot_to_full_disk(*_):
        raise darknet2trt.MachineError("the disk is full", "free some space")

    monkeypatch.setattr(output_paths, "save_plot", save_plot_to_full_disk)
    exit_status, stdout, _ = run_eval("valid.txt", "--plot", "curve.png")
    assert (exit_status, json.loads(stdout)) == (3, baseline_metrics)
