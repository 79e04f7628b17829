"""Write and read darknet2trt's ONNX files: an engine's inputs and outputs, plus its metadata."""

import json
import os
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from darknet2trt import limits
from darknet2trt.compiler.emitters.onnx import convert_to_onnx
from darknet2trt.compiler.graph import INPUT_NAME
from darknet2trt.compiler.metadata import ModelMetadata, create_metadata
from darknet2trt.compiler.pipeline import BuildConfig, build_onnx_graph
from darknet2trt.errors import InputError
from darknet2trt.model.network import Network, SourceFile, Sources
from darknet2trt.options import Batch
from darknet2trt.storage import serialization
from darknet2trt.storage.files import open_input, read_bytes
from darknet2trt.storage.overwrite_policy import OutputKind

FORMAT_VERSION = 1

_SIGNATURE_KEY = "darknet2trt"
"""The metadata entry for other programs to read."""
_METADATA_KEY = "darknet2trt.description"
_REEXPORT_HINT = "export it from its .cfg or .wts with this darknet2trt"


def _is_generated_onnx(path: Path) -> bool:
    with open_input(path, "file") as onnx_file:
        # Protobuf writes the IR version in two bytes, and then the producer's name.
        return onnx_file.read(15)[2:] == b"\x12\x0bdarknet2trt"


ONNX_FILE = OutputKind("an ONNX file", _is_generated_onnx)


def serialize_onnx(
    network: Network, config: BuildConfig, batch: Batch, output_directory: Path | None = None
) -> bytes:
    """Return `network` as the bytes of an ONNX file, with its metadata.

    If `output_directory` is given, source paths are stored relative to it, so that the sources
    can be found again. Otherwise only their file names are stored.
    """
    model = convert_to_onnx(build_onnx_graph(network, config), batch)
    signature_fields = {
        **asdict(network.signature),
        "random_weights": network.sources.random_weights,
    }
    model.metadata_props.add(key=_SIGNATURE_KEY, value=json.dumps(signature_fields))

    def make_relative(path: str) -> str:
        # The file may be distributed, so it must not reveal the user's absolute paths.
        if output_directory and Path(path).drive == output_directory.absolute().drive:
            return Path(os.path.relpath(path, output_directory)).as_posix()
        return Path(path).name

    metadata = replace(
        create_metadata(network, config, batch),
        sources=_map_source_paths(network.sources, make_relative),
    )
    model.metadata_props.add(
        key=_METADATA_KEY, value=serialization.dump_record(metadata, FORMAT_VERSION)
    )
    return bytes(model.SerializeToString())


def read_onnx(path: Path) -> tuple[bytes, ModelMetadata]:
    """Return the bytes and the metadata of the ONNX file that darknet2trt exported to `path`."""
    onnx_bytes = read_bytes(path, "ONNX file", max_megabytes=limits.MAX_ONNX_MEGABYTES)
    try:
        model = onnx.load_from_string(onnx_bytes)
    except DecodeError:
        raise InputError(f"{path} is truncated or is not an ONNX file", _REEXPORT_HINT) from None
    properties = {entry.key: entry.value for entry in model.metadata_props}
    if _METADATA_KEY not in properties:
        cause = f"{path} lacks the metadata entry `{_METADATA_KEY}`, which `export` writes"
        raise InputError(cause, _REEXPORT_HINT)
    metadata = serialization.parse_record(
        ModelMetadata,
        FORMAT_VERSION,
        properties[_METADATA_KEY],
        f"the metadata in {path}",
        _REEXPORT_HINT,
    )
    _check_tensors(model, metadata, path)
    sources = _map_source_paths(
        metadata.sources, lambda relative_path: os.path.normpath(path.parent / relative_path)
    )
    return onnx_bytes, replace(metadata, sources=sources)


def _check_tensors(model: onnx.ModelProto, metadata: ModelMetadata, path: Path) -> None:
    """Raise InputError if the inputs and outputs of `model` do not match `metadata`.

    Tools that edit ONNX files copy the metadata without updating it.
    """
    signature, batch_size = metadata.signature, metadata.batch.fixed_size or 0
    declared_shapes = {INPUT_NAME: signature.input_shape, **signature.output_shapes}
    actual_shapes = {
        tensor.name: tuple(dim.dim_value for dim in tensor.type.tensor_type.shape.dim)
        for tensor in (*model.graph.input, *model.graph.output)
    }
    expected_shapes = {name: (batch_size, *shape) for name, shape in declared_shapes.items()}
    if actual_shapes != expected_shapes:
        cause = (
            f"{path} has the tensors {actual_shapes}, expected {expected_shapes} as in its metadata"
        )
        raise InputError(cause, _REEXPORT_HINT)


def _map_source_paths(sources: Sources, convert_path: Callable[[str], str]) -> Sources:
    """Return a copy of `sources` with `convert_path` applied to each file's path."""

    def convert_source_file(source_file: SourceFile) -> SourceFile:
        return replace(source_file, path=convert_path(source_file.path))

    return replace(
        sources,
        model=convert_source_file(sources.model),
        weights=convert_source_file(sources.weights) if sources.weights else None,
        trees=tuple(map(convert_source_file, sources.trees)),
    )
