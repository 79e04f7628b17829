"""The decoder accepts recoverable deviations from the JPEG standard and rejects data loss."""

import io
import re
import struct

import numpy as np
import PIL.Image
import pytest

from darknet2trt import InputError
from darknet2trt.media.image.jpeg import parse_jpeg_header
from darknet2trt.media.image.reader import decode_image
from tests.model_fixtures import SHAPES_IMAGE

BASE_IMAGE = PIL.Image.open(SHAPES_IMAGE).resize((320, 240))
END_MARKER, SCAN_MARKER = b"\xff\xd9", b"\xff\xda"
STRAY_BYTES = b"\x12\x34\x56\x78\x9a\xbc\xde\x01\x23\x45\x67\x89"


def encode_jpeg(image=BASE_IMAGE, **jpeg_options):
    image.save(buffer := io.BytesIO(), "JPEG", quality=90, **jpeg_options)
    return buffer.getvalue()


def decode_with_pillow(jpeg_bytes):
    return np.asarray(PIL.Image.open(io.BytesIO(jpeg_bytes)).convert("RGB"))


JPEG_VARIANTS = {
    "baseline": encode_jpeg(),
    "optimized": encode_jpeg(optimize=True),
    "progressive": encode_jpeg(progressive=True),
    "restarts": encode_jpeg(restart_marker_rows=1),
    "webcam": encode_jpeg(restart_marker_blocks=10, subsampling="4:2:2"),
    "gray": encode_jpeg(BASE_IMAGE.convert("L")),
    "cmyk": encode_jpeg(BASE_IMAGE.convert("CMYK")),
    "rgb": encode_jpeg(keep_rgb=True),
}


def insert_stray_bytes_before_end(jpeg_bytes):
    return jpeg_bytes[:-2] + STRAY_BYTES + END_MARKER


def insert_stray_bytes_before_restarts(jpeg_bytes):
    return re.sub(rb"(?=\xff[\xd0-\xd7])", STRAY_BYTES, jpeg_bytes)


def insert_stray_bytes_in_header(jpeg_bytes):
    return jpeg_bytes.replace(b"\xff\xdb", STRAY_BYTES * 50 + b"\xff\xdb", 1)


DEVIATIONS = {
    "no end marker": lambda data: data[:-2],
    "half an end marker": lambda data: data[:-1],
    "padding for an end marker": lambda data: data[:-2] + bytes(5000),
    "padding before the end": lambda data: data[:-2] + bytes(651) + END_MARKER,
    "padding after the end": lambda data: data + bytes(5000),
    "padding before restarts": lambda data: re.sub(rb"(?=\xff[\xd0-\xd7])", bytes(600), data),
    "data after the end": lambda data: data + bytes(100) + data,
    "stray before the end": insert_stray_bytes_before_end,
    "stray before restarts": insert_stray_bytes_before_restarts,
    "stray in the header": insert_stray_bytes_in_header,
    "restart in the header": lambda data: data.replace(
        SCAN_MARKER, STRAY_BYTES + b"\xff\xd0" + SCAN_MARKER, 1
    ),
    "unknown JFIF version": lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\7"),
}


@pytest.mark.parametrize("variant", JPEG_VARIANTS)
def test_decode_matches_libjpeg(variant):
    actual = decode_image(JPEG_VARIANTS[variant], "image")
    np.testing.assert_allclose(
        actual, decode_with_pillow(JPEG_VARIANTS[variant]), atol=1 if variant == "cmyk" else 0
    )


@pytest.mark.parametrize("variant", JPEG_VARIANTS)
def test_parse_jpeg_header_reads_size_and_ignores_markers_in_comment(variant):
    comment = b"\xff\xfe\0\x12\xff\xe1\0\x0eExif\0\0MM\0*\0\0"
    jpeg_bytes = JPEG_VARIANTS[variant]
    assert parse_jpeg_header(jpeg_bytes[:2] + comment + jpeg_bytes[2:]) == (240, 320, b"")


def assert_jpeg_rejected(jpeg_bytes):
    with pytest.raises(InputError, match=r"photo\.jpg"):
        decode_image(jpeg_bytes, "photo.jpg")


@pytest.mark.parametrize("deviation", DEVIATIONS)
@pytest.mark.parametrize("variant", JPEG_VARIANTS)
def test_decode_ignores_harmless_deviation(variant, deviation):
    actual = decode_image(DEVIATIONS[deviation](JPEG_VARIANTS[variant]), "image")
    np.testing.assert_allclose(
        actual, decode_with_pillow(JPEG_VARIANTS[variant]), atol=1 if variant == "cmyk" else 0
    )


@pytest.mark.parametrize("variant", JPEG_VARIANTS)
def test_decode_rejects_truncated_file_even_with_stray_bytes(variant):
    intact_bytes = JPEG_VARIANTS[variant]
    for jpeg_bytes in (
        intact_bytes,
        insert_stray_bytes_in_header(intact_bytes),
        insert_stray_bytes_before_restarts(intact_bytes),
    ):
        for kept_fraction in (0.01, 0.3, 0.5, 0.7, 0.99):
            assert_jpeg_rejected(jpeg_bytes[: int(kept_fraction * len(jpeg_bytes))])


@pytest.mark.parametrize("variant", JPEG_VARIANTS)
def test_decode_rejects_truncated_file_with_end_marker_or_zero_padding(variant):
    jpeg_bytes = JPEG_VARIANTS[variant]
    for kept_fraction in (0.3, 0.5, 0.7):
        assert_jpeg_rejected(jpeg_bytes[: int(kept_fraction * len(jpeg_bytes))] + END_MARKER)
        assert_jpeg_rejected(
            jpeg_bytes[: int(kept_fraction * len(jpeg_bytes))].ljust(len(jpeg_bytes), b"\0")
        )


@pytest.mark.parametrize("variant", ["baseline", "cmyk"])
def test_decode_rejects_truncated_file_with_stray_bytes_and_end_marker(variant):
    jpeg_bytes = insert_stray_bytes_in_header(JPEG_VARIANTS[variant])
    for kept_fraction in (0.5, 0.7, 0.9):
        assert_jpeg_rejected(jpeg_bytes[: int(kept_fraction * len(jpeg_bytes))] + END_MARKER)


@pytest.mark.parametrize("progressive", [False, True])
def test_decode_reads_zero_padded_file_with_any_last_byte(progressive):
    for width in range(8, 108):
        jpeg_bytes = encode_jpeg(create_noise_image((width, 16)), progressive=progressive)
        np.testing.assert_array_equal(
            decode_image(jpeg_bytes[:-2] + bytes(999), "image"), decode_with_pillow(jpeg_bytes)
        )


def test_decode_reads_webcam_frame_with_stray_bytes_and_no_end_marker():
    jpeg_bytes = insert_stray_bytes_before_restarts(JPEG_VARIANTS["webcam"])[:-2]
    np.testing.assert_array_equal(
        decode_image(jpeg_bytes, "image"), decode_with_pillow(JPEG_VARIANTS["webcam"])
    )
    assert_jpeg_rejected(jpeg_bytes[: len(jpeg_bytes) // 2].ljust(len(jpeg_bytes), b"\0"))


def test_decode_rejects_restart_intervals_out_of_order():
    header, *restart_intervals = re.split(rb"(?=\xff[\xd0-\xd7])", JPEG_VARIANTS["restarts"])
    restart_intervals[2], restart_intervals[6] = restart_intervals[6], restart_intervals[2]
    assert_jpeg_rejected(b"".join([header, *restart_intervals]))


def encode_lossless_jpeg(pixels):
    """Lossless JPEG (SOF3) with predictor 1, in which Huffman code N means an N-bit difference."""
    height, width, channel_count = pixels.shape
    samples = pixels.astype(int)
    predicted_samples = np.roll(samples, 1, axis=1)
    predicted_samples[1:, 0], predicted_samples[0, 0] = samples[:-1, 0], 128
    bits = ""
    for difference in (samples - predicted_samples).ravel().tolist():
        bit_count = difference.bit_length()
        value = difference if difference > 0 else difference + 2**bit_count - 1
        bits += f"{bit_count:04b}" + (f"{value:0{bit_count}b}" if bit_count else "")
    bits += "1" * (-len(bits) % 8)
    scan_bytes = int(bits, 2).to_bytes(len(bits) // 8, "big").replace(b"\xff", b"\xff\0")
    component_ids = b"RGB"[:channel_count]
    segments = {
        0xC3: struct.pack(">BHHB", 8, height, width, channel_count)
        + b"".join(bytes([component_id, 0x11, 0]) for component_id in component_ids),
        0xC4: bytes([0, 0, 0, 0, 9, *[0] * 12, *range(9)]),
        0xDA: bytes([channel_count])
        + b"".join(bytes([component_id, 0]) for component_id in component_ids)
        + b"\1\0\0",
    }
    header = b"".join(
        struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body for marker, body in segments.items()
    )
    return b"\xff\xd8" + header + scan_bytes + END_MARKER


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_decode_reads_lossless_jpeg_and_rejects_it_truncated(mode):
    image = BASE_IMAGE.resize((80, 60)).convert(mode)
    jpeg_bytes = encode_lossless_jpeg(np.atleast_3d(np.asarray(image)))
    np.testing.assert_array_equal(decode_image(jpeg_bytes, "image"), image.convert("RGB"))
    assert_jpeg_rejected(jpeg_bytes[: len(jpeg_bytes) // 2])


def create_noise_image(size, mode="RGB"):
    pixels = np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), np.uint8)
    return PIL.Image.fromarray(pixels).convert(mode)


def test_decode_reads_webcam_frame_without_huffman_tables():
    jpeg_bytes = JPEG_VARIANTS["restarts"]
    bytes_without_tables = (
        jpeg_bytes[: jpeg_bytes.index(b"\xff\xc4")] + jpeg_bytes[jpeg_bytes.index(b"\xff\xdd") :]
    )
    for frame_bytes in (
        bytes_without_tables,
        insert_stray_bytes_before_restarts(bytes_without_tables),
        bytes_without_tables[:-2],
    ):
        np.testing.assert_array_equal(
            decode_image(frame_bytes, "image"), decode_with_pillow(jpeg_bytes)
        )


def test_decode_ignores_zeroed_spectral_selection_in_baseline_scan():
    jpeg_bytes = JPEG_VARIANTS["baseline"]
    modified_bytes = jpeg_bytes.replace(b"\x03\x11\x00\x3f\x00", b"\x03\x11\x00\x00\x00")
    assert modified_bytes != jpeg_bytes
    np.testing.assert_array_equal(
        decode_image(modified_bytes, "image"), decode_with_pillow(jpeg_bytes)
    )


@pytest.mark.parametrize("jpeg_options", [{"optimize": True}, {"progressive": True}], ids=str)
def test_decode_reads_uniform_image_encoded_as_zero_bytes(jpeg_options):
    jpeg_bytes = encode_jpeg(PIL.Image.new("RGB", (640, 480), (128, 128, 128)), **jpeg_options)
    assert bytes(200) in jpeg_bytes
    for encoded_bytes in (jpeg_bytes, jpeg_bytes + bytes(500)):
        np.testing.assert_array_equal(
            decode_image(encoded_bytes, "image"), decode_with_pillow(jpeg_bytes)
        )


def encode_with_subsampling(image, size, luma_sampling_factors):
    """Encode the blocks of the grayscale `image` with headers that declare a color JPEG.

    `luma_sampling_factors` is two digits: the horizontal and the vertical factor.
    """
    jpeg_bytes = encode_jpeg(image)
    frame_header_offset, scan_header_offset = (
        jpeg_bytes.index(b"\xff\xc0"),
        jpeg_bytes.index(SCAN_MARKER),
    )
    dimensions = f"{size[1]:04x} {size[0]:04x}"
    color_frame_header = bytes.fromhex(
        f"ffc0 0011 08 {dimensions} 03 01{luma_sampling_factors}00 021100 031100"
    )
    color_scan_header = bytes.fromhex("ffda 000c 03 0100 0200 0300 003f00")
    return (
        jpeg_bytes[:frame_header_offset]
        + color_frame_header
        + jpeg_bytes[frame_header_offset + 13 : scan_header_offset]
        + color_scan_header
        + jpeg_bytes[scan_header_offset + 10 :]
    )


@pytest.mark.parametrize("luma_sampling_factors", ["31", "41", "14", "42", "12"])
def test_decode_reads_uncommon_subsampling(luma_sampling_factors):
    horizontal_factor, vertical_factor = map(int, luma_sampling_factors)
    jpeg_bytes = encode_with_subsampling(
        create_noise_image((8 * (horizontal_factor * vertical_factor + 2), 8), "L"),
        (8 * horizontal_factor, 8 * vertical_factor),
        luma_sampling_factors,
    )
    np.testing.assert_array_equal(decode_image(jpeg_bytes, "image"), decode_with_pillow(jpeg_bytes))
