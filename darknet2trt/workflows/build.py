"""Build an engine, validate it if a GPU is available, and write it with its manifest."""

import hashlib
import logging
from dataclasses import dataclass
from pathlib import Path

from darknet2trt.compiler.metadata import create_metadata
from darknet2trt.compiler.pipeline import BuildConfig, build_graph
from darknet2trt.engine import cuda, tensorrt_compat
from darknet2trt.engine.builder import build_plan
from darknet2trt.engine.compatibility import open_compatible_device
from darknet2trt.engine.manifest import ENGINE, MANIFEST, Manifest, get_manifest_path, write_engine
from darknet2trt.errors import (
    CheckError,
    InputError,
    MachineError,
    format_option,
    format_option_name,
)
from darknet2trt.model.network import Network
from darknet2trt.options import Batch, Target, TensorRTVariant
from darknet2trt.runtime.cuda_backend import load_plan
from darknet2trt.runtime.execution_context import REBUILD_HINT
from darknet2trt.storage.file_extensions import is_model_file, is_onnx_file
from darknet2trt.storage.overwrite_policy import check_output
from darknet2trt.workflows.calibration.config import CalibrationConfig
from darknet2trt.workflows.calibration.resolve import resolve_calibration
from darknet2trt.workflows.validation.report import ValidationReport
from darknet2trt.workflows.validation.runners import EngineRunner
from darknet2trt.workflows.validation.validator import validate_runner

log = logging.getLogger(__name__)

BUILD_INPUT_COUNT = 2
"""The number of synthetic inputs that a build checks. Each takes two forward passes on the CPU."""


@dataclass(frozen=True)
class Build:
    """The result of `Model.build`.

    Attributes:
        path: The engine file. Its JSON manifest is in the same directory.
        manifest: The contents of that manifest.
        report: The comparison with the reference, or None if the engine was not validated.
    """

    path: Path
    manifest: Manifest
    report: ValidationReport | None


def build_engine(
    network: Network,
    path: Path,
    config: BuildConfig,
    batch: Batch,
    *,
    calibrate: CalibrationConfig | None = None,
    variant: TensorRTVariant | None = None,
    target: Target | None = None,
    device: int = 0,
    validate: bool = True,
) -> Build:
    """Build `network` and write the engine to `path`.

    If `validate` is true and GPU `device` can run the engine, it is validated against the reference
    first. Raises CheckError, and writes no engine, if validation fails.
    """
    tensorrt = _check_build_arguments(network, path, config, variant, target)
    is_rtx = tensorrt.variant is TensorRTVariant.RTX
    capability = cuda.get_device_info(device)[1] if device or cuda.get_device_count() else None
    if is_rtx:
        # An explicit `target` may exclude the local GPU, which then cannot validate the engine.
        validate = validate and bool(
            capability and (not target or target.supports_capability(capability))
        )
        target = target or Target.get_default(capability)
    local_device = _open_build_device(tensorrt, device) if validate or not is_rtx else None
    with resolve_calibration(network, config, calibrate, path, get_manifest_path(path)) as config:
        metadata = create_metadata(network, config, batch)
        graph, reference_network = build_graph(network, config), network if validate else None
        del network  # the graph has its own weights; free this copy before TensorRT allocates
        plan = build_plan(graph, batch, tensorrt, local_device, target)
        manifest = Manifest(
            engine_sha256=hashlib.sha256(plan).hexdigest(),
            tensorrt=tensorrt.variant,
            tensorrt_version=tensorrt.version,
            gpu=local_device.name if local_device and not is_rtx else None,
            target=target,
            **vars(metadata),
        )
        report = (
            _validate_plan(reference_network, plan, manifest, device) if reference_network else None
        )
        write_engine(path, plan, manifest)
    return Build(path, manifest, report)


def _check_build_arguments(
    network: Network,
    engine_path: Path,
    config: BuildConfig,
    variant: TensorRTVariant | None,
    target: Target | None,
) -> tensorrt_compat.TensorRT:
    """Reject invalid output paths and options before the slow build. Return the TensorRT to use."""
    check_output(engine_path, ENGINE, network.files)
    check_output(get_manifest_path(engine_path), MANIFEST, network.files)
    if is_model_file(engine_path) or is_onnx_file(engine_path):
        raise InputError(
            f"the engine path {engine_path.name} has the model file extension {engine_path.suffix}",
            "use the extension .engine",
        )
    if target and variant is TensorRTVariant.CLASSIC:
        raise InputError(
            f"{format_option_name('target')} requires TensorRT-RTX, got "
            f"{format_option('tensorrt', 'classic')}, which builds only for the local GPU",
            f"omit {format_option('target')} or {format_option('tensorrt')}",
        )
    tensorrt = tensorrt_compat.select_for_building(TensorRTVariant.RTX if target else variant)
    tensorrt.check_build_options(config.precision, config.reorg)
    return tensorrt


def _open_build_device(tensorrt: tensorrt_compat.TensorRT, device_index: int) -> cuda.Device:
    try:
        return open_compatible_device(tensorrt, device_index)
    except MachineError as error:
        if tensorrt.variant is TensorRTVariant.CLASSIC:
            raise
        cross_build_hint = f"To build for another machine, use {format_option('check', False)}"
        raise MachineError(error.cause, f"{error.fix}. {cross_build_hint}") from None


def _validate_plan(
    network: Network, plan: memoryview, manifest: Manifest, device_index: int
) -> ValidationReport:
    """Validate `plan` before it is written, so an invalid engine never replaces a valid one."""
    log.info("Checking the engine on the GPU")
    skip_check_hint = f"{format_option('check', False)} writes the engine anyway"
    try:
        loaded_engine = load_plan(plan, manifest, device_index, "the new engine")
        runner = EngineRunner(network, loaded_engine, manifest)
        report = validate_runner(network, runner, max_inputs=BUILD_INPUT_COUNT)
    except MachineError as error:
        # Rebuilding cannot fix an engine that was just built.
        fix = "run `darknet2trt doctor`" if error.fix == REBUILD_HINT else error.fix
        raise MachineError(error.cause, f"{fix}; {skip_check_hint}") from None
    if not report.passed:
        cause = f"the new engine differs from the reference: {report.diagnosis}"
        raise CheckError(cause, f"try {format_option('precision', 'fp32')}; {skip_check_hint}")
    return report
