"""Add a calibration to a BuildConfig: load a saved file, or calibrate on images."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from darknet2trt.compiler.onnxruntime_session import require_onnxruntime
from darknet2trt.compiler.pipeline import BuildConfig
from darknet2trt.compiler.quantization.calibration_table import (
    CALIBRATION_FILE,
    RECALIBRATE_HINT,
    Calibration,
    get_calibration_path,
    read_calibration,
    write_calibration,
)
from darknet2trt.errors import InputError, format_option, format_option_name
from darknet2trt.model.network import Network
from darknet2trt.storage.overwrite_policy import check_output, reject_input_overwrite
from darknet2trt.storage.partial_output import PartialOutput
from darknet2trt.workflows.calibration.config import DEFAULT_BUDGET, CalibrationConfig

log = logging.getLogger(__name__)


@contextmanager
def resolve_calibration(
    network: Network,
    build_config: BuildConfig,
    calibration_config: CalibrationConfig | None,
    *output_paths: Path,
) -> Iterator[BuildConfig]:
    """Yield `build_config` with its calibration. The `with` block writes `output_paths`.

    A new calibration is saved next to the first output path. Calibration is slow, so the file is
    kept even if the block fails, but then it does not replace an existing file.
    """
    if calibration_config is None or calibration_config.calibration_file:
        calibration = (
            _load_calibration(network, calibration_config, output_paths)
            if calibration_config
            else build_config.calibration
        )
        del network  # a caller may free its memory within the block
        yield replace(build_config, calibration=calibration)
        return
    calibration_path = get_calibration_path(output_paths[0])
    calibration = _run_calibration(network, calibration_config, calibration_path, output_paths)
    del network
    partial_output, has_succeeded = PartialOutput(calibration_path), False
    write_calibration(partial_output.file, calibration)
    try:
        yield replace(build_config, calibration=calibration)
        has_succeeded = True
    finally:
        saved_path = partial_output.finalize_file(is_complete=has_succeeded)
        log.warning(
            "saved the calibration; to reuse it, pass %s",
            format_option("calibrate", str(saved_path)),
        )


def _load_calibration(
    network: Network, config: CalibrationConfig, output_paths: Sequence[Path]
) -> Calibration:
    assert config.calibration_file
    reject_input_overwrite(output_paths, [config.calibration_file])
    calibration = read_calibration(config.calibration_file, network)
    if config.budget is not None and calibration.agreement < 1 - config.budget:
        raise InputError(
            f"{format_option_name('budget')} is {config.budget:g}, so "
            f"{calibration.measure} must be at least {1 - config.budget:g}, "
            f"got {calibration.agreement:.3f} in {config.calibration_file}",
            f"omit {format_option('budget')}, or {RECALIBRATE_HINT}",
        )
    return calibration


def _run_calibration(
    network: Network,
    config: CalibrationConfig,
    calibration_path: Path,
    output_paths: Sequence[Path],
) -> Calibration:
    # These modules are slow to import, and only a new calibration needs them.
    from darknet2trt.media.sources import find_images
    from darknet2trt.workflows.calibration.calibrator import calibrate_network
    from darknet2trt.workflows.evaluation.metrics.average_precision import require_evaluator

    image_paths = find_images(config.sources)
    reject_input_overwrite([calibration_path, *output_paths], [*image_paths, *network.files])
    check_output(calibration_path, CALIBRATION_FILE)
    require_onnxruntime()
    if network.signature.is_detector:
        require_evaluator()
    budget = DEFAULT_BUDGET if config.budget is None else config.budget
    return calibrate_network(network, image_paths, budget, config.bit_depth)
