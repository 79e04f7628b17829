from fractions import Fraction

import av
import numpy as np
import pytest

from darknet2trt.errors import InputError
from tests.video_fixtures import create_moving_shapes, read_frames, set_display_matrix, write_video

# The transform that FFmpeg applies for each display matrix (a, b, c, d).
EXPECTED_TRANSFORMS = {
    (1, 0, 0, 1): lambda image: image,
    (-1, 0, 0, 1): np.fliplr,
    (1, 0, 0, -1): np.flipud,
    (-1, 0, 0, -1): lambda image: np.rot90(image, 2),
    (0, 1, -1, 0): lambda image: np.rot90(image, -1),
    (0, -1, 1, 0): np.rot90,
    (0, 1, 1, 0): lambda image: np.fliplr(np.rot90(image, -1)),
    (0, -1, -1, 0): lambda image: np.fliplr(np.rot90(image)),
}


@pytest.mark.parametrize("matrix", EXPECTED_TRANSFORMS)
def test_converter_applies_display_matrix_to_every_frame(matrix, tmp_path):
    original_frames, _ = read_frames(
        video_path := write_video(tmp_path / "a.mp4", create_moving_shapes(3))
    )
    set_display_matrix(video_path, *matrix)
    for actual_frame, original_frame in zip(
        read_frames(video_path)[0], original_frames, strict=True
    ):
        np.testing.assert_array_equal(
            actual_frame.image, EXPECTED_TRANSFORMS[matrix](original_frame.image)
        )


@pytest.mark.parametrize(
    ("file_name", "codec"), [("a.mp4", "libx264"), ("a.vob", "mpeg2video"), ("a.264", "libx264")]
)
def test_converter_gives_anamorphic_video_square_pixels(file_name, codec, tmp_path):
    anamorphic_images = create_moving_shapes(3, (120, 120))
    video_path = write_video(
        tmp_path / file_name, anamorphic_images, codec, sample_aspect_ratio=Fraction(4, 3)
    )
    image = read_frames(video_path)[0][0].image
    assert image.shape == (120, 160, 3)
    assert np.abs(image - create_moving_shapes(1)[0].astype(int)).mean() < 6


@pytest.mark.parametrize("codec", ["libx264", "mpeg2video"])
@pytest.mark.parametrize(("stored_width", "expected_width"), [(120, 160), (160, 213)])
def test_converter_follows_pixel_aspect_change(codec, stored_width, expected_width, tmp_path):
    segments = [
        write_video(
            tmp_path / "part.ts",
            create_moving_shapes(20, (width, 120)),
            codec,
            timestamps=range(start_timestamp, start_timestamp + 20),
            sample_aspect_ratio=aspect_ratio,
        ).read_bytes()
        for start_timestamp, width, aspect_ratio in [
            (10, 160, Fraction(1)),
            (30, stored_width, Fraction(4, 3)),
        ]
    ]
    (video_path := tmp_path / "joined.ts").write_bytes(b"".join(segments))
    # The decoder runs a few frames ahead, so the change may apply that many frames early.
    frame_widths = [frame.image.shape[1] for frame in read_frames(video_path)[0]]
    assert (frame_widths[:17], frame_widths[20:]) == (
        [160] * 17,
        [expected_width] * (len(frame_widths) - 20),
    )


def write_solid_color_video(path, rgb, red_weight, blue_weight, is_full_range=False, **color_tags):
    """Write one frame of the color `rgb`, converted to YUV with the given luma weights."""
    luma = rgb @ [red_weight, 1 - red_weight - blue_weight, blue_weight]
    chroma = (rgb[[2, 0]] - luma) / [2 * (1 - blue_weight), 2 * (1 - red_weight)]
    if not is_full_range:
        luma, chroma = 16 + luma * 219 / 255, chroma * 224 / 255
    planes = np.repeat(np.rint([luma, *(128 + chroma)]), [4096, 1024, 1024]).astype(np.uint8)
    with av.open(str(path), "w") as container:
        color_tags["color_range"] = 2 if is_full_range else 1
        stream = container.add_stream("libx264", 25, {"qp": "0"}, width=64, height=64, **color_tags)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(planes.reshape(96, 64), "yuv420p")))
        container.mux(stream.encode(None))
    return path


COLOR = np.array([200, 40, 90])


@pytest.mark.parametrize("is_full_range", [False, True])
@pytest.mark.parametrize(
    ("colorspace_id", "red_weight", "blue_weight"), [(1, 0.2126, 0.0722), (6, 0.299, 0.114)]
)
def test_converter_uses_declared_color_matrix_and_range(
    colorspace_id, red_weight, blue_weight, is_full_range, tmp_path
):
    video_path = write_solid_color_video(
        tmp_path / "a.mp4", COLOR, red_weight, blue_weight, is_full_range, colorspace=colorspace_id
    )
    np.testing.assert_allclose(read_frames(video_path)[0][0].image[32, 32], COLOR, atol=3)


@pytest.mark.skipif(av.__version__ < "18", reason="earlier releases of PyAV do not tone-map")
def test_converter_tone_maps_hdr(tmp_path):
    bt709_to_bt2020_matrix = [
        [0.6274, 0.3293, 0.0433],
        [0.0691, 0.9195, 0.0114],
        [0.0164, 0.0880, 0.8956],
    ]
    linear_rgb = (
        bt709_to_bt2020_matrix @ (COLOR / 255) ** 2.4 * 203 / 10_000
    ) ** 0.1593  # white is 203 nits
    pq_rgb = 255 * ((0.8359 + 18.8516 * linear_rgb) / (1 + 18.6875 * linear_rgb)) ** 78.8438  # PQ
    color_tags = {"colorspace": 9, "color_primaries": 9, "color_trc": 16}
    frames, _ = read_frames(
        write_solid_color_video(tmp_path / "a.mp4", pq_rgb, 0.2627, 0.0593, **color_tags)
    )
    actual_rgb = frames[0].image[32, 32]
    # FFmpeg chooses the tone curve, so assert only that the error is at least halved.
    assert np.abs(actual_rgb - COLOR).sum() < np.abs(pq_rgb - COLOR).sum() / 2


def test_converter_rejects_unsupported_color_space(tmp_path):
    video_path = write_solid_color_video(
        tmp_path / "a.mp4", COLOR, 0.25, 0.25, colorspace=14
    )  # ICtCp
    _, error = read_frames(video_path)
    assert isinstance(error, InputError)
    assert str(video_path) in error.cause
    assert "colors" in error.cause.split()
