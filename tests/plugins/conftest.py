import os
import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def run_tool():
    """A function that runs a program and returns its output, or skips if it is not installed."""

    def run_program(program_name, *arguments):
        if shutil.which(program_name) is None:
            pytest.skip(f"{program_name} is not installed")
        process = subprocess.run(
            [program_name, *map(str, arguments)], capture_output=True, text=True
        )
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout + process.stderr

    return run_program


def pytest_generate_tests(metafunc):
    """Run a test that takes `tensorrt_root` once for each directory of TensorRT headers."""
    if "tensorrt_root" in metafunc.fixturenames:
        search_path = os.environ.get("DARKNET2TRT_TEST_HEADERS") or os.environ.get(
            "TENSORRT_ROOT", ""
        )
        root_directories = [
            Path(root_directory)
            for root_directory in search_path.split(os.pathsep)
            if root_directory
        ]
        skip_mark = pytest.mark.skip(reason="DARKNET2TRT_TEST_HEADERS names no TensorRT headers")
        cases = [
            pytest.param(root_directory, id=root_directory.name)
            for root_directory in root_directories
        ]
        metafunc.parametrize("tensorrt_root", cases or [pytest.param(None, marks=skip_mark)])
