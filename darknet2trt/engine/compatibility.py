"""Checks that the installed driver, GPU and packages can run an engine together."""

from importlib import metadata

from darknet2trt.engine import cuda, install_hints
from darknet2trt.engine.tensorrt_compat import MODULES, TensorRT
from darknet2trt.errors import MachineError, format_option
from darknet2trt.options import TensorRTVariant

_VOLTA, _TURING, _HOPPER = (7, 0), (7, 5), (9, 0)
_LAST_RELEASE_FOR_VOLTA = (10, 4)


def open_compatible_device(tensorrt: TensorRT, device_index: int) -> cuda.Device:
    """Return GPU `device_index`, or raise MachineError if `tensorrt` cannot use it."""
    gpu_name, capability = cuda.get_device_info(device_index)
    check_gpu(tensorrt, gpu_name, capability)  # no upgrade fixes this, so check it first
    _check_cuda_versions(tensorrt, capability)
    return cuda.Device(device_index)


def check_gpu(tensorrt: TensorRT, gpu_name: str, capability: tuple[int, int]) -> None:
    """Raise MachineError if `tensorrt` does not support the GPU's compute `capability`."""
    is_rtx = tensorrt.variant is TensorRTVariant.RTX
    min_capability = _TURING if is_rtx or tensorrt.release > _LAST_RELEASE_FOR_VOLTA else _VOLTA
    gpu_description = "the {} (compute capability {}.{})".format(gpu_name, *capability)
    if capability < min_capability:
        if capability >= _VOLTA:
            cuda_12_hint = install_hints.get_cuda_12_hint(TensorRTVariant.CLASSIC, "==10.4.*")
            fix = f"TensorRT 10.4 supports it: {cuda_12_hint}"
        else:
            fix = f"no TensorRT 10 or later supports it: {install_hints.TENSORRT_8_HINT}"
        cause = "{} is too old for {}, which requires {}.{} or later".format(
            gpu_description, tensorrt, *min_capability
        )
        raise MachineError(cause, fix)
    if is_rtx and tensorrt.release >= (1, 7) and capability == _HOPPER:
        raise MachineError(
            f"{gpu_description} is not supported by {tensorrt}",
            f"{install_hints.get_tensorrt_hint(TensorRTVariant.RTX)}, "
            f"or use {format_option('tensorrt', 'classic')}",
        )


def _check_cuda_versions(tensorrt: TensorRT, capability: tuple[int, int]) -> None:
    driver_major, nvrtc_major = cuda.get_driver_version()[0], cuda.get_nvrtc_version()[0]
    required_major = max(nvrtc_major, _get_wheel_cuda_major(tensorrt))
    version_specifier = "=={}.{}.*".format(*tensorrt.release)
    cuda_12_hint = install_hints.get_cuda_12_hint(tensorrt.variant, version_specifier)
    if driver_major < required_major:
        if install_hints.get_jetpack_version():
            packages_hint = install_hints.get_cuda_packages_hint()
            fix = f"run `pip uninstall -y nvidia-cuda-nvrtc`; {packages_hint}"
        elif driver_major == 12:
            fix = f"update the driver to 580 or later, or {cuda_12_hint}"
        else:
            fix = "update the driver to 580 or later"
        cause = (
            f"the driver supports CUDA {driver_major}, "
            f"but the libraries require CUDA {required_major}"
        )
        raise MachineError(cause, fix)
    if capability < _TURING and nvrtc_major > 12:
        cause = "CUDA {} requires compute capability 7.5 (Turing) or later, got {}.{}"
        raise MachineError(cause.format(nvrtc_major, *capability), cuda_12_hint)


def _get_wheel_cuda_major(tensorrt: TensorRT) -> int:
    """Return the CUDA major version of the `tensorrt` wheel, or 0 if there is no wheel."""
    for cuda_major in (13, 12):
        if any(metadata.distributions(name=f"{MODULES[tensorrt.variant]}_cu{cuda_major}_libs")):
            return cuda_major
    return 0
