"""The preprocessing kernel on YUV, against FFmpeg's conversion followed by the reference."""

from dataclasses import replace

import av
import numpy as np
import pytest

from darknet2trt.media.video.planar_yuv import get_plane_arrays, wrap_planar_frame
from darknet2trt.media.yuv_image import LUMA_WEIGHTS
from darknet2trt.model.network import Signature
from darknet2trt.options import ResizeMode
from darknet2trt.reference.preprocess import preprocess_image
from darknet2trt.runtime.backend import Thresholds
from darknet2trt.runtime.image_view import create_host_view, create_yuv_view

SIGNATURE = Signature(3, 24, 40, ResizeMode.LETTERBOX, 0.5, 3, (), 500, "default", None, (), False)
THRESHOLDS = Thresholds(0.25, 0.45)
MAX_ERROR_LEVELS = 2


def create_frame(height=38, pixel_format="yuv420p", colorspace=1, is_full_range=False):
    """Return an `av.VideoFrame` of random pixels, and a YuvImage of it."""
    frame = av.VideoFrame(height + 16, height, pixel_format)
    frame.colorspace, frame.color_range = colorspace, 2 if is_full_range else 1
    for seed, array in enumerate(get_plane_arrays(frame)):
        array[:] = np.random.default_rng(seed).integers(16, 236, array.shape)
    return frame, wrap_planar_frame(frame)


def assert_matches_ffmpeg(harness, signature, frame, image):
    assert_matches_rgb(harness, signature, frame.to_ndarray(format="rgb24"), image)


def assert_matches_rgb(harness, signature, rgb_image, image):
    harness.add_frame(create_yuv_view(image), THRESHOLDS)
    expected = preprocess_image(rgb_image, signature)
    assert 255 * np.abs(harness.run_preprocess()[0] - expected).max() <= MAX_ERROR_LEVELS + 1e-3


@pytest.mark.parametrize("is_full_range", [False, True])
@pytest.mark.parametrize("colorspace", LUMA_WEIGHTS)
def test_preprocess_uses_color_matrix_and_range(harness_factory, colorspace, is_full_range):
    frame, image = create_frame(colorspace=colorspace, is_full_range=is_full_range)
    assert_matches_ffmpeg(harness_factory(SIGNATURE), SIGNATURE, frame, image)


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuvj422p", "yuv444p"])
@pytest.mark.parametrize("height", [38, 70, 250], ids=["all rows", "sampled luma", "sampled rows"])
@pytest.mark.parametrize(
    ("resize_mode", "channels"), [("letterbox", 3), ("stretch", 1), ("crop", 4)]
)
def test_preprocess_reads_staged_planes(
    harness_factory, resize_mode, channels, height, pixel_format
):
    signature = replace(SIGNATURE, fit=ResizeMode(resize_mode), channels=channels)
    frame, image = create_frame(height, pixel_format)
    assert_matches_ffmpeg(harness_factory(signature), signature, frame, image)


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("steps", [(1, 1), (1, -1), (-1, 1), (-1, -1)])
def test_preprocess_reads_reoriented_planes(harness_factory, steps, is_transposed):
    harness, (frame, image) = harness_factory(SIGNATURE), create_frame(70, "yuv422p")
    rgb_image, planes = frame.to_ndarray(format="rgb24"), image.planes
    if is_transposed:
        rgb_image, planes = rgb_image.swapaxes(0, 1), [plane.transpose() for plane in planes]
    image = replace(image, planes=tuple(plane.flip(*steps) for plane in planes))
    assert_matches_rgb(harness, SIGNATURE, rgb_image[:: steps[0], :: steps[1]], image)


@pytest.mark.parametrize(
    ("height", "pixel_format", "colorspace"),
    [(37, "yuv420p", 1), (38, "yuv420p10le", 1), (38, "gbrp", 1), (38, "yuv420p", 8)],
)
def test_wrap_planar_frame_leaves_other_formats_to_ffmpeg(height, pixel_format, colorspace):
    assert create_frame(height, pixel_format, colorspace)[1] is None


def test_preprocess_reads_nv12_in_place(harness_factory):
    harness, (frame, image) = harness_factory(SIGNATURE), create_frame()
    y_array, u_array, v_array = get_plane_arrays(frame)
    luma = harness.allocator.allocate_pinned(y_array.size)
    chroma = harness.allocator.allocate_pinned(2 * u_array.size)
    luma[:], chroma[0::2], chroma[1::2] = y_array.ravel(), u_array.ravel(), v_array.ravel()
    y, u, _ = (plane._replace(row_stride=plane.width) for plane in image.planes)
    u = u._replace(address=chroma.ctypes.data, row_stride=2 * u.row_stride, pixel_stride=2)
    planes = y._replace(address=luma.ctypes.data), u, u._replace(address=u.address + 1)
    assert_matches_ffmpeg(harness, SIGNATURE, frame, replace(image, planes=planes, device_index=0))


def test_preprocess_reads_rgb_after_yuv(harness_factory):
    harness, (frame, image) = harness_factory(SIGNATURE), create_frame()
    harness.add_frame(create_yuv_view(image), THRESHOLDS)
    harness.buffers.clear()
    harness.add_frame(create_host_view(rgb_image := frame.to_ndarray(format="rgb24")), THRESHOLDS)
    np.testing.assert_array_equal(
        harness.run_preprocess()[0], preprocess_image(rgb_image, SIGNATURE)
    )
