"""Stores the `threshold` and `nms` options of a build or an export as the model's defaults."""

from dataclasses import replace

from darknet2trt.model.network import Network, Signature
from darknet2trt.runtime.backend import Thresholds
from darknet2trt.runtime.class_filter import require_detector


def replace_thresholds(
    signature: Signature, threshold: float | None, nms: float | None
) -> Signature:
    """Return `signature` with new defaults. A value of None keeps the current default."""
    if (threshold, nms) != (None, None):
        require_detector(signature, "nms" if threshold is None else "threshold")
    thresholds = Thresholds.create(*signature.resolve_thresholds(threshold, nms))
    return replace(signature, threshold=float(thresholds.score), nms=float(thresholds.nms))


def replace_network_thresholds(
    network: Network, threshold: float | None, nms: float | None
) -> Network:
    """Return a copy of `network` whose signature is the result of `replace_thresholds`."""
    return replace(network, signature=replace_thresholds(network.signature, threshold, nms))
