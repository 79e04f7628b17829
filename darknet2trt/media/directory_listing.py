"""Lists the images and videos in a directory tree, for every command that takes a directory."""

import logging
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from darknet2trt.errors import InputError
from darknet2trt.media.motion_jpeg import JPEG_SIGNATURE, is_motion_jpeg
from darknet2trt.storage import file_extensions

log = logging.getLogger(__name__)


class MediaType(Enum):
    IMAGE = auto()
    VIDEO = auto()
    UNSUPPORTED = auto()
    """A media format that no installed decoder supports, such as a camera raw file."""


_TYPES_BY_EXTENSION: dict[str, MediaType | None] = {
    **dict.fromkeys(file_extensions.IMAGES, MediaType.IMAGE),
    **dict.fromkeys(file_extensions.VIDEOS, MediaType.VIDEO),
    **dict.fromkeys(
        file_extensions.UNSUPPORTED_IMAGES + file_extensions.UNSUPPORTED_VIDEOS,
        MediaType.UNSUPPORTED,
    ),
    **dict.fromkeys(file_extensions.METADATA),
}
_IMAGE_SIGNATURES = (
    rb"\xff\xd8\xff|\x89PNG|II[*+]\0|MM\0[*+]|RIFF....WEBP|BM....\0{4}|P[1-6]\s+[#0-9]|qoif",
    rb"....ftyp(avi[fs]|he[iv][cxms]|m[is]f1)",  # AVIF and HEIC
    rb"....jP  \r\n|\xff\x4f\xff\x51",  # JPEG 2000
)
_VIDEO_SIGNATURES = (
    rb"GIF8[79]a|RIFF....AVI |FLV\x01|YUV4MPEG2|DKIF|\.RMF|OggS.{24}\x80theora",
    rb"\0...(ftyp(?!M4[AB])|moov|mdat)",  # MP4 and MOV, except audio
    rb"\x1a\x45\xdf\xa3|\x30\x26\xb2\x75|\x06\x0e\x2b\x34",  # Matroska, ASF and MXF
    rb"\0{2,3}\x01[\xba\xb3\x09\x27\x67\x40\x46]",  # MPEG-PS, and raw MPEG-2, H.264 and HEVC
    rb"(G[\0-\x1f\x40-\x5f].{186}){3}|(....G[\0-\x1f\x40-\x5f].{186}){3}",  # MPEG-TS and M2TS
)
_SIGNATURE_PATTERNS = {
    MediaType.IMAGE: re.compile(b"|".join(_IMAGE_SIGNATURES), re.DOTALL),
    MediaType.VIDEO: re.compile(b"|".join(_VIDEO_SIGNATURES), re.DOTALL),
}
_SIGNATURE_BYTES = 3 * 192
_THUMBNAIL_CACHES = ("@eaDir", "Thumbs.db", "darkmark_image_cache")


@dataclass
class MediaListing:
    """The files of a directory tree or a glob, in sorted order, without label and text files."""

    media_types: dict[str, MediaType] = field(default_factory=dict)
    """The type of each media file. The paths are strings, to keep the user's `./` prefix."""
    unrecognized_paths: list[Path] = field(default_factory=list)
    """The files that are neither media nor metadata, and the entries that cannot be opened."""

    def get_paths(self, *media_types: MediaType) -> list[Path]:
        """Return the files that have one of `media_types`."""
        return [
            Path(path) for path, media_type in self.media_types.items() if media_type in media_types
        ]

    def add_file(self, path: str) -> None:
        """Record the file `path` according to its type. A metadata file is not recorded."""
        if media_type := detect_media_type(path):
            self.media_types[path] = media_type
        elif _get_extension(path) not in _TYPES_BY_EXTENSION:
            self.unrecognized_paths.append(Path(path))

    def log_unread_files(self, *read_types: MediaType) -> None:
        """Log the number of files that a caller omits if it reads only `read_types`."""
        unread_paths = self.get_paths(*set(MediaType).difference(read_types))
        if unread_paths := unread_paths + self.unrecognized_paths:
            expected = "image or video" if MediaType.VIDEO in read_types else "image"
            message = "%d of the files found are not read, such as %s, which is not a readable %s"
            if len(unread_paths) == 1:
                message = "%d file is not read: %s is not a readable %s"
            log.warning(message, len(unread_paths), unread_paths[0], expected)


def list_media(directory: Path | str, excluded_directories: Iterable[Path] = ()) -> MediaListing:
    """List the files in `directory` and its subdirectories, except `excluded_directories`.

    Hidden entries and thumbnail caches are omitted. Symlinks are followed, and each directory is
    listed once. Raises InputError if `directory` itself cannot be read.
    """
    listing = MediaListing()
    excluded_paths = {os.path.realpath(path) for path in excluded_directories}
    visited_paths = {os.path.realpath(directory)}
    try:
        entry_stack = [_iter_entries(directory)]
    except OSError as error:
        cause = f"cannot read the directory {directory}: {error.strerror}"
        raise InputError(cause, "check the path and its permissions") from None
    while entry_stack:
        if (entry := next(entry_stack[-1], None)) is None:
            entry_stack.pop()
            continue
        try:
            if not entry.is_dir():
                listing.add_file(entry.path)
            elif (real_path := os.path.realpath(entry)) in excluded_paths:
                log.info("Not searching %s, which is an output directory", entry.path)
            elif real_path not in visited_paths:
                visited_paths.add(real_path)
                entry_stack.append(_iter_entries(entry.path))
        except OSError:
            listing.unrecognized_paths.append(Path(entry))
    return listing


def _iter_entries(directory: Path | str) -> Iterator[os.DirEntry[str]]:
    with os.scandir(directory) as entries:
        visible_entries = [
            entry
            for entry in entries
            if not entry.name.startswith(".") and entry.name not in _THUMBNAIL_CACHES
        ]
    return iter(sorted(visible_entries, key=lambda entry: entry.name))


def detect_media_type(path: Path | str) -> MediaType | None:
    """Return the type that the extension of `path` implies or, if it is unknown, its content.

    Returns None if the file is not media or cannot be opened.
    """
    if (extension := _get_extension(path)) in _TYPES_BY_EXTENSION:
        return _TYPES_BY_EXTENSION[extension]
    header = b""
    if os.path.isfile(path):  # noqa: PTH113 - reading a pipe would consume its data
        with suppress(OSError), open(path, "rb", buffering=0) as file:  # noqa: PTH123
            header = file.read(_SIGNATURE_BYTES)
            if header.startswith(JPEG_SIGNATURE) and is_motion_jpeg(file):
                return MediaType.VIDEO
    return next(
        (
            media_type
            for media_type, pattern in _SIGNATURE_PATTERNS.items()
            if pattern.match(header)
        ),
        None,
    )


def get_media_stem(path: Path) -> str:
    """Return the name of `path` without its media extension. Its label file is this plus `.txt`.

    Any other suffix is part of the name, so `cam_12.30.01` and `cam_12.30.02` remain distinct.
    """
    return path.stem if _TYPES_BY_EXTENSION.get(_get_extension(path)) else path.name


def _get_extension(path: Path | str) -> str:
    return os.path.splitext(path)[1].lower()  # noqa: PTH122 - several times faster than Path
