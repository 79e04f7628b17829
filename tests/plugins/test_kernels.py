"""Tests the reorg kernels as compiled by nvcc, and as run on a GPU."""

import re
from pathlib import Path

import pytest

from darknet2trt.engine.plugin import SOURCE_DIRECTORY, find_headers

WARNING_FLAGS = ["-std=c++17", "-Werror=all-warnings", "-Xcompiler=-Wall,-Wextra,-Werror"]


def compile_test_program(
    run_tool, output_directory, program_name, include_directory=None, architecture="sm_80"
):
    """Compile `program_name` with the kernels and, if `include_directory` is set, the plugin."""
    arguments = [
        Path(__file__).with_name(f"{program_name}.cpp"),
        SOURCE_DIRECTORY / "launch.cu",
        f"-I{SOURCE_DIRECTORY}",
    ]
    if include_directory:
        arguments += [
            SOURCE_DIRECTORY / "plugin.cpp",
            SOURCE_DIRECTORY / "registration.cpp",
            "-DTHROUGH_PLUGIN",
        ]
        arguments += [
            "-isystem",
            include_directory,
            "-ldl",
            "-Xcompiler=-Wno-deprecated-declarations",
        ]
    run_tool(
        "nvcc",
        *WARNING_FLAGS,
        "-O1",
        f"-arch={architecture}",
        *arguments,
        "-o",
        output_directory / program_name,
    )
    return output_directory / program_name


def test_kernels_use_vector_accesses_without_division_or_spills(run_tool, tmp_path):
    ptx_path = tmp_path / "launch.ptx"
    run_tool(
        "nvcc",
        *WARNING_FLAGS,
        "-arch=sm_80",
        "-ptx",
        SOURCE_DIRECTORY / "launch.cu",
        "-o",
        ptx_path,
    )
    kernels = ptx_path.read_text().split(".entry ")[1:]
    for kernel in kernels:
        assert not re.search(r"\b(div|rem)\.|\.local", kernel), kernel.partition("(")[0]
    vectorized_kernels = [
        kernel for kernel in kernels if re.search(r"global\S*\.v4\.[ub]32", kernel)
    ]
    assert len(vectorized_kernels) == 4 * 2  # a 16-byte kernel for each of 4 operations and 2 types


def test_gpu_check_compiles(run_tool, tmp_path):
    assert compile_test_program(run_tool, tmp_path, "gpu_check").is_file()


def test_gpu_check_compiles_with_plugin(run_tool, tmp_path, tensorrt_root):
    include_directory = tensorrt_root / "include"
    assert compile_test_program(run_tool, tmp_path, "gpu_check", include_directory).is_file()


def test_plugin_rejects_unsupported_formats_and_shapes(run_tool, tmp_path, tensorrt_root):
    output = run_tool(
        compile_test_program(run_tool, tmp_path, "plugin_check", tensorrt_root / "include")
    )
    assert re.search(r"DarknetReorg: stride\b.*64x25x26, stride=2", output)


@pytest.fixture(scope="module")
def gpu_check_path(run_tool, tmp_path_factory):
    return compile_test_program(
        run_tool, tmp_path_factory.mktemp("gpu"), "gpu_check", find_headers(), "native"
    )


@pytest.mark.gpu
@pytest.mark.real_gpu("the program links CUDA itself")
def test_kernels_on_gpu_match_host(run_tool, gpu_check_path):
    assert re.search(r"^\d+ passed, 0 failed$", run_tool(gpu_check_path), re.MULTILINE)


@pytest.mark.gpu
@pytest.mark.real_gpu("the program links CUDA itself")
@pytest.mark.parametrize("sanitizer_tool", ["memcheck", "racecheck", "initcheck", "synccheck"])
def test_kernels_pass_compute_sanitizer(run_tool, gpu_check_path, sanitizer_tool):
    output = run_tool(
        "compute-sanitizer", "--tool", sanitizer_tool, "--error-exitcode", 1, gpu_check_path
    )
    assert " passed, 0 failed" in output


@pytest.mark.gpu
@pytest.mark.real_gpu("the program links CUDA itself")
def test_gpu_check_reports_kernel_and_copy_bandwidth(run_tool, gpu_check_path, capsys):
    bandwidth_table = run_tool(gpu_check_path, "--bandwidth")
    with capsys.disabled():
        print(f"\n{bandwidth_table}")
    assert bandwidth_table.count("GB/s, copy") == 6 * 2 * 3  # modes, types, shapes
