"""Resolves the paths listed in a file, after the project has moved or changed operating system.

All paths of a set are resolved together. The shortest possible common prefix of directories is
stripped, and the remainders must resolve under a single root. A path is never resolved on its own,
because a file with the same name in another directory is a different file.
"""

# Unlike Path's methods, isdir and isfile do not raise on a name that the OS rejects.
# ruff: noqa: PTH112, PTH113

import filecmp
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from os.path import isdir, isfile
from pathlib import Path

from darknet2trt.errors import InputError

PathParts = tuple[str, ...]

_ROOT = "/"
_MAX_STRIPPED_PARTS = 100


class PathFinder:
    """Looks up names as Windows and macOS do, and caches each directory listing.

    Unicode normalization is always ignored. Case is ignored in directory names and file extensions.
    """

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, list[os.DirEntry[str]]]] = {}
        self._directories: dict[tuple[Path, PathParts], Path | None] = {}

    def find_directory(self, base_directory: Path, parts: PathParts) -> Path | None:
        """Return the directory at `parts` under `base_directory`, or None if it is missing."""
        if (base_directory, parts) not in self._directories:
            self._directories[base_directory, parts] = self._walk_directories(base_directory, parts)
        return self._directories[base_directory, parts]

    def _walk_directories(self, directory: Path, parts: PathParts) -> Path | None:
        for name in parts:
            candidates = (
                [directory / name]
                if isdir(directory / name)
                else self.find_case_insensitive(directory, name)
            )
            if not (subdirectory := _get_unique_path(list(filter(isdir, candidates)))):
                return None
            directory = subdirectory
        return directory

    def find_file(self, base_directory: Path, parts: PathParts) -> Path | None:
        """Return the file at `parts` under `base_directory`, or None if it is missing."""
        if not (directory := self.find_directory(base_directory, parts[:-1])):
            return None
        file_name, listing = parts[-1], self._list_directory(directory)
        if not listing:  # files may be readable in a directory that cannot be listed
            return directory / file_name if isfile(directory / file_name) else None
        entries = listing.get(_casefold_name(file_name), ())
        if any(entry.name == file_name and _is_file(entry) for entry in entries):
            return directory / file_name
        return _get_unique_path(self.find_files(directory, file_name)) if entries else None

    def find_files(self, directory: Path, name: str) -> list[Path]:
        """Return the files that match `name`, ignoring normalization and the extension's case."""
        return [
            path
            for path in self.find_case_insensitive(directory, name)
            if _normalize_name(path.stem) == _normalize_name(Path(name).stem) and isfile(path)
        ]

    def find_case_insensitive(self, directory: Path, name: str) -> list[Path]:
        """Return the entries of `directory` that match `name`, ignoring normalization and case."""
        return sorted(
            directory / entry.name
            for entry in self._list_directory(directory).get(_casefold_name(name), ())
        )

    def _list_directory(self, directory: Path) -> dict[str, list[os.DirEntry[str]]]:
        if (listing := self._listings.get(directory)) is None:
            listing = self._listings[directory] = {}
            with suppress(OSError), os.scandir(directory) as entries:
                for entry in entries:
                    listing.setdefault(_casefold_name(entry.name), []).append(entry)
        return listing


def _is_file(entry: os.DirEntry[str]) -> bool:
    """Use the file type cached in `entry`, unless it is a symlink."""
    return isfile(entry) if entry.is_symlink() else entry.is_file()


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _casefold_name(name: str) -> str:
    return _normalize_name(name).casefold()


def _get_unique_path(candidates: list[Path]) -> Path | None:
    if len(candidates) > 1:
        cause = f"{candidates[0]} and {candidates[1]} differ only in case or Unicode normalization"
        raise InputError(cause, "rename or move one of them")
    return candidates[0] if candidates else None


@dataclass(frozen=True)
class ResolvedPaths:
    """The result of `resolve_paths`."""

    files: list[Path]
    """One entry for each input path. The entry of a missing file is its expected path."""
    found_count: int
    directory: Path
    """The deepest directory that contains all the files."""


def split_path(raw_path: str) -> PathParts:
    """Split a POSIX or Windows path into parts. An absolute path starts with `/` or its drive."""
    posix_path = raw_path.replace("\\", "/")
    parts = tuple(part for part in posix_path.split("/") if part not in ("", "."))
    return (_ROOT, *parts) if posix_path.startswith("/") else parts or (".",)


@dataclass(frozen=True)
class SearchRoots:
    """The directories against which a set of paths may be resolved."""

    primary: Sequence[Path]
    """The directories intended for the files, most likely first."""
    fallback: Sequence[Path] = ()
    """Directories that also contain unrelated files, so a path stripped to a bare file name is not
    searched for in them. If `fallback` is empty, an absolute path must also resolve under a
    `primary` root.
    """
    conflicting: Sequence[Path] = ()
    """Directories that are never selected. If one of them also matches, with different files, any
    match except `primary[0]` is rejected as ambiguous.
    """


def resolve_paths(
    paths: Sequence[PathParts], list_path: Path, roots: SearchRoots, fix: str
) -> ResolvedPaths | None:
    """Resolve `paths`, read from the file `list_path`, under one of `roots`.

    Returns None if none of the files exists. Raises InputError with `fix` if two roots match with
    different files.
    """
    finder = PathFinder()
    common_prefix = _find_common_prefix(paths)
    for stripped_count in range(min(len(common_prefix), _MAX_STRIPPED_PARTS) + 1):
        remaining_prefix = common_prefix[stripped_count:]
        search_roots = (
            roots.primary
            if stripped_count and not remaining_prefix
            else [*roots.primary, *roots.fallback]
        )
        stripped_paths = [path[stripped_count:] for path in paths]
        if not roots.fallback:
            remaining_prefix = _strip_root(remaining_prefix)
            stripped_paths = [_strip_root(parts) for parts in stripped_paths]
        if matches := list(_find_matches(finder, stripped_paths, remaining_prefix, search_roots)):
            best_match = max(matches, key=lambda match: match.found_count)
            if best_match.root != roots.primary[0]:
                extra_roots = [root for root in roots.conflicting if root not in search_roots]
                matches += _find_matches(finder, stripped_paths, remaining_prefix, extra_roots)
            _reject_ambiguous_matches(best_match, matches, list_path, fix)
            found_paths_with_parts = zip(best_match.files, stripped_paths, strict=True)
            file_paths = [
                found_path or best_match.root.joinpath(*parts)
                for found_path, parts in found_paths_with_parts
            ]
            return ResolvedPaths(file_paths, best_match.found_count, best_match.directory)
        if (
            remaining_prefix
            and remaining_prefix == _strip_root(remaining_prefix)
            and finder.find_directory(roots.primary[0], remaining_prefix)
        ):
            break  # the directory exists but lacks the files, so strip no more of the prefix
    return None


def _find_common_prefix(paths: Sequence[PathParts]) -> PathParts:
    names_by_depth = zip(*{path[:-1] for path in paths}, strict=False)
    return tuple(
        names[0] for names in takewhile(lambda names: len(set(names)) == 1, names_by_depth)
    )


def _strip_root(parts: PathParts) -> PathParts:
    is_absolute = parts and (parts[0] == _ROOT or re.fullmatch("[A-Za-z]:", parts[0]))
    return parts[1:] if is_absolute else parts


@dataclass(frozen=True)
class _PathMatch:
    root: Path
    directory: Path
    files: list[Path | None]

    @property
    def found_count(self) -> int:
        return sum(file_path is not None for file_path in self.files)


def _find_matches(
    finder: PathFinder,
    stripped_paths: Sequence[PathParts],
    common_prefix: PathParts,
    roots: Sequence[Path],
) -> Iterator[_PathMatch]:
    visited_directories = set()
    for root in roots:
        directory = finder.find_directory(root, common_prefix)
        if directory and directory.resolve() not in visited_directories:
            visited_directories.add(directory.resolve())
            match = _PathMatch(
                root, directory, [finder.find_file(root, parts) for parts in stripped_paths]
            )
            if match.found_count:
                yield match


def _reject_ambiguous_matches(
    best_match: _PathMatch, matches: list[_PathMatch], list_path: Path, fix: str
) -> None:
    """Raise InputError unless every file in `matches` has the same content in `best_match`."""
    for competing_match in matches:
        if competing_match is best_match:
            continue
        for selected_path, competing_path in zip(
            best_match.files, competing_match.files, strict=True
        ):
            if competing_path and not (
                selected_path and _have_same_content(selected_path, competing_path)
            ):
                if len(best_match.files) == 1:
                    raise InputError(
                        f"{list_path} is ambiguous: it resolves to {selected_path} and "
                        f"{competing_path}, whose contents differ",
                        fix,
                    )
                raise InputError(
                    f"two directories match the {len(best_match.files)} paths in {list_path}: "
                    f"{best_match.directory.absolute()} has {best_match.found_count}, "
                    f"and {competing_match.directory.absolute()} has {competing_match.found_count}",
                    fix,
                )


def _have_same_content(left_path: Path, right_path: Path) -> bool:
    try:
        return left_path.samefile(right_path) or filecmp.cmp(left_path, right_path, shallow=False)
    except OSError:
        return False


def get_parent_directory(file_path: Path) -> Path:
    """Return the parent of the directory that contains `file_path`, even for a bare file name."""
    return Path(os.path.normpath(file_path.parent / ".."))


def get_nearby_directories(file_path: Path) -> list[Path]:
    """Return Darknet's likely working directories, to which paths in `file_path` are relative."""
    return [get_parent_directory(file_path), Path()]
