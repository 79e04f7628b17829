"""Wraps host memory in a NumPy array, without a copy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass
class _ArraySource:
    owner: object
    __array_interface__: dict[str, Any]


def wrap_memory(
    owner: object, address: int, shape: tuple[int, ...], strides: tuple[int, ...] | None = None
) -> NDArray[np.uint8]:
    """Return an array of the bytes at `address`, which keeps `owner` alive."""
    interface = {
        "data": (address, False),
        "shape": shape,
        "strides": strides,
        "typestr": "|u1",
        "version": 3,
    }
    return np.asarray(_ArraySource(owner, interface))


def get_memory_owner(array: NDArray[Any]) -> object:
    """Return the `owner` of an array from `wrap_memory` or of a view of one, or else None."""
    base = array.base.base if isinstance(array.base, np.ndarray) else array.base
    return base.owner if isinstance(base, _ArraySource) else None
