"""The reorg plugin: compiled on first use, cached, and loaded into TensorRT."""

import ctypes
import logging
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from darknet2trt.errors import InputError, MachineError, format_option
from darknet2trt.storage import cache
from darknet2trt.storage.files import compute_sha256

log = logging.getLogger(__name__)

NAME = "DarknetReorg"
VERSION = "1"
PREBUILT_VARIABLE = "DARKNET2TRT_PLUGIN"

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
# A wheel has the sources inside the package, and a checkout has them beside it.
SOURCE_DIRECTORY = (
    _PACKAGE_DIRECTORY / "plugins"
    if (_PACKAGE_DIRECTORY / "plugins").is_dir()
    else _PACKAGE_DIRECTORY.parent / "plugins"
)
HEADER_PATH = SOURCE_DIRECTORY / "include" / "darknet2trt.h"

_BUILD_VARIABLES = ("CUDAARCHS", "CUDAFLAGS", "CUDAHOSTCXX", "CXXFLAGS", "LDFLAGS")


def _get_workaround_hint() -> str:
    return (
        f"or set {PREBUILT_VARIABLE} to a library built elsewhere. "
        f"An engine built with {format_option('reorg', 'shuffle')} needs no plugin"
    )


def create_plugin(trt: ModuleType, mode: int, stride: int, extra: int) -> Any:
    """Return a plugin for `network.add_plugin_v2`. Keep it alive until the build ends."""
    load_plugin(trt)
    field_values = {"mode": mode, "stride": stride, "extra": extra}
    # A PluginField only points at its name and array, and the collection holds copies of fields.
    fields = [
        trt.PluginField(name, np.array([value], np.int32), trt.PluginFieldType.INT32)
        for name, value in field_values.items()
    ]
    plugin = _get_creator(trt).create_plugin(NAME, trt.PluginFieldCollection(fields))
    if plugin is None:
        raise InputError(
            f"the reorg plugin rejected mode={mode}, stride={stride}, extra={extra}",
            "use a mode from 0 to 5, a positive stride, and extra only with mode 4",
        )
    return plugin


def load_plugin(trt: ModuleType) -> None:
    """Register the plugin with TensorRT unless it is registered, compiling it if needed."""
    if _get_creator(trt) is not None:
        return
    if prebuilt_path := os.environ.get(PREBUILT_VARIABLE):
        _load_library(
            trt,
            Path(prebuilt_path),
            f"correct {PREBUILT_VARIABLE}, or unset it to compile the plugin",
        )
        return

    header_directory = find_headers()
    if (missing_tools := find_missing_tools()) or header_directory is None:
        raise MachineError(
            f"the reorg plugin cannot be compiled without {', '.join(missing_tools)}",
            f"install the missing tools, {_get_workaround_hint()}",
        )
    _check_header_version(header_directory, trt.__version__)
    cache_path = _get_cache_path(header_directory, trt.__version__)
    fix = f"compile it by hand from {SOURCE_DIRECTORY}, and set {PREBUILT_VARIABLE} to the library"
    if cache.read_entry(cache_path) is not None:
        _load_library(trt, cache_path, fix)  # the loader ignores the checksum suffix
        return
    with tempfile.TemporaryDirectory(prefix="darknet2trt-") as build_directory:
        library_path = _compile_library(header_directory, Path(build_directory))
        cache.write_entry(cache_path, library_path.read_bytes())
        _load_library(
            trt, library_path if cache.read_entry(cache_path) is None else cache_path, fix
        )


def find_missing_tools() -> list[str]:
    """Return the missing prerequisites for loading or compiling the plugin."""
    if prebuilt_path := os.environ.get(PREBUILT_VARIABLE):
        return (
            []
            if Path(prebuilt_path).is_file()
            else [f"{prebuilt_path} (named by {PREBUILT_VARIABLE})"]
        )
    if sys.platform != "linux":
        return ["Linux"]
    missing_tools = [name for name, path in _find_tools().items() if path is None]
    if find_headers() is None:
        tensorrt_root = os.environ.get("TENSORRT_ROOT")
        hint = f"not under TENSORRT_ROOT={tensorrt_root}" if tensorrt_root else "set TENSORRT_ROOT"
        missing_tools.append(f"TensorRT's C++ headers ({hint})")
    return missing_tools


def find_headers() -> Path | None:
    """Return the directory of TensorRT's C++ headers: in TENSORRT_ROOT if set, else the system."""
    tensorrt_root = os.environ.get("TENSORRT_ROOT")
    for prefix in [tensorrt_root] if tensorrt_root else ["/usr/local", "/usr"]:
        include_directory = Path(prefix, "include").resolve()
        for header_directory in (
            include_directory,
            include_directory / f"{platform.machine()}-linux-gnu",
        ):
            if all(
                (header_directory / name).is_file()
                for name in ("NvInferRuntime.h", "NvInferVersion.h")
            ):
                return header_directory
    return None


def _get_creator(trt: ModuleType) -> Any:
    return trt.get_plugin_registry().get_creator(NAME, VERSION, "")


def _load_library(trt: ModuleType, library_path: Path, fix: str) -> None:
    try:
        ctypes.CDLL(str(library_path.resolve()))  # the library registers its creator
    except OSError as error:
        raise MachineError(f"cannot load the reorg plugin: {error}", fix) from None
    if _get_creator(trt) is None:
        raise MachineError(
            f"{library_path} is not a reorg plugin for TensorRT {trt.__version__}", fix
        )


def _find_tools() -> dict[str, str | None]:
    # The CUDA and JetPack installers do not add nvcc to PATH.
    nvcc_search_path = os.pathsep.join([*os.get_exec_path(), "/usr/local/cuda/bin"])
    return {
        "cmake": shutil.which("cmake"),
        "make": shutil.which("make"),
        "g++": shutil.which("g++"),
        "nvcc": shutil.which(os.environ.get("CUDACXX") or "nvcc", path=nvcc_search_path),
    }


def _check_header_version(header_directory: Path, tensorrt_version: str) -> None:
    header_text = (header_directory / "NvInferVersion.h").read_text(errors="replace")
    match = re.search(r"#define (?:NV_TENSORRT_MAJOR|TRT_MAJOR_ENTERPRISE) (\d+)", header_text)
    major_version = tensorrt_version.partition(".")[0]
    if match and match[1] != major_version:
        raise MachineError(
            f"the headers in {header_directory} are from TensorRT {match[1]}, "
            f"but TensorRT {tensorrt_version} is in use",
            f"set TENSORRT_ROOT to a TensorRT {major_version} directory, {_get_workaround_hint()}",
        )


def _get_cache_path(header_directory: Path, tensorrt_version: str) -> Path:
    input_paths = [*sorted(SOURCE_DIRECTORY.glob("*.*")), header_directory / "NvInferVersion.h"]
    tool_paths = _find_tools()
    return cache.get_entry_path(
        "plugin",
        tensorrt_version,
        [compute_sha256(path) for path in input_paths if path.is_file()],
        [_run_command(str(tool_paths[compiler]), "--version") for compiler in ("nvcc", "g++")],
        [os.environ.get(name) for name in _BUILD_VARIABLES],
        platform.machine(),
        platform.libc_ver(),
    )


def _compile_library(header_directory: Path, build_directory: Path) -> Path:
    log.info("compiling the reorg plugin, which is needed only once")
    tool_paths = _find_tools()
    _run_command(
        "cmake",
        f"-S{SOURCE_DIRECTORY}",
        f"-B{build_directory}",
        "-GUnix Makefiles",
        f"-DTENSORRT_INCLUDE_DIR={header_directory}",
        f"-DCMAKE_CXX_COMPILER={tool_paths['g++']}",
        f"-DCMAKE_CUDA_COMPILER={tool_paths['nvcc']}",
    )
    _run_command("cmake", "--build", str(build_directory), "--parallel")
    return build_directory / "libdarknet_reorg.so"


def _run_command(*command: str) -> str:
    process = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if process.returncode:
        first_lines = "\n".join((process.stderr or process.stdout).strip().splitlines()[:30])
        raise MachineError(
            f"compiling the reorg plugin failed:\n{first_lines}",
            "check that nvcc supports this g++ and that CMake is 3.22 or later, "
            f"{_get_workaround_hint()}",
        )
    return process.stdout
