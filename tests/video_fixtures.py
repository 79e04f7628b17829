"""Creates test videos, and reads back the videos that the package writes."""

import struct
from fractions import Fraction
from functools import cache

import av
import numpy as np
import PIL.Image

from darknet2trt.media.file_reader import read_files
from darknet2trt.media.sources import find_sources
from tests.model_fixtures import SHAPES_IMAGE


@cache
def _load_shapes_image(size):
    return np.array(PIL.Image.open(SHAPES_IMAGE).resize(size))


def create_moving_shapes(frame_count, size=(160, 120)):
    """Return `frame_count` RGB images of the shapes image, scrolling up 4 pixels per frame."""
    return [np.roll(_load_shapes_image(size), -4 * index, axis=0) for index in range(frame_count)]


def write_video(
    path,
    images,
    codec="libx264",
    *,
    timestamps=None,
    muxer=None,
    container_options=None,
    **encoder_attributes,
):
    """Encode `images` to `path`. `timestamps` are in units of 1/25 s."""
    with av.open(str(path), "w", format=muxer, container_options=container_options) as container:
        stream = container.add_stream(codec, 25)
        encoder = stream.codec_context
        encoder.height, encoder.width = images[0].shape[:2]
        encoder.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        encoder.gop_size, encoder.bit_rate = 12, 400_000
        if codec == "libx265":
            encoder.options = {"x265-params": "log-level=none", "preset": "ultrafast"}
        for attribute_name, value in encoder_attributes.items():
            setattr(encoder, attribute_name, value)
        for timestamp, image in zip(timestamps or range(len(images)), images, strict=True):
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            frame.pts, frame.time_base = timestamp, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def set_display_matrix(path, a, b, c, d):
    """Overwrite the display matrix in the track header of the MP4 file `path`."""
    file_bytes = bytearray(path.read_bytes())
    matrix_values = (a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30)
    struct.pack_into(">9i", file_bytes, file_bytes.rindex(b"tkhd") + 44, *matrix_values)
    path.write_bytes(file_bytes)


def read_frames(path):
    """Return the DecodedFrames that `read_files` yields for `path`, and the error or None."""
    *frames, end_event = read_files(find_sources([str(path)]))
    return frames, end_event.error


def read_frame_times(path):
    """Return the frame timestamps in seconds, read directly with PyAV."""
    with av.open(str(path)) as container:
        return [frame.pts * frame.time_base for frame in container.decode(video=0)]
