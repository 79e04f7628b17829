"""Decodes one video file, or one connection to a camera or a stream, with PyAV."""

import errno
import logging
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import av
import av.logging
from av.codec.hwaccel import HWAccel
from av.container import InputContainer
from av.stream import Disposition

from darknet2trt.errors import InputError, format_option_name
from darknet2trt.limits import check_pixel_count
from darknet2trt.media.capture_options import DEFAULT_CAPTURE_OPTIONS
from darknet2trt.media.device_image import CudaDevice
from darknet2trt.media.sources import Source, SourceType
from darknet2trt.media.video.corruption import (
    CorruptionDetector,
    LogEntry,
    configure_ffmpeg_logging,
)
from darknet2trt.media.video.frame_conversion import FrameConverter
from darknet2trt.media.yuv_image import YuvImage
from darknet2trt.model.image import Image

log = logging.getLogger(__name__)

_DEFAULT_FRAME_RATE = Fraction(25)
_MOTION_JPEG_FORMATS = ("mpjpeg", "mjpeg", "jpeg_pipe")
# These store one timestamp per packet, in decoding order, so B-frames make the PTS unordered.
_FORMATS_WITHOUT_PTS = ("avi", "asf")
_NVDEC_THREAD_COUNT = 3  # each thread uses one of NVDEC's 32 surfaces
_UNBOUNDED_SIZES = (2**31 - 1, 2**32 - 1, 2**63 - 1)
_STREAM_OPTIONS = {
    # By default, FFmpeg probes a stream for several seconds before it returns the first frame.
    "analyzeduration": "100000",
    "fpsprobesize": "0",
}
# UDP loses packets whenever inference delays reading.
_RTSP_OPTIONS = _STREAM_OPTIONS | {"rtsp_flags": "prefer_tcp"}
# Before release 19, which removed this parameter, PyAV rejects a file with a tag that is not UTF-8.
_METADATA_ARGUMENTS: dict[str, Any] = (
    {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
)


class UnusedOptionError(InputError):
    """FFmpeg opened a source without using one of the given options, so a retry cannot succeed."""


class TimedImage(NamedTuple):
    """A decoded video frame with its timestamp and its duration in seconds."""

    convert_image: Callable[..., Image | YuvImage]
    """Calls `FrameConverter.convert_frame`. Call it before the next frame is read, or never."""
    time: Fraction | None
    """The source's timestamp in seconds, or None if it has none."""
    duration: Fraction


@contextmanager
def open_video(
    source: Source,
    read_timeout: float | None = None,
    device: CudaDevice | None = None,
    ffmpeg_options: Mapping[str, str] = DEFAULT_CAPTURE_OPTIONS.ffmpeg_options,
) -> Iterator["VideoDecoder"]:
    """Open `source` and yield its decoder.

    Use the decoder on one thread only, because FFmpeg's log is captured per thread.
    `read_timeout` is in seconds. With `device`, NVDEC decodes the codecs that it supports.
    """
    configure_ffmpeg_logging()
    with av.logging.Capture() as log_entries, ExitStack() as stack:
        with device.activate() if device else nullcontext():
            hwaccel = _create_hwaccel(device.index) if device else None
            container = stack.enter_context(
                _open_container(source, read_timeout, hwaccel, ffmpeg_options)
            )
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
            cause = f"{source.display_name} contains no decodable video stream"
            raise InputError(cause, "check that it plays in another program, and convert it")
        codec_context = stream.codec_context
        check_pixel_count(codec_context.width, codec_context.height, source.display_name)
        # In some PyAV releases, freeing a decoder can deadlock while its threads write to the log.
        stack.callback(codec_context.flush_buffers)
        yield VideoDecoder(source, container, stream, log_entries, read_timeout)


def _create_hwaccel(device_index: int) -> HWAccel:
    # FFmpeg's `primary_ctx` fails on a context that is already in use with other flags.
    device_options: dict[str, object] = {"primary_ctx": "0", "current_ctx": "1"}
    return HWAccel("cuda", device_index, options=device_options, is_hw_owned=True)


def _open_container(
    source: Source,
    read_timeout: float | None,
    hwaccel: HWAccel | None,
    ffmpeg_options: Mapping[str, str],
) -> InputContainer:
    device_format = None
    container_options: dict[str, str] = {}
    # PyAV's warning quotes the values. Raise it, since `catch_warnings` is not thread-safe.
    warnings.filterwarnings("error", "The demuxer did not use", module=__name__)
    try:
        if source.source_type is SourceType.CAMERA:
            url, device_format, container_options = _get_camera_input(int(source.uri))
        elif source.source_type is SourceType.STREAM:
            scheme, remainder = source.uri.split(":", 1)
            url = f"{scheme.lower()}:{remainder}"
            container_options = _RTSP_OPTIONS if url.startswith("rtsp") else _STREAM_OPTIONS
        else:  # FFmpeg would parse a relative path such as `12:30.mp4` as a protocol
            url = str(Path(source.uri).absolute())
        container: InputContainer = av.open(
            url,
            "r",
            format=device_format,
            container_options={**container_options, **ffmpeg_options},
            timeout=read_timeout,
            hwaccel=hwaccel,
            **_METADATA_ARGUMENTS,
        )
    except UserWarning as warning:
        unused_keys = ", ".join(
            f"`{key}`" for key in ffmpeg_options if f"'{key}': " in str(warning)
        )
        raise UnusedOptionError(
            f"FFmpeg does not use the key {unused_keys} of {format_option_name('capture_options')} "
            f"for {source.display_name}",
            "check the key in FFmpeg's documentation of this device, protocol or format",
        ) from None
    except av.FFmpegError as error:
        # Only `strerror` is safe to show: the error's full text quotes the URL.
        reason = "the connection timed out" if isinstance(error, av.ExitError) else error.strerror
        fix = "check that it exists, is complete, and plays in another program"
        if ffmpeg_options:
            keys = ", ".join(f"`{key}`" for key in ffmpeg_options)
            fix += f", and check the value of {keys} in {format_option_name('capture_options')}"
        raise InputError(
            f"cannot open the {source.source_type.name.lower()} {source.display_name}: {reason}",
            fix,
        ) from None
    return container


def _get_camera_input(camera_index: int) -> tuple[str, str, dict[str, str]]:
    """Return FFmpeg's URL, input format and options for the camera at `camera_index`."""
    if sys.platform == "darwin":
        # Few cameras support FFmpeg's default frame rate.
        return f"{camera_index}:none", "avfoundation", {"framerate": "30"}
    if sys.platform == "win32":
        devices = av.enumerate_input_devices("dshow")
        camera_names = [device.name for device in devices if "video" in device.media_types]
        if camera_index >= len(camera_names):
            cause = (
                f"cannot open the camera {camera_index}: "
                f"the index must be below {len(camera_names)}"
            )
            raise InputError(cause, "pass a lower camera index, starting from 0")
        return f"video={camera_names[camera_index]}", "dshow", {}
    return f"/dev/video{camera_index}", "v4l2", {}


class VideoDecoder:
    """Decodes one video stream.

    After `iter_frames` ends, `corruption` and `interruption` indicate whether data was lost.
    """

    def __init__(
        self,
        source: Source,
        container: InputContainer,
        stream: av.VideoStream,
        log_entries: list[LogEntry],
        read_timeout: float | None,
    ) -> None:
        self._source = source
        self._container = container
        self._stream = stream
        self._log = log_entries
        self._read_timeout = read_timeout
        self._format = container.format.name
        time_base = stream.time_base or Fraction(0)
        self._time_base = time_base.numerator, time_base.denominator
        frame_rate = stream.guessed_rate
        self._default_duration = 1 / (
            frame_rate if frame_rate and frame_rate <= 1000 else _DEFAULT_FRAME_RATE
        )

        self.declared_frame_count = stream.frames or None
        self._has_known_size = _has_declared_size(container)
        self.is_finite = not source.is_live or self._has_known_size or bool(container.duration)
        # An HTTP response without Content-Length is indistinguishable from a live stream.
        self.may_be_file = _is_http_source(source) and self._format not in _MOTION_JPEG_FORMATS
        self.corruption = CorruptionDetector(container, stream)
        self.interruption: str | None = None
        """The reason that reading stopped early, such as "stalled for 10 s"."""
        self.has_stalled = False

        if self.is_finite:  # frame threading would add latency to a live source
            stream.codec_context.thread_type = "AUTO"
        if stream.codec_context.is_hwaccel:
            stream.codec_context.thread_count = _NVDEC_THREAD_COUNT
        if stream.codec_context.name == "mjpeg":  # otherwise FFmpeg accepts a truncated frame
            stream.codec_context.options = {"err_detect": "explode"}

    def log_unread_tracks(self) -> None:
        """Log which video track is read, if there are several. Cover art is not a track."""
        tracks = [
            stream
            for stream in self._container.streams.video
            if stream is self._stream or not stream.disposition & Disposition.attached_pic
        ]
        if len(tracks) > 1:
            log.warning(
                "%s has %d video tracks, and only track %d (%dx%d) is read; to read another, "
                "extract it with `ffmpeg -i INPUT -map 0:v:TRACK -c copy OUTPUT`",
                self._source.display_name,
                len(tracks),
                self._container.streams.video.index(self._stream),
                self._stream.codec_context.width,
                self._stream.codec_context.height,
            )

    def iter_frames(self) -> Iterator[TimedImage]:
        """Yield each frame until the stream ends, fails or stalls."""
        converter = None
        for frame in self._iter_decoded_frames():
            if converter is None:
                converter = FrameConverter(frame, self._stream, self._source.display_name)
                # Errors before the first key frame of a live stream are expected.
                if not self.is_finite:
                    self.corruption.reset()
            if frame.is_corrupt:
                self.corruption.record_corrupt_frame()
            yield TimedImage(
                partial(converter.convert_frame, frame),
                self._get_timestamp(frame),
                self._get_duration(frame),
            )
        self.corruption.record_log(self._log)
        self.corruption.record_end()

    def _iter_decoded_frames(self) -> Iterator[av.VideoFrame]:
        for packet in self._iter_packets():
            self.corruption.record_log(self._log)
            yield from self._decode_packet(packet)
        yield from self._decode_packet(None)

    def _decode_packet(self, packet: "av.Packet[av.VideoStream] | None") -> list[av.VideoFrame]:
        try:
            return self._stream.decode(packet)
        except MemoryError:
            raise
        except av.FFmpegError:
            self.corruption.record_corrupt_frame()
            return []

    def _iter_packets(self) -> Iterator["av.Packet[av.VideoStream]"]:
        # Demux all streams, so that audio without video is detected as a stall.
        wait_start_time, packets = time.monotonic(), self._container.demux()
        while True:
            try:
                packet = next(packets, None)
            except av.error.BlockingIOError:  # a camera on macOS has no frame yet
                time.sleep(0.005)
                packet, packets = av.Packet(), self._container.demux()
            except av.FFmpegError as error:
                packet = None
                # Without Content-Length, a server ends a file by closing the connection, which
                # FFmpeg reports as EIO.
                if error.errno != errno.EIO or self._source.path or self._has_known_size:
                    self.interruption = f"was interrupted ({error.strerror})"
            if self._read_timeout and time.monotonic() - wait_start_time >= self._read_timeout:
                self.has_stalled = True
                self.interruption = f"stalled for {self._read_timeout:g} s"
            if packet is None:
                return
            if packet.size:
                self.corruption.record_packet(packet)
            if packet.size and packet.stream_index == self._stream.index:
                yield packet  # type: ignore[misc]
                wait_start_time = time.monotonic()
            if self.has_stalled:
                return

    def _get_timestamp(self, frame: av.VideoFrame) -> Fraction | None:
        if (
            self._format in _MOTION_JPEG_FORMATS and not self.is_finite
        ):  # FFmpeg's timestamps assume 25 fps
            return Fraction(time.monotonic())
        ticks = frame.dts if self._format in _FORMATS_WITHOUT_PTS else frame.pts
        return None if ticks is None else _convert_to_seconds(ticks, *self._time_base)

    def _get_duration(self, frame: av.VideoFrame) -> Fraction:
        duration_ticks = max(frame.duration, 0)
        return _convert_to_seconds(duration_ticks, *self._time_base) or self._default_duration


def _convert_to_seconds(ticks: int, numerator: int, denominator: int) -> Fraction:
    return Fraction(ticks * numerator, denominator)  # faster than multiplying by a Fraction


def _is_http_source(source: Source) -> bool:
    return source.uri.lower().startswith(("http:", "https:"))


def _has_declared_size(container: InputContainer) -> bool:
    """Return True if `container` is a single file with a known size in bytes."""
    if container.format.no_file or container.format.name in ("mpjpeg", "hls", "dash"):
        return False
    # Some cameras declare the maximum integer as the size of an unbounded stream.
    return (container.size or 0) > 0 and container.size not in _UNBOUNDED_SIZES
