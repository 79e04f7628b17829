"""Report the installed versions, the available capabilities and the missing dependencies."""

import platform
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import metadata

from darknet2trt import __version__
from darknet2trt.compiler.onnxruntime_session import require_onnxruntime
from darknet2trt.engine import cuda, install_hints, plugin, tensorrt_compat
from darknet2trt.engine.compatibility import check_gpu, open_compatible_device
from darknet2trt.errors import MachineError
from darknet2trt.options import Precision, ReorgMethod, TensorRTVariant
from darknet2trt.runtime.kernel_compiler import Kernels
from darknet2trt.storage import cache

_LIBRARIES = ("numpy", "onnx", "pillow", "av", "cuda-bindings")


@dataclass
class Diagnostics:
    """The sections that `doctor` prints: versions, capability statuses and installation steps."""

    installed: dict[str, str] = field(default_factory=dict)
    capabilities: dict[str, str] = field(default_factory=dict)
    next_steps: list[str] = field(default_factory=list)

    def record_missing(self, capability: str, error: MachineError) -> None:
        """Mark `capability` as unavailable, and add `error.fix` to `next_steps`."""
        self.capabilities[capability] = f"no: {error.cause}"
        if error.fix not in self.next_steps:
            self.next_steps.append(error.fix)


def run_diagnostics() -> Diagnostics:
    """Collect the installed versions, and check the requirements of each capability."""
    diagnostics = Diagnostics(_get_installed_versions(), {"run models on the CPU": "yes"})
    requirements: dict[str, Callable[[], object]] = {
        "run ONNX files, and calibrate INT8": require_onnxruntime,
        "build engines": tensorrt_compat.select_for_building,
        "run engines": _require_engine_runtime,
        "build INT8 engines": _require_int8,
        "use the reorg plugin": _require_plugin,
    }
    for capability, check_requirement in requirements.items():
        try:
            check_requirement()
            diagnostics.capabilities[capability] = "yes"
        except MachineError as error:
            diagnostics.record_missing(capability, error)
    return diagnostics


def _get_installed_versions() -> dict[str, str]:
    installed_versions = {"darknet2trt": __version__, "Python": platform.python_version()}
    package_versions = {
        distribution.name.lower().replace("_", "-"): distribution.version
        for distribution in metadata.distributions()
    }
    installed_versions |= {name: package_versions.get(name, "not found") for name in _LIBRARIES}
    try:
        installed_versions["ONNX Runtime"] = require_onnxruntime().__version__
    except MachineError:
        installed_versions["ONNX Runtime"] = "not found"
    if jetpack_version := install_hints.get_jetpack_version():
        installed_versions["JetPack"] = str(jetpack_version)
    for variant, product_name in tensorrt_compat.PRODUCTS.items():
        try:
            installed_versions[product_name] = tensorrt_compat.load_tensorrt(variant).version
        except MachineError as error:
            installed_versions[product_name] = (
                error.cause if tensorrt_compat.is_installed(variant) else "not found"
            )
    for name, get_version in (
        ("NVRTC", cuda.get_nvrtc_version),
        ("driver's CUDA", cuda.get_driver_version),
    ):
        try:
            installed_versions[name] = "{}.{}".format(*get_version())
        except MachineError:
            installed_versions[name] = "not found"
    for device_index in range(cuda.get_device_count()):
        name, (major, minor) = cuda.get_device_info(device_index)
        installed_versions[f"GPU {device_index}"] = f"{name}, compute capability {major}.{minor}"
    return installed_versions | {"cache": str(cache.get_directory())}


def _require_engine_runtime() -> None:
    device = open_compatible_device(tensorrt_compat.select_for_building(), 0)
    with device.activate():
        Kernels(device)  # every Detector compiles and loads these kernels


def _require_int8() -> None:
    _require_classic_feature(Precision.INT8, ReorgMethod.SHUFFLE)


def _require_plugin() -> None:
    _require_classic_feature(Precision.FP16, ReorgMethod.PLUGIN)
    if missing_tools := ", ".join(plugin.find_missing_tools()):
        raise MachineError(
            f"compiling the reorg plugin needs {missing_tools}",
            f"for the plugin, install {missing_tools}",
        )


def _require_classic_feature(precision: Precision, reorg: ReorgMethod) -> None:
    tensorrt = tensorrt_compat.select_for_building()
    try:
        tensorrt.check_build_options(precision, reorg)
    except MachineError as error:
        if cuda.get_device_count():
            # Do not suggest classic TensorRT if it does not support this GPU either.
            check_gpu(tensorrt, *cuda.get_device_info(0))
        install_hint = install_hints.get_tensorrt_hint(
            TensorRTVariant.CLASSIC, cuda.get_driver_cuda_major()
        )
        fix = f"optionally, for INT8 and the plugin, {install_hint}"
        raise MachineError(error.cause, fix) from None
