"""`build`, `run` and `doctor` report why a machine cannot run an engine."""

import json
import platform
import re
import sys
from importlib import metadata
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

import darknet2trt
from darknet2trt import MachineError
from darknet2trt.engine import install_hints, tensorrt_compat
from darknet2trt.engine.manifest import read_manifest
from darknet2trt.options import Target, TensorRTVariant
from tests.model_fixtures import SHAPES_CFG, SHAPES_IMAGE

CLI_ARGUMENTS = "-m", "darknet2trt"


@pytest.fixture(scope="module")
def engine_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("engine") / "shapes.engine"
    return darknet2trt.load(SHAPES_CFG).build(path, target="portable", check=False).path


@pytest.mark.parametrize(
    ("device_settings", "pattern", "expected_hint"),
    [
        (
            {"cuda_version": 12040},
            "driver.* CUDA 12.* CUDA 13",
            "pip install 'tensorrt-rtx-cu12==1.6.*'",
        ),
        (
            {"name": "GTX 1080", "capability": 61, "cuda_version": 12020},
            r"GTX 1080.*capability 6\.1.*7\.5",
            "trtexec",
        ),
        ({"name": "V100", "capability": 70}, r"V100.*capability 7\.0", "tensorrt-cu12"),
    ],
    ids=["driver", "pascal", "volta"],
)
def test_commands_report_incompatible_machine(
    device_settings, pattern, expected_hint, fake_cuda, engine_path, tmp_path
):
    output_path = tmp_path / "new.engine"
    for command, expected_status in (
        (["build", SHAPES_CFG, "-o", output_path], 3),
        (["run", engine_path, SHAPES_IMAGE], 3),
        (["doctor"], 0),
    ):
        command_result = fake_cuda(*CLI_ARGUMENTS, *command, **device_settings)
        output = command_result.out + command_result.err
        assert (command_result.status, expected_hint in output) == (expected_status, True), output
        assert re.search(pattern, output), output
        assert not re.search(
            r"engine again|rebuild the engine|Traceback|pip install '(\.|tensorrt-cu13)", output
        )
    assert not output_path.exists()


def test_doctor_reports_kernel_compilation_failure(fake_cuda):
    assert re.search("run engines +yes", fake_cuda(*CLI_ARGUMENTS, "doctor").out)
    report = fake_cuda(*CLI_ARGUMENTS, "doctor", capability=990).out
    assert re.search("run engines +no: NVRTC.*sm_990.*: .*-arch", report), report
    assert "nvidia-cuda-nvrtc" in report


def test_build_on_unsupported_gpu_skips_check(fake_cuda, tmp_path):
    for file_name, cli_options in {"a": ["--no-check"], "b": ["--target", "sm86"]}.items():
        command_result = fake_cuda(
            *CLI_ARGUMENTS,
            "build",
            SHAPES_CFG,
            "-o",
            tmp_path / file_name,
            *cli_options,
            capability=61,
        )
        assert (command_result.status, "unchecked" in command_result.out) == (0, True), (
            command_result.err
        )


def test_turing_rejects_portable_engine_and_builds_sm75(fake_cuda, engine_path, tmp_path):
    command_result = fake_cuda(*CLI_ARGUMENTS, "run", engine_path, SHAPES_IMAGE, capability=75)
    assert (command_result.status, "--target sm75" in command_result.err) == (3, True)
    command_result = fake_cuda(
        *CLI_ARGUMENTS, "build", SHAPES_CFG, "-o", tmp_path / "t.engine", capability=75
    )
    assert "matches the reference" in command_result.out
    assert read_manifest(tmp_path / "t.engine").target == "sm75"


def test_build_records_target(cli, tmp_path):
    engine_sizes = set()
    for target in Target:
        engine_path = tmp_path / f"{target}.engine"
        assert (
            target
            in cli("build", SHAPES_CFG, "-o", engine_path, "--target", target, "--no-check").out
        )
        assert json.loads(cli("inspect", engine_path, "--json").out)["target"] == target
        engine_sizes.add(engine_path.stat().st_size)
    assert len(engine_sizes) > 1


@pytest.fixture
def set_jetson_release(tmp_path, monkeypatch):
    def write_release_file(release, revision="4.0"):
        path = tmp_path / "nv_tegra_release"
        path.write_text(f"# R{release} (release), REVISION: {revision}, BOARD: generic\n")
        monkeypatch.setattr(install_hints, "_JETSON_RELEASE_PATH", path)

    return write_release_file


@pytest.mark.skipif(
    tensorrt_compat.is_installed("classic"), reason="requires classic TensorRT to be absent"
)
@pytest.mark.parametrize(
    ("release", "expected_hint"),
    [
        (32, "JetPack 4"),
        (35, "JetPack 5"),
        (36, "--system-site-packages"),
        (38, "--system-site-packages"),
    ],
)
def test_jetson_hint_recommends_jetpack_tensorrt(
    release, expected_hint, set_jetson_release, cli, tmp_path
):
    set_jetson_release(release)
    for command_result in cli("build", SHAPES_CFG, "-o", tmp_path), cli("doctor"):
        output = command_result.out + command_result.err
        assert (expected_hint in output, "580" in output) == (True, False), output


@pytest.mark.parametrize(
    ("release", "revision", "extra"),
    [(36, "4.3", "jetson"), (38, "2.0", "jetpack7"), (39, "2.0", "jetpack7")],
)
def test_jetson_hint_names_matching_extra(release, revision, extra, set_jetson_release):
    set_jetson_release(release, revision)
    install_hint = install_hints.get_cuda_packages_hint()
    assert f"`{extra}` extra" in install_hint
    requirements = select_requirements("linux", "aarch64", "6.8.12-tegra", extra)
    assert f"'cuda-bindings{requirements['cuda-bindings']}'" in install_hint
    assert "nvidia-cuda-nvrtc" not in install_hint
    assert "580" not in install_hints.get_driver_hint()


def test_jetpack_6_0_hint_recommends_upgrade(set_jetson_release, cli, tmp_path, monkeypatch):
    set_jetson_release(36, "3.0")
    monkeypatch.setitem(sys.modules, "tensorrt", SimpleNamespace(__version__="8.6.2", __spec__=1))
    monkeypatch.setattr(
        tensorrt_compat, "load_tensorrt", tensorrt_compat.TensorRT
    )  # bypasses the cache
    for command_result in cli("build", SHAPES_CFG, "-o", tmp_path), cli("doctor"):
        output = command_result.out + command_result.err
        assert "TensorRT 8.6.2" in output
        assert "JetPack 6.1" in output
        assert "apt install" not in output


def select_requirements(system, machine, kernel_release, extra=""):
    """Return the version specifiers, by package name, that pip applies on the platform."""
    environment = {
        "sys_platform": system,
        "platform_machine": machine,
        "platform_release": kernel_release,
        "extra": extra,
    }
    return {
        requirement.name: str(requirement.specifier)
        for requirement in map(Requirement, metadata.requires("darknet2trt"))
        if not requirement.marker or requirement.marker.evaluate(environment)
    }


@pytest.mark.parametrize(
    ("system", "machine", "kernel_release", "expected_required"),
    [
        pytest.param("linux", "x86_64", "6.8.0-51-generic", True, id="Linux PC"),
        pytest.param("win32", "AMD64", "11", True, id="Windows PC"),
        pytest.param("linux", "aarch64", "6.11.0-1016-nvidia", True, id="DGX Spark"),
        pytest.param("linux", "aarch64", "5.15.148-tegra", False, id="JetPack 6"),
        pytest.param("linux", "aarch64", "5.15.0-1019-nvidia-tegra", False, id="Ubuntu on Jetson"),
        pytest.param("linux", "aarch64", "6.12.25+rpt-rpi-2712", False, id="Raspberry Pi"),
        pytest.param("darwin", "arm64", "24.5.0", False, id="Mac"),
    ],
)
def test_nvidia_packages_are_installed_by_platform(
    system, machine, kernel_release, expected_required
):
    requirements = select_requirements(system, machine, kernel_release)
    is_required = [
        package_name in requirements
        for package_name in ("tensorrt-rtx", "cuda-bindings", "nvidia-cuda-nvrtc")
    ]
    assert is_required == [expected_required] * 3


@pytest.mark.parametrize(
    ("machine", "expected_hint"),
    [("aarch64", "pip install 'tensorrt-rtx==1.6.*'"), ("armv7l", "CPU")],
)
def test_tensorrt_rtx_hint_depends_on_architecture(machine, expected_hint, monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setitem(sys.modules, "tensorrt_rtx", None)  # makes its import fail
    with pytest.raises(MachineError) as error:
        tensorrt_compat.TensorRT(TensorRTVariant.RTX)
    assert expected_hint in error.value.fix


@pytest.mark.parametrize("class_name", ["Builder", "Runtime"])
def test_create_object_reports_cuda_initialization_failure(class_name, monkeypatch):
    tensorrt = tensorrt_compat.select_for_building()
    monkeypatch.setattr(tensorrt, "logger", None)  # the bindings raise TypeError for this too
    with pytest.raises(MachineError, match="initialize CUDA"):
        tensorrt.create_object(class_name)
