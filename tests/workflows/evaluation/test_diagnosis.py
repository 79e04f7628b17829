from dataclasses import replace
from pathlib import Path

import pytest

import darknet2trt
from darknet2trt.workflows.evaluation.datasets.annotations import read_dataset
from darknet2trt.workflows.evaluation.diagnosis import check_class_order
from tests.model_fixtures import SHAPES_CFG, save_weights


@pytest.fixture
def dataset():
    """A dataset without a names file."""
    return read_dataset(Path("valid.txt"), None, darknet2trt.load(SHAPES_CFG).signature)


@pytest.mark.parametrize(
    "counts",
    [
        {(0, 0): 2, (1, 1): 3, (1, 0): 1},
        {(0, 0): 5, (1, 0): 40},
        {(0, 1): 8, (1, 2): 8, (-1, 1): 500, (-1, 2): 500},
        {(0, 1): 8, (0, 2): 8, (1, 2): 8, (1, 0): 8},
        {(0, 0): 50, (1, 2): 2, (2, 1): 2},
        {(0, 1): 13, (0, -1): 13, (2, -1): 200},
    ],
    ids=[
        "one-error",
        "constant-class",
        "chance-matches",
        "inconsistent",
        "rare-classes",
        "low-recall",
    ],
)
def test_check_class_order_accepts_weak_model(dataset, caplog, counts):
    check_class_order(counts, dataset)
    assert "class order" not in caplog.text


@pytest.mark.parametrize(
    "counts",
    [
        {(0, 2): 3, (0, -1): 9, (-1, 1): 100},
        {(0, 2): 30, (0, 0): 2, (0, 1): 5, (2, 0): 20, (1, 1): 500, (-1, 2): 40},
    ],
    ids=["one-class", "noisy-swap"],
)
def test_check_class_order_rejects_permutation(dataset, counts):
    with pytest.raises(darknet2trt.InputError, match="0 -> triangle"):
        check_class_order(counts, dataset)


@pytest.mark.parametrize(("bias", "expected_term"), [(0, "inspect"), (9, "--save")])
def test_check_localization_reports_untrained_model(run_eval, bias, expected_term):
    model = darknet2trt.load(SHAPES_CFG, random_weights=True)
    layers = list(model.layers)
    for head in model.heads:
        layer = layers[head.sources[0]]
        biases = layer.weights["bias"].reshape(-1, 8).copy()
        biases[:, 4:] += bias  # objectness and class scores
        layers[layer.index] = replace(layer, weights={**layer.weights, "bias": biases})
    save_weights(Path("untrained.cfg"), replace(model, layers=layers))
    exit_status, _, stderr = run_eval("valid.txt", "untrained.weights")
    assert (exit_status, "untrained," in stderr, expected_term in stderr) == (0, True, True)
    assert "note:" not in run_eval("valid.txt").err
