"""Suggest weights and names files from the directories near a cfg. No file is auto-selected."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from darknet2trt.errors import InputError, format_option
from darknet2trt.model.class_names import find_names_file, read_names
from darknet2trt.model.data_file import read_data_file_value
from darknet2trt.storage.path_resolution import get_nearby_directories, get_parent_directory

_CHECKPOINT_SUFFIXES = ("best", "final", "last")
_MAX_LISTED_FILES = 5


def create_missing_weights_error(
    cfg_path: Path, is_compatible: Callable[[Path], bool]
) -> InputError:
    """Return the error for a cfg whose default weights file is missing.

    The error lists nearby weights files and recommends the highest-priority compatible file.
    """
    cause = f"{cfg_path} has no weights file: {cfg_path.with_suffix('.weights')} does not exist"
    candidate_paths = _list_files(_get_weights_directories(cfg_path), ".weights", ".backup")
    candidate_paths.sort(key=lambda path: _get_checkpoint_sort_key(path, cfg_path))
    if compatible_paths := [path for path in candidate_paths if is_compatible(path)]:
        cause += f". Compatible files, best first:{_format_paths(compatible_paths)}"
        return InputError(
            cause, f"choose one, as in {format_option('weights', str(compatible_paths[0]))}"
        )
    if candidate_paths:
        cause += f". Nearby files, all incompatible:{_format_paths(candidate_paths)}"
    return InputError(
        cause,
        f"pass the file with {format_option('weights')}, or use "
        f"{format_option('random_weights', True)} to test the architecture without weights",
    )


def get_names_hint(cfg_path: Path, class_count: int) -> str | None:
    """Return a warning that suggests nearby files with `class_count` names, or None."""
    compatible_paths: dict[Path, Path] = {}
    for path in _list_files(_get_project_directories(cfg_path), ".names", ".data"):
        with suppress(InputError):
            names_path = find_names_file(path)
            read_names(names_path, class_count)
            compatible_paths.setdefault(names_path.resolve(), path)
    if not compatible_paths:
        return None
    suggested_options = (
        format_option("names", str(path))
        for path in list(compatible_paths.values())[:_MAX_LISTED_FILES]
    )
    return (
        f"{cfg_path} has no names file, so classes are numbered. Try "
        f"{' or '.join(suggested_options)}"
    )


def _get_project_directories(cfg_path: Path) -> list[Path]:
    return [
        cfg_path.parent,
        cfg_path.parent / "data",
        get_parent_directory(cfg_path),
        get_parent_directory(cfg_path) / "data",
    ]


def _get_weights_directories(cfg_path: Path) -> list[Path]:
    directories = [
        cfg_path.parent,
        cfg_path.parent / "backup",
        get_parent_directory(cfg_path) / "backup",
    ]
    for data_file_path in _list_files(_get_project_directories(cfg_path), ".data"):
        with suppress(InputError):
            if (raw_path := read_data_file_value("backup", data_file_path)) is not None:
                # The path is relative to Darknet's working directory, possibly on another machine.
                backup_directory = Path(raw_path.replace("\\", "/"))
                for root_directory in (
                    data_file_path.parent,
                    *get_nearby_directories(data_file_path),
                ):
                    directories += [
                        root_directory / backup_directory,
                        root_directory / backup_directory.name,
                    ]
    return directories


def _list_files(directories: Iterable[Path], *suffixes: str) -> list[Path]:
    unique_paths: dict[Path, Path] = {}
    for directory in dict.fromkeys(directories):
        with suppress(OSError, ValueError):
            # Filter on strings, which is fast even if the directory holds a whole dataset.
            entry_names = os.listdir(directory)  # noqa: PTH208
            file_names = [file_name for file_name in entry_names if file_name.endswith(suffixes)]
            for path in (directory / file_name for file_name in sorted(file_names)):
                if path.suffix in suffixes and path.is_file():
                    unique_paths.setdefault(path.resolve(), path)
    return sorted(unique_paths.values(), key=lambda path: suffixes.index(path.suffix))


def _get_checkpoint_sort_key(weights_path: Path, cfg_path: Path) -> tuple[bool, int, int]:
    """Order Darknet's checkpoints of NAME.cfg: NAME_best, NAME_final, NAME_last, NAME_1000."""
    model_name, _, checkpoint_suffix = weights_path.stem.rpartition("_")
    priority = (
        _CHECKPOINT_SUFFIXES.index(checkpoint_suffix)
        if checkpoint_suffix in _CHECKPOINT_SUFFIXES
        else len(_CHECKPOINT_SUFFIXES)
    )
    iteration = int(checkpoint_suffix) if re.fullmatch(r"[0-9]+", checkpoint_suffix) else 0
    return model_name != cfg_path.stem, priority, -iteration


def _format_paths(paths: list[Path]) -> str:
    lines = [str(path) for path in paths[:_MAX_LISTED_FILES]]
    if len(paths) > _MAX_LISTED_FILES:
        lines.append(f"and {len(paths) - _MAX_LISTED_FILES} more")
    return "".join(f"\n  {line}" for line in lines)
