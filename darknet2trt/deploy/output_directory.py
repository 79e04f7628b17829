"""Writes an export's files as one set into a directory that may also hold the user's files."""

import hashlib
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from darknet2trt import signals
from darknet2trt.errors import InputError
from darknet2trt.model.network import SourceFile
from darknet2trt.storage import serialization
from darknet2trt.storage.atomic_write import stage_file, translate_write_errors, write_atomically
from darknet2trt.storage.directory_lock import lock_directory
from darknet2trt.storage.files import compute_sha256
from darknet2trt.storage.overwrite_policy import OutputKind, is_replaceable, reject_input_overwrite

EXPORT_MANIFEST_NAME = ".darknet2trt-export.json"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class ExportManifest:
    """The files that an export wrote. A later export replaces or deletes only unmodified ones."""

    files: tuple[SourceFile, ...]
    origin: str = ""
    """The directory of the exported model, or "" if it was not recorded."""


def write_directory(
    output_directory: Path,
    contents_by_path: Mapping[str, bytes],
    input_paths: Iterable[Path],
    model_directory: Path | None = None,
) -> list[Path]:
    """Write `contents_by_path` to `output_directory`, and delete the last export's stale files.

    The keys of `contents_by_path` are relative paths. All files are staged before any is replaced,
    and are then renamed in key order. Concurrent exports to `output_directory` run one at a time.

    Raises:
        InputError: A file in `input_paths`, or one that the user created or edited, would be
            overwritten; or the previous export recorded a different `model_directory`.
    """
    output_paths = [output_directory / relative_path for relative_path in contents_by_path]
    with translate_write_errors(output_directory):
        new_directories = {
            parent for path in output_paths for parent in path.parents if not parent.exists()
        }
        with lock_directory(output_directory):
            try:
                _replace_files(output_directory, contents_by_path, input_paths, model_directory)
            finally:
                # A failure leaves new directories empty, and Triton rejects an empty model.
                for new_directory in sorted(new_directories, reverse=True):
                    with suppress(OSError):
                        new_directory.rmdir()
    return output_paths


def _replace_files(
    output_directory: Path,
    contents_by_path: Mapping[str, bytes],
    input_paths: Iterable[Path],
    model_directory: Path | None,
) -> None:
    output_paths = [output_directory / relative_path for relative_path in contents_by_path]
    manifest_path = output_directory / EXPORT_MANIFEST_NAME
    recorded_directory = str(model_directory or "")
    previous_entries = _find_unmodified_files(output_directory, recorded_directory)
    previous_paths = {output_directory / entry.path for entry in previous_entries}
    reject_input_overwrite([*output_paths, *previous_paths, manifest_path], input_paths)
    output_kind = OutputKind("an exported file", lambda path: path in previous_paths)
    for path in output_paths:
        if path.is_symlink() or not is_replaceable(path, output_kind):
            raise InputError(
                f"cannot overwrite {path}: `export` did not write it, or it was modified since",
                "move that file, or export to another directory",
            )
    new_entries = tuple(
        SourceFile(relative_path, hashlib.sha256(file_bytes).hexdigest())
        for relative_path, file_bytes in contents_by_path.items()
    )
    with signals.defer_interrupts():
        with ExitStack() as rename_stack:
            for path, file_bytes in reversed(
                [*zip(output_paths, contents_by_path.values(), strict=True)]
            ):
                write_atomically(
                    rename_stack.enter_context(stage_file(path, durable=False)), file_bytes
                )
            # If the renames are interrupted, the next export must recognize both sets.
            _write_manifest(manifest_path, previous_entries + new_entries, recorded_directory)
        for path in previous_paths.difference(output_paths):
            path.unlink()
        _write_manifest(manifest_path, new_entries, recorded_directory)


def _write_manifest(
    manifest_path: Path, entries: tuple[SourceFile, ...], model_directory: str
) -> None:
    write_atomically(
        manifest_path,
        serialization.dump_record(ExportManifest(entries, model_directory), FORMAT_VERSION),
    )


def _find_unmodified_files(output_directory: Path, model_directory: str) -> tuple[SourceFile, ...]:
    """Return the entries of `output_directory`'s export manifest whose SHA-256 still matches."""
    manifest_path = output_directory / EXPORT_MANIFEST_NAME
    if not manifest_path.exists() or not manifest_path.stat().st_size:
        return ()
    fix = "export to another directory"

    def is_unmodified(entry: SourceFile) -> bool:
        file_path = output_directory / entry.path
        return (
            file_path.is_file()
            and not file_path.is_symlink()
            and file_path.resolve().is_relative_to(output_directory.resolve())
            and compute_sha256(file_path) == entry.sha256
        )

    manifest = serialization.load_record(
        ExportManifest, FORMAT_VERSION, manifest_path, "list of exported files", fix
    )
    if manifest.origin not in ("", model_directory):
        raise InputError(
            f"{output_directory} contains a different model of the same name, "
            f"from {manifest.origin}",
            "rename this model's files, or delete that directory to replace the other model",
        )
    return tuple(filter(is_unmodified, manifest.files))
