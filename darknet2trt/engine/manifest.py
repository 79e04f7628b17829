"""Reads and writes an engine's two files: the serialized plan, and its JSON manifest."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from darknet2trt import signals
from darknet2trt.compiler.metadata import ModelMetadata
from darknet2trt.engine.tensorrt_compat import PRODUCTS
from darknet2trt.errors import InputError
from darknet2trt.options import Target, TensorRTVariant
from darknet2trt.storage import serialization
from darknet2trt.storage.atomic_write import stage_file, translate_write_errors, write_atomically
from darknet2trt.storage.directory_lock import lock_directory
from darknet2trt.storage.files import compute_sha256, open_input
from darknet2trt.storage.overwrite_policy import OutputKind, read_json_keys

FORMAT_VERSION = 1

_REBUILD_HINT = "delete the engine and its JSON file, and build them again"


@dataclass(frozen=True, kw_only=True)
class Manifest(ModelMetadata):
    """The contents of an engine's JSON file. Each field name is a stored key."""

    engine_sha256: str
    tensorrt: TensorRTVariant
    tensorrt_version: str
    gpu: str | None
    """The GPU that classic TensorRT built for."""
    target: Target | None = None
    """The GPUs that TensorRT-RTX built for, if that was recorded."""

    @property
    def built_by(self) -> str:
        """The TensorRT release and GPU of the build, for messages."""
        release = f"{PRODUCTS[self.tensorrt]} {self.tensorrt_version}"
        return f"{release} on {self.gpu}" if self.gpu else release


def get_manifest_path(engine_path: Path) -> Path:
    return engine_path.with_name(f"{engine_path.name}.json")


def _is_generated_engine(path: Path) -> bool:
    """Return True if `path` has a matching manifest. A plan does not identify its builder."""
    try:
        read_manifest(path)
    except InputError:
        return False
    return True


ENGINE = OutputKind("an engine", _is_generated_engine)
MANIFEST = OutputKind(
    "an engine's JSON file",
    lambda path: {"format_version", "engine_sha256"} <= read_json_keys(path),
)


def _get_pending_path(engine_path: Path, digest: str) -> Path:
    return engine_path.with_name(f".pending-{digest[:16]}.json")


def write_engine(engine_path: Path, plan: memoryview, manifest: Manifest) -> None:
    """Replace both files atomically: after any interruption, the old or new pair is readable."""
    manifest_bytes = serialization.dump_record(manifest, FORMAT_VERSION)
    pending_path = _get_pending_path(engine_path, manifest.engine_sha256)
    # Without the lock, concurrent builds could leave one's plan with the other's manifest.
    with (
        translate_write_errors(engine_path),
        lock_directory(engine_path.parent),
        signals.defer_interrupts(),
    ):
        with (
            stage_file(get_manifest_path(engine_path)) as staged_manifest_path,
            stage_file(engine_path) as staged_engine_path,
        ):
            staged_manifest_path.write_bytes(manifest_bytes)
            staged_engine_path.write_bytes(plan)
            # The two renames are not atomic together. Between them, readers find this copy of the
            # manifest by the plan's hash.
            write_atomically(pending_path, manifest_bytes)
        pending_path.unlink(missing_ok=True)


def read_manifest(engine_path: Path) -> Manifest:
    """Return the manifest of `engine_path`, after checking its hash against the plan."""
    return _load_matching_manifest(engine_path, compute_sha256(engine_path, "engine"))


def read_engine(engine_path: Path) -> tuple[bytes, Manifest]:
    """Return the plan at `engine_path` and its manifest, after checking the plan's hash."""
    with open_input(engine_path, "engine") as engine_file:
        plan = engine_file.read()
    return plan, _load_matching_manifest(engine_path, hashlib.sha256(plan).hexdigest())


def _load_matching_manifest(engine_path: Path, digest: str) -> Manifest:
    pending_path = _get_pending_path(engine_path, digest)
    manifest_path = pending_path if pending_path.exists() else get_manifest_path(engine_path)
    if not manifest_path.exists():
        raise InputError(
            f"expected a .cfg, .wts or .onnx file, or an engine with {manifest_path.name} in "
            f"the same directory, got {engine_path}",
            "pass the model or engine first; copy an engine together with its JSON file",
        )
    manifest = serialization.load_record(
        Manifest, FORMAT_VERSION, manifest_path, "engine manifest", _REBUILD_HINT
    )
    if manifest.engine_sha256 != digest:
        raise InputError(
            f"{engine_path} is truncated or was replaced: its SHA-256 is {digest[:12]}, "
            f"expected engine_sha256 {manifest.engine_sha256[:12]} from {manifest_path.name}",
            f"copy both files again, or {_REBUILD_HINT}",
        )
    return manifest
