import json
import shutil

import numpy as np
import pytest

import darknet2trt
from tests.model_fixtures import SHAPES_CFG, SHAPES_IMAGE


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """The working directory, with the shapes image as `a.jpg`, its labels and `valid.txt`."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(SHAPES_IMAGE, "a.jpg")
    shutil.copy(SHAPES_IMAGE.with_suffix(".txt"), "a.txt")
    (tmp_path / "valid.txt").write_text("a.jpg\n")
    return tmp_path


@pytest.fixture
def coco_dataset():
    """The shapes labels as COCO data, with non-contiguous category ids not in class order."""
    height, width, _ = darknet2trt.read_image(SHAPES_IMAGE).shape
    category_ids = {"circle": 17, "square": 90, "triangle": 3}
    annotations = []
    for class_id, *box in np.loadtxt(SHAPES_IMAGE.with_suffix(".txt")):
        center_x, center_y, box_width, box_height = np.multiply(box, [width, height] * 2).tolist()
        category_id, bbox = (
            [*category_ids.values()][int(class_id)],
            [center_x - box_width / 2, center_y - box_height / 2, box_width, box_height],
        )
        annotations.append(
            {"id": len(annotations) + 1, "image_id": 42, "category_id": category_id, "bbox": bbox}
            | {"area": box_width * box_height, "iscrowd": 0}
        )
    return {
        "images": [{"id": 42, "file_name": "a.jpg", "width": width, "height": height}],
        "categories": [
            {"id": category_ids[name], "name": name}
            for name in sorted(category_ids, key=category_ids.get)
        ],
        "annotations": annotations,
    }


@pytest.fixture
def run_eval(cli, working_directory):
    """A function that runs `eval --json -` on a path, or on COCO data."""

    def run_eval_command(annotations, *cli_options, model=SHAPES_CFG):
        if isinstance(annotations, dict | list):
            (working_directory / "coco.json").write_text(json.dumps(annotations))
            annotations = "coco.json"
        return cli("eval", model, "--annotations", annotations, "--json", "-", *cli_options)

    return run_eval_command


@pytest.fixture
def get_eval_metrics(run_eval):
    """A function like `run_eval` that asserts exit status 0 and returns the parsed JSON."""

    def run_and_parse_metrics(*arguments, **keyword_arguments):
        exit_status, stdout, stderr = run_eval(*arguments, **keyword_arguments)
        assert exit_status == 0, stderr
        return json.loads(stdout)

    return run_and_parse_metrics


@pytest.fixture
def baseline_metrics(get_eval_metrics):
    """The metrics for the unmodified labels."""
    report = get_eval_metrics("valid.txt")
    assert (report["ap50"], report["objects"]) == (1, 6)
    return report


@pytest.fixture
def get_eval_error(run_eval):
    """A function like `run_eval` that asserts exit status 2 and returns standard error."""

    def run_and_get_stderr(*arguments, **keyword_arguments):
        exit_status, stdout, stderr = run_eval(*arguments, **keyword_arguments)
        assert (exit_status, stdout) == (2, ""), stderr
        return stderr

    return run_and_get_stderr
