"""Compiles and runs the C++ programs that test the header and the DeepStream parser."""

import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from darknet2trt.engine import plugin

TEST_DIRECTORY = Path(__file__).parent
WARNING_FLAGS = ["-std=c++14", "-Wall", "-Wextra", "-Werror"]
SANITIZER_FLAGS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]


class RejectedError(Exception):
    """The C++ code threw an exception. The message is its `what()`."""


@cache
def _get_build_directory():
    return tempfile.TemporaryDirectory()


@cache
def compile_program(source_name, *compiler_flags):
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    program_path = Path(tempfile.mkdtemp(dir=_get_build_directory().name), "check")
    subprocess.run(
        [
            "g++",
            *WARNING_FLAGS,
            *SANITIZER_FLAGS,
            TEST_DIRECTORY / source_name,
            "-o",
            program_path,
            *compiler_flags,
        ],
        check=True,
    )
    return program_path


def run_program(program_path, *arguments, **arrays):
    """Save each of `arrays` to a file of that name, run `program_path`, and return its output."""
    with tempfile.TemporaryDirectory() as working_directory:
        for file_name, array in arrays.items():
            np.asarray(array, np.uint8 if file_name == "pixels" else np.float32).tofile(
                Path(working_directory, file_name)
            )
        process = subprocess.run(
            [program_path, *map(str, arguments)], cwd=working_directory, capture_output=True
        )
    if process.returncode == 2:
        raise RejectedError(process.stderr.decode())
    assert process.returncode == 0, process.stderr.decode()
    return np.frombuffer(process.stdout, np.float32)


def run_header_check(*arguments, **arrays):
    include_flags = f"-I{plugin.HEADER_PATH.parent}", f"-I{plugin.SOURCE_DIRECTORY / 'deepstream'}"
    program_path = compile_program("header_check.cpp", "-O1", "-ffp-contract=off", *include_flags)
    return run_program(program_path, *arguments, **arrays)


def to_rows(detections):
    """Return `detections` in the programs' output format: xyxy, score and class ID per row."""
    return np.column_stack([detections.xyxy, detections.confidence, detections.class_id]).astype(
        np.float32
    )
