from fractions import Fraction

import av
import numpy as np
import pytest

from darknet2trt.media.events import Timing
from darknet2trt.media.video.encoder import VideoEncoder
from tests.video_fixtures import create_moving_shapes, read_frame_times, read_frames

FRAME_DURATION = Fraction(1001, 30000)


def encode_video(path, images, start_ticks=None):
    encoder = VideoEncoder(path, b"")
    for start_tick, image in zip(start_ticks or range(len(images)), images, strict=True):
        encoder.write(image, Timing(start_tick * FRAME_DURATION, FRAME_DURATION))
    encoder.close(is_complete=True)
    return path


@pytest.mark.parametrize("start_ticks", [[0], list(range(70)), [0, 1, 2, 9, 10, 60, 61, 200]])
def test_encoder_writes_h264_with_given_timestamps(start_ticks, tmp_path):
    video_path = encode_video(
        tmp_path / "a.mp4", create_moving_shapes(len(start_ticks)), start_ticks
    )
    assert read_frame_times(video_path) == [
        start_tick * FRAME_DURATION for start_tick in start_ticks
    ]
    with av.open(str(video_path)) as container:
        (stream,) = container.streams
        decoder = stream.codec_context
        assert (decoder.name, decoder.pix_fmt, decoder.profile) == ("h264", "yuv420p", "High")
        assert stream.frames == len(start_ticks)
        assert stream.duration * stream.time_base == (start_ticks[-1] + 1) * FRAME_DURATION


def test_encoder_converts_to_and_tags_bt709(tmp_path):
    video_path = encode_video(tmp_path / "a.mp4", [np.full((64, 64, 3), (255, 0, 0), np.uint8)])
    with av.open(str(video_path)) as container:
        frame = next(container.decode(video=0))
    assert (frame.colorspace, frame.color_range) == (1, 1)
    np.testing.assert_allclose(frame.to_ndarray()[[0, 64, 80], 0], [63, 102, 240], atol=2)


def test_encoder_pads_odd_dimensions_without_shifting(tmp_path):
    images = create_moving_shapes(2, (161, 121))
    decoded_image = read_frames(encode_video(tmp_path / "a.mp4", images))[0][0].image
    assert decoded_image.shape == (122, 162, 3)
    assert np.abs(decoded_image[:121, :161] - images[0].astype(int)).mean() < 6


def test_encoder_letterboxes_frame_of_different_size(tmp_path):
    images = [np.full(shape, 255, np.uint8) for shape in ((64, 128, 3), (32, 32, 3))]
    decoded_image = read_frames(encode_video(tmp_path / "a.mp4", images))[0][1].image
    np.testing.assert_allclose(decoded_image[32, [16, 64, 112], 0], [0, 255, 0], atol=8)
