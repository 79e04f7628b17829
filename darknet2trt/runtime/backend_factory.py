"""Selects the backend for an engine, an ONNX file or a model."""

import logging
from pathlib import Path

from darknet2trt.compiler import onnxruntime_session
from darknet2trt.compiler.metadata import ModelMetadata
from darknet2trt.compiler.pipeline import build_cpu_graph
from darknet2trt.engine.manifest import read_manifest
from darknet2trt.errors import InputError, format_option_name
from darknet2trt.model.loader import LoadRequest, load_network
from darknet2trt.model.network import Network
from darknet2trt.redaction import reject_url
from darknet2trt.runtime.backend import Backend
from darknet2trt.runtime.cpu_backend import OnnxBackend, ReferenceBackend
from darknet2trt.runtime.cuda_backend import CudaBackend, open_engine
from darknet2trt.storage.file_extensions import is_model_file, is_onnx_file
from darknet2trt.storage.files import PathLike

log = logging.getLogger(__name__)


def open_backend(
    source: PathLike | Network,
    weights: PathLike | None = None,
    *,
    device: int,
    threads: int | None,
    reference: bool,
) -> Backend:
    """Return the CUDA backend if `source` is an engine, else a CPU backend."""
    if isinstance(source, Network):
        _reject_weights(weights, "a loaded Model")
        return _create_model_backend(source, threads, reference)
    reject_url(source)
    path = Path(source)
    if is_model_file(path):
        network = load_network(LoadRequest.create(path, weights))
        return _create_model_backend(network, threads, reference)
    _reject_weights(weights, str(path))
    if reference:
        raise InputError(
            f"{format_option_name('reference')} requires a .cfg or .wts model, got {path}",
            "pass the model that this file was built from",
        )
    if is_onnx_file(path):
        return _open_onnx(path, threads)
    return CudaBackend(*open_engine(path, device))


def _reject_weights(weights: PathLike | None, source_name: str) -> None:
    if weights:
        raise InputError(
            f"{format_option_name('weights')} requires a .cfg file, got {source_name}, "
            "which contains its weights",
            f"omit {format_option_name('weights')}, or pass the cfg",
        )


def read_metadata(path: Path) -> ModelMetadata:
    """Return the metadata of an engine or ONNX file. Needs neither a GPU nor ONNX Runtime."""
    if not is_onnx_file(path):
        return read_manifest(path)
    from darknet2trt.compiler.onnx_file import read_onnx  # onnx is slow to import

    return read_onnx(path)[1]


def _open_onnx(path: Path, thread_count: int | None) -> OnnxBackend:
    """Load the exported ONNX file at `path` in ONNX Runtime, with up to `thread_count` threads."""
    from darknet2trt.compiler.onnx_file import read_onnx

    onnx_bytes, metadata = read_onnx(path)
    if metadata.sources.random_weights:
        log.warning("%s has random weights, so its results are meaningless", path)
    batch_size = metadata.batch.fixed_size or 1
    return OnnxBackend(
        onnxruntime_session.Program(onnx_bytes, {}),
        metadata.signature,
        batch_size,
        thread_count,
        str(path),
    )


def _create_model_backend(
    network: Network, thread_count: int | None, use_reference: bool
) -> Backend:
    if use_reference or not onnxruntime_session.is_installed():
        return ReferenceBackend(network)
    program = onnxruntime_session.create_program(build_cpu_graph(network))
    return OnnxBackend(program, network.signature, 1, thread_count, "the model")
