"""Loads the model that an engine was built from."""

import os
from dataclasses import replace
from pathlib import Path

from darknet2trt.compiler.metadata import ModelMetadata
from darknet2trt.errors import CheckError, InputError, format_option
from darknet2trt.model.checksums import has_digest
from darknet2trt.model.loader import LoadRequest, load_network
from darknet2trt.model.network import Network, SourceFile, Sources


def load_source_network(
    engine_path: Path,
    manifest: ModelMetadata,
    model_path: Path | None = None,
    weights_path: Path | None = None,
) -> Network:
    """Load the source files in `manifest` with the build's options.

    `model_path` and `weights_path` override the recorded paths. Raises InputError if a file is
    missing, and CheckError if one has changed.
    """
    sources, signature = manifest.sources, manifest.signature
    model_override_path = model_path
    model_path = _find_source_file(engine_path, sources.model, model_override_path, [], "model")
    _check_source_unchanged(engine_path, sources, sources.model, model_path)
    if sources.weights:
        weights_file_name = Path(sources.weights.path).name
        candidate_paths = (
            [
                model_override_path.parent / weights_file_name,
                model_override_path.with_suffix(".weights"),
            ]
            if model_override_path
            else []
        )
        weights_path = _find_source_file(
            engine_path, sources.weights, weights_path, candidate_paths, "weights"
        )
        _check_source_unchanged(engine_path, sources, sources.weights, weights_path)
    elif weights_path:
        raise _create_source_changed_error(
            engine_path, f"expected no weights file, as in the build, got {weights_path}"
        )
    request = LoadRequest(
        model_path,
        weights_path,
        sources.random_weights,
        size=(signature.width, signature.height),
        fit=signature.fit,
        fork=manifest.fork,
        engine_sources=sources,
    )
    network = load_network(request)
    for current_tree, recorded_tree in zip(network.sources.trees, sources.trees, strict=False):
        _check_source_unchanged(engine_path, sources, recorded_tree, Path(current_tree.path))
    return replace(
        network,
        signature=replace(
            network.signature,
            names=signature.names,
            hidden_classes=signature.hidden_classes,
            threshold=signature.threshold,
            nms=signature.nms,
        ),
        fork_reason=manifest.fork_reason,
        fit_reason=manifest.fit_reason,
    )


def _find_source_file(
    engine_path: Path,
    source_file: SourceFile,
    override_path: Path | None,
    candidate_paths: list[Path],
    option_keyword: str,
) -> Path:
    if override_path:
        return override_path
    recorded_path = Path(source_file.path)
    for candidate_path in (
        *candidate_paths,
        recorded_path,
        engine_path.parent / recorded_path.name,
    ):
        if os.path.isfile(candidate_path):  # noqa: PTH113
            return candidate_path
    cause = f"{engine_path} was built from {recorded_path}, which no longer exists"
    raise InputError(cause, f"pass its new path with {format_option(option_keyword)}")


def _check_source_unchanged(
    engine_path: Path, sources: Sources, recorded_file: SourceFile, path: Path
) -> None:
    if not has_digest(path, recorded_file.sha256, is_text=sources.is_text(recorded_file)):
        raise _create_source_changed_error(
            engine_path, f"{path} does not match the SHA-256 recorded by the build"
        )


def _create_source_changed_error(engine_path: Path, detail: str) -> CheckError:
    return CheckError(f"the sources of {engine_path} have changed: {detail}", "rebuild the engine")
