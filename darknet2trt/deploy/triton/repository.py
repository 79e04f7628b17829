"""Writes one model's directory in a Triton model repository, and formats its config.pbtxt."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from darknet2trt.deploy.model_artifact import LABELS_FILE_NAME, ModelArtifact
from darknet2trt.deploy.output_directory import write_directory
from darknet2trt.errors import InputError

log = logging.getLogger(__name__)


def check_model_name(artifact: ModelArtifact) -> None:
    """Raise InputError if `artifact.name` cannot be a model's directory name."""
    if not artifact.name.isprintable() or not artifact.name.strip(". "):
        raise InputError(
            "the Triton model name must be printable and not only dots or spaces, "
            f"got {artifact.name!r}",
            "rename the file: the model is named after it",
        )


def write_model(
    artifact: ModelArtifact,
    repository_directory: Path,
    contents_by_path: Mapping[str, bytes],
    config_entries: Sequence[str],
) -> list[Path]:
    """Write `contents_by_path`, the labels file and config.pbtxt, and return the written paths.

    config.pbtxt contains the model name, `config_entries` and the signature.
    """
    entries = [
        f"name: {_quote_string(artifact.name)}",
        *config_entries,
        format_parameter("darknet2trt", json.dumps(asdict(artifact.signature))),
    ]
    all_contents = {
        **contents_by_path,
        LABELS_FILE_NAME: _encode_lines(artifact.get_labels()),
        "config.pbtxt": _encode_lines(entries),
    }
    output_directory = repository_directory / artifact.name
    model_directory = Path(artifact.sources.model.path).resolve().parent
    written_paths = write_directory(
        output_directory, all_contents, artifact.input_paths, model_directory
    )
    versions = (int(path.name) for path in output_directory.iterdir() if path.name.isdecimal())
    if (latest_version := max(versions)) > 1:
        log.warning(
            "this export is version 1, but Triton serves the latest, which is %d", latest_version
        )
    return written_paths


def format_message(name: str, *fields: str) -> str:
    """Return the message `name { fields }` in protobuf text format."""
    lines = [f"  {line}" for field in fields for line in field.split("\n")]
    return "\n".join([f"{name} {{", *lines, "}"])


def format_tensor(
    direction: str, name: str, data_type: str, dims: Sequence[int], *extra_fields: str
) -> str:
    """Return a tensor's config entry. `direction` is "input" or "output"."""
    return format_message(
        direction,
        f'name: "{name}"',
        f"data_type: TYPE_{data_type}",
        f"dims: {list(dims)}",
        *extra_fields,
    )


def format_parameter(key: str, value: str) -> str:
    """Return a `parameters` entry that maps `key` to the string `value`."""
    return format_message(
        "parameters", f'key: "{key}"', f"value {{ string_value: {_quote_string(value)} }}"
    )


def _quote_string(printable_text: str) -> str:
    """Quote a string. For printable text, JSON and protobuf text format escape identically."""
    return json.dumps(printable_text, ensure_ascii=False)


def _encode_lines(lines: Sequence[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()
