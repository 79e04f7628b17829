"""List the variants of a model that `evaluate` compares: weights files, forks and resize modes."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from darknet2trt.compiler.metadata import ModelMetadata
from darknet2trt.engine.manifest import get_manifest_path
from darknet2trt.errors import Error, InputError, format_option_name
from darknet2trt.model.class_names import find_names_file
from darknet2trt.model.fork_detection import get_candidate_forks
from darknet2trt.model.loader import LoadRequest, load_network, replace_class_names
from darknet2trt.model.network import Network
from darknet2trt.options import ResizeMode
from darknet2trt.runtime.backend_factory import read_metadata
from darknet2trt.workflows.model_source import reject_load_options

log = logging.getLogger(__name__)

_COMPARED_REASON = "the best of those compared"


@dataclass(frozen=True)
class Candidate:
    """A model, an engine or an ONNX file that is ready to be run."""

    source: Network | Path
    metadata: Network | ModelMetadata
    files: Sequence[Path]
    """The input files, which outputs must not overwrite."""
    weights_path: Path | None = None
    flags: str = ""
    """The flags that select this variant, if variants are compared."""


@dataclass(frozen=True)
class LoadFailure:
    """One of several weights files that could not be used."""

    weights_path: Path
    error: Error


def iter_converted_candidates(
    source: Network | Path, request: LoadRequest, compare_preprocessing: bool
) -> Iterator[Candidate]:
    """Yield the variants of a loaded model, an engine or an ONNX file.

    `request` has the caller's options, of which only `names` applies to such a source.
    """
    reject_load_options(request, "names")
    names_paths = [request.names, find_names_file(request.names)] if request.names else []
    if isinstance(source, Network):
        network = replace(source, signature=replace_class_names(source.signature, request.names))
        candidate = Candidate(network, network, [*network.files, *names_paths])
        yield from _iter_resize_modes(candidate) if compare_preprocessing else [candidate]
        return
    metadata = read_metadata(source)
    if compare_preprocessing:
        raise InputError(
            f"{format_option_name('compare_preprocessing')} requires a .cfg or .wts model, "
            f"got {source}, whose fork and fit are fixed",
            f"pass the model that it was converted from, {metadata.sources.model.path}",
        )
    metadata = replace(metadata, signature=replace_class_names(metadata.signature, request.names))
    yield Candidate(source, metadata, [source, get_manifest_path(source), *names_paths])


def iter_model_candidates(
    request: LoadRequest, weights_paths: Sequence[Path], compare_preprocessing: bool
) -> Iterator[Candidate | LoadFailure]:
    """Load `request` with each of `weights_paths`, one at a time, and yield its variants.

    The default variant is first. A `fork` or `fit` that is set in `request` is not varied.
    """
    logged_messages: set[str] = set()
    optional_paths: Sequence[Path | None] = weights_paths or (None,)
    for weights_path in optional_paths:
        weights_request = replace(request, weights=weights_path)
        try:
            with _filter_loader_messages(logged_messages):
                network = load_network(weights_request)
        except InputError as error:
            if not weights_path or len(weights_paths) < 2:
                raise
            yield LoadFailure(weights_path, error)
            continue
        candidate = Candidate(network, network, network.files, weights_path)
        if not compare_preprocessing:
            yield candidate
            continue
        for fork_candidate in _iter_forks(candidate, weights_request):
            yield from [fork_candidate] if request.fit else _iter_resize_modes(fork_candidate)


def _iter_forks(candidate: Candidate, request: LoadRequest) -> Iterator[Candidate]:
    yield candidate
    for fork in get_candidate_forks(candidate.metadata.fork, candidate.metadata.fork_reason):
        try:
            with _filter_loader_messages(None):
                network = load_network(replace(request, fork=fork))
        except InputError as error:
            log.info("The fork %s cannot have trained this model: %s", fork, error.cause)
            continue
        network = replace(network, fork_reason=_COMPARED_REASON)
        yield replace(candidate, source=network, metadata=network, flags=f"--fork {fork}")


def _iter_resize_modes(candidate: Candidate) -> Iterator[Candidate]:
    network = candidate.source
    assert isinstance(network, Network)
    signature = network.signature
    for resize_mode in dict.fromkeys([signature.fit, *ResizeMode]):
        is_default = resize_mode is signature.fit
        if is_default or not (resize_mode is ResizeMode.CROP and signature.is_detector):
            variant = replace(
                network,
                signature=replace(signature, fit=resize_mode),
                fit_reason=network.fit_reason if is_default else _COMPARED_REASON,
            )
            flags = f"{candidate.flags} --fit {resize_mode}".lstrip()
            yield replace(candidate, source=variant, metadata=variant, flags=flags)


@contextmanager
def _filter_loader_messages(logged_messages: set[str] | None) -> Iterator[None]:
    """Log each of the loader's messages once, or none of them if `logged_messages` is None."""

    def is_new_message(record: logging.LogRecord) -> bool:
        if logged_messages is None or record.getMessage() in logged_messages:
            return False
        logged_messages.add(record.getMessage())
        return True

    loader_log = logging.getLogger(load_network.__module__)
    loader_log.addFilter(is_new_message)
    try:
        yield
    finally:
        loader_log.removeFilter(is_new_message)
