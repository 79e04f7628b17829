"""Opens an ENGINE|MODEL argument for the commands that run it on images."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from darknet2trt.cli.arguments import ModelOptions
from darknet2trt.compiler.metadata import ModelMetadata
from darknet2trt.engine.manifest import get_manifest_path
from darknet2trt.model.class_names import find_names_file
from darknet2trt.model.network import Network, Signature
from darknet2trt.runtime.backend_factory import read_metadata
from darknet2trt.runtime.detector import Detector
from darknet2trt.storage.file_extensions import is_model_file
from darknet2trt.workflows.model_source import (
    log_cpu_backend,
    log_model_choices,
    reject_load_options,
)


@dataclass(frozen=True)
class OpenedModel:
    """A Detector, with the files and the model that it was created from."""

    detector: Detector[Any]
    files: list[Path]
    """The input files, which outputs must not overwrite."""
    source: Path | Network

    @cached_property
    def metadata(self) -> Network | ModelMetadata:
        """The object that records the fork, the resize mode and the reason for each."""
        return self.source if isinstance(self.source, Network) else read_metadata(self.source)

    @property
    def signature(self) -> Signature:
        return self.detector.signature


def open_model(
    path: Path,
    model_options: ModelOptions,
    *,
    threshold: float | None,
    nms: float | None,
    device: int,
    classes: Sequence[str] | None = None,
    best_class: bool = False,
    agnostic_nms: bool = False,
) -> OpenedModel:
    """Create a Detector for the engine, ONNX file or model at `path`."""
    model_source: Path | Network
    if is_model_file(path):
        model_source = model_options.load(path)
        input_paths, names_path = [*model_source.files], None
    else:
        reject_load_options(model_options, "names")
        model_source, input_paths, names_path = (
            path,
            [path, get_manifest_path(path)],
            model_options.names,
        )
        if names_path:
            input_paths += [names_path, find_names_file(names_path)]
    detector = Detector(
        model_source,
        threshold=threshold,
        nms=nms,
        classes=classes,
        best_class=best_class,
        agnostic_nms=agnostic_nms,
        names=names_path,
        device=device,
    )
    if detector.backend.device_name == "CPU":
        log_cpu_backend(path, detector.backend.runtime_name)
        if isinstance(model_source, Network):
            log_model_choices(model_source)
    return OpenedModel(detector, input_paths, model_source)
