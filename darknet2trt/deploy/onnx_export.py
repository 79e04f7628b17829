"""The `onnx` format: a model as one ONNX file."""

from pathlib import Path

from darknet2trt.deploy.model_artifact import ModelArtifact
from darknet2trt.storage.atomic_write import write_atomically
from darknet2trt.storage.files import PathLike
from darknet2trt.storage.overwrite_policy import check_output, resolve_output_file


def get_onnx_path(artifact: ModelArtifact, output: PathLike) -> Path:
    """Resolve `output` to a file path, and check that the overwrite policy allows writing it."""
    from darknet2trt.compiler.onnx_file import ONNX_FILE  # onnx is slow to import

    path = resolve_output_file(output, f"{artifact.name}.onnx")
    check_output(path, ONNX_FILE, artifact.input_paths)
    return path


def export_onnx(artifact: ModelArtifact, path: Path) -> list[Path]:
    """Write `artifact` to `path`, and return the list of written paths."""
    write_atomically(path, artifact.serialize(artifact.batch, path.parent))
    return [path]
