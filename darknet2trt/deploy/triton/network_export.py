"""The `triton` format: the network alone. Clients do the preprocessing and NMS."""

import logging
from pathlib import Path

from darknet2trt.compiler.graph import INPUT_NAME
from darknet2trt.deploy.model_artifact import LABELS_FILE_NAME, ModelArtifact
from darknet2trt.deploy.triton.repository import (
    check_model_name,
    format_message,
    format_tensor,
    write_model,
)
from darknet2trt.errors import InputError
from darknet2trt.model.network import Network
from darknet2trt.options import Precision, ReorgMethod

log = logging.getLogger(__name__)


def check_triton(artifact: ModelArtifact) -> None:
    """Raise InputError if `artifact`'s name or batch range is unusable in Triton."""
    check_model_name(artifact)
    batch = artifact.batch
    if batch.min > 1 and not batch.fixed_size:
        raise InputError(
            f"the minimum of batch must be 1 for Triton's dynamic batcher, got {batch}",
            artifact.get_option_hint("batch", f"1:{batch.opt}:{batch.max}"),
        )


def export_triton(artifact: ModelArtifact, repository_directory: Path) -> list[Path]:
    """Write `artifact` as a model in `repository_directory`, and return the written paths."""
    check_triton(artifact)
    model_path = "1/model.plan" if artifact.manifest else "1/model.onnx"
    contents_by_path = {model_path: artifact.serialize(artifact.batch)}
    config_entries = [
        *_format_backend_entries(artifact),
        *_format_batching_entries(artifact),
        *_format_tensor_entries(artifact),
    ]
    written_paths = write_model(artifact, repository_directory, contents_by_path, config_entries)
    _log_warnings(artifact)
    return written_paths


def _format_backend_entries(artifact: ModelArtifact) -> list[str]:
    if not isinstance(artifact.source, Network):
        return ['backend: "tensorrt"']
    return ['backend: "onnxruntime"', _format_tensorrt_accelerator(artifact)]


def _format_tensorrt_accelerator(artifact: ModelArtifact) -> str:
    """Return the config's `optimization` entry. Triton applies it on a GPU only."""
    batch, shape_text = artifact.batch, "x".join(map(str, artifact.signature.input_shape))
    accelerator_parameters = {}
    # With precision_mode FP16, ONNX Runtime drops strong typing, so TensorRT would run the file's
    # FP32 layers, such as box decoding, in FP16.
    if (precision := artifact.build_config.precision) is not Precision.FP16:
        accelerator_parameters["precision_mode"] = precision.upper()
    if not batch.fixed_size:  # without a profile, each larger batch triggers an engine rebuild
        for bound_name, batch_size in ("min", batch.min), ("opt", batch.opt), ("max", batch.max):
            accelerator_parameters[f"trt_profile_{bound_name}_shapes"] = (
                f"{INPUT_NAME}:{batch_size}x{shape_text}"
            )
    accelerator = format_message(
        "gpu_execution_accelerator",
        'name: "tensorrt"',
        *(
            f'parameters {{ key: "{key}" value: "{value}" }}'
            for key, value in accelerator_parameters.items()
        ),
    )
    return format_message("optimization", format_message("execution_accelerators", accelerator))


def _format_batching_entries(artifact: ModelArtifact) -> list[str]:
    if artifact.batch.fixed_size:
        return ["max_batch_size: 0"]
    return [f"max_batch_size: {artifact.batch.max}", "dynamic_batching { }"]


def _format_tensor_entries(artifact: ModelArtifact) -> list[str]:
    signature, fixed_batch_size = artifact.signature, artifact.batch.fixed_size
    # Triton adds the batch axis only if max_batch_size > 0.
    batch_dims = (fixed_batch_size,) if fixed_batch_size else ()
    # Triton labels the largest values of a flat tensor, which is wrong for boxes or a class tree.
    has_labels = not signature.is_detector and not signature.parents
    label_fields = [f'label_filename: "{LABELS_FILE_NAME}"'] if has_labels else []
    return [
        format_tensor("input", INPUT_NAME, "FP32", batch_dims + signature.input_shape),
        *(
            format_tensor("output", name, "FP32", batch_dims + shape, *label_fields)
            for name, shape in signature.output_shapes.items()
        ),
    ]


def _log_warnings(artifact: ModelArtifact) -> None:
    artifact.warn_about_limitations()
    if fixed_batch_size := artifact.batch.fixed_size:
        log.warning(
            "the batch is fixed at %d, so Triton cannot batch requests; for that, %s",
            fixed_batch_size,
            artifact.get_option_hint("batch", "1:8:16"),
        )
    if artifact.build_config.reorg is ReorgMethod.PLUGIN:
        log.warning(
            "this plan needs the reorg plugin: start Triton with "
            "--backend-config=tensorrt,plugins=/path/to/libdarknet_reorg.so"
        )
