"""The two score thresholds of an evaluation. This module has no slow imports."""

import logging

from darknet2trt.errors import InputError, format_option, format_option_name

log = logging.getLogger(__name__)

DEFAULT_MAP_THRESHOLD = 0.005
"""The score threshold of `darknet detector map`. AP also needs the low-scoring detections."""
DEFAULT_COUNT_THRESHOLD = 0.25
"""The score above which `darknet detector map` counts true and false positives."""


def resolve_thresholds(threshold: float, score: float | None) -> tuple[float, float]:
    """Return the detector's threshold, and the score above which detections are counted."""
    if score is not None:
        if not 0 <= score <= 1:
            raise InputError(
                f"{format_option_name('score')} must be in [0, 1], got {score}",
                f"pass a fraction, such as {format_option('score', DEFAULT_COUNT_THRESHOLD)}",
            )
        return threshold, score
    option = format_option("threshold", threshold)
    if DEFAULT_COUNT_THRESHOLD <= threshold <= 1:
        message = "%s is applied as %s, because mAP needs the lower scores too"
        log.warning(message, option, format_option("score", threshold))
        return DEFAULT_MAP_THRESHOLD, threshold
    if DEFAULT_MAP_THRESHOLD < threshold <= 1:
        message = "%s can lower mAP; to change only TP, FP and FN, pass %s"
        log.warning(message, option, format_option("score"))
    return threshold, DEFAULT_COUNT_THRESHOLD
