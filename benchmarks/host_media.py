"""Creates the files for the `host` group, and decodes and encodes them with nothing else to do."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import simplejpeg

from benchmarks.images import _create_photo
from benchmarks.models import create_scene
from darknet2trt.media.events import Timing
from darknet2trt.media.video.encoder import VideoEncoder
from darknet2trt.parallel import get_core_count

_FRAME_RATE = 30
_GOP_SIZE = 30
_BITS_PER_PIXEL = 0.08  # 5 Mbit/s at 1080p
_ENCODER_OPTIONS = {
    "libx264": {"preset": "veryfast"},
    "libx265": {"preset": "ultrafast", "x265-params": "log-level=none:open-gop=0"},
}


def _create_textured_scene(width: int, height: int) -> np.ndarray:
    photo = np.asarray(_create_photo((width, height)))
    return cv2.addWeighted(photo, 0.15, create_scene(height, width), 0.85, 0)


def write_jpegs(directory: Path, size: tuple[int, int], file_count: int) -> list[Path]:
    """Write `file_count` links to one JPEG of `size`, which is (width, height)."""
    directory.mkdir()
    paths = [directory / f"{index:05}.jpg" for index in range(file_count)]
    cv2.imwrite(str(paths[0]), _create_textured_scene(*size), [cv2.IMWRITE_JPEG_QUALITY, 92])
    for path in paths[1:]:
        path.hardlink_to(paths[0])
    return paths


def write_video(
    path: Path, size: tuple[int, int], frame_count: int, codec: str, pixel_format: str
) -> Path:
    """Write a panning video. One group of pictures is repeated, since encoding is slow."""
    (width, height), scene = size, _create_textured_scene(*size)
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, _FRAME_RATE, _ENCODER_OPTIONS.get(codec, {}))
        stream.width, stream.height, stream.pix_fmt = width, height, pixel_format
        stream.bit_rate = round(_BITS_PER_PIXEL * width * height * _FRAME_RATE)
        packets = []
        for index in range(_GOP_SIZE):
            frame = av.VideoFrame.from_ndarray(np.roll(scene, 4 * index, 1), "rgb24")
            frame.pts = index
            packets += stream.encode(frame)
        packets += stream.encode()
        for start in range(0, frame_count, _GOP_SIZE):
            for packet in packets:
                copy = av.Packet(bytes(packet))
                copy.stream, copy.time_base = stream, packet.time_base
                copy.pts, copy.dts = packet.pts + start, packet.dts + start
                copy.is_keyframe = packet.is_keyframe
                container.mux(copy)
    return path


def decode_jpegs(paths: Sequence[Path]) -> int:
    """Decode `paths` to RGB on every core, and return their count."""

    def decode_share(start: int) -> None:
        for path in paths[start::core_count]:
            simplejpeg.decode_jpeg(path.read_bytes())

    with ThreadPoolExecutor(core_count := get_core_count()) as executor:
        deque(executor.map(decode_share, range(core_count)), maxlen=0)
    return len(paths)


def _iter_video_frames(path: Path) -> Iterator[av.VideoFrame]:
    with av.open(path) as container:
        container.streams.video[0].thread_type = "AUTO"
        yield from container.decode(video=0)


def decode_videos(paths: Sequence[Path]) -> int:
    """Decode `paths` to YUV one after another on FFmpeg's threads, and return the frame count."""
    return sum(1 for path in paths for _ in _iter_video_frames(path))


def transcode_video(path: Path, output_path: Path) -> int:
    """Decode `path`, encode it with the settings of `run --save`, and return the frame count."""
    encoder, duration = VideoEncoder(output_path, b""), Fraction(1, _FRAME_RATE)
    for index, frame in enumerate(_iter_video_frames(path)):
        frame.color_range = av.video.reformatter.ColorRange.MPEG  # so that it is not converted
        frame.pict_type = av.video.frame.PictureType.NONE
        encoder.write(frame, Timing(index * duration, duration))
    encoder.close(is_complete=True)
    return index + 1
