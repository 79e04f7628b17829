"""Expands command-line arguments into image, video, camera and stream sources."""

import glob
import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path

from darknet2trt import redaction
from darknet2trt.errors import InputError, format_option, format_option_name
from darknet2trt.media.directory_listing import (
    MediaListing,
    MediaType,
    detect_media_type,
    get_media_stem,
    list_media,
)
from darknet2trt.media.generated_files import is_generated_file
from darknet2trt.media.image_lists import read_image_list
from darknet2trt.options import DEFAULT_RECONNECT_SECONDS
from darknet2trt.storage import file_extensions

log = logging.getLogger(__name__)

_CAMERA_PATTERN = re.compile(r"(?:/dev/video)?([0-9]{1,3})")
_GSTREAMER_PATTERN = re.compile(r"\s!\s|^\w+(src|bin)\b.*!", re.DOTALL)
_STANDARD_INPUT_PATTERN = re.compile(r"-|pipe:0?|/dev/stdin")
_FRAME_NUMBER_PATTERN = re.compile(r"%[0-9]*d")


class SourceType(Enum):
    IMAGE = auto()
    VIDEO = auto()
    CAMERA = auto()
    STREAM = auto()
    UNSUPPORTED = auto()
    """A media format that no installed decoder supports, such as a camera raw file."""


@dataclass(frozen=True)
class Source:
    """One input. `uri` is a file path, a camera index or a URL."""

    source_type: SourceType
    uri: str
    number: int = 1
    """Distinguishes live sources whose redacted URLs are identical. Starts at 1."""

    @property
    def is_live(self) -> bool:
        return self.source_type in (SourceType.CAMERA, SourceType.STREAM)

    @property
    def path(self) -> Path | None:
        return None if self.is_live else Path(self.uri)

    @property
    def display_name(self) -> str:
        """The display name: `uri`, redacted if it is a URL, with `number` if that is not 1."""
        display_name = (
            redaction.redact_url(self.uri) if self.source_type is SourceType.STREAM else self.uri
        )
        return display_name if self.number == 1 else f"{display_name} ({self.number})"


@dataclass(frozen=True)
class StreamTimeouts:
    """Timeouts and the retry interval for a live source, in seconds."""

    reconnect_timeout: float = DEFAULT_RECONNECT_SECONDS
    read_timeout: float = 10.0
    retry_interval: float = 0.5

    def __post_init__(self) -> None:
        if not self.reconnect_timeout >= 0:
            cause = (
                f"{format_option_name('reconnect')} must be at least 0, got "
                f"{self.reconnect_timeout}"
            )
            raise InputError(cause, "pass 0 or more seconds, or inf")


def find_sources(arguments: Iterable[str], output_directories: Sequence[Path] = ()) -> list[Source]:
    """Expand files, directories, globs, image lists, camera indices and URLs into sources.

    A subdirectory that is one of `output_directories` is not searched.
    """
    sources = [
        source
        for _, argument_sources in _expand_arguments(arguments, output_directories)
        for source in argument_sources
    ]
    display_name_counts: Counter[str] = Counter()
    for index, source in enumerate(sources):
        if source.is_live:
            display_name_counts[source.display_name] += 1
            sources[index] = replace(source, number=display_name_counts[source.display_name])
    return sources


def find_images(arguments: Iterable[str]) -> list[Path]:
    """Expand `arguments` into image paths. Other sources are logged as skipped."""
    all_image_paths = []
    for argument, sources in _expand_arguments(arguments):
        image_paths = [
            Path(source.uri) for source in sources if source.source_type is SourceType.IMAGE
        ]
        if not image_paths:
            cause = f"{redaction.redact_text(argument)} contains no images in a supported format"
            raise InputError(cause, "pass image files, such as JPEG or PNG")
        for source in sources:
            if source.source_type is not SourceType.IMAGE:
                message = "%s is not an image in a supported format"
                log.warning(message, source.display_name, extra={"skipped": True})
        all_image_paths += image_paths
    return all_image_paths


def _expand_arguments(
    arguments: Iterable[str], output_directories: Sequence[Path] = ()
) -> Iterator[tuple[str, list[Source]]]:
    """Yield each argument with its sources.

    A shell glob such as `data/*` also matches label files and other text files. If `arguments`
    includes media files, those text files are skipped instead of raising an error.
    """
    argument_list = list(arguments)
    media_stems = {
        path.with_name(get_media_stem(path))
        for path in map(Path, argument_list)
        if detect_media_type(path)
    }
    for argument in argument_list:
        is_skippable_text_file = (
            bool(media_stems) and _get_suffix(argument) in file_extensions.IMAGE_LISTS
        )
        if is_skippable_text_file and Path(argument).with_suffix("") in media_stems:
            continue
        try:
            yield argument, _expand_argument(argument, output_directories)
        except InputError as error:
            if not is_skippable_text_file:
                raise
            log.warning("%s", error.cause, extra={"skipped": True})


def _expand_argument(argument: str, output_directories: Sequence[Path]) -> list[Source]:
    # Unlike Path's methods, os.path functions do not raise on a name that the OS rejects.
    if os.path.isfile(argument):  # noqa: PTH113
        if _get_suffix(argument) in file_extensions.IMAGE_LISTS:
            return [_create_file_source(str(path)) for path in read_image_list(Path(argument))]
        return [_create_file_source(argument)]
    if redaction.has_scheme(argument):
        return [Source(SourceType.STREAM, argument)]
    if os.path.isdir(argument):  # noqa: PTH112
        listing = list_media(argument, output_directories)
        _omit_generated_files(listing, argument)
    elif camera_match := _CAMERA_PATTERN.fullmatch(_resolve_device_link(argument)):
        return [Source(SourceType.CAMERA, camera_match[1])]
    else:
        listing = MediaListing()
        for matched_path in sorted(glob.glob(argument, recursive=True)):  # noqa: PTH207
            if not os.path.isdir(matched_path):  # noqa: PTH112
                listing.add_file(matched_path)
    if not listing.media_types:
        raise _create_no_media_error(argument)
    listing.log_unread_files(*MediaType)
    return [
        Source(SourceType[media_type.name], path)
        for path, media_type in listing.media_types.items()
    ]


def _omit_generated_files(listing: MediaListing, directory: str) -> None:
    """Remove earlier outputs in subdirectories of `directory`, unless it has no other media."""
    prefix_length = len(os.path.join(directory, ""))  # noqa: PTH118
    generated_paths = [
        path
        for path in listing.media_types
        if os.sep in path[prefix_length:] and is_generated_file(path)
    ]
    if 0 < len(generated_paths) < len(listing.media_types):
        message = "not reading the earlier outputs of darknet2trt in %s: %d, such as %s"
        log.warning(message, directory, len(generated_paths), generated_paths[0])
        for path in generated_paths:
            del listing.media_types[path]


def _create_no_media_error(argument: str) -> InputError:
    display_name, fix = redaction.redact_text(argument), "check the path"
    cause = f"no image or video matches {display_name}"
    if os.path.isdir(argument):  # noqa: PTH112
        cause = f"the directory {argument} contains no images or videos"
        if weights_path := min(Path(argument).glob("*.weights"), default=None):
            fix = f"to use weights, pass one file in the directory, such as {weights_path}"
    elif _GSTREAMER_PATTERN.search(argument):  # not quoted, since it may contain a password
        cause = "a GStreamer pipeline is not supported as a source"
        fix = (
            "pass the camera's index, the stream's URL or the file's path, and set a camera's "
            f"size with {format_option('capture_option', 'video_size=1280x720')}"
        )
    elif _STANDARD_INPUT_PATTERN.fullmatch(argument):
        cause = f"standard input (`{argument}`) is not supported as a source"
        fix = "write to a named pipe that has the format's extension (`mkfifo in.ts`), and pass it"
    elif redaction.is_url(argument):
        fix += ", or start a URL with its scheme, such as rtsp://"
    elif _FRAME_NUMBER_PATTERN.search(argument):
        cause = f"a frame number pattern is not supported as a source, got {argument}"
        fix = f"pass the glob pattern '{_FRAME_NUMBER_PATTERN.sub('*', argument)}'"
    return InputError(cause, fix)


def _resolve_device_link(argument: str) -> str:
    """Resolve a symlink under /dev, such as a stable camera name in /dev/v4l/by-id."""
    return os.path.realpath(argument) if argument.startswith("/dev/") else argument


def _get_suffix(path: str) -> str:
    return Path(path).suffix.lower()


def _create_file_source(path: str) -> Source:
    if _get_suffix(path) == ".weights":
        cause = f"{path} is a weights file, not an image"
        raise InputError(cause, "pass it directly after the model argument")
    if _get_suffix(path) == ".data":
        raise InputError(
            f"{path} is a Darknet .data file, not an image", "pass its `train=` or `valid=` list"
        )
    # The image reader reports why a file of no known type cannot be read.
    return Source(SourceType[(detect_media_type(path) or MediaType.IMAGE).name], path)
