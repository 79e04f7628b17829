"""The layouts that labeling tools export, each with the labels' classes in reverse order."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import darknet2trt
from tests.model_fixtures import SHAPES_CFG, SHAPES_IMAGE, save_weights
from tests.workflows.evaluation.error_assertions import assert_contains

NAMES = "triangle\nsquare\ncircle\n"
YAML_NAMES = "\nnames: [triangle, square, circle]\n"
NOTES = json.dumps(
    {"categories": [{"id": i, "name": NAMES.split()[int(i)]} for i in ("2", 0, 1)], "info": {}}
)
LABEL_ROWS = np.loadtxt(SHAPES_IMAGE.with_suffix(".txt")).tolist()
LABELS = "".join(f"{2 - int(row[0])} {' '.join(map(str, row[1:]))}\n" for row in LABEL_ROWS)


def create_voc_text(extra_objects="", scale=1):
    width, height = 640 * scale, 480 * scale
    objects = "".join(
        f"<object><name>{NAMES.split()[2 - int(class_id)]}</name><difficult>0</difficult><bndbox>"
        f"<xmin>{(x - w / 2) * width}</xmin><ymin>{(y - h / 2) * height}</ymin>"
        f"<xmax>{(x + w / 2) * width}</xmax><ymax>{(y + h / 2) * height}</ymax></bndbox></object>"
        for class_id, x, y, w, h in LABEL_ROWS
    )
    size = f"<size><width>{width}</width><height>{height}</height></size>"
    return f"<annotation>{size}{objects}{extra_objects}</annotation>"


def write_files(text_by_path):
    """Write files under `set`. The value None stands for the shapes image."""
    for relative_path, text in text_by_path.items():
        path = Path("set", relative_path)
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(SHAPES_IMAGE, path) if text is None else path.write_text(text, "utf-8")


def create_sample(image_directory, label_directory=None):
    return {f"{image_directory}/a.jpg": None, f"{label_directory or image_directory}/a.txt": LABELS}


CVAT = create_sample("obj_train_data/day") | {
    "obj.names": NAMES,
    "obj.data": 'train = "data/train.txt"\nnames = data/obj.names\n',
    "train.txt": "data/obj_train_data/day/a.jpg\n",
}
CVAT_ULTRALYTICS = create_sample("images/train", "labels/train") | {
    "data.yaml": "path: .\ntrain: train.txt\nnames:\n  0: triangle\n  1: square\n  2: circle\n",
    "train.txt": "data/images/train/a.jpg\n",
}
DARKMARK = create_sample("set_01") | create_sample("darkmark_image_cache/resize")
DARKMARK |= {
    "chart.png": None,
    "toys.names": NAMES,
    "toys.data": "valid = /home/me/toys/toys_valid.txt\nnames = /home/me/toys/toys.names\n",
    "toys_valid.txt": "/home/me/toys/darkmark_image_cache/resize/a.jpg\n",
}
ROBOFLOW = create_sample("valid/images", "valid/labels") | {
    "train/images/b.jpg": None,
    "train/labels/b.txt": "",
    "data.yaml": f"train: ../train/images\nval: ../valid/images{YAML_NAMES}",
}
ULTRALYTICS = create_sample("images/val", "labels/val") | {
    "toys.yaml": f"path: ../datasets/toys\nval: [images/val]\ntest:{YAML_NAMES}"
}
LABEL_STUDIO = create_sample("images", "labels") | {"classes.txt": NAMES, "notes.json": NOTES}
DARKNET_DATA = create_sample("data/obj") | {
    "data/toys.names": NAMES,
    "data/voc.names": "square\nbird\n",
    "data/valid.txt": "data/obj/a.jpg\n",
}
VOC = {
    "JPEGImages/a.jpg": None,
    "Annotations/a.xml": create_voc_text(),
    "SegmentationClass/a.png": None,
    "ImageSets/Main/val.txt": "a\n",
}
CVAT_PROJECT = create_sample("obj_Validation_data") | {
    "obj_Train_data/b.jpg": None,
    "obj_Train_data/b.txt": "",
    "obj.names": NAMES,
    "obj.data": "train = data/Train.txt\nValidation = data/Validation.txt\n",
    "Validation.txt": "data/obj_Validation_data/a.jpg\n",
}
SPLIT_BY_LIST = create_sample("obj") | {
    "obj/b.jpg": None,
    "obj/b.txt": "",
    "obj.names": NAMES,
    "obj.data": "train=data/train.txt\nvalid=data/test.txt\n",
    "test.txt": "data/obj/a.jpg\n",
}
EXPORTS = {
    "cvat-project": (CVAT_PROJECT, ". obj.data"),
    "split-by-list": (SPLIT_BY_LIST, ". obj.data"),
    "voc-splits": (VOC | {"JPEGImages/b.jpg": None}, "."),
    "fiftyone-voc": ({"data/a.jpg": None, "labels/a.xml": create_voc_text()}, ". data labels"),
    "cvat": (CVAT, ". obj.data train.txt obj_train_data obj_train_data/day"),
    "cvat-ultralytics": (CVAT_ULTRALYTICS, ". data.yaml train.txt"),
    "darkmark": (DARKMARK, ". set_01 toys.data toys_valid.txt"),
    "roboflow": (ROBOFLOW, ". data.yaml valid"),
    "ultralytics": (ULTRALYTICS, ". toys.yaml images/val labels/val"),
    "label-studio": (LABEL_STUDIO, ". images"),
    "darknet": (DARKNET_DATA, "data/valid.txt data/obj"),
    "voc": (VOC, ". Annotations JPEGImages ImageSets/Main/val.txt"),
    "labelimg-voc": ({"a.jpg": None, "a.xml": create_voc_text()}, "."),
}


@pytest.mark.parametrize(("files", "entry_points"), EXPORTS.values(), ids=EXPORTS)
def test_eval_reads_export_from_each_entry_point(
    get_eval_metrics, baseline_metrics, files, entry_points
):
    write_files(files)
    for entry_point in entry_points.split():
        assert get_eval_metrics(Path("set", entry_point)) == baseline_metrics, entry_point


@pytest.mark.parametrize(
    ("coco_path", "image_directory"),
    [
        ("_annotations.coco.json", "."),
        ("labels.json", "data"),
        ("annotations/instances_default.json", "images/default"),
    ],
)
def test_eval_reads_coco_file_of_directory(
    get_eval_metrics, baseline_metrics, coco_dataset, coco_path, image_directory
):
    Path("a.jpg").unlink()
    write_files({coco_path: json.dumps(coco_dataset), f"{image_directory}/a.jpg": None})
    assert get_eval_metrics("set") == baseline_metrics


@pytest.mark.parametrize(
    ("extra_files", "expected_count"),
    [({"test.txt": "moved.jpg"}, 2), (create_sample("."), 3), ({"obj.data": "train=test.txt"}, 2)],
    ids=["stale-list", "images-in-root", "no-validation-split"],
)
def test_eval_reads_whole_directory_without_usable_split(
    get_eval_metrics, extra_files, expected_count
):
    write_files(SPLIT_BY_LIST | extra_files)
    assert get_eval_metrics("set")["images"] == expected_count


def test_eval_prints_names_file_and_fallback_split(run_eval):
    write_files(CVAT)
    assert_contains(run_eval("set/obj.data").err, "set/obj.names", "`train=`")


@pytest.mark.parametrize("names_path", ["obj.names", "labels/classes.txt", "classes.txt"])
def test_find_dataset_names_rejects_files_that_disagree(get_eval_error, names_path):
    write_files(LABEL_STUDIO | {names_path: "triangle\ncircle\nsquare\n"})
    assert_contains(get_eval_error("set"), f"set/{names_path}", "class id 1")


def test_find_dataset_names_accepts_prefix_and_ignores_model_file(
    get_eval_metrics, baseline_metrics
):
    model_names = SHAPES_CFG.with_suffix(".names").read_text()
    write_files(LABEL_STUDIO | {"labels/classes.txt": "triangle\n", "obj.names": model_names})
    assert get_eval_metrics("set", "--names", "set/obj.names") == baseline_metrics


def test_check_class_order_stops_only_without_names_file(get_eval_error, run_eval):
    write_files(create_sample("."))
    assert_contains(get_eval_error("set"), "`0 -> triangle`, `2 -> circle`", "set/classes.txt")
    write_files({"classes.txt": "circle\nsquare\ntriangle\n"})
    exit_status, stdout, stderr = run_eval("set")
    assert (exit_status, json.loads(stdout)["tp"]) == (0, 1)
    assert "`circle -> triangle`, `triangle -> circle`" in stderr


def test_check_class_order_stops_for_model_without_names(get_eval_error):
    write_files(LABEL_STUDIO)
    for suffix in (".cfg", ".weights"):
        shutil.copy(SHAPES_CFG.with_suffix(suffix), ".")
    assert_contains(get_eval_error("set", model="shapes.cfg"), "`circle -> triangle`", "--names")


def test_check_class_order_uses_weights_that_locate_objects(get_eval_error):
    # With every class wrong, the untrained weights have the higher mAP.
    write_files({"a.jpg": None})
    np.savetxt("set/a.txt", [[(row[0] + 1) % 3, *row[1:]] for row in LABEL_ROWS])
    save_weights(Path("untrained.cfg"), darknet2trt.load(SHAPES_CFG, random_weights=True))
    weights_paths = "untrained.weights", SHAPES_CFG.with_suffix(".weights")
    assert "`1 -> circle`" in get_eval_error("set", *weights_paths)


@pytest.mark.parametrize(
    ("yaml_text", "expected_term"),
    [
        ("val: [", "YAML"),
        ("- a", "`val:`"),
        ("val: {a: b}", "`val:`"),
        ("val: ../valid/images", "../valid/images"),
    ],
)
def test_index_data_yaml_rejects_invalid_file(get_eval_error, yaml_text, expected_term):
    write_files(create_sample("images", "labels") | {"data.yaml": yaml_text})
    assert_contains(get_eval_error("set/data.yaml"), "data.yaml", expected_term)


def test_index_data_yaml_ignores_declared_keypoints(get_eval_metrics, baseline_metrics):
    files = {"a.jpg": None, "a.txt": LABELS.replace("\n", " .1 .1 .9 .9\n")}
    write_files(files | {"data.yaml": f"val: .\nkpt_shape: [2, 2]{YAML_NAMES}"})
    assert get_eval_metrics("set/data.yaml") == baseline_metrics


@pytest.mark.parametrize(("difficult", "expected_fn"), [(0, 1), (1, 0)])
def test_read_voc_file_scales_boxes_and_ignores_difficult_objects(
    get_eval_metrics, difficult, expected_fn
):
    missed_object = (
        f"<object><name>circle</name><difficult>{difficult}</difficult><bndbox><xmin>1</xmin>"
        "<ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox></object>"
    )
    write_files({"b.jpg": None, "c.jpg": None, "c.txt": Path("a.txt").read_text()})
    Path("set/b.xml").write_text(create_voc_text(missed_object, scale=2), "utf-16")
    report = get_eval_metrics("set")
    assert (report["tp"], report["fp"], report["fn"]) == (12, 0, expected_fn)


@pytest.mark.parametrize(
    ("xml_text", "expected_term"),
    [
        ("<annotation>", "XML"),
        ("<annotations/>", "<annotations>"),
        ("<annotation><object><name>circle</name></object></annotation>", "<xmin>"),
        (create_voc_text().replace("<xmax>", "<xmax>-"), "xmax"),
    ],
    ids=["syntax", "root", "missing-box", "negative-width"],
)
def test_read_voc_file_rejects_invalid_file(get_eval_error, xml_text, expected_term):
    write_files({"a.jpg": None, "a.xml": xml_text})
    assert_contains(get_eval_error("set"), "set/a.xml", expected_term)
