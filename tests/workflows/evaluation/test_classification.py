from pathlib import Path

import numpy as np
import PIL.Image
import pytest

from tests.model_fixtures import write_cfg, write_weights
from tests.workflows.evaluation.error_assertions import assert_contains

NAMES = ["cat", "dog", "hot dog", "train", "7", "17"]


@pytest.fixture
def classifier_path(working_directory):
    """A classifier that ranks the classes in order, but `dog` first for a white image."""
    cfg_path = write_cfg(working_directory, "[avgpool] [connected] output=6 activation=linear")
    weights = np.zeros((6, 3))
    weights[1] = 1
    cfg_path.with_suffix(".names").write_text("\n".join(NAMES))
    return write_weights(cfg_path, -0.1 * np.arange(6), weights)


def write_images(*paths):
    """Write a list of images. Each is black, except the second."""
    for index, path in enumerate(map(Path, paths)):
        path.parent.mkdir(parents=True, exist_ok=True)
        PIL.Image.new("RGB", (8, 8), "white" if index == 1 else "black").save(path, "PNG")
    Path("list.txt").write_text("\n".join(paths))


@pytest.mark.parametrize(
    "path_template",
    ["cat/set/{}/dog_7.png", "cat/set/0712_{}.png", "cat/set/x{}s.png", "cat/set/{}_photos/a.png"],
)
def test_eval_measures_top1_and_top5(get_eval_metrics, classifier_path, path_template):
    write_images(*map(path_template.format, ["cat", "dog", "hot dog", "train", "17"]))
    report = get_eval_metrics("list.txt", model=classifier_path)
    assert report == get_eval_metrics("cat/set", model=classifier_path)
    assert (report["images"], report["top1"], report["top5"]) == (5, 0.4, 0.8)
    assert [row[:2] for row in report["confusion_matrix"]["counts"]] == [
        [1, 0], [0, 1], [1, 0], [1, 0], [1, 0]
    ]  # fmt: skip


def test_eval_matches_paths_against_labels_of_data_file(cli, classifier_path):
    write_images("n1_a.png", "n2_a.png", "n3_a.png")
    Path("labels.list").write_text("n1\nn2\nn3\nn4\nn5\nn6\n")
    Path("cls.data").write_text("valid=list.txt\nlabels=labels.list\nnames=model.names\n")
    output_options = "--json", "out/", "--plot", "out/", "--save", "out"
    for _ in range(2):
        exit_status, stdout, _ = cli(
            "eval", classifier_path, "--annotations", "cls.data", *output_options
        )
        assert exit_status == 0
    assert stdout.splitlines()[3].split() == ["hot", "dog", "1", "0.000", "1.000"]
    assert [path.name for path in Path("out").glob("*.jpg")] == ["01_n3_a.jpg"]


def test_eval_rejects_ambiguous_or_unknown_class(get_eval_error, get_eval_metrics, classifier_path):
    write_images("cat_and_dog.png")
    assert_contains(get_eval_error("list.txt", model=classifier_path), "`cat`", "`dog`")
    write_images("set/cat/a.png", "set/bird/7.png")
    assert_contains(get_eval_error("set", model=classifier_path), "bird/7.png", "--skip-unknown")
    assert get_eval_metrics("set", "--skip-unknown", model=classifier_path)["images"] == 1
    write_images("splits/train/cat/a.png", "splits/val/cat/a.png")
    assert "splits/val" in get_eval_error("splits", model=classifier_path)
    assert "classifier" in get_eval_error({}, model=classifier_path)
