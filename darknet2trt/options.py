"""Option types and defaults shared by the CLI and the API. This module has no heavy imports."""

import re
from dataclasses import dataclass
from enum import Enum
from typing import NoReturn

from darknet2trt.errors import InputError, format_option, format_option_name, format_suggestion

DEFAULT_THRESHOLD = 0.25
DEFAULT_NMS = 0.45
DEFAULT_RECONNECT_SECONDS = 30.0
MAX_BATCH_SIZE = 4096
BIT_DEPTHS = range(8, 17)

_KEYWORD_BY_CLASS_NAME = {
    "ResizeMode": "fit",
    "TensorRTVariant": "tensorrt",
    "ReorgMethod": "reorg",
}


class Choice(str, Enum):
    """A string enum that raises InputError for an unknown value."""

    def __str__(self) -> str:
        return str(self.value)

    @classmethod
    def _missing_(cls, value: object) -> NoReturn:
        parameter_name = _KEYWORD_BY_CLASS_NAME.get(cls.__name__, cls.__name__.lower())
        choices_text = ", ".join(cls)
        raise InputError(
            f"{format_option_name(parameter_name)} must be one of {choices_text}, got {value!r}",
            f"pass one of these values{format_suggestion(str(value), map(str, cls))}",
        )


class ResizeMode(Choice):
    """How an image is resized to the network's input size: the `fit` option."""

    STRETCH = "stretch"
    LETTERBOX = "letterbox"
    CROP = "crop"


class Fork(Choice):
    """The Darknet implementation whose behavior a model follows."""

    PJREDDIE = "pjreddie"
    PJREDDIE_CPU = "pjreddie-cpu"
    ALEXEYAB = "alexeyab"
    HANK_AI = "hank-ai"
    ULTRALYTICS = "ultralytics"
    SCALED_YOLOV4 = "scaled-yolov4"

    @property
    def is_pjreddie(self) -> bool:
        return self in (Fork.PJREDDIE, Fork.PJREDDIE_CPU)

    @property
    def is_pytorch(self) -> bool:
        return self in (Fork.ULTRALYTICS, Fork.SCALED_YOLOV4)


class Precision(Choice):
    """The numeric precision of the network's layers."""

    FP16 = "fp16"
    FP32 = "fp32"
    INT8 = "int8"


class TensorRTVariant(Choice):
    """Classic TensorRT or TensorRT-RTX. Neither loads the other's engines."""

    CLASSIC = "classic"
    RTX = "rtx"


class Target(Choice):
    """The GPUs that TensorRT-RTX builds for: Ampere and later, or one compute capability."""

    PORTABLE = "portable"
    SM75 = "sm75"
    SM80 = "sm80"
    SM86 = "sm86"
    SM89 = "sm89"
    SM120 = "sm120"
    SM121 = "sm121"

    @classmethod
    def get_default(cls, capability: tuple[int, int] | None) -> "Target":
        """Return the default target for a GPU's compute `capability`, or for no GPU (None)."""
        return cls.SM75 if capability == (7, 5) else cls.PORTABLE

    def supports_capability(self, capability: tuple[int, int]) -> bool:
        """Return True if an engine for this target runs on a GPU of compute `capability`."""
        if self is Target.PORTABLE:
            return capability >= (8, 0)
        return self == "sm{}{}".format(*capability)


class ReorgMethod(Choice):
    """How a [reorg] layer is built."""

    SHUFFLE = "shuffle"
    PLUGIN = "plugin"


class Rewrite(Choice):
    """An optional graph optimization pass."""

    MERGE_FOCUS = "merge-focus"
    PAD_INPUT = "pad-input"
    CHAIN_POOLS = "chain-pools"
    MERGE_SIBLINGS = "merge-siblings"
    UPSAMPLE_LAST = "upsample-last"
    PAD_FILTERS = "pad-filters"


@dataclass(frozen=True)
class Batch:
    """The range of batch sizes that an engine accepts, and the size `opt` that it is tuned for."""

    min: int = 1
    opt: int = 1
    max: int = 1

    def __post_init__(self) -> None:
        option_name = format_option_name("batch")
        fix = f"use sizes with 1 <= MIN <= OPT <= MAX <= {MAX_BATCH_SIZE}"
        if self.min < 1:
            raise InputError(f"{option_name} must be at least 1, got {self}", fix)
        if self.max > MAX_BATCH_SIZE:
            raise InputError(f"{option_name} must be at most {MAX_BATCH_SIZE}, got {self}", fix)
        if not self.min <= self.opt <= self.max:
            raise InputError(f"{option_name} must be in ascending order, got {self}", fix)

    @classmethod
    def parse(cls, batch: "int | str | tuple[int, int, int] | Batch") -> "Batch":
        """Parse an integer, a (min, opt, max) tuple, `N` or `MIN:OPT:MAX`."""
        batch_text = ":".join(map(str, batch)) if isinstance(batch, tuple | list) else str(batch)
        if not re.fullmatch(r"[0-9]{1,9}(:[0-9]{1,9}:[0-9]{1,9})?", batch_text):
            raise InputError(
                f"{format_option_name('batch')} must be one integer or three, got {batch_text!r}",
                "write N or MIN:OPT:MAX, as in 1:8:16",
            )
        batch_sizes = [int(size) for size in batch_text.split(":")]
        return cls(*(batch_sizes * 3)[:3])

    @property
    def fixed_size(self) -> int | None:
        return self.min if self.min == self.max else None

    def __str__(self) -> str:
        is_fixed = self.min == self.opt == self.max
        return str(self.min) if is_fixed else f"{self.min}:{self.opt}:{self.max}"


def parse_size(size: str | tuple[int, int]) -> tuple[int, int]:
    """Return (width, height) from a pair, `WxH`, or one number for a square."""
    size_text = "x".join(map(str, size)) if isinstance(size, tuple | list) else str(size)
    match = re.fullmatch(r"([1-9][0-9]{0,8})(?:[xX]([1-9][0-9]{0,8}))?", size_text)
    if not match:
        raise InputError(
            f"{format_option_name('size')} must be one or two positive integers, got {size_text!r}",
            "write WIDTHxHEIGHT, as in 608x352",
        )
    return int(match[1]), int(match[2] or match[1])


def check_bit_depth(bit_depth: int | None) -> int | None:
    """Return `bit_depth` if it is None or in `BIT_DEPTHS`."""
    if bit_depth is not None and (not isinstance(bit_depth, int) or bit_depth not in BIT_DEPTHS):
        raise InputError(
            f"{format_option_name('bit_depth')} must be an integer from {BIT_DEPTHS[0]} to "
            f"{BIT_DEPTHS[-1]}, got {bit_depth!r}",
            f"pass the sensor's bit depth, such as {format_option('bit_depth', 12)}",
        )
    return bit_depth
