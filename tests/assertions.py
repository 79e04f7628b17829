"""Assertions that compare two runs of one model, which need not be bit-identical.

The summation order depends on the thread count, the back end and the batch size. In FP32 that
changes results by about 1e-6, within Darknet's own tolerance of 1e-4. In an engine it can also
change the direction of a rounding to FP16 or TF32, whose steps are 1e-3, and such errors add up.
"""

import numpy as np

CPU_TOLERANCE = 1e-4
ENGINE_TOLERANCE = 5e-3


def assert_same_result(actual, expected, tolerance=CPU_TOLERANCE):
    """Assert that two Detections or Classes match, in any row order.

    Scores may differ by `tolerance`, and coordinates by `tolerance` times the largest coordinate.
    """
    _assert_same_rows(_convert_result_to_rows(actual), _convert_result_to_rows(expected), tolerance)


def assert_same_records(actual, expected, tolerance=CPU_TOLERANCE):
    """Like `assert_same_result`, for two lists of the records that `run --json` writes."""
    assert len(actual) == len(expected)
    for actual_record, expected_record in zip(actual, expected, strict=True):
        key = "detections" if "detections" in expected_record else "classes"
        assert actual_record | {key: None} == expected_record | {key: None}
        assert _get_sorted_classes(actual_record[key]) == _get_sorted_classes(expected_record[key])
        _assert_same_rows(
            _convert_entries_to_rows(actual_record[key]),
            _convert_entries_to_rows(expected_record[key]),
            tolerance,
        )


def _get_sorted_classes(entries):
    return sorted((entry["class_id"], entry["name"]) for entry in entries)


def _convert_entries_to_rows(entries):
    return np.array(
        [[entry["class_id"], entry["score"], *entry.get("xyxy", ())] for entry in entries]
    )


def _convert_result_to_rows(result):
    boxes = [result.xyxy] if hasattr(result, "xyxy") else []
    return np.column_stack([result.class_id, result.confidence, *boxes])


def _assert_same_rows(actual, expected, tolerance):
    """Match rows one to one. Each row holds a class ID, a score and optional coordinates."""
    assert actual.shape == expected.shape, f"actual\n{actual}\nexpected\n{expected}"
    unmatched_rows = list(actual)
    for row in expected:
        differences = np.abs(unmatched_rows - row)
        differences[:, 2:] /= np.abs(expected[:, 2:]).max(initial=1)
        distances = differences.max(axis=1)
        assert distances.min() <= tolerance, f"no row of\n{actual}\nmatches {row}"
        del unmatched_rows[distances.argmin()]
