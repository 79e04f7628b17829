"""The weights file header: a version, then a 32-bit or 64-bit count of training images."""

import struct
from dataclasses import dataclass

import numpy as np

from darknet2trt.model.fork_detection import Version

SHORT_HEADER_BYTES, LONG_HEADER_BYTES = 16, 20
"""The header size with a 32-bit and with a 64-bit count."""

_MIN_NORMAL_FLOAT_BITS = 1 << 23
"""The bits of the smallest normal float32. No real `seen` counter has so large a high word."""


@dataclass(frozen=True)
class WeightsHeader:
    """A parsed header, with the data needed to infer its actual size."""

    version: Version
    declared_bytes: int
    """The size that `version` implies. Some exporters and 32-bit builds write the other size."""
    images_seen: int
    """The low 32 bits of the `seen` counter, which both header sizes store at the same offset."""
    trailing_data: bytes
    """The data after byte 16: the `seen` counter's high word, if any, then the first array."""

    @classmethod
    def parse(cls, prefix: bytes) -> "WeightsHeader | None":
        """Parse the first bytes of a file. Return None if they match no known header format."""
        if len(prefix) < SHORT_HEADER_BYTES:
            return None
        major, minor, revision = version = struct.unpack_from("<3i", prefix)
        (images_seen,) = struct.unpack_from("<I", prefix, 12)
        if all(0 <= part < 10_000 for part in version):
            is_long = 10 * major + minor >= 2 and max(major, minor) < 1000
            return cls(
                (major, minor, revision),
                LONG_HEADER_BYTES if is_long else SHORT_HEADER_BYTES,
                images_seen,
                prefix[SHORT_HEADER_BYTES:],
            )
        # Before it had versions, pjreddie's Darknet stored these floats in the same bytes.
        learning_rate, momentum, decay = struct.unpack_from("<3f", prefix)
        if 0 <= learning_rate <= 1 and 0.1 <= momentum <= 1 and 0 <= decay < 0.1:
            return cls(
                (major, minor, revision),
                SHORT_HEADER_BYTES,
                images_seen,
                prefix[SHORT_HEADER_BYTES:],
            )
        return None

    def infer_size_bytes(self, first_array_size: int) -> int | None:
        """Infer the header size in bytes from `trailing_data`. Return None if it is ambiguous."""
        words = np.frombuffer(self.trailing_data, "<u4", len(self.trailing_data) // 4)
        if not words.any():
            return None
        if words[0] >= _MIN_NORMAL_FLOAT_BITS:
            return SHORT_HEADER_BYTES
        # The high word of `seen` is 0. A layer's biases are all 0 (untrained) or all nonzero.
        leading_zero_count = np.flatnonzero(words)[0]
        if leading_zero_count == first_array_size + 1 or (
            leading_zero_count == 1 and first_array_size > 1
        ):
            return LONG_HEADER_BYTES
        return None

    def __str__(self) -> str:
        return f"its header (version {'.'.join(map(str, self.version))})"
