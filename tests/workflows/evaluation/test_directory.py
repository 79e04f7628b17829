import json
import shutil
from pathlib import Path

import pytest

from tests.model_fixtures import SHAPES_CFG
from tests.workflows.evaluation.error_assertions import assert_contains


def copy_dataset(image_directory, label_directory):
    for file_name, directory in (("a.jpg", image_directory), ("a.txt", label_directory)):
        Path(directory).mkdir(parents=True, exist_ok=True)
        shutil.copy(file_name, directory)


@pytest.mark.parametrize(
    ("image_directory", "label_directory", "names_path", "arguments"),
    [
        ("set", "set", "set/classes.txt", ["set"]),
        ("set", "set", "set/_darknet.labels", ["set"]),
        ("set/images", "set/labels", "set/classes.txt", ["set"]),
        ("set/Images", "set/Labels", "set/Labels/classes.txt", ["set"]),
        ("set/images", "set/labels", "set/classes.txt", ["set/images"]),
        ("set/images", "set/labels", "set/obj.names", ["set/labels"]),
        ("images/val", "labels/val", "labels/val/classes.txt", ["images/val"]),
        ("photos", "boxes", "boxes/classes.txt", ["boxes", "--images", "photos"]),
    ],
)
def test_index_directory_supports_layouts_and_class_order(
    get_eval_metrics, baseline_metrics, image_directory, label_directory, names_path, arguments
):
    label_lines = Path("a.txt").read_text().splitlines()
    Path("a.txt").write_text("\n".join(f"{2 - int(line[0])}{line[1:]}" for line in label_lines))
    copy_dataset(image_directory, label_directory)
    Path(image_directory, "._a.jpg").write_text("AppleDouble metadata")
    Path(names_path).write_text("triangle\nsquare\ncircle\n")
    assert get_eval_metrics(*arguments) == baseline_metrics


def test_index_directory_supports_roboflow_layout(get_eval_metrics, baseline_metrics):
    copy_dataset("set/valid/images", "set/valid/labels")
    Path("set/data.yaml").write_text("nc: 3\nnames: ['square', 'circle', 'triangle']\n")
    assert [entry["objects"] for entry in get_eval_metrics("set/valid")["classes"]] == [1, 2, 3]
    assert [entry["objects"] for entry in baseline_metrics["classes"]] == [2, 1, 3]


@pytest.mark.parametrize(
    "names_text", ["label\ncircle\nsquare\ntriangle", "circle\n\nsquare\ntriangle"]
)
def test_index_directory_rejects_extra_line_in_names_file(get_eval_error, run_eval, names_text):
    Path("classes.txt").write_text(names_text)
    assert_contains(get_eval_error("."), "classes.txt", "4 names", "expected 3", "--skip-unknown")
    assert run_eval(".", "--skip-unknown")[0] == 0


def test_index_directory_provides_names_for_model_without_names(get_eval_metrics, baseline_metrics):
    for suffix in (".cfg", ".weights"):
        shutil.copy(SHAPES_CFG.with_suffix(suffix), ".")
    Path("classes.txt").write_text("circle\nsquare\ntriangle\n")
    assert get_eval_metrics(".", model="shapes.cfg") == baseline_metrics


def test_index_directory_ignores_generated_plot(get_eval_metrics, baseline_metrics):
    assert [get_eval_metrics(".", "--plot", "curve.png") for _ in range(2)] == [
        baseline_metrics,
        baseline_metrics,
    ]


def test_eval_reports_image_in_unsupported_format(run_eval):
    Path("b.jxl").write_text("not an image")
    exit_status, stdout, _ = run_eval(".")
    assert (exit_status, len(json.loads(stdout)["skipped"])) == (1, 1)


def test_index_directory_rejects_multiple_datasets(get_eval_error):
    for split in ("train", "val"):
        copy_dataset(f"set/images/{split}", f"set/labels/{split}")
    Path("set/backup").mkdir()
    assert " set/images/train, set/images/val\n" in get_eval_error("set")


def test_index_directory_includes_subdirectories_and_images_without_suffix(run_eval):
    copy_dataset("set/images/night", "set/labels/night")
    for image_name, label_name in {"b": "b", "c.jpg_large": "c", "d_1.2": "d_1.2"}.items():
        shutil.copy("a.jpg", f"set/images/{image_name}")
        shutil.copy("a.txt", f"set/labels/{label_name}.txt")
    for unlabeled_directory in ("set/images/background", "set/charts"):
        Path(unlabeled_directory).mkdir()
        shutil.copy("a.jpg", unlabeled_directory)
    Path("set/clip.mp4").touch()
    for arguments in (["set/labels"], ["set/labels", "--images", "set/images"], ["set"]):
        exit_status, stdout, stderr = run_eval(*arguments)
        report = json.loads(stdout)
        assert (exit_status, report["images"], report["tp"], report["fp"]) == (0, 5, 24, 6)
    assert_contains(stderr, "set/charts/a.jpg", "set/clip.mp4", "set/images/background/a.jpg")


def test_eval_counts_label_files_without_image(run_eval, working_directory):
    for name in "b.txt", "c.txt":
        (working_directory / name).write_bytes((working_directory / "a.txt").read_bytes())
    status, _, stderr = run_eval(".")
    assert (status, "without an image: 2, such as b.txt" in stderr) == (0, True)
