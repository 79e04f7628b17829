"""Detects video corruption from FFmpeg's reports and from the declared frame count or duration.

A gap in the timestamps alone is not corruption, since trimmed and variable-rate videos have gaps.
"""

import logging
from fractions import Fraction
from typing import Any

import av
import av.logging
from av.container import InputContainer

LogEntry = tuple[int, str, str]
"""FFmpeg's log level, the name of the component, and its message."""

# For these formats, FFmpeg logs an error and skips the corrupt data, but returns no error.
_FORMATS_THAT_LOG_CORRUPTION = ("matroska,webm", "flv", "asf", "ogg", "gif")
_FORMATS_WITH_FRAME_INDEX = ("avi", "mov,mp4,m4a,3gp,3g2,mj2")
_DURATION_TOLERANCE_SECONDS = Fraction(1, 4)
_TS_PACKET_SIZES = (188, 192, 204)


def configure_ffmpeg_logging() -> None:
    """Send FFmpeg's log only to `av.logging.Capture`, since it contains unredacted URLs."""
    logging.getLogger("libav").setLevel(logging.CRITICAL + 1)
    av.logging.set_level(av.logging.WARNING)
    av.logging.set_skip_repeated(False)


class CorruptionDetector:
    """Detects corruption and truncation from the packets, frames and log of one video."""

    def __init__(self, container: InputContainer, stream: av.VideoStream) -> None:
        self._is_confirmed = False
        self._has_corrupt_packet = False
        self._has_gap = False
        self._container = container
        self._stream = stream
        self._format = container.format.name
        self._initial_index_length = len(stream.index_entries)
        self._packet_count = 0
        self._last_packet_offset = 0
        self._last_packet_size = 0
        self._end_ticks = 0
        self._end_seconds = Fraction(0)
        """For FLV, the latest end time of any stream, since its duration includes audio."""

    @property
    def is_detected(self) -> bool:
        """Whether corruption or truncation has been detected so far."""
        # FFmpeg flags the boundary of two concatenated MPEG-TS segments as corrupt. Only data loss
        # also leaves a timestamp gap.
        is_segment_boundary = self._format == "mpegts" and not self._has_gap
        return self._is_confirmed or (self._has_corrupt_packet and not is_segment_boundary)

    def reset(self) -> None:
        """Clear the corruption recorded so far."""
        self._is_confirmed = self._has_corrupt_packet = False

    def record_corrupt_frame(self) -> None:
        """Record a frame that failed to decode or is flagged as corrupt."""
        self._is_confirmed = True

    def record_log(self, log_entries: list[LogEntry]) -> None:
        """Record the corruption reports in `log_entries`, and clear it.

        Other entries are ignored, since intact videos produce them too.
        """
        for level, component_name, message in log_entries:
            if level <= av.logging.ERROR and component_name in _FORMATS_THAT_LOG_CORRUPTION:
                self._is_confirmed = True
            elif message.startswith(f"Packet corrupt (stream = {self._stream.index},"):
                self._has_corrupt_packet = True  # a parser may have dropped the packet's own flag
        log_entries.clear()

    def record_packet(self, packet: "av.Packet[Any]") -> None:
        """Record a packet of any stream."""
        duration_ticks = max(packet.duration or 0, 1)
        if self._format == "flv" and packet.pts is not None and packet.time_base:
            self._end_seconds = max(
                self._end_seconds, (packet.pts + duration_ticks) * packet.time_base
            )
        if packet.stream_index != self._stream.index:
            return
        start_ticks = self._end_ticks if packet.dts is None else packet.dts
        self._has_gap |= (
            self._packet_count > 0 and start_ticks - self._end_ticks > duration_ticks / 2
        )
        self._has_corrupt_packet |= packet.is_corrupt
        self._packet_count += 1
        if packet.pos is not None:
            self._last_packet_offset, self._last_packet_size = packet.pos, packet.size
        self._end_ticks = start_ticks + duration_ticks

    def record_end(self) -> None:
        """At the end of the stream, check the declared frame count, duration and file size."""
        self._is_confirmed |= (
            self._is_missing_declared_frames()
            or self._ends_before_declared_duration()
            or self._ends_within_packet()
        )

    def _is_missing_declared_frames(self) -> bool:
        stream, index_entries = self._stream, self._stream.index_entries
        if self._format == "mxf":  # the MXF time base is one frame
            return self._packet_count < (stream.duration or 0)
        # The file has no index.
        if self._format == "avi" and len(index_entries) > self._initial_index_length:
            # An AVI written to a pipe declares 2**30 frames.
            return self._end_ticks < stream.frames < 2**30
        if self._format in _FORMATS_WITH_FRAME_INDEX and self._packet_count < len(index_entries):
            return self._packet_count < sum(entry.size > 0 for entry in index_entries)
        return False

    def _ends_before_declared_duration(self) -> bool:
        # Other formats have an index or log an error, or FFmpeg estimates their duration.
        if self._format != "flv":
            return False
        declared_seconds = Fraction(self._container.duration or 0, av.time_base)
        return self._end_seconds < declared_seconds - _DURATION_TOLERANCE_SECONDS

    def _ends_within_packet(self) -> bool:
        """MPEG-TS and Y4M declare no length, and FFmpeg silently drops a partial last packet."""
        remaining_bytes = (self._container.size or 0) - self._last_packet_offset
        if remaining_bytes <= 0:  # the size is unknown
            return False
        if self._format == "mpegts":
            return all(remaining_bytes % packet_size for packet_size in _TS_PACKET_SIZES)
        return self._format == "yuv4mpegpipe" and remaining_bytes > self._last_packet_size
