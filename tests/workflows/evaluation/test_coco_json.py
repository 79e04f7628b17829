import json
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import PIL.Image
import pytest

import darknet2trt
from darknet2trt.workflows.evaluation.datasets.annotations import read_dataset
from tests.model_fixtures import CONFIGS, SHAPES_CFG, SHAPES_IMAGE
from tests.workflows.evaluation.error_assertions import assert_contains

UNUSED_COCO_IDS = 12, 26, 29, 30, 45, 66, 68, 69, 71, 83
COCO_SPELLINGS = {
    3: "motorcycle",
    4: "airplane",
    57: "couch",
    58: "potted plant",
    60: "dining table",
    62: "tv",
}


def test_read_coco_matches_categories_by_name(coco_dataset, get_eval_metrics, baseline_metrics):
    assert get_eval_metrics(coco_dataset) == baseline_metrics


def test_read_coco_accepts_labeling_tool_variations(
    coco_dataset, get_eval_metrics, baseline_metrics, working_directory
):
    coco_dataset["categories"].insert(0, {"id": 0, "name": "shapes", "supercategory": "none"})
    coco_dataset["categories"].append({"id": 1, "name": "circle"})
    coco_dataset["categories"][1]["name"] = " Triangle"
    coco_dataset["images"] = [{"id": "left-001", "file_name": "photos\\a.jpg"}]
    (working_directory / "photos").mkdir()
    shutil.move("a.jpg", "photos")
    for annotation in coco_dataset["annotations"]:
        annotation.update(id=0, image_id="left-001", category_id=str(annotation["category_id"]))
        del annotation["area"], annotation["iscrowd"]
    (working_directory / "saved.JSON").write_text(
        json.dumps(coco_dataset, indent=1), "utf-8-sig", newline="\r\n"
    )
    assert get_eval_metrics("saved.JSON") == baseline_metrics


@pytest.mark.parametrize("has_names", [True, False])
def test_read_coco_maps_official_categories(coco_dataset, working_directory, has_names):
    class_names = (CONFIGS / "yolov3.names").read_text().splitlines()
    darknet_spellings = dict(zip(COCO_SPELLINGS, ["motorbike", "aeroplane", "sofa"], strict=False))
    darknet_spellings |= {58: "pottedplant", 60: "diningtable", 62: "tvmonitor"}
    category_ids = [
        category_id for category_id in range(1, 91) if category_id not in UNUSED_COCO_IDS
    ]
    coco_dataset["categories"] = [
        {"id": category_id, "name": COCO_SPELLINGS.get(index, class_names[index])}
        for index, category_id in enumerate(category_ids)
    ]
    coco_dataset["annotations"] = [
        coco_dataset["annotations"][0] | {"category_id": category_id}
        for category_id in category_ids
    ]
    (working_directory / "coco.json").write_text(json.dumps(coco_dataset))
    model_class_names = tuple(
        darknet_spellings.get(index, name) for index, name in enumerate(class_names)
    )
    signature = replace(
        darknet2trt.load(SHAPES_CFG).signature,
        classes=80,
        names=model_class_names if has_names else (),
    )
    assert read_dataset(Path("coco.json"), None, signature).objects["class_id"].tolist() == [
        *range(80)
    ]


def test_eval_rejects_possibly_misspelled_category(
    coco_dataset, get_eval_error, get_eval_metrics, working_directory, baseline_metrics
):
    coco_dataset["categories"][0]["name"] = "triangles"
    assert_contains(get_eval_error(coco_dataset), "`triangles`", "`triangle`", "--skip-unknown")
    assert [
        entry["name"] for entry in get_eval_metrics(coco_dataset, "--skip-unknown")["classes"]
    ] == [
        "circle",
        "square",
    ]
    (working_directory / "plural.names").write_text("circle\nsquare\ntriangles\n")
    assert get_eval_metrics(coco_dataset, "--names", "plural.names")["ap"] == baseline_metrics["ap"]


def test_eval_excludes_extra_categories_with_warning(coco_dataset, run_eval, baseline_metrics):
    coco_dataset["categories"].append({"id": 5, "name": "star"})
    coco_dataset["annotations"].append(coco_dataset["annotations"][0] | {"category_id": 5})
    exit_status, stdout, stderr = run_eval(coco_dataset)
    assert (exit_status, json.loads(stdout)) == (0, baseline_metrics)
    assert "`star`" in stderr


def test_eval_rejects_missing_or_duplicate_class_names(
    coco_dataset, get_eval_error, working_directory
):
    for suffix in (".cfg", ".weights"):
        shutil.copy(SHAPES_CFG.with_suffix(suffix), working_directory)
    assert_contains(get_eval_error(coco_dataset, model="shapes.cfg"), "no class names", "--names")
    (working_directory / "duplicate.names").write_text("circle\ncircle\ntriangle\n")
    assert_contains(
        get_eval_error(coco_dataset, "--names", "duplicate.names"), "`circle`", "0 and 1"
    )


def test_eval_excludes_crowd_from_object_count(coco_dataset, get_eval_metrics, baseline_metrics):
    coco_dataset["annotations"].append(
        coco_dataset["annotations"][0] | {"bbox": [0, 0, 9, 9], "iscrowd": 1}
    )
    assert get_eval_metrics(coco_dataset) == baseline_metrics


def test_eval_scales_boxes_to_declared_image_size(coco_dataset, run_eval, baseline_metrics):
    for dimension in ("width", "height"):
        coco_dataset["images"][0][dimension] *= 3
    for annotation in coco_dataset["annotations"]:
        annotation["bbox"] = [3 * value for value in annotation["bbox"]]
    exit_status, stdout, stderr = run_eval(coco_dataset)
    assert (exit_status, json.loads(stdout)["classes"]) == (0, baseline_metrics["classes"])
    assert_contains(stderr, "a.jpg", "scaled")


def test_eval_applies_exif_orientation(
    coco_dataset, get_eval_metrics, get_eval_error, baseline_metrics
):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    rotated_image = PIL.Image.fromarray(darknet2trt.read_image("a.jpg")).rotate(90, expand=True)
    rotated_image.save("turned.png", exif=exif)
    coco_dataset["images"][0]["file_name"] = "turned.png"
    assert get_eval_metrics(coco_dataset) == baseline_metrics
    coco_dataset["images"][0].update(width=rotated_image.width, height=rotated_image.height)
    assert "EXIF" in get_eval_error(coco_dataset)


def test_eval_skips_image_with_different_aspect_ratio(coco_dataset, run_eval, baseline_metrics):
    cv2.imwrite("cropped.jpg", cv2.imread("a.jpg")[:100])
    coco_dataset["images"].insert(
        0, coco_dataset["images"][0] | {"id": 1, "file_name": "cropped.jpg"}
    )
    coco_dataset["annotations"].append(coco_dataset["annotations"][0] | {"image_id": 1})
    exit_status, stdout, stderr = run_eval(coco_dataset)
    assert (exit_status, json.loads(stdout) | {"skipped": []}) == (1, baseline_metrics)
    assert_contains(
        stderr, "cropped.jpg", "x100", "{width}x{height}".format(**coco_dataset["images"][0])
    )


def test_read_coco_ignores_same_name_in_other_directory(coco_dataset, run_eval, baseline_metrics):
    coco_dataset["images"].append({"id": 1, "file_name": "train/a.jpg"})
    exit_status, stdout, _ = run_eval(coco_dataset, "--images", ".")
    report = json.loads(stdout)
    assert (exit_status, report | {"skipped": []}) == (1, baseline_metrics)
    assert [entry["source"] for entry in report["skipped"]] == ["train/a.jpg"]


def save_different_image(image_path):
    Path(image_path).parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.open(SHAPES_IMAGE).rotate(180).save(image_path)


@pytest.mark.parametrize(
    ("annotation_path", "image_directory", "conflicting_directory"),
    [
        ("val/set.json", "val", "."),
        ("val/set.json", "val/frames", "."),
        ("annotations/set.json", "val", "images"),
        ("annotations/instances_val.json", "images/val", "images"),
    ],
)
def test_read_coco_requires_images_option_for_ambiguous_directories(
    coco_dataset,
    get_eval_error,
    run_eval,
    baseline_metrics,
    annotation_path,
    image_directory,
    conflicting_directory,
):
    save_dataset(coco_dataset, annotation_path, image_directory)
    save_different_image(f"{conflicting_directory}/a.jpg")
    assert "--images" in get_eval_error(annotation_path)
    exit_status, stdout, stderr = run_eval(annotation_path, "--images", image_directory)
    assert (exit_status, json.loads(stdout)) == (0, baseline_metrics)
    assert f"in {Path(image_directory).absolute()}\n" in stderr


def save_dataset(coco_dataset, annotation_path, image_directory):
    for directory in (Path(annotation_path).parent, Path(image_directory)):
        directory.mkdir(parents=True, exist_ok=True)
    Path(annotation_path).write_text(json.dumps(coco_dataset))
    shutil.move("a.jpg", image_directory)


@pytest.mark.parametrize("image_directory", ["val2017", "images/val2017"])
def test_read_coco_finds_images_in_official_layout(
    coco_dataset, get_eval_metrics, baseline_metrics, image_directory
):
    save_dataset(coco_dataset, "annotations/instances_val2017.json", image_directory)
    save_different_image("train2017/a.jpg")
    assert get_eval_metrics("annotations/instances_val2017.json") == baseline_metrics


def test_read_coco_normalizes_unicode_names(
    coco_dataset, get_eval_metrics, baseline_metrics, working_directory
):
    (working_directory / "french.names").write_text("circle\ncarr\u00e9\ntriangle\n", "utf-8")
    coco_dataset["categories"][2]["name"] = "Carre\u0301"
    coco_dataset["images"][0]["file_name"] = "e\u0301.jpg"
    shutil.move("a.jpg", "\u00e9.jpg")
    assert get_eval_metrics(coco_dataset, "--names", "french.names")["ap"] == baseline_metrics["ap"]


@pytest.mark.parametrize(("area", "encoding"), [(float("nan"), "utf-8"), (None, "utf-16")])
def test_read_coco_accepts_nan_and_utf16(
    coco_dataset, get_eval_metrics, baseline_metrics, working_directory, area, encoding
):
    coco_dataset["annotations"][0].update(area=area, segmentation=[[1, 2, area]])
    (working_directory / "nonstandard.json").write_text(json.dumps(coco_dataset), encoding)
    assert get_eval_metrics("nonstandard.json") == baseline_metrics


def test_read_coco_rejects_boxes_in_corner_format(coco_dataset, get_eval_error):
    for annotation in coco_dataset["annotations"]:
        left, top, width, height = annotation["bbox"]
        annotation["bbox"] = [left, top, left + width, top + height]
    assert_contains(get_eval_error(coco_dataset), "`bbox`", "[left, top, right, bottom]")


def test_eval_rejects_boxes_outside_declared_size(coco_dataset, get_eval_error):
    for dimension in ("width", "height"):
        coco_dataset["images"][0][dimension] /= 2
    declared_size = "{width:g}x{height:g}".format(**coco_dataset["images"][0])
    assert_contains(get_eval_error(coco_dataset), "a.jpg", declared_size, "`width`")


@pytest.mark.parametrize(
    ("field_overrides", "expected_terms"),
    [
        ({"image_id": 7}, ["image_id 7"]),
        ({"category_id": 0}, ["category_id 0"]),
        ({"bbox": []}, ["bbox", "got []"]),
        ({"bbox": "1234"}, ["bbox", "got 1234"]),
        ({"bbox": [1, 2, -3, 4]}, ["bbox", "got [1, 2, -3, 4]"]),
        ({"bbox": [1, 2, 3, float("nan")]}, ["bbox", "got [1, 2, 3, nan]"]),
        ({"bbox": [1, 2, 3, None]}, ["NoneType"]),
        ({"iscrowd": "maybe"}, ["'maybe'"]),
    ],
)
def test_read_coco_rejects_invalid_annotation(
    coco_dataset, get_eval_error, field_overrides, expected_terms
):
    coco_dataset["annotations"][2].update(field_overrides)
    assert_contains(get_eval_error(coco_dataset), "annotations[2]", *expected_terms)


def test_read_coco_rejects_invalid_file(coco_dataset, get_eval_error, working_directory):
    normalized_annotations = [
        entry | {"bbox": [0.1, 0.1, 0.5, 0.5]} for entry in coco_dataset["annotations"]
    ]
    assert_contains(
        get_eval_error(coco_dataset | {"annotations": normalized_annotations}),
        "`bbox`",
        "normalized",
    )
    assert_contains(get_eval_error(coco_dataset["annotations"]), "coco.json", "key `images`")
    assert_contains(get_eval_error(coco_dataset | {"annotations": []}), "coco.json", "0 objects")
    assert_contains(
        get_eval_error(coco_dataset | {"annotations": [{}]}), "annotations[0]", "'image_id'"
    )
    assert_contains(get_eval_error(coco_dataset | {"images": ["a.jpg"]}), "images[0]", "got str")
    duplicate_images = [*coco_dataset["images"], {"id": "42", "file_name": "b.jpg"}]
    assert_contains(
        get_eval_error(coco_dataset | {"images": duplicate_images}), "`images`", "id 42"
    )
    assert_contains(get_eval_error(coco_dataset, "--images", "elsewhere"), "elsewhere", "a.jpg")
    (working_directory / "truncated.json").write_text(json.dumps(coco_dataset)[:-9])
    assert_contains(get_eval_error("truncated.json"), "truncated.json", "JSON", "line 1")
