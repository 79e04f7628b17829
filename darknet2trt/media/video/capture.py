"""Reads a video source: assigns frame indices and timestamps, and reconnects live streams."""

import logging
import math
import threading
import time
import zlib
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, islice

from darknet2trt.errors import InputError, format_option
from darknet2trt.media.capture_options import DEFAULT_CAPTURE_OPTIONS, CaptureOptions
from darknet2trt.media.device_image import CudaDevice
from darknet2trt.media.events import DecodedFrame, EndOfStream, Event, Timing
from darknet2trt.media.sources import Source, StreamTimeouts
from darknet2trt.media.video.decoder import TimedImage, UnusedOptionError, VideoDecoder, open_video
from darknet2trt.media.yuv_image import YuvImage

log = logging.getLogger(__name__)

_MAX_GAP_SECONDS = 3600
"""A larger jump in timestamps is treated as a clock reset."""


@dataclass
class _Timeline:
    """Maps one source's timestamps to a strictly increasing timeline that starts at 0."""

    source: Source
    frame_stride: int
    allows_yuv: bool
    frame_count: int = 0
    """The number of frames decoded, including those that `frame_stride` skips."""
    _last_timing: Timing | None = None
    _offset: Fraction = Fraction(0)
    _gap: Fraction | None = None

    def insert_gap(self, gap_seconds: float) -> None:
        """Start the next frame `gap_seconds` after the previous frame, ignoring its timestamp."""
        self._gap = Fraction(gap_seconds)

    def add_frame(self, frame: TimedImage, decoder: VideoDecoder) -> Iterator[DecodedFrame]:
        """Assign `frame` the next index and its time, and yield it unless the stride skips it."""
        self._last_timing = Timing(self._compute_start_time(frame.time), frame.duration)
        frame_index, self.frame_count = self.frame_count, self.frame_count + 1
        if frame_index % self.frame_stride == 0:
            yield DecodedFrame(
                self.source,
                frame.convert_image(allows_yuv=self.allows_yuv),
                frame_index=frame_index,
                timing=self._last_timing,
                frame_count=math.ceil((decoder.declared_frame_count or 0) / self.frame_stride)
                or None,
                is_live=not decoder.is_finite,
            )

    def create_end_event(self, error: InputError | None) -> EndOfStream:
        timing = self._last_timing
        return EndOfStream(self.source, error, timing.start + timing.duration if timing else None)

    def _compute_start_time(self, timestamp: Fraction | None) -> Fraction:
        last_timing, gap_seconds, self._gap = self._last_timing, self._gap, None
        if timestamp is not None and last_timing and not gap_seconds:
            start_time = timestamp + self._offset
            if 0 < float(start_time) - float(last_timing.start) < _MAX_GAP_SECONDS:
                return start_time
        start_time = (
            last_timing.start + max(last_timing.duration, gap_seconds or 0)
            if last_timing
            else Fraction(0)
        )
        if timestamp is not None:
            self._offset = start_time - timestamp
        return start_time


def read_video_file(
    source: Source,
    device: CudaDevice | None = None,
    options: CaptureOptions = DEFAULT_CAPTURE_OPTIONS,
    *,
    allows_yuv: bool = False,
) -> Generator[Event, None, None]:
    """Yield the frames of a video file, then an EndOfStream. `device` enables GPU decoding."""
    timeline = _Timeline(source, options.frame_stride, allows_yuv)
    try:
        with open_video(source, device=device, ffmpeg_options=options.ffmpeg_options) as decoder:
            decoder.log_unread_tracks()
            for frame in decoder.iter_frames():
                yield from timeline.add_frame(frame, decoder)
    except InputError as error:
        yield timeline.create_end_event(error)
    else:
        yield timeline.create_end_event(_get_read_error(timeline, decoder))


def _get_read_error(timeline: _Timeline, decoder: VideoDecoder) -> InputError | None:
    """Return an error if `decoder` was interrupted, corrupt or empty, and None otherwise."""
    display_name, frame_count = timeline.source.display_name, timeline.frame_count
    if decoder.interruption and timeline.source.is_live:
        cause = f"{display_name} {decoder.interruption} after {frame_count} of its frames"
        return InputError(cause, "check the connection, or download it first")
    if decoder.interruption or decoder.corruption.is_detected or not frame_count:
        cause = (
            f"{display_name} is damaged or truncated: only {frame_count} of "
            "its frames could be read"
        )
        if frame_count and frame_count == decoder.declared_frame_count:
            cause = f"{display_name} is damaged: frames may be corrupt ({frame_count} decoded)"
        return InputError(cause, "copy or record it again")
    return None


def read_live_stream(
    source: Source,
    timeouts: StreamTimeouts,
    closed_event: threading.Event,
    options: CaptureOptions = DEFAULT_CAPTURE_OPTIONS,
    *,
    allows_yuv: bool = False,
) -> Generator[Event, None, None]:
    """Yield the frames of a camera or URL, then an EndOfStream.

    A lost connection is retried until `timeouts.reconnect_timeout` expires or `closed_event` is
    set.
    """
    timeline = _Timeline(source, options.frame_stride, allows_yuv)
    try:
        yield from _ReconnectingReader(timeline, timeouts, closed_event, options).iter_frames()
    except InputError as error:
        yield timeline.create_end_event(error)
    else:
        yield timeline.create_end_event(None)


class _ReconnectingReader:
    """Reads a camera or URL, and reconnects when the connection is lost."""

    def __init__(
        self,
        timeline: _Timeline,
        timeouts: StreamTimeouts,
        closed_event: threading.Event,
        options: CaptureOptions,
    ) -> None:
        self._source = timeline.source
        self._options = options
        self._timeouts = timeouts
        self._closed = closed_event
        self._timeline = timeline
        self._first_fingerprint: tuple[Fraction | None, int] | None = None
        self._last_frame_time = 0.0
        self._unlogged_disconnect: str | None = None

    def iter_frames(self) -> Iterator[DecodedFrame]:
        with ExitStack() as stack:
            decoder = self._open_first_connection(stack)
            decoder.log_unread_tracks()
            yield from self._read_frames(decoder, decoder.iter_frames())
        if decoder.is_finite or not self._timeline.frame_count:
            if error := _get_read_error(self._timeline, decoder):
                raise error
            return
        while not self._closed.is_set():
            next_decoder = yield from self._read_next_connection(decoder)
            if next_decoder is None:
                return
            decoder = next_decoder

    def _open_connection(self) -> AbstractContextManager[VideoDecoder]:
        return open_video(
            self._source, self._timeouts.read_timeout, ffmpeg_options=self._options.ffmpeg_options
        )

    def _open_first_connection(self, stack: ExitStack) -> VideoDecoder:
        """Open the first connection, and retry only if `reconnect_timeout` is infinite.

        A source that has never responded is more likely to be mistyped than offline.
        """
        timeouts = self._timeouts
        self._unlogged_disconnect = "cannot be opened"
        while True:
            try:
                return stack.enter_context(self._open_connection())
            except InputError as error:
                if math.isfinite(timeouts.reconnect_timeout) or isinstance(
                    error, UnusedOptionError
                ):
                    raise
                self._log_disconnect()
                if self._closed.wait(timeouts.retry_interval):
                    raise

    def _read_frames(
        self, decoder: VideoDecoder, frames: Iterator[TimedImage]
    ) -> Iterator[DecodedFrame]:
        has_warned = False
        for frame in frames:
            self._first_fingerprint = self._first_fingerprint or _compute_fingerprint(frame)
            if decoder.corruption.is_detected and not decoder.is_finite and not has_warned:
                log.warning("%s sent corrupt frames", self._source.display_name)
                has_warned = True
            self._last_frame_time = time.monotonic()
            yield from self._timeline.add_frame(frame, decoder)

    def _read_next_connection(
        self, previous_decoder: VideoDecoder
    ) -> Generator[DecodedFrame, None, VideoDecoder | None]:
        """Yield the frames of the next connection that has any, and return its decoder.

        Returns None if the source ended normally or the reader is closed. Raises InputError on
        timeout.
        """
        timeouts, display_name = self._timeouts, self._source.display_name
        self._unlogged_disconnect = reason = (
            previous_decoder.interruption
            if previous_decoder.has_stalled
            else "dropped the connection"
        )
        deadline = time.monotonic() + timeouts.reconnect_timeout
        if previous_decoder.has_stalled or not previous_decoder.may_be_file:
            self._log_disconnect()
        while (remaining_seconds := deadline - time.monotonic()) > 0:
            if self._closed.wait(min(timeouts.retry_interval, remaining_seconds / 2)):
                return None
            previous_frame_count = self._timeline.frame_count
            try:
                with self._open_connection() as decoder:
                    is_replay = yield from self._resume_reading(decoder)
            except InputError:
                is_replay = False
            if self._timeline.frame_count > previous_frame_count:
                return decoder
            if is_replay and not decoder.has_stalled:
                if decoder.corruption.is_detected and (
                    error := _get_read_error(self._timeline, decoder)
                ):
                    raise error
                return None
            self._log_disconnect()
            if remaining_seconds < timeouts.retry_interval:
                break
        raise InputError(
            f"{display_name} {reason}, and did not reconnect within "
            f"{timeouts.reconnect_timeout:g} s",
            f"check the camera and its connection, or increase {format_option('reconnect')}",
        )

    def _resume_reading(self, decoder: VideoDecoder) -> Generator[DecodedFrame, None, bool]:
        """Yield the new frames of `decoder`. Return True if it restarted, which implies a file."""
        frames = decoder.iter_frames()
        if (first_frame := next(frames, None)) is None:
            return False
        frames = chain([first_frame], frames)
        is_replay = (
            decoder.may_be_file and _compute_fingerprint(first_frame) == self._first_fingerprint
        )
        if is_replay:
            frames = islice(frames, self._timeline.frame_count, None)
        else:
            self._log_disconnect()
            log.warning("%s reconnected", self._source.display_name)
            self._timeline.insert_gap(time.monotonic() - self._last_frame_time)
        yield from self._read_frames(decoder, frames)
        return is_replay

    def _log_disconnect(self) -> None:
        if self._unlogged_disconnect and self._timeouts.reconnect_timeout:
            log.warning("%s %s; reconnecting", self._source.display_name, self._unlogged_disconnect)
        self._unlogged_disconnect = None


def _compute_fingerprint(frame: TimedImage) -> tuple[Fraction | None, int]:
    image = frame.convert_image()
    assert not isinstance(image, YuvImage)  # live sources are decoded on the CPU
    return frame.time, zlib.crc32(image.data)
