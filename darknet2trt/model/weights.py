"""Read Darknet weights files: a header, then each layer's arrays without names or lengths."""

import codecs
import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from math import prod
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from darknet2trt.errors import InputError
from darknet2trt.model.layers import (
    AnchoredHead,
    Array,
    BatchNorm,
    Convolutional,
    Layer,
    Normalized,
    Shape,
    yolor,
)
from darknet2trt.model.weights_header import LONG_HEADER_BYTES, SHORT_HEADER_BYTES, WeightsHeader
from darknet2trt.storage.files import open_input

ArraySource = Callable[[Layer, str, Shape], Array]
"""Returns the array for (layer, array name, shape). Must be called in file order."""

_PREFIX_BYTES = 1 << 16  # enough for the header and the first biases
_NONSTANDARD_HEADER_SIZES = (32, 40)  # four or five fields of 64 bits

_REDOWNLOAD_HINT = "download the raw file again"
_REWRITE_HEADER_HINT = (
    "save it again with Darknet's header: 0, 2 and 5 as int32, then a count as int64"
)
_FILE_TYPES_BY_MAGIC = {
    b"<": ("a web page", _REDOWNLOAD_HINT),
    b"version https://git-lfs": ("a Git LFS pointer", "run `git lfs pull`"),
    b"PK\x03\x04": ("a zip archive or a PyTorch checkpoint", "pass Darknet's .weights file"),
    b"[": ("a cfg", "pass the cfg first, then the weights"),
    b"#": ("a cfg", "pass the cfg first, then the weights"),
}


def check_file_type(path: Path, prefix: bytes, expected_type: str) -> None:
    """Raise InputError if `prefix` identifies a file type other than `expected_type`."""
    for magic, (file_type, fix) in _FILE_TYPES_BY_MAGIC.items():
        if prefix.removeprefix(codecs.BOM_UTF8).lstrip().startswith(magic):
            raise InputError(f"{path} is {file_type}, not {expected_type}", fix)


@dataclass(frozen=True)
class WeightsFile:
    """A weights file whose header has been parsed. `read` loads its arrays."""

    path: Path
    header: WeightsHeader
    size_bytes: int

    @classmethod
    def open(cls, path: Path) -> "WeightsFile":
        """Parse the header of `path`. Raises InputError if it is not a Darknet weights file."""
        with open_input(path, "weights file") as file:
            prefix, size_bytes = file.read(_PREFIX_BYTES), file.seek(0, 2)
        if header := WeightsHeader.parse(prefix):
            return cls(path, header, size_bytes)
        check_file_type(path, prefix, "Darknet weights")
        if size_bytes < SHORT_HEADER_BYTES:
            state = f"truncated at {size_bytes} bytes" if size_bytes else "empty"
            raise InputError(f"the weights file {path} is {state}", _REDOWNLOAD_HINT)
        raise InputError(
            f"{path} does not begin with a Darknet weights header",
            "pass the .weights file that Darknet saved",
        )

    def match_layout(self, layers: tuple[Layer, ...]) -> tuple[Layer, ...] | None:
        """Return the variant of `layers` whose arrays match the file size, or None.

        Raises InputError if the arrays are also valid at another offset.
        """
        for candidate in _iter_layouts(layers):
            header_bytes = self.size_bytes - _count_array_bytes(candidate)
            inferred_bytes = self.header.infer_size_bytes(_get_first_array_size(candidate))
            # No Darknet writes version 0.0.0, so infer the header size from the data.
            declared_bytes = (
                None
                if self.header.version == (0, 0, 0) and inferred_bytes
                else self.header.declared_bytes
            )
            if header_bytes not in (declared_bytes, inferred_bytes):
                continue
            if header_bytes == LONG_HEADER_BYTES and SHORT_HEADER_BYTES in (
                declared_bytes,
                inferred_bytes,
            ):
                self._rule_out_short_header(candidate)
            return candidate
        return None

    def _rule_out_short_header(self, layers: Sequence[Layer]) -> None:
        """Raise InputError if the file may be a short header, `layers`' arrays and 4 extra bytes.

        Arrays read at a wrong offset almost always contain a negative variance.
        """
        array_source = _create_array_source(self._read_bytes()[SHORT_HEADER_BYTES:])
        try:
            attach_weights(layers, array_source, str(self.path))
        except InputError:
            return
        raise InputError(
            f"{self.path} is ambiguous: either {self.header} takes {LONG_HEADER_BYTES} bytes, or "
            f"it takes {SHORT_HEADER_BYTES} and the file ends with 4 extra bytes",
            f"delete the last 4 bytes if they are extra. Otherwise {_REWRITE_HEADER_HINT}",
        )

    def create_mismatch_error(self, layers: Sequence[Layer], cfg_path: Path) -> InputError:
        """Return the error that explains why the file size does not match `layers`."""
        inferred_bytes = self.header.infer_size_bytes(_get_first_array_size(layers))
        header_bytes = inferred_bytes or self.header.declared_bytes
        expected_bytes = header_bytes + _count_array_bytes(layers)
        cause, fix = self._diagnose_mismatch(
            layers, header_bytes, self.size_bytes - expected_bytes, bool(inferred_bytes)
        )
        return InputError(
            f"{self.path} has {self.size_bytes} bytes, but {cfg_path} needs {expected_bytes}: "
            f"{cause}",
            fix,
        )

    def _diagnose_mismatch(
        self,
        layers: Sequence[Layer],
        header_bytes: int,
        excess_bytes: int,
        is_header_size_inferred: bool,
    ) -> tuple[str, str]:
        heads = [layer for layer in layers[1:] if isinstance(layer, AnchoredHead)]
        bytes_per_class = sum(
            4 * len(head.anchors) * convolution.parameters // convolution.shape[0]
            for head in heads
            if isinstance(convolution := layers[head.index - 1], Convolutional)
        )
        if bytes_per_class and excess_bytes % bytes_per_class == 0:
            class_count = heads[0].class_count + excess_bytes // bytes_per_class
            if class_count > 0:
                return (
                    f"it was probably trained with classes={class_count}, not "
                    f"{heads[0].class_count}",
                    "use the cfg that it was trained with",
                )
        end_offsets = list(accumulate(4 * layer.parameters for layer in layers))
        if self.size_bytes - header_bytes in end_offsets:
            return (
                f"it ends after layer {end_offsets.index(self.size_bytes - header_bytes)}, so it "
                "probably contains only a pretrained backbone",
                "use the weights that training produced",
            )
        remaining_bytes = header_bytes + excess_bytes
        is_alternate_header_size = (
            remaining_bytes in (SHORT_HEADER_BYTES, LONG_HEADER_BYTES)
            and not is_header_size_inferred
        )
        if is_alternate_header_size or remaining_bytes in _NONSTANDARD_HEADER_SIZES:
            alternative = "it is truncated" if excess_bytes < 0 else "it belongs to another cfg"
            return (
                f"either {self.header} takes {remaining_bytes} bytes, which cannot be confirmed "
                f"from the data, or {alternative}",
                _REWRITE_HEADER_HINT,
            )
        if excess_bytes < 0:
            return (
                "it is truncated, or belongs to another cfg",
                "download it again, or use the cfg that it was trained with",
            )
        return "it probably belongs to another cfg", "use the cfg that it was trained with"

    def read(self, layers: Sequence[Layer]) -> tuple[ArraySource, str]:
        """Return the arrays of `layers`, a result of `match_layout`, and the file's SHA-256."""
        file_bytes = self._read_bytes()
        array_bytes = file_bytes[self.size_bytes - _count_array_bytes(layers) :]
        return _create_array_source(array_bytes), hashlib.sha256(file_bytes.data).hexdigest()

    def _read_bytes(self) -> NDArray[np.uint8]:
        with open_input(self.path, "weights file") as file:
            file_bytes = np.fromfile(file, np.uint8)
        if len(file_bytes) != self.size_bytes:
            fix = "wait until training or the download has finished writing it"
            raise InputError(
                f"{self.path} changed while it was being read: expected {self.size_bytes} bytes, "
                f"got {len(file_bytes)}",
                fix,
            )
        return file_bytes


def _create_array_source(array_bytes: NDArray[np.uint8]) -> ArraySource:
    remaining_values = array_bytes.view("<f4")

    def read_next_array(layer: Layer, name: str, shape: Shape) -> Array:
        nonlocal remaining_values
        array: Array = remaining_values[: prod(shape)].reshape(shape)
        remaining_values = remaining_values[prod(shape) :]
        return array

    return read_next_array


def _count_array_bytes(layers: Sequence[Layer]) -> int:
    return 4 * sum(layer.parameters for layer in layers)


def _get_first_array_size(layers: Sequence[Layer]) -> int:
    return next((prod(shape) for layer in layers for shape in layer.arrays.values()), 0)


def _iter_layouts(layers: tuple[Layer, ...]) -> Iterator[tuple[Layer, ...]]:
    """Yield each storage layout. Programs store different arrays; only the file size differs."""
    yield layers
    yield tuple(
        replace(layer, has_bias=not layer.has_bias) if isinstance(layer, BatchNorm) else layer
        for layer in layers
    )
    yield tuple(
        replace(layer, is_stored=False) if isinstance(layer, yolor.ImplicitAdd) else layer
        for layer in layers
    )


def _is_valid_variance(variance: np.float32, layer: Layer) -> bool:
    if variance >= 0:
        return True
    epsilon = layer.epsilon if isinstance(layer, Normalized | BatchNorm) else None
    return epsilon is not None and bool(variance + np.float32(epsilon.under_root) > 0)


def attach_weights(
    layers: Sequence[Layer], array_source: ArraySource, file_name: str
) -> tuple[Layer, ...]:
    """Return `layers` with weights from `array_source`. `file_name` is used in errors.

    Raises InputError for non-finite values, or a variance that is negative after adding epsilon.
    """
    attached_layers: list[Layer] = []
    for layer in layers:
        stored_arrays = {
            name: array_source(layer, name, shape) for name, shape in layer.arrays.items()
        }
        for name, array in stored_arrays.items():
            array.flags.writeable = False
            minimum, maximum = array.min(), array.max()
            if not np.isfinite([minimum, maximum]).all():
                description = f"NaN or infinity in its {name}"
            elif name == "variance" and not _is_valid_variance(minimum, layer):
                description = f"a negative variance, {minimum:.3g}, that epsilon does not offset"
            else:
                continue
            raise InputError(
                f"{file_name}: {layer} has {description}",
                "training diverged or the file is corrupt; use an earlier checkpoint",
            )
        attached_layers.append(
            replace(layer, weights=layer.build_weights(stored_arrays, attached_layers))
        )
    return tuple(attached_layers)
