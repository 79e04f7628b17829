"""Installation hints for this platform. Each command works however darknet2trt was installed."""

import platform
import re
import sys
from pathlib import Path

from darknet2trt.options import TensorRTVariant

WITHOUT_GPU = "given a cfg or an ONNX file instead of an engine, commands use the CPU"
TENSORRT_8_HINT = (
    "run `darknet2trt export MODEL -o model.onnx`, and build that with TensorRT 8's trtexec"
)
CUDA_13_PACKAGES = "'cuda-bindings==13.*' 'nvidia-cuda-nvrtc==13.*'"

_JETSON_RELEASE_PATH = Path("/etc/nv_tegra_release")
_JETPACK_BY_FIRST_LINUX_RELEASE = {38: 7, 36: 6, 34: 5, 0: 4}
_JETPACK_6_1_LINUX_RELEASE = (36, 4)  # the first with TensorRT 10
_CUDA_BY_JETPACK = {6: 12, 7: 13}
_EXTRA_BY_JETPACK = {6: "jetson", 7: "jetpack7"}
_TENSORRT_ARCHITECTURES = ("x86_64", "AMD64", "aarch64", "ARM64")
_TENSORRT_PACKAGES = {TensorRTVariant.CLASSIC: "tensorrt", TensorRTVariant.RTX: "tensorrt-rtx"}


def _read_jetson_release() -> tuple[int, int] | None:
    """Return Jetson Linux's (release, revision), such as (36, 4), or None if not on a Jetson."""
    if not _JETSON_RELEASE_PATH.is_file():
        return None
    match = re.search(r"R(\d+)\D*(\d*)", _JETSON_RELEASE_PATH.read_text(errors="replace"))
    return (int(match[1]), int(match[2] or 0)) if match else (0, 0)


def get_jetpack_version() -> int | None:
    """Return JetPack's major version, or None if not on a Jetson."""
    if not (release := _read_jetson_release()):
        return None
    return max(
        version
        for first_release, version in _JETPACK_BY_FIRST_LINUX_RELEASE.items()
        if release[0] >= first_release
    )


def _explain_unsupported_platform() -> str | None:
    """Return a hint if no supported TensorRT exists for this platform, else None."""
    if release := _read_jetson_release():
        if release >= _JETPACK_6_1_LINUX_RELEASE:
            return None
        if (version := get_jetpack_version()) == 6:
            return (
                "JetPack 6.0 has only TensorRT 8.6: upgrade to JetPack 6.1 or later, or "
                f"{TENSORRT_8_HINT}"
            )
        return f"JetPack {version} has only TensorRT 8: {TENSORRT_8_HINT}"
    if sys.platform == "darwin" or platform.machine() not in _TENSORRT_ARCHITECTURES:
        return f"use a Linux or Windows machine, x86-64 or Arm64, for engines; {WITHOUT_GPU}"
    return None


def get_tensorrt_hint(variant: TensorRTVariant, driver_cuda_major: int | None = None) -> str:
    """Return how to install TensorRT's `variant` for a driver of CUDA `driver_cuda_major`."""
    if explanation := _explain_unsupported_platform():
        return explanation
    if get_jetpack_version():
        return (
            "a Jetson uses JetPack's classic TensorRT: run `sudo apt install python3-libnvinfer`, "
            "and install darknet2trt in a `python3 -m venv --system-site-packages`"
        )
    if variant is TensorRTVariant.RTX:
        return "run `pip install 'tensorrt-rtx==1.6.*'`"
    return f"run `pip install 'tensorrt-cu{12 if driver_cuda_major == 12 else 13}>=10.13,<12'`"


def get_cuda_packages_hint() -> str:
    """Return how to install cuda-bindings and NVRTC."""
    if explanation := _explain_unsupported_platform():
        return explanation
    if version := get_jetpack_version():
        return (
            f"install darknet2trt's `{_EXTRA_BY_JETPACK[version]}` extra, or run "
            f"`pip install 'cuda-bindings=={_CUDA_BY_JETPACK[version]}.*' 'numpy<2'`; NVRTC comes "
            "with `sudo apt install nvidia-jetpack`"
        )
    return f"run `pip install {CUDA_13_PACKAGES}`"


def get_driver_hint() -> str:
    """Return how to get a working NVIDIA driver."""
    if get_jetpack_version():
        return (
            "JetPack includes the driver: join the `video` group, and start a container with "
            "`docker run --runtime nvidia`"
        )
    return f"use an NVIDIA GPU with driver 580 or later; {WITHOUT_GPU}"


def get_cuda_12_hint(variant: TensorRTVariant, version_specifier: str) -> str:
    """Return the commands that replace the CUDA 13 packages with those for CUDA 12.

    `version_specifier` selects the TensorRT release, as in `==10.4.*`.
    """
    package = _TENSORRT_PACKAGES[variant]
    old_packages = " ".join(
        package + suffix for suffix in ("", "-cu13", "-cu13-libs", "-cu13-bindings")
    )
    return (
        f"run `pip uninstall -y {old_packages} nvidia-cuda-nvrtc` and "
        f"`pip install '{package}-cu12{version_specifier}' "
        "'cuda-bindings==12.*' nvidia-cuda-nvrtc-cu12`"
    )
