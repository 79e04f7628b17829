import json
import shutil
from pathlib import Path

import pytest

import darknet2trt
from darknet2trt.workflows.evaluation.datasets.annotations import read_dataset
from tests.model_fixtures import SHAPES_CFG
from tests.workflows.evaluation.error_assertions import assert_contains


def move_file(source_path, target_path):
    Path(target_path).parent.mkdir(parents=True, exist_ok=True)
    shutil.move(source_path, target_path)


@pytest.mark.parametrize(
    ("image_path", "label_path", "list_path", "list_entry", "cli_options"),
    [
        ("set/a.jpg", "set/a.txt", "set/list.txt", "./a.jpg", ()),
        ("data/obj/a.jpg", "data/obj/a.txt", "x/y/list.txt", "data/obj/a.jpg", ()),
        ("data/obj/a.jpg", "data/obj/a.txt", "data/list.txt", "data\\obj\\a.jpg", ()),
        ("images/val/a.1.JPG", "labels/val/a.1.txt", "list.txt", "images/val/a.1.JPG", ()),
        ("voc/JPEGImages/a.jpg", "voc/labels/a.txt", "list.txt", "voc/JPEGImages/a.jpg", ()),
        ("images/images/é.jpg", "images/labels/é.txt", "list", "images/images/é.jpg", ()),
        ("set/a.jpg", "set/a.TXT", "list.txt", "set/a.jpg", ()),
        ("Images/val/a.jpg", "Labels/val/a.txt", "list.txt", "Images/val/a.jpg", ()),
        ("set/\u00e9.jpg", "set/e\u0301.txt", "list.txt", "set/e\u0301.jpg", ()),
        ("new/a b.jpg", "new/a b.txt", "list.txt", "/content/obj/a b.jpg", ("--images", "new")),
    ],
)
def test_read_darknet_supports_directory_layouts(
    get_eval_metrics, baseline_metrics, image_path, label_path, list_path, list_entry, cli_options
):
    move_file("a.jpg", image_path)
    move_file("a.txt", label_path)
    move_file("valid.txt", list_path)
    Path(list_path).write_text(list_entry, "utf-8")
    assert get_eval_metrics(list_path, *cli_options) == baseline_metrics


def test_read_darknet_accepts_bom_crlf_and_extra_whitespace(get_eval_metrics, baseline_metrics):
    for path in map(Path, ("valid.txt", "a.txt")):
        text = path.read_text().replace(" ", " \t").replace("\n", " \n\n")
        path.write_text(text, "utf-8-sig", newline="\r\n")
    assert get_eval_metrics("valid.txt") == baseline_metrics


def test_data_file_provides_image_list_and_class_order(
    get_eval_metrics, get_eval_error, baseline_metrics
):
    label_lines = Path("a.txt").read_text().splitlines()
    Path("a.txt").write_text("\n".join(f"{2 - int(line[0])}{line[1:]}" for line in label_lines))
    Path("obj.names").write_text("triangle\nsquare\ncircle\n")
    Path("obj.data").write_text("classes = 3\n#valid=old.txt\nvalid  = valid.txt\nnames=obj.names")
    assert get_eval_metrics("obj.data") == baseline_metrics
    Path("obj.data").write_text("names=obj.names")
    assert "`valid=`" in get_eval_error("obj.data")
    Path("obj.data").write_text("valid=missing.txt")
    assert "missing.txt" in get_eval_error("obj.data")


def test_data_file_provides_names_for_model_without_names(
    run_eval, get_eval_error, baseline_metrics
):
    for suffix in (".cfg", ".weights"):
        shutil.copy(SHAPES_CFG.with_suffix(suffix), ".")
    Path("obj.names").write_text("circle\nsquare\ntriangle\n")
    Path("obj.data").write_text("valid=valid.txt\nnames=obj.names")
    exit_status, stdout, stderr = run_eval("obj.data", model="shapes.cfg")
    assert (exit_status, json.loads(stdout)) == (0, baseline_metrics)
    assert "note:" not in stderr
    Path("obj.names").write_text("circle\nsquare\n")
    assert_contains(get_eval_error("obj.data", model="shapes.cfg"), "obj.names", " 2", " 3")


@pytest.mark.parametrize("label_file_name", ["b.jpg.txt", "B.txt", "B.xml"])
def test_read_darknet_rejects_misnamed_label_file(get_eval_error, label_file_name):
    shutil.copy("a.jpg", "b.jpg")
    Path(label_file_name).write_text("<annotation><object/></annotation>")
    Path("valid.txt").write_text("a.jpg\nb.jpg\n")
    assert label_file_name in get_eval_error("valid.txt")


@pytest.mark.parametrize(
    "label_line",
    ["0 1 .25 .5 1", "0 .75 .5 1 -.1 1.25 .75", "0 1 .25 .5 1 .8 .1 2 0 0 0"],
    ids=["box", "polygon", "keypoints"],
)
def test_read_labels_returns_bounding_box_clipped_to_image(label_line):
    Path("a.txt").write_text(label_line)
    dataset = read_dataset(Path("valid.txt"), None, darknet2trt.load(SHAPES_CFG).signature)
    assert dataset.objects["xywh"].tolist() == [[0.75, 0, 0.25, 0.75]]


@pytest.mark.parametrize("has_label_file", [True, False])
def test_eval_counts_detections_in_background_image_as_false_positives(run_eval, has_label_file):
    shutil.copy("a.jpg", "b.jpg")
    if has_label_file:
        Path("b.txt").touch()
    Path("valid.txt").write_text("b.jpg\na.jpg\n")
    exit_status, stdout, stderr = run_eval("valid.txt")
    # Each true positive ties with a false positive that is ranked before it.
    assert (exit_status, json.loads(stdout)["ap50"]) == (0, 0.5)
    assert ("1 of 2 images" in stderr) != has_label_file


def test_read_darknet_rejects_missing_or_conflicting_label_files(
    get_eval_error, get_eval_metrics, baseline_metrics
):
    move_file("a.jpg", "images/a.jpg")
    assert_contains(get_eval_error("valid.txt"), "valid.txt", "images/a.txt")
    move_file("a.txt", "labels/a.txt")
    shutil.copy("labels/a.txt", "images")
    assert get_eval_metrics("valid.txt") == baseline_metrics
    Path("images/a.txt").write_text("")
    assert_contains(get_eval_error("valid.txt"), "images/a.txt", "labels/a.txt")


@pytest.mark.parametrize(
    ("label_line", "expected_terms"),
    [
        ("3 .5 .5 .1 .1", ["class id", "[0, 2]", "got 3"]),
        ("-1 .5 .5 .1 .1", ["class id", "[0, 2]", "got -1"]),
        ("circle .5 .5 .1 .1", ["5 numbers"]),
        ("0 0,5 0,5 0,1 0,1", ["5 numbers"]),
        ("0 .5 .5 .1 .1 .9", ["sixth column"]),
        ("0 .5 .5 .1", ["5 numbers", "got 4"]),
        ("0 .1 .1 .2 .1 .2 .2 7", ["got 8"]),
        ("0 10 10 20 10 20 20", ["box", "[0, 1]"]),
        ("0 120 80 30 30", ["box", "[0, 1]"]),
        ("0 .5 .5 nan .1", ["box", "[0, 1]"]),
        ("0 .5 .5 -.1 .1", ["width is negative"]),
    ],
)
def test_read_labels_rejects_invalid_line(get_eval_error, label_line, expected_terms):
    Path("a.txt").write_text(f"0 .5 .5 .1 .1\n\n{label_line}\n")
    assert_contains(get_eval_error("valid.txt"), "a.txt:3: ", *expected_terms)


def test_read_darknet_rejects_invalid_image_list(get_eval_error):
    first_line = Path("a.txt").read_text().splitlines()[0]
    assert_contains(get_eval_error("a.txt"), "a.txt", first_line)
    assert "--images" not in get_eval_error("a.txt")
    assert_contains(get_eval_error("a.jpg"), "a.jpg", "UTF-8")
    assert "missing.txt" in get_eval_error("missing.txt")
    Path("valid.txt").write_text("\n")
    assert_contains(get_eval_error("valid.txt"), "valid.txt", "no image")
