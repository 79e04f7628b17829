"""The public function `read_video`, which reads one source with the same readers as `run`."""

import os
import threading
import weakref
from collections.abc import Generator, Mapping
from itertools import chain
from typing import Literal, overload

import numpy as np

from darknet2trt.errors import InputError
from darknet2trt.media.capture_options import CaptureOptions
from darknet2trt.media.events import DecodedFrame
from darknet2trt.media.file_reader import DecodeOptions
from darknet2trt.media.multiplexer import SourceMultiplexer
from darknet2trt.media.sources import Source, SourceType, StreamTimeouts, find_sources
from darknet2trt.model.image import Image
from darknet2trt.options import DEFAULT_RECONNECT_SECONDS
from darknet2trt.redaction import redact_text
from darknet2trt.storage.files import PathLike


@overload
def read_video(
    source: PathLike | int,
    *,
    timestamps: Literal[False] = ...,
    frame_stride: int = ...,
    capture_options: Mapping[str, object] | None = ...,
    latest: bool = ...,
    reconnect: float = ...,
) -> Generator[Image, None, None]: ...


@overload
def read_video(
    source: PathLike | int,
    *,
    timestamps: Literal[True],
    frame_stride: int = ...,
    capture_options: Mapping[str, object] | None = ...,
    latest: bool = ...,
    reconnect: float = ...,
) -> Generator[tuple[float, Image], None, None]: ...


def read_video(
    source: PathLike | int,
    *,
    timestamps: bool = False,
    frame_stride: int = 1,
    capture_options: Mapping[str, object] | None = None,
    latest: bool = False,
    reconnect: float = DEFAULT_RECONNECT_SECONDS,
) -> Generator[Image | tuple[float, Image], None, None]:
    """Yield the frames of a video as (height, width, 3) RGB arrays, decoded on another thread.

    Each frame is a new array. Close the generator to release the source before it ends.

    Args:
        source: A video file, a camera index or a stream's URL.
        timestamps: Yield (seconds since the first frame, array) pairs.
        frame_stride: Yield only the frames whose index is a multiple of this.
        capture_options: Options for FFmpeg, such as `{"video_size": "1280x720"}` for a camera.
        latest: Drop the frames of a live source that arrive while the caller is busy.
        reconnect: For how many seconds to retry a live source that has disconnected.

    Raises:
        InputError: `source` is not one video, or an argument is out of range. If the video is
            corrupt or disconnects, the error is raised after its readable frames.
    """
    ffmpeg_options = {key: str(value) for key, value in (capture_options or {}).items()}
    options = DecodeOptions(capture=CaptureOptions(frame_stride, ffmpeg_options))
    frames = _iter_frames(_find_video(source), StreamTimeouts(reconnect), latest, options)
    return (frame if timestamps else frame[1] for frame in frames)


def _find_video(source: PathLike | int) -> Source:
    if not isinstance(source, int | str | os.PathLike):
        raise InputError(
            f"source must be a path, a camera index or a URL, got {type(source).__name__}",
            "write a video that is in memory to a file, and pass its path",
        )
    argument = str(source) if isinstance(source, int) else os.fspath(source)
    sources = find_sources([argument])
    if len(sources) > 1 or sources[0].source_type is SourceType.IMAGE:
        actual = f"matches {len(sources)} files" if len(sources) > 1 else "is an image"
        raise InputError(
            f"source must be one video, camera or stream, but {redact_text(argument)} {actual}",
            "call read_video for each video, and read_image for each image",
        )
    return sources[0]


def _iter_frames(
    source: Source, timeouts: StreamTimeouts, latest: bool, options: DecodeOptions
) -> Generator[tuple[float, Image], None, None]:
    reader = SourceMultiplexer([source], timeouts, latest=latest, options=options)
    # This also runs at exit. When an open generator is collected, it is too late to join a thread.
    close_reader = weakref.finalize(reader, reader.close)
    try:
        for event in chain.from_iterable(reader.iter_ready_events(threading.Event())):
            if isinstance(event, DecodedFrame):
                assert event.timing
                assert isinstance(event.image, np.ndarray)
                yield float(event.timing.start), event.image
            elif event.error:
                raise event.error
    finally:
        close_reader()
