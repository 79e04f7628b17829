"""The INT8 calibration table, stored in its own file and in an INT8 engine's manifest.

The field names of these dataclasses are JSON keys, so they must not change.
"""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from darknet2trt.errors import InputError, format_option
from darknet2trt.model.checksums import has_digest
from darknet2trt.model.network import Network, Sources
from darknet2trt.options import Choice, Fork, ResizeMode
from darknet2trt.storage import serialization
from darknet2trt.storage.atomic_write import write_atomically
from darknet2trt.storage.overwrite_policy import OutputKind, read_json_keys

FORMAT_VERSION = 1
MAX_LOG2_SCALE = 4
"""A channel with a small amax in calibration may exceed it later: a larger gain would clip it."""

RECALIBRATE_HINT = "calibrate again, by passing the images instead of a calibration file"

CALIBRATION_FILE = OutputKind(
    "a calibration file", lambda path: {"format_version", "int8_layers"} <= read_json_keys(path)
)


class Metric(Choice):
    """How the agreement between the INT8 and FP32 outputs is measured."""

    AP50 = "AP50"
    TOP_1 = "top-1"
    RELATIVE_ACCURACY = "1 - relative error"


@dataclass(frozen=True)
class Fingerprint:
    """Identifies a network by everything that determines its activations."""

    sha256: tuple[str, ...]
    """The digest of each source file."""
    random_weights: bool
    size: str
    """The input size, as WIDTHxHEIGHT."""
    fit: ResizeMode
    """The resize mode."""
    fork: Fork
    read_as_fork: bool = False
    """Whether a cfg line was parsed as `fork` parses it, instead of literally."""

    @classmethod
    def from_network(cls, network: Network) -> "Fingerprint":
        sources, signature = network.sources, network.signature
        digests = tuple(source_file.sha256 for source_file in sources.files)
        input_size = f"{signature.width}x{signature.height}"
        return cls(
            digests,
            sources.random_weights,
            input_size,
            signature.fit,
            network.fork,
            sources.read_as_fork,
        )

    def find_source_mismatch(self, sources: Sources) -> str | None:
        """Describe the first difference from `sources`, or return None if they match."""
        if self.random_weights != sources.random_weights:
            return f"random_weights is {sources.random_weights}, expected {self.random_weights}"
        if len(self.sha256) != len(sources.files):
            return f"the model has {len(sources.files)} source files, expected {len(self.sha256)}"
        for digest, source_file in zip(self.sha256, sources.files, strict=True):
            if digest != source_file.sha256 and not (
                sources.is_text(source_file)
                and has_digest(Path(source_file.path), digest, is_text=True)
            ):
                return (
                    f"{source_file.path} has the sha256 {source_file.sha256[:12]}, "
                    f"expected {digest[:12]}"
                )
        return None


@dataclass(frozen=True)
class Int8Layer:
    """A cfg layer whose convolution runs in INT8."""

    index: int
    reach: float
    """The amax (maximum absolute value) of the layer's input, after equalization."""


@dataclass(frozen=True)
class EqualizedLayer:
    """A cfg layer whose filters are rescaled by cross-layer equalization."""

    index: int
    doublings: str
    """The log2 scales: one digit per filter, which is multiplied by 2 to that power."""

    def __post_init__(self) -> None:
        if not re.fullmatch(f"[0-{MAX_LOG2_SCALE}]+", self.doublings):
            raise InputError(
                f"`doublings` of layer {self.index} must be digits from 0 to {MAX_LOG2_SCALE}, "
                f"got {self.doublings[:40]!r}",
                RECALIBRATE_HINT,
            )


@dataclass(frozen=True)
class Sensitivity:
    """The effect of quantizing one cfg layer."""

    index: int
    error: float
    """The relative error of the network's outputs when only this layer is INT8."""


@dataclass(frozen=True)
class Calibration:
    """The result of INT8 calibration: the layers to quantize, their ranges and the accuracy."""

    model: Fingerprint
    images: int
    """The image count: how many of the user's images were used."""
    budget: float
    """The maximum accuracy loss: `agreement` must be at least 1 - `budget`."""
    measure: Metric
    """The metric of `agreement`."""
    agreement: float
    """The accuracy of the INT8 outputs, with the FP32 outputs as ground truth."""
    trials: int
    """The sample count: the number of inputs on which `agreement` was measured."""
    int8_share: float
    """The INT8 FLOP fraction: the fraction of the network's FLOPs that run in INT8."""
    final_layers: tuple[int, ...]
    """The layers that produce the outputs. They are never quantized."""
    sensitive_layers: tuple[int, ...]
    """The fallback layers, which are left unquantized to meet `budget`."""
    sensitivities: tuple[Sensitivity, ...]
    """The per-layer errors. The tuple is empty if `budget` was met with no fallback layers."""
    int8_layers: tuple[Int8Layer, ...]
    equalized_layers: tuple[EqualizedLayer, ...]

    def __post_init__(self) -> None:
        if not self.int8_layers:
            raise InputError("`int8_layers` is empty, expected at least 1 layer", RECALIBRATE_HINT)
        for layer in self.int8_layers:
            if layer.reach < 0:
                raise InputError(
                    f"`reach` of layer {layer.index} in `int8_layers` must be at least 0, "
                    f"got {layer.reach}",
                    RECALIBRATE_HINT,
                )


def get_calibration_path(output_path: Path) -> Path:
    """Return the path of the calibration file that accompanies the file `output_path`."""
    return output_path.with_name(f"{output_path.name}.calibration.json")


def write_calibration(path: Path, calibration: Calibration) -> None:
    write_atomically(path, serialization.dump_record(calibration, FORMAT_VERSION))


def read_calibration(path: Path, network: Network) -> Calibration:
    """Read the calibration file at `path`. Raise InputError if it does not match `network`."""
    calibration = serialization.load_record(
        Calibration, FORMAT_VERSION, path, "calibration file", RECALIBRATE_HINT
    )
    stored_fingerprint, current_fingerprint = calibration.model, Fingerprint.from_network(network)
    if mismatch := stored_fingerprint.find_source_mismatch(network.sources):
        cause = f"{path} was calibrated for another model or other weights: {mismatch}"
        raise InputError(cause, RECALIBRATE_HINT)
    if current_fingerprint.read_as_fork and not stored_fingerprint.read_as_fork:
        cause = (
            f"{path} was calibrated for the cfg as it is written, "
            f"not as {current_fingerprint.fork} parses it"
        )
        raise InputError(cause, RECALIBRATE_HINT)
    both_literal = not stored_fingerprint.read_as_fork and not current_fingerprint.read_as_fork
    if both_literal and {stored_fingerprint.fork, current_fingerprint.fork} == {
        Fork.ALEXEYAB,
        Fork.HANK_AI,
    }:
        current_fingerprint = replace(
            current_fingerprint, fork=stored_fingerprint.fork
        )  # these two forks compute the same values
    for field_name in ("size", "fork", "fit"):
        if (stored_value := getattr(stored_fingerprint, field_name)) != getattr(
            current_fingerprint, field_name
        ):
            cause = (
                f"{path} was calibrated for the {field_name} {stored_value}, "
                f"not {getattr(current_fingerprint, field_name)}"
            )
            raise InputError(
                cause, f"add {format_option(field_name, str(stored_value))}, or {RECALIBRATE_HINT}"
            )
    return calibration
