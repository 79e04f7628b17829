"""Tests the CMake build of the plugin library, and its loading into a real plugin registry."""

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest

from darknet2trt.engine import plugin

PLUGIN_VARIABLES = ("TENSORRT_ROOT", "CUDACXX", plugin.PREBUILT_VARIABLE)

# A registration lasts until the process exits, so each test runs in a subprocess.
PRELUDE = """
import logging, sys
import tensorrt_lean as trt
from darknet2trt.engine import plugin
from darknet2trt.errors import Error
logging.basicConfig(level=logging.INFO)
try:
    plugin.load_plugin(trt)
    plugin.load_plugin(trt)
except Error as error:
    print(error, file=sys.stderr)
    sys.exit(error.exit_status)
creator = trt.get_plugin_registry().get_creator("DarknetReorg", "1", "")
assert creator is not None
"""

needs_lean = pytest.mark.skipif(not find_spec("tensorrt_lean"), reason="needs tensorrt-lean")


def load_plugin_in_subprocess(code="", **environment_overrides):
    inherited_environment = {
        name: value for name, value in os.environ.items() if name not in PLUGIN_VARIABLES
    }
    environment_overrides = {"CUDAARCHS": "80"} | {
        name: str(value) for name, value in environment_overrides.items()
    }
    return subprocess.run(
        [sys.executable, "-c", PRELUDE + code],
        cwd=Path(plugin.__file__).parents[2],
        env=inherited_environment | environment_overrides,
        capture_output=True,
        text=True,
    )


def create_stub_headers(root_directory, major_version):
    """Create TensorRT headers that declare `major_version` but fail to compile."""
    (root_directory / "include").mkdir()
    (root_directory / "include/NvInferRuntime.h").write_text("#error this header is a stub\n")
    (root_directory / "include/NvInferVersion.h").write_text(
        f"#define NV_TENSORRT_MAJOR {major_version}\n"
    )
    return root_directory


@pytest.fixture(scope="module")
def compilers(run_tool):
    for tool_name in "cmake", "make", "g++", "nvcc":
        run_tool(tool_name, "--version")


@pytest.fixture(scope="module")
def lean_major_version():
    (distribution, *_) = importlib.metadata.packages_distributions()["tensorrt_lean"]
    return importlib.metadata.version(distribution).partition(".")[0]


@pytest.fixture(scope="module")
def concurrent_loads(compilers, lean_major_version, tmp_path_factory):
    """The environment and results of two concurrent processes that start with an empty cache."""
    tensorrt_directory = os.environ.get("TENSORRT_ROOT")
    if not tensorrt_directory:
        pytest.skip(f"TENSORRT_ROOT does not name the headers of TensorRT {lean_major_version}")
    environment_overrides = {
        "TENSORRT_ROOT": tensorrt_directory,
        "XDG_CACHE_HOME": tmp_path_factory.mktemp("a cache"),
    }
    with ThreadPoolExecutor() as pool:
        return environment_overrides, list(
            pool.map(lambda _: load_plugin_in_subprocess(**environment_overrides), range(2))
        )


@pytest.fixture
def cached_environment(concurrent_loads):
    return concurrent_loads[0]


def list_cache_entries(cache_home):
    return list((cache_home / "darknet2trt/plugin").iterdir())


def test_cmake_builds_library_without_warnings(compilers, run_tool, tmp_path, tensorrt_root):
    cmake_options = [f"-DTENSORRT_ROOT={tensorrt_root}", "-DCMAKE_CUDA_ARCHITECTURES=80"]
    output = run_tool("cmake", "-S", plugin.SOURCE_DIRECTORY, "-B", tmp_path, *cmake_options)
    output += run_tool("cmake", "--build", tmp_path, "--parallel")
    assert "warning" not in output.replace(str(tmp_path), "").lower()
    assert (tmp_path / "libdarknet_reorg.so").is_file()


def test_find_missing_tools_lists_each_tool(monkeypatch, tmp_path):
    monkeypatch.delenv(plugin.PREBUILT_VARIABLE, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDACXX", str(tmp_path / "nvcc"))
    monkeypatch.setenv("TENSORRT_ROOT", str(tmp_path))
    missing_tools = plugin.find_missing_tools()
    if sys.platform == "linux":
        *tools, headers_message = missing_tools
        assert tools == ["cmake", "make", "g++", "nvcc"]
        assert f"TENSORRT_ROOT={tmp_path}" in headers_message
    else:
        assert missing_tools == ["Linux"]


def test_find_missing_tools_requires_only_prebuilt_library(monkeypatch, tmp_path):
    library_path = tmp_path / "reorg.so"
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv(plugin.PREBUILT_VARIABLE, str(library_path))
    (missing_library_message,) = plugin.find_missing_tools()
    assert str(library_path) in missing_library_message
    assert "DARKNET2TRT_PLUGIN" in missing_library_message
    library_path.touch()
    assert plugin.find_missing_tools() == []


@needs_lean
class TestFailures:
    def test_load_fails_without_build_tools(self, tmp_path):
        process = load_plugin_in_subprocess(PATH=tmp_path, TENSORRT_ROOT=tmp_path)
        assert process.returncode == 3
        assert "cmake, make, g++" in process.stderr
        assert 'reorg="shuffle"' in process.stderr

    def test_load_rejects_headers_of_other_major_version(self, compilers, tmp_path):
        process = load_plugin_in_subprocess(TENSORRT_ROOT=create_stub_headers(tmp_path, 8))
        assert process.returncode == 3
        assert str(tmp_path / "include") in process.stderr
        assert re.search(r"TensorRT 8\b", process.stderr)

    def test_load_reports_compiler_output_and_caches_nothing(
        self, compilers, lean_major_version, tmp_path
    ):
        tensorrt_directory = create_stub_headers(tmp_path, lean_major_version)
        process = load_plugin_in_subprocess(
            TENSORRT_ROOT=tensorrt_directory, XDG_CACHE_HOME=tmp_path
        )
        assert process.returncode == 3
        assert "this header is a stub" in process.stderr
        assert not (tmp_path / "darknet2trt").exists()

    @pytest.mark.parametrize("file_name", ["absent.so", "text.so"])
    def test_load_rejects_invalid_prebuilt_file(self, tmp_path, file_name):
        (tmp_path / "text.so").write_text("hello")
        process = load_plugin_in_subprocess(DARKNET2TRT_PLUGIN=tmp_path / file_name)
        assert process.returncode == 3
        assert f"{tmp_path / file_name}: " in process.stderr  # the start of dlerror's message

    def test_load_rejects_library_without_plugin(self, run_tool, tmp_path):
        run_tool("g++", "-shared", "-xc++", os.devnull, "-o", tmp_path / "other.so")
        process = load_plugin_in_subprocess(DARKNET2TRT_PLUGIN=tmp_path / "other.so")
        assert process.returncode == 3
        assert str(tmp_path / "other.so") in process.stderr
        assert re.search(r"TensorRT \d+\.", process.stderr)


@needs_lean
class TestRegistry:
    def test_concurrent_loads_create_one_cache_entry(self, concurrent_loads):
        environment_overrides, processes = concurrent_loads
        for process in processes:
            assert process.returncode == 0, process.stderr
        assert any("compiling" in process.stderr for process in processes)
        assert len(list_cache_entries(environment_overrides["XDG_CACHE_HOME"])) == 1

    def test_load_uses_cached_library(self, cached_environment):
        process = load_plugin_in_subprocess(**cached_environment)
        assert (process.returncode, process.stderr) == (0, "")

    def test_load_rebuilds_corrupt_cache_entry(self, cached_environment, tmp_path):
        shutil.copytree(cached_environment["XDG_CACHE_HOME"], tmp_path, dirs_exist_ok=True)
        (cache_entry_path,) = list_cache_entries(tmp_path)
        cache_entry_path.write_bytes(cache_entry_path.read_bytes()[:5000])
        process = load_plugin_in_subprocess(**cached_environment | {"XDG_CACHE_HOME": tmp_path})
        assert process.returncode == 0, process.stderr
        assert cache_entry_path.stat().st_size > 5000

    def test_load_succeeds_with_unwritable_cache(self, cached_environment):
        process = load_plugin_in_subprocess(**cached_environment | {"XDG_CACHE_HOME": os.devnull})
        assert process.returncode == 0, process.stderr
        assert "WARNING" in process.stderr
        assert os.devnull in process.stderr

    def test_load_accepts_prebuilt_library_without_tools(self, cached_environment, tmp_path):
        (cache_entry_path,) = list_cache_entries(cached_environment["XDG_CACHE_HOME"])
        process = load_plugin_in_subprocess(DARKNET2TRT_PLUGIN=cache_entry_path, PATH=tmp_path)
        assert (process.returncode, process.stderr) == (0, "")

    def test_plugin_round_trips_and_clones_every_mode(self, cached_environment):
        code = """
import struct
assert [field.name for field in creator.field_names] == ["mode", "stride", "extra"]
for mode in range(6):
    extra = 7 if mode == 4 else 0
    original = plugin.create_plugin(trt, mode, 3, extra)
    data = bytes(original.serialize())
    assert data == struct.pack("<4s4i", b"DNRG", 1, mode, 3, extra)
    restored = creator.deserialize_plugin("reorg", data)
    restored.plugin_namespace = "space"
    copy = restored.clone()
    del original, restored
    assert (copy.plugin_type, copy.plugin_version) == ("DarknetReorg", "1")
    assert (copy.plugin_namespace, copy.num_outputs) == ("space", 1)
    assert bytes(copy.serialize()) == data
"""
        process = load_plugin_in_subprocess(code, **cached_environment)
        assert (process.returncode, process.stderr) == (0, "")

    def test_creator_rejects_and_logs_invalid_buffers_and_fields(self, cached_environment):
        code = """
import numpy as np, pytest
data = bytes(plugin.create_plugin(trt, 0, 2, 0).serialize())
for bad in data[:-1], data + b"0", b"x" * len(data):
    assert creator.deserialize_plugin("reorg", bad) is None
for field in (
    trt.PluginField("strides", np.int32([2]), trt.PluginFieldType.INT32),
    trt.PluginField("stride", np.int32([2, 2]), trt.PluginFieldType.INT32),
    trt.PluginField("stride", np.float32([2]), trt.PluginFieldType.FLOAT32),
):
    assert creator.create_plugin("reorg", trt.PluginFieldCollection([field])) is None
with pytest.raises(Error, match="mode=0, stride=0"):
    plugin.create_plugin(trt, 0, 0, 0)
"""
        process = load_plugin_in_subprocess(code, **cached_environment)
        assert process.returncode == 0, process.stderr
        assert process.stderr.count("DarknetReorg: ") == 7
