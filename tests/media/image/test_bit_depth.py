"""Samples are scaled by the declared or given bit depth, never by their values."""

import io
import struct

import cv2
import numpy as np
import PIL.Image
import pytest

import darknet2trt
from darknet2trt.media.image.reader import decode_image
from tests.model_fixtures import SHAPES_IMAGE

COLOR = darknet2trt.read_image(SHAPES_IMAGE)[::8, ::8]
GRAY = COLOR[:, :, 1:2]
for_gray_and_color = pytest.mark.parametrize("image", [GRAY, COLOR], ids=["gray", "color"])


def scale_to_bit_depth(image, bit_count):
    return np.rint(image * ((2**bit_count - 1) / 255)).astype(np.uint16)


def encode_tiff(samples, bit_count=16, byte_order="<", tags=None):
    """Return an uncompressed TIFF. Samples are bit-packed if `bit_count` is below 16."""
    height, width, channel_count = samples.shape
    image_bytes = samples.astype(f"{byte_order}u2").tobytes()
    if bit_count < 16:
        image_bytes = np.packbits(samples[..., None] >> np.arange(bit_count)[::-1] & 1).tobytes()
    fields = {256: width, 257: height, 258: bit_count, 259: 1, 262: 1 if channel_count == 1 else 2}
    fields |= {273: 8, 277: channel_count, 278: height, 279: len(image_bytes)} | (tags or {})
    header = (b"II" if byte_order == "<" else b"MM") + struct.pack(
        f"{byte_order}HI", 42, 8 + len(image_bytes)
    )
    entries = [struct.pack(f"{byte_order}HHII", tag, 4, 1, fields[tag]) for tag in sorted(fields)]
    return (
        header
        + image_bytes
        + struct.pack(f"{byte_order}H", len(fields))
        + b"".join(entries)
        + bytes(4)
    )


def create_opencv_encoder(suffix):
    return lambda samples: cv2.imencode(suffix, samples[:, :, ::-1])[1].tobytes()


ENCODERS = {
    "tiff": encode_tiff,
    "big-endian tiff": lambda samples: encode_tiff(samples, byte_order=">"),
    "compressed tiff": create_opencv_encoder(".tif"),
    "png": create_opencv_encoder(".png"),
    "pnm": create_opencv_encoder(".pnm"),
}


def assert_decodes_to(image_bytes, expected, bit_depth=None):
    actual = decode_image(image_bytes, "image", bit_depth=bit_depth)
    np.testing.assert_array_equal(actual, np.broadcast_to(expected, COLOR.shape))


@for_gray_and_color
@pytest.mark.parametrize("bit_count", [8, 10, 11, 12, 14, 16])
@pytest.mark.parametrize("encoder_name", ENCODERS)
def test_bit_depth_scales_unscaled_sensor_data(encoder_name, bit_count, image):
    assert_decodes_to(
        ENCODERS[encoder_name](scale_to_bit_depth(image, bit_count)), image, bit_count
    )


@for_gray_and_color
@pytest.mark.parametrize("encoder_name", ENCODERS)
def test_full_range_data_needs_no_bit_depth(encoder_name, image):
    assert_decodes_to(ENCODERS[encoder_name](scale_to_bit_depth(image, 16)), image)


@for_gray_and_color
@pytest.mark.parametrize("bit_count", [8, 12, 14])
@pytest.mark.parametrize("encoder_name", ENCODERS)
def test_nearly_black_data_without_declared_depth_is_rejected(encoder_name, bit_count, image):
    samples = scale_to_bit_depth(image, bit_count)
    samples[0, :9] = 65535  # stuck pixels
    with pytest.raises(darknet2trt.InputError, match=r"frame\.tif.*bit_depth"):
        decode_image(ENCODERS[encoder_name](samples), "frame.tif")


@for_gray_and_color
def test_dark_image_stays_dark_with_bit_depth_16(image):
    assert_decodes_to(encode_tiff(scale_to_bit_depth(image // 20, 16)), image // 20, 16)


def test_black_image_needs_no_bit_depth():
    assert_decodes_to(encode_tiff(scale_to_bit_depth(GRAY * 0, 16)), 0)


@for_gray_and_color
@pytest.mark.parametrize(("tags", "bit_depth"), [({281: 4095}, None), (None, 12)])
def test_white_pixels_do_not_darken_other_pixels(tags, bit_depth, image):
    samples, expected = scale_to_bit_depth(image, 12), image.copy()
    samples[:7, :7], expected[:7, :7] = 65535, 255
    assert_decodes_to(encode_tiff(samples, tags=tags), expected, bit_depth)


@pytest.mark.parametrize(("tags", "bit_depth"), [({281: 1023}, None), (None, 10)])
def test_depth_that_clips_most_samples_is_rejected(tags, bit_depth):
    with pytest.raises(darknet2trt.InputError, match=r"(?s)1023.*bit_depth"):
        decode_image(
            encode_tiff(scale_to_bit_depth(GRAY, 16), tags=tags), "image", bit_depth=bit_depth
        )


@pytest.mark.parametrize(
    ("sample", "bit_depth", "expected"),
    [(2624, 10, 12), (9000, 12, 14), (40000, 12, 16), (900, None, 10), (9000, None, 14)],
)
def test_error_suggests_bit_depth_that_holds_samples(sample, bit_depth, expected):
    image_bytes = encode_tiff(np.full(GRAY.shape, sample, np.uint16))
    with pytest.raises(darknet2trt.InputError, match=f"such as bit_depth={expected}"):
        decode_image(image_bytes, "image", bit_depth=bit_depth)
    assert_decodes_to(image_bytes, sample >> (expected - 8), expected)


def test_bit_depth_overrides_max_sample_value():
    assert_decodes_to(encode_tiff(scale_to_bit_depth(GRAY, 12), tags={281: 255}), GRAY, 12)


@pytest.mark.parametrize("file_format", ["PNG", "JPEG2000"])
def test_bit_depth_does_not_apply_to_8_bit_file(file_format):
    PIL.Image.fromarray(COLOR).save(buffer := io.BytesIO(), file_format)
    assert_decodes_to(buffer.getvalue(), COLOR, 12)


@pytest.mark.parametrize("bit_depth", [0, 7, 17, 12.0, "12"])
def test_invalid_bit_depth_is_rejected(bit_depth):
    with pytest.raises(darknet2trt.InputError, match=f"bit_depth.*{bit_depth!r}"):
        darknet2trt.read_image(SHAPES_IMAGE, bit_depth=bit_depth)


@for_gray_and_color
def test_declared_max_sample_value_keeps_dark_image_dark(image):
    assert_decodes_to(
        encode_tiff(scale_to_bit_depth(image // 20, 12), tags={281: 4095}), image // 20
    )


@pytest.mark.parametrize("image", [GRAY, GRAY // 20], ids=["bright", "dark"])
def test_decode_reads_packed_12_bit_tiff(image):
    assert_decodes_to(encode_tiff(scale_to_bit_depth(image, 12), bit_count=12), image)


@for_gray_and_color
@pytest.mark.parametrize("bit_count", [10, 12])
def test_decode_uses_declared_pnm_range(bit_count, image):
    header = f"P{5 if image is GRAY else 6} 80 60 {2**bit_count - 1}\n".encode()
    assert_decodes_to(
        header + scale_to_bit_depth(image // 20, bit_count).astype(">u2").tobytes(), image // 20
    )


def test_decode_inverts_white_is_zero_tiff():
    assert_decodes_to(encode_tiff(scale_to_bit_depth(255 - GRAY, 16), tags={262: 0}), GRAY)


@for_gray_and_color
def test_decode_applies_orientation_to_16_bit_tiff(image):
    assert_decodes_to(
        encode_tiff(np.rot90(scale_to_bit_depth(image, 12)), tags={274: 6}), image, 12
    )


def encode_float_tiff():
    PIL.Image.new("F", (4, 4)).save(buffer := io.BytesIO(), "TIFF")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("image_bytes", "expected_term"),
    [
        (encode_float_tiff(), "floating-point"),
        (encode_tiff(scale_to_bit_depth(GRAY, 12), tags={339: 2}), "signed"),
        (encode_tiff(scale_to_bit_depth(COLOR, 12), bit_count=12), "8 or 16 bits"),
        (encode_tiff(scale_to_bit_depth(COLOR, 16), tags={284: 2}), "planes"),
    ],
    ids=["float", "signed", "packed color", "planar"],
)
def test_decode_rejects_unsupported_sample_format(image_bytes, expected_term):
    with pytest.raises(darknet2trt.InputError, match=expected_term):
        decode_image(image_bytes, "image")
