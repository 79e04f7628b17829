"""The registry of export formats, and the export steps that they share."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from darknet2trt.compiler.pipeline import BuildConfig
from darknet2trt.deploy.deepstream import check_deepstream, export_deepstream
from darknet2trt.deploy.model_artifact import ModelArtifact
from darknet2trt.deploy.onnx_export import export_onnx, get_onnx_path
from darknet2trt.deploy.triton.network_export import check_triton, export_triton
from darknet2trt.deploy.triton.python_export import check_triton_python, export_triton_python
from darknet2trt.errors import InputError, format_option, format_option_name, format_suggestion
from darknet2trt.model.network import Network
from darknet2trt.options import Batch, TensorRTVariant
from darknet2trt.storage.file_extensions import is_onnx_file
from darknet2trt.storage.files import PathLike
from darknet2trt.workflows.calibration.config import CalibrationConfig
from darknet2trt.workflows.calibration.resolve import resolve_calibration
from darknet2trt.workflows.default_thresholds import replace_thresholds


@dataclass(frozen=True)
class ExportFormat:
    """The functions and defaults of one value of `--format`."""

    title: str
    write: Callable[[ModelArtifact, Path], list[Path]]
    check: Callable[[ModelArtifact], None] = lambda artifact: None
    """Raises for an artifact that `write` would reject. It runs before the slow calibration."""
    engine_variants: tuple[TensorRTVariant, ...] = ()
    """The TensorRT variants whose engines the format accepts instead of a model."""
    default_batch: Batch = field(default_factory=Batch)
    get_file_path: Callable[[ModelArtifact, PathLike], Path] | None = None
    """Resolves and validates a single-file format's path. None if the output is a directory."""


_TRITON_DEFAULT_BATCH = Batch(1, 8, 16)

FORMATS = {
    "onnx": ExportFormat("ONNX", export_onnx, get_file_path=get_onnx_path),
    "triton": ExportFormat(
        "Triton", export_triton, check_triton, (TensorRTVariant.CLASSIC,), _TRITON_DEFAULT_BATCH
    ),
    "triton-python": ExportFormat(
        "Triton",
        export_triton_python,
        check_triton_python,
        tuple(TensorRTVariant),
        _TRITON_DEFAULT_BATCH,
    ),
    "deepstream": ExportFormat(
        "DeepStream", export_deepstream, check_deepstream, (TensorRTVariant.CLASSIC,)
    ),
}


@dataclass(frozen=True)
class ExportResult:
    """The paths that an export wrote, and its build configuration."""

    files: list[Path]
    config: BuildConfig
    """The build configuration that was used, including the calibration table for INT8."""


def find_format(format_name: str | None, output: PathLike) -> ExportFormat:
    """Return the format `format_name`. If that is None, infer it from `output`'s extension."""
    if format_name is None and Path(output).suffix.lower() == ".onnx":
        format_name = "onnx"
    option_name = format_option_name("format")
    fix = f"set {option_name} to one of {', '.join(FORMATS)}"
    if format_name is None:
        raise InputError(f"{option_name} is required, because {output} does not end in .onnx", fix)
    if format_name not in FORMATS:
        raise InputError(
            f"unknown format {format_name!r}{format_suggestion(format_name, FORMATS)}", fix
        )
    return FORMATS[format_name]


def export_model(
    network: Network,
    export_format: ExportFormat,
    output: PathLike,
    config: BuildConfig,
    batch: Batch | None = None,
    calibration_config: CalibrationConfig | None = None,
) -> ExportResult:
    """Write `network` to `output` in `export_format`, calibrating first if `config` is INT8."""
    artifact = ModelArtifact.from_model(network, config, batch or export_format.default_batch)
    export_format.check(artifact)
    if export_format.get_file_path:
        output_path = calibration_base_path = export_format.get_file_path(artifact, output)
    else:
        output_path = Path(output)
        # The calibration file goes outside the output directory, which may hold many models.
        # `resolve` gives "." a name.
        calibration_base_path = Path(f"{output_path.resolve()}.{artifact.name}")
    with resolve_calibration(network, config, calibration_config, calibration_base_path) as config:
        written_paths = export_format.write(replace(artifact, build_config=config), output_path)
        return ExportResult(written_paths, config)


def export_engine(
    engine_path: Path,
    export_format: ExportFormat,
    output: PathLike,
    names_path: Path | None = None,
    *,
    threshold: float | None = None,
    nms: float | None = None,
) -> ExportResult:
    """Write a built engine to `output`. `names_path`, `threshold` and `nms` override its own."""
    if is_onnx_file(engine_path):
        raise InputError(
            f"expected a .cfg, a .wts or an engine to export, got the ONNX file {engine_path}",
            "pass the .cfg or .wts that it was exported from",
        )
    supported_variants = export_format.engine_variants
    if not supported_variants:
        raise InputError(
            f"the {export_format.title} format requires a model, got the engine {engine_path}",
            "pass the .cfg or .wts that the engine was built from",
        )
    artifact = ModelArtifact.from_engine(engine_path, names_path)
    artifact = replace(artifact, signature=replace_thresholds(artifact.signature, threshold, nms))
    manifest = artifact.manifest
    if manifest and manifest.tensorrt not in supported_variants:
        compatible_formats = " or ".join(
            format_option("format", name)
            for name, candidate_format in FORMATS.items()
            if manifest.tensorrt in candidate_format.engine_variants
        )
        raise InputError(
            f"{engine_path} was built by {manifest.built_by}, whose engines only "
            f"{compatible_formats} supports",
            "export its .cfg or .wts instead, or build with "
            f"{format_option('tensorrt', supported_variants[0])} "
            "on the server's GPU and TensorRT release",
        )
    return ExportResult(export_format.write(artifact, Path(output)), artifact.build_config)
