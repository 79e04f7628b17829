"""The error metrics, on arrays."""

import numpy as np
import pytest

from darknet2trt.workflows.validation.error_metrics import (
    compute_l2_error,
    compute_log_error,
    compute_output_errors,
)
from tests.model_fixtures import create_random_model


@pytest.mark.parametrize("compute_error", [compute_l2_error, compute_log_error])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_error_of_non_finite_value_is_infinite(compute_error, value):
    assert compute_error(np.float32([1, 2]), np.float32([1, value])) == (np.inf, np.inf)


@pytest.mark.parametrize(
    ("expected_score", "actual_score", "expected_error"),
    [(0.5, 0.55, 0.095), (0.001, 0.0011, 0.094), (-0.5, -0.55, 0.095), (1e-7, 0, 0)],
)
def test_log_error_is_relative_above_score_offset(expected_score, actual_score, expected_error):
    error = compute_log_error(np.float32([expected_score]), np.float32([actual_score]))
    assert error.relative == pytest.approx(expected_error, abs=1e-3)


@pytest.mark.parametrize(
    ("classfix", "score", "zeroed_count", "is_ignored"),
    [(-1, 0.5, 1, True), (-1, 0.9, 1, False), (-1, 0.5, 20, False), (0, 0.5, 1, False)],
)
def test_output_errors_ignore_only_rare_threshold_crossings(
    classfix, score, zeroed_count, is_ignored, tmp_path
):
    region = f"[region] classes=1 num=1 anchors=1,1 softmax=1 classfix={classfix}"
    model = create_random_model(tmp_path, f"[conv] filters=6 activation=linear {region}")
    expected, actual = ({"scores": np.full((64, 1), score, np.float32)} for _ in range(2))
    actual["scores"][:zeroed_count] = 0
    assert (compute_output_errors(model, expected, actual)["scores"].largest == 0) == is_ignored
