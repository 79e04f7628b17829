"""The model that an export writes: a network serialized as ONNX, or a TensorRT plan."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path

from darknet2trt.compiler.pipeline import BuildConfig
from darknet2trt.engine.manifest import Manifest, get_manifest_path, read_engine
from darknet2trt.errors import InputError, format_option
from darknet2trt.model.class_names import find_names_file
from darknet2trt.model.loader import replace_class_names
from darknet2trt.model.network import Network, Signature, Sources
from darknet2trt.options import Batch

log = logging.getLogger(__name__)

LABELS_FILE_NAME = "labels.txt"


@dataclass(frozen=True, eq=False)
class ModelArtifact:
    """A network or a built engine, with the metadata that every export format needs."""

    name: str
    source: Network | bytes
    """The network, or the engine's serialized plan."""
    manifest: Manifest | None
    """The engine's manifest, or None if `source` is a network."""
    signature: Signature
    build_config: BuildConfig
    batch: Batch
    input_paths: tuple[Path, ...]
    """Every file that was read. An export must not overwrite these."""

    @classmethod
    def from_model(
        cls, network: Network, build_config: BuildConfig, batch: Batch
    ) -> "ModelArtifact":
        """Create an artifact from `network`, named after its model file."""
        name = Path(network.sources.model.path).stem
        return cls(name, network, None, network.signature, build_config, batch, network.files)

    @classmethod
    def from_engine(cls, engine_path: Path, names_path: Path | None = None) -> "ModelArtifact":
        """Read an engine. `names_path` is a .names or .data file that replaces its class names."""
        plan, manifest = read_engine(engine_path)
        signature = replace_class_names(manifest.signature, names_path)
        input_paths: tuple[Path, ...] = (engine_path, get_manifest_path(engine_path))
        if names_path:
            input_paths += (names_path, find_names_file(names_path))
        name = engine_path.stem
        return cls(name, plan, manifest, signature, manifest.recipe, manifest.batch, input_paths)

    @property
    def sources(self) -> Sources:
        """The files that the model was loaded from."""
        origin = self.manifest or self.source
        assert not isinstance(origin, bytes)  # a plan always has a manifest
        return origin.sources

    def serialize(self, batch: Batch, output_directory: Path | None = None) -> bytes:
        """Return the plan or ONNX bytes. `batch` and `output_directory` apply only to ONNX."""
        if isinstance(self.source, bytes):
            return self.source
        from darknet2trt.compiler.onnx_file import serialize_onnx  # onnx is slow to import

        return serialize_onnx(self.source, self.build_config, batch, output_directory)

    def get_labels(self) -> list[str]:
        """Return each class's name. Triton's and DeepStream's label files have no escapes."""
        class_names = self.signature.get_class_names()
        for class_name in class_names:
            if not re.fullmatch(r"[^\0\r\n\ud800-\udfff]+", class_name):
                raise InputError(
                    f"a class name must be one non-empty line of UTF-8 without NUL, "
                    f"got {class_name!r}",
                    f"pass other class names with {format_option('names')}",
                )
        return class_names

    def get_option_hint(self, keyword: str, value: str) -> str:
        """Return a hint to set `keyword` to `value`, which for an engine requires a rebuild."""
        return f"{'build with' if self.manifest else 'use'} {format_option(keyword, value)}"

    def warn_about_limitations(self) -> None:
        """Log a warning for random weights, and for a plan's required TensorRT version."""
        if self.sources.random_weights:
            log.warning("the weights are random, so the results are meaningless")
        if self.manifest:
            log.warning("the server can load this plan only with %s", self.manifest.built_by)
