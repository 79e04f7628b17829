"""Encodes browser-compatible H.264 video."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import PIL.Image
import PIL.ImageOps
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from darknet2trt.errors import InputError
from darknet2trt.media.events import Timing
from darknet2trt.model.image import Image
from darknet2trt.storage.atomic_write import translate_write_errors
from darknet2trt.storage.partial_output import PartialOutput

_TIME_BASE = Fraction(1, 120_000)  # common frame rates, including NTSC's, have integer durations
_BT709 = 1  # FFmpeg's enum value for the matrix, primaries and transfer function
_BT601 = 6
_OUTPUT_MATRICES = {_BT709: _BT709, 2: _BT601, 5: _BT601, _BT601: _BT601}
"""The matrix to declare for frames of each matrix that needs no conversion. 2 is unspecified."""
# A fragmented MP4 remains playable if the disk fills up.
_CONTAINER_OPTIONS = {"movflags": "hybrid_fragmented", "frag_duration": "1000000"}
_ENCODER_OPTIONS = {"preset": "veryfast", "crf": "23"}


class VideoEncoder:
    """Writes an MP4 file that ends in `ownership_tag`. The first frame sets the resolution."""

    def __init__(self, path: Path, ownership_tag: bytes) -> None:
        self._partial_output = PartialOutput(path)
        self._ownership_tag = ownership_tag
        self._container = av.open(
            str(self._partial_output.file), "w", format="mp4", container_options=_CONTAINER_OPTIONS
        )
        self._stream: av.VideoStream | None = None
        self._reformatter, self._rgb_reformatter = VideoReformatter(), VideoReformatter()
        self._durations: dict[int | None, int] = {}
        self._last_ticks = -1
        self._has_failed = False

    def write(self, image: Image | av.VideoFrame, timing: Timing) -> None:
        """Encode an RGB array or a YUV frame at `timing`. Does nothing after an earlier failure."""
        if self._has_failed:
            return
        with self._translate_errors():
            stream = self._stream = self._stream or self._add_stream(image, timing)
            frame = self._convert_image(image, stream.codec_context)
            self._last_ticks = max(round(timing.start / _TIME_BASE), self._last_ticks + 1)
            frame.pts, frame.time_base = self._last_ticks, _TIME_BASE
            self._durations[frame.pts] = round(timing.duration / _TIME_BASE)
            self._mux_packets(stream.encode(frame))

    def close(self, *, is_complete: bool, end_time: Fraction | None = None) -> None:
        """Finalize the MP4 file. The last frame is shown until `end_time`, if given.

        An existing file is replaced only if `is_complete` is True and no write failed.
        """
        if end_time is not None:  # the encoder's lookahead still holds the last frame
            self._durations[self._last_ticks] = max(
                1, round(end_time / _TIME_BASE) - self._last_ticks
            )
        try:
            with self._translate_errors():
                with self._container:
                    if self._stream and not self._has_failed:
                        self._mux_packets(self._stream.encode(None))
                if not self._has_failed:
                    with self._partial_output.file.open("ab") as file:
                        file.write(self._ownership_tag)
        finally:
            self._partial_output.finalize_file(is_complete=is_complete and not self._has_failed)

    def _convert_image(
        self, image: Image | av.VideoFrame, codec_context: av.VideoCodecContext
    ) -> av.VideoFrame:
        size = codec_context.width, codec_context.height
        if isinstance(image, av.VideoFrame):
            if _get_size(image) == size and _get_output_matrix(image) == codec_context.colorspace:
                return image
            image = np.asarray(
                self._rgb_reformatter.reformat(image, format="rgb24").to_ndarray(), np.uint8
            )
        return self._reformatter.reformat(
            av.VideoFrame.from_ndarray(_pad_to_size(image, *size), "rgb24"),
            format="yuv420p",
            dst_colorspace=Colorspace.ITU709
            if codec_context.colorspace == _BT709
            else Colorspace.ITU601,
            dst_color_range=ColorRange.MPEG,
        )

    def _add_stream(self, image: Image | av.VideoFrame, timing: Timing) -> av.VideoStream:
        frame_rate = (1 / timing.duration).limit_denominator(1001) or Fraction(1)
        stream = self._container.add_stream("libx264", frame_rate, _ENCODER_OPTIONS)
        assert isinstance(stream, av.VideoStream)
        width, height = _get_size(image)
        codec_context = stream.codec_context
        # 4:2:0 chroma subsampling requires an even width and height.
        codec_context.width, codec_context.height = width + width % 2, height + height % 2
        codec_context.pix_fmt = "yuv420p"
        stream.time_base = codec_context.time_base = _TIME_BASE
        codec_context.thread_type = "FRAME"
        codec_context.max_b_frames = (
            0  # B-frames make the MP4 duration of a variable-rate video wrong
        )
        codec_context.colorspace = _get_output_matrix(image) or _BT709
        codec_context.color_primaries = codec_context.color_trc = _BT709
        codec_context.color_range = ColorRange.MPEG
        return stream

    def _mux_packets(self, packets: "list[av.Packet[av.VideoStream]]") -> None:
        for packet in packets:
            packet.duration = self._durations.pop(packet.pts)
            self._container.mux(packet)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        with translate_write_errors(self._partial_output.path):
            try:
                yield
            except (av.FFmpegError, OSError) as error:
                self._has_failed = True
                if isinstance(error, OSError) and error.errno in errno.errorcode:
                    raise
                cause = f"cannot encode the video {self._partial_output.path}: {error.strerror}"
                raise InputError(cause, "the width and height must be at most 16384") from None


def _get_size(image: Image | av.VideoFrame) -> tuple[int, int]:
    if isinstance(image, av.VideoFrame):
        return image.width, image.height
    return image.shape[1], image.shape[0]


def _get_output_matrix(image: Image | av.VideoFrame) -> int | None:
    """Return the color matrix with which `image` can be encoded as it is, if there is one."""
    if (
        isinstance(image, av.VideoFrame)
        and image.format.name == "yuv420p"
        and image.color_range == ColorRange.MPEG
    ):
        return _OUTPUT_MATRICES.get(image.colorspace)
    return None


def _pad_to_size(image: Image, width: int, height: int) -> Image:
    """Return `image` at `width` x `height`.

    An odd dimension is padded by repeating its edge. Any other difference in size is letterboxed.
    """
    row_padding, column_padding = height - image.shape[0], width - image.shape[1]
    if row_padding == column_padding == 0:
        return image
    if row_padding in (0, 1) and column_padding in (0, 1):
        return np.pad(image, ((0, row_padding), (0, column_padding), (0, 0)), mode="edge")
    return np.array(PIL.ImageOps.pad(PIL.Image.fromarray(image), (width, height)))
