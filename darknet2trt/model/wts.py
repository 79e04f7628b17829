"""The .wts text format: a count, then one line per tensor with its name, length and hex floats."""

import binascii
import codecs
import re
from pathlib import Path

import numpy as np

from darknet2trt import limits
from darknet2trt.errors import InputError
from darknet2trt.model.layers import Array
from darknet2trt.model.weights import check_file_type
from darknet2trt.storage.files import open_input

REEXPORT_HINT = "export it again with gen_wts.py from tensorrtx's yolov5 directory"

_TENSOR_HEADER = re.compile(rb"\s*([!-~]{1,200})\s+([0-9]{1,10})(?:\s|$)")


def read_tensors(path: Path) -> tuple[dict[str, Array], int]:
    """Return the tensors by name, flat because the file has no shapes, and the declared count."""
    tensors: dict[str, Array] = {}
    with open_input(path, ".wts file") as file:
        if path.stat().st_size > limits.MAX_WTS_MEGABYTES * 1_000_000:
            cause = f"{path} is over {limits.MAX_WTS_MEGABYTES} MB, the limit for a .wts file"
            raise InputError(cause, "check that this is the right file")
        count_line = file.readline(40).removeprefix(codecs.BOM_UTF8).strip()
        if not count_line.isdigit():
            check_file_type(path, count_line, "a .wts file")
            cause = f"{path} is not a .wts file: it does not begin with a tensor count"
            raise InputError(cause, REEXPORT_HINT)
        for line_number, line in enumerate(file, start=2):
            if line.isspace():
                continue
            name, values = _parse_tensor_line(line, f"{path}:{line_number}")
            if name in tensors:
                raise InputError(f"{path}:{line_number}: {name} appears twice", REEXPORT_HINT)
            tensors[name] = values
    return tensors, int(count_line)


def _parse_tensor_line(line: bytes, location: str) -> tuple[str, Array]:
    header_match = _TENSOR_HEADER.match(line)
    if not header_match:
        raise InputError(f"{location}: expected a tensor's name and length", REEXPORT_HINT)
    tensor_name, value_count = header_match[1].decode(), int(header_match[2])
    hex_digits = line[header_match.end() :].translate(None, b" \t\r\n")
    if len(hex_digits) != 8 * value_count:
        cause = (
            f"{location}: {tensor_name} must have {value_count} values, got "
            f"{len(hex_digits) / 8:.12g}"
        )
        raise InputError(cause, f"the file may be truncated; {REEXPORT_HINT}")
    try:
        return tensor_name, np.frombuffer(binascii.unhexlify(hex_digits), ">f4").astype(np.float32)
    except binascii.Error:
        cause = f"{location}: {tensor_name} has values that are not hexadecimal"
        raise InputError(cause, REEXPORT_HINT) from None
