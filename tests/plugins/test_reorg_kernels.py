"""Runs the kernels' per-thread code on the host, under the address and alignment sanitizers."""

import re
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

import darknet2trt
from darknet2trt.engine.plugin import SOURCE_DIRECTORY

# The cfg section of each plugin mode, indexed by mode.
SECTIONS = [
    "[reorg]\nstride={stride}",
    "[reorg]\nstride={stride}\nreverse=1",
    "[reorg]\nstride={stride}\nflatten=1",
    "[reorg]\nstride={stride}\nflatten=1\nreverse=1",
    "[reorg]\nextra={extra}",
    "[reorg3d]\nstride={stride}",
]
ALL_MODES = range(len(SECTIONS))


@pytest.fixture(scope="module")
def host_check(run_tool, tmp_path_factory):
    program_path = tmp_path_factory.mktemp("host") / "host_check"
    compiler_flags = (
        "-std=c++17 -Wall -Wextra -Werror -fsanitize=address,undefined -fno-sanitize-recover"
    )
    source_path = Path(__file__).with_name("host_check.cpp")
    run_tool(
        "g++", *compiler_flags.split(), f"-I{SOURCE_DIRECTORY}", source_path, "-o", program_path
    )

    def run_host_check(*arguments, data=b""):
        return subprocess.run(
            [program_path, *map(str, arguments)],
            input=data,
            capture_output=True,
            env={"ASAN_OPTIONS": "detect_leaks=0"},  # the leak check cannot run in some containers
        )

    return run_host_check


@pytest.mark.parametrize(
    ("modes", "stride", "extra", "shape"),
    [
        (ALL_MODES, 2, 5, (1, 64, 26, 26)),  # the reorg input shape of YOLOv2
        (ALL_MODES, 2, 8, (2, 72, 8, 40)),
        (ALL_MODES, 3, 1, (2, 27, 9, 15)),
        (ALL_MODES, 4, 2, (2, 32, 8, 12)),
        (ALL_MODES, 1, 3, (2, 5, 7, 3)),
        (ALL_MODES, 1, 9000, (2, 1, 1, 1)),
        ([1, 3], 2, 0, (2, 12, 13, 5)),
        ([2, 5], 2, 0, (2, 3, 22, 14)),
    ],
)
def test_kernels_match_reference(host_check, tmp_path, modes, stride, extra, shape):
    _, channels, height, width = shape
    # The values are distinct, differ from the padding value 0, and fit in 16 bits.
    input_tensor = np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)
    for mode in modes:
        cfg_path = tmp_path / f"{mode}.cfg"
        cfg_path.write_text(
            f"[net]\nchannels={channels}\nheight={height}\nwidth={width}\n"
            + SECTIONS[mode].format(stride=stride, extra=extra)
        )
        (expected,) = darknet2trt.load(cfg_path, random_weights=True).layer_outputs(input_tensor)
        if mode == 4:
            expected = expected[..., None, None]  # the reference's result is flat
        params = mode, stride, extra if mode == 4 else 0
        for dtype in map(np.dtype, ["uint32", "uint16"]):
            for offset in 0, 1, 2, 4:  # a misaligned tensor uses narrower vectors
                input_bytes = input_tensor.astype(dtype).tobytes()
                process = host_check(
                    "reorg", *params, *shape, dtype.itemsize, offset, data=input_bytes
                )
                assert process.returncode == 0, process.stderr.decode()
                dims, _, output_bytes = process.stdout.partition(b"\n")
                actual = np.frombuffer(output_bytes, dtype).reshape(
                    len(input_tensor), *map(int, dims.split())
                )
                np.testing.assert_array_equal(actual, expected, f"{mode=} {dtype=} {offset=}")


@pytest.mark.parametrize(
    ("params", "shape", "pattern"),
    [
        ((6, 2, 0), (4, 2, 2), "^mode .* 6$"),
        ((-1, 2, 0), (4, 2, 2), "^mode .* -1$"),
        ((0, 0, 0), (4, 2, 2), "^stride .* 0$"),
        ((4, 1, -1), (4, 2, 2), "^extra .* -1$"),
        ((0, 2, 1), (4, 2, 2), "^extra .*mode.* 1$"),
        ((0, 2, 0), (4, 3, 2), "height and width.*4x3x2, stride=2"),
        ((2, 2, 0), (4, 2, 3), "height and width.*4x2x3, stride=2"),
        ((5, 2, 0), (4, 2, 3), "height and width.*4x2x3, stride=2"),
        ((0, 2, 0), (6, 2, 2), "channels.*6x2x2, stride=2"),
        ((1, 2, 0), (3, 2, 2), "channels.*3x2x2, stride=2"),
        ((3, 2**31 - 1, 0), (4, 2, 2), "channels.*4x2x2, stride=2147483647"),
        ((0, 2, 0), (4, 0, 2), "empty.*4x0x2"),
        ((0, 2, 0), (2048, 1024, 1024), r"2\^31.*2048x1024x1024"),
        ((0, 1, 0), (2**31 - 1,) * 3, r"2\^31.*2147483647x2147483647x2147483647"),
        ((4, 1, 2**31 - 1), (1, 1, 1), r"2\^31.*extra=2147483647"),
    ],
)
def test_validation_rejects_invalid_parameters_and_shapes(host_check, params, shape, pattern):
    process = host_check("reorg", *params, 1, *shape, 4, 0)
    assert process.returncode == 2
    assert re.search(pattern, process.stderr.decode())


def test_divisor_is_exact(host_check):
    assert host_check("divide").returncode == 0


def pack_params(magic=b"DNRG", version=1, mode=4, stride=2, extra=7):
    return struct.pack("<4s4i", magic, version, mode, stride, extra)


def test_serialized_params_round_trip(host_check):
    assert host_check("roundtrip", data=pack_params()).stdout == pack_params()


@pytest.mark.parametrize(
    ("serialized_params", "pattern"),
    [
        (b"", "length .* 0$"),
        (pack_params()[:-1], "length .* 19$"),
        (pack_params() + b"\0", "length .* 21$"),
        (pack_params(magic=b"YOLO"), "magic .*DNRG"),
        (pack_params(version=2), r"version .* 2\b"),
        (pack_params(mode=9), "^mode .* 9$"),
        (pack_params(stride=0), "^stride .* 0$"),
    ],
    ids=["empty", "short", "long", "foreign", "newer", "mode", "stride"],
)
def test_deserialize_rejects_invalid_data(host_check, serialized_params, pattern):
    process = host_check("roundtrip", data=serialized_params)
    assert process.returncode == 2
    assert re.search(pattern, process.stderr.decode())
