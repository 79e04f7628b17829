"""The `triton-python` format: a Detector in Triton's Python backend, which takes image files."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from darknet2trt.deploy.model_artifact import ModelArtifact
from darknet2trt.deploy.triton.repository import (
    check_model_name,
    format_message,
    format_parameter,
    format_tensor,
    write_model,
)
from darknet2trt.engine.manifest import FORMAT_VERSION, get_manifest_path
from darknet2trt.media.image.reader import encode_image
from darknet2trt.reference.preprocess import require_image_input
from darknet2trt.storage import serialization

IMAGE_INPUT = "image"

_WARM_UP_FILE = "gray.png"
_MIN_REQUEST_COUNT = 16
"""The lower bound of max_batch_size, so that decoding overlaps smaller in-flight batches."""

_MODEL_PY_TEMPLATE = '''\
"""Written by `darknet2trt export`. The server's Python needs darknet2trt installed."""

from pathlib import Path

from darknet2trt.deploy.triton.backend import DetectorModel


class TritonPythonModel(DetectorModel):
    source = Path(__file__).with_name("{source}")
'''


def check_triton_python(artifact: ModelArtifact) -> None:
    """Raise InputError if `artifact`'s name is unusable, or its input is not an image."""
    check_model_name(artifact)
    require_image_input(artifact.signature)


def export_triton_python(artifact: ModelArtifact, repository_directory: Path) -> list[Path]:
    """Write `artifact` and its model.py to `repository_directory`, and return the written paths."""
    check_triton_python(artifact)
    model_file_name = "model.engine" if artifact.manifest else "model.onnx"
    contents_by_path = {f"1/{model_file_name}": artifact.serialize(artifact.batch)}
    if artifact.manifest:
        manifest = replace(artifact.manifest, signature=artifact.signature)
        contents_by_path[f"1/{get_manifest_path(Path(model_file_name))}"] = (
            serialization.dump_record(manifest, FORMAT_VERSION)
        )
    contents_by_path["1/model.py"] = _MODEL_PY_TEMPLATE.format(source=model_file_name).encode()
    warm_up_png_bytes = encode_image(np.full((32, 32, 3), 128, np.uint8), ".png")
    contents_by_path[f"warmup/{_WARM_UP_FILE}"] = warm_up_png_bytes
    written_paths = write_model(
        _sanitize_name(artifact),
        repository_directory,
        contents_by_path,
        [*_format_config(artifact), _format_warm_up_entry(len(warm_up_png_bytes))],
    )
    artifact.warn_about_limitations()
    return written_paths


def _format_config(artifact: ModelArtifact) -> list[str]:
    entries = [
        'backend: "python"',
        f"max_batch_size: {max(artifact.batch.max, _MIN_REQUEST_COUNT)}",
        "dynamic_batching { }",
        # Without allow_ragged_batch, Triton batches only files of equal length.
        format_tensor("input", IMAGE_INPUT, "UINT8", [-1], "allow_ragged_batch: true"),
    ]
    if artifact.signature.is_detector:
        entries.append(format_tensor("output", "xyxy", "FP32", [-1, 4]))
    entries += [
        format_tensor("output", "confidence", "FP32", [-1]),
        format_tensor("output", "class_id", "INT64", [-1]),
    ]
    if not artifact.manifest:  # an engine uses Triton's default of one instance per GPU
        entries.append("instance_group { kind: KIND_CPU count: 1 }")
    return [
        *entries,
        format_parameter("threshold", str(artifact.signature.threshold)),
        format_parameter("nms", str(artifact.signature.nms)),
        format_parameter("agnostic_nms", "false"),
    ]


def _format_warm_up_entry(file_size: int) -> str:
    """Return the `model_warmup` entry. Triton fails to load the model if that request fails."""
    input_value = format_message(
        "value",
        "data_type: TYPE_UINT8",
        f"dims: [{file_size}]",
        f'input_data_file: "{_WARM_UP_FILE}"',
    )
    inputs = format_message("inputs", f'key: "{IMAGE_INPUT}"', input_value)
    return format_message("model_warmup", 'name: "self-check"', "batch_size: 1", inputs)


def _sanitize_name(artifact: ModelArtifact) -> ModelArtifact:
    """Replace shell metacharacters in the name: the Python backend does not quote its path."""
    return replace(artifact, name=re.sub(r"[^A-Za-z0-9._-]", "_", artifact.name))
