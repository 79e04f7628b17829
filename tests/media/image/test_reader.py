"""Tests of image decoding and encoding in every supported format."""

import contextlib
import io
import os
import struct
import subprocess
import sys

import numpy as np
import PIL.Image
import PIL.ImageOps
import pillow_heif
import pytest

import darknet2trt
from darknet2trt.media.image.reader import (
    decode_image,
    encode_image,
    read_image_or_error,
    read_pages,
)
from darknet2trt.reference.postprocess import compute_iou
from tests.model_fixtures import ROOT, SHAPES_CFG, SHAPES_IMAGE

BASE_IMAGE = PIL.Image.open(SHAPES_IMAGE).copy()
GRAY = BASE_IMAGE.convert("L")


def save_rotated_image(path):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6  # rotate 90 degrees clockwise for display
    BASE_IMAGE.rotate(90, expand=True).save(path, exif=exif, quality=95)


def save_translucent_image(path):
    image = BASE_IMAGE.copy()
    image.putalpha(30)
    image.save(path)


def save_10_bit_ppm(path):
    samples = np.asarray(BASE_IMAGE).astype(np.uint16) * 4
    path.write_bytes(b"P6 640 480 1023\n" + samples.astype(">u2").tobytes())


def save_heic(path):
    """Save a rotated, tiled HEIC file, as phone cameras do."""
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    heif_file = pillow_heif.from_pillow(BASE_IMAGE.rotate(90, expand=True))
    heif_file.save(path, exif=exif.tobytes(), tile_size=256, enc_params={"preset": "ultrafast"})


GRAY_16 = PIL.Image.fromarray(np.asarray(GRAY).astype(np.uint16) * 257)

# For each file name, the function that saves it and the expected image.
FILES = {
    "gray.png": (GRAY.save, GRAY),
    "gray16.png": (GRAY_16.save, GRAY),
    "gray16.tif": (GRAY_16.save, GRAY),
    "gray16.pgm": (GRAY_16.save, GRAY),
    "translucent.png": (save_translucent_image, BASE_IMAGE),
    "translucent.tif": (save_translucent_image, BASE_IMAGE),
    "ten bit.ppm": (save_10_bit_ppm, BASE_IMAGE),
    "rotated.webp": (save_rotated_image, BASE_IMAGE),
    "rotated.tif": (
        lambda path: BASE_IMAGE.rotate(90, expand=True).save(path, tiffinfo={274: 6}),
        BASE_IMAGE,
    ),
    "rgba.png": (BASE_IMAGE.convert("RGBA").save, BASE_IMAGE),
    "palette.png": (BASE_IMAGE.quantize().save, BASE_IMAGE.quantize()),
    "cmyk.jpg": (lambda path: BASE_IMAGE.convert("CMYK").save(path, quality=95), BASE_IMAGE),
    "rotated.jpg": (save_rotated_image, BASE_IMAGE),
    "图片 é.bmp": (BASE_IMAGE.save, BASE_IMAGE),
    "base.tiff": (BASE_IMAGE.save, BASE_IMAGE),
    "lossless.webp": (lambda path: BASE_IMAGE.save(path, lossless=True), BASE_IMAGE),
    "really a png.jpg": (lambda path: BASE_IMAGE.save(path, "PNG"), BASE_IMAGE),
    "8k.jpg": (
        lambda path: BASE_IMAGE.resize((7680, 5760), PIL.Image.NEAREST).save(path),
        BASE_IMAGE,
    ),
    "base.tga": (BASE_IMAGE.save, BASE_IMAGE),
    "base.pcx": (BASE_IMAGE.save, BASE_IMAGE),
    "base.dib": (BASE_IMAGE.save, BASE_IMAGE),
    "base.gif": (BASE_IMAGE.quantize().save, BASE_IMAGE.quantize()),
    "base.jp2": (BASE_IMAGE.save, BASE_IMAGE),
    "gray16.j2k": (GRAY_16.save, GRAY),
    "rotated.avif": (save_rotated_image, BASE_IMAGE),
    "rotated.png": (save_rotated_image, BASE_IMAGE),
    "rotated.heic": (save_heic, BASE_IMAGE),
    "dot.png": (BASE_IMAGE.resize((1, 1)).save, BASE_IMAGE.resize((1, 1))),
}


@pytest.mark.parametrize("file_name", FILES)
def test_read_image_gives_same_detections_in_every_format(file_name, tmp_path):
    save_image, expected_image = FILES[file_name]
    save_image(tmp_path / file_name)
    image, detector = darknet2trt.read_image(tmp_path / file_name), darknet2trt.Detector(SHAPES_CFG)
    actual, expected = detector(image), detector(np.asarray(expected_image.convert("RGB")))
    assert image.flags.writeable
    assert image.flags.c_contiguous or file_name.startswith("rotated")
    assert image.shape[0] * expected_image.width == image.shape[1] * expected_image.height
    assert sorted(actual.class_id) == sorted(expected.class_id)
    for box in actual.xyxy * expected_image.width / image.shape[1]:
        assert compute_iou(box[:, None], expected.xyxy.T).max() > 0.8


@pytest.mark.parametrize(
    ("image_bytes", "expected_term"),
    [
        (b"", "format"),
        (b"<html>", "format"),
        (SHAPES_IMAGE.read_bytes()[:9000], "truncated"),
    ],
    ids=range(3),
)
def test_read_image_rejects_invalid_file(image_bytes, expected_term, tmp_path):
    (tmp_path / "broken.jpg").write_bytes(image_bytes)
    with pytest.raises(darknet2trt.InputError, match=rf"broken\.jpg.*{expected_term}"):
        darknet2trt.read_image(tmp_path / "broken.jpg")


SMALL_IMAGE = BASE_IMAGE.resize((200, 150))
SAVE_OPTIONS = {
    "JPEG": {},
    "PNG": {},
    "TIFF": {"compression": "tiff_lzw"},
    "WEBP": {},
    "BMP": {},
    "PPM": {},
    "GIF": {},
    "AVIF": {"speed": 10},
    "JPEG2000": {},
    "PCX": {},
    "QOI": {},
    "TGA": {},
}


def encode_with_pillow(image, file_format, **save_options):
    buffer = io.BytesIO()
    if file_format == "HEIC":
        pillow_heif.from_pillow(image).save(buffer)
    else:
        image.save(buffer, file_format, **SAVE_OPTIONS[file_format] | save_options)
    return buffer.getvalue()


@pytest.mark.filterwarnings("ignore:::PIL")
@pytest.mark.parametrize("file_format", [*SAVE_OPTIONS, "HEIC"])
def test_decode_raises_input_error_for_corrupt_data_in_every_format(file_format):
    image_bytes, rng = (
        encode_with_pillow(SMALL_IMAGE.resize((64, 48)), file_format),
        np.random.default_rng(0),
    )
    assert decode_image(image_bytes, "image").shape == (48, 64, 3)
    for truncated_size in (1, 5, 13, 40, len(image_bytes) // 2):
        with pytest.raises(darknet2trt.InputError):
            decode_image(image_bytes[:truncated_size], "image")
    for _ in range(50):
        corrupted_bytes = np.frombuffer(image_bytes, np.uint8).copy()
        corrupted_bytes[rng.integers(min(len(image_bytes), 300))] ^= 1 << rng.integers(8)
        with contextlib.suppress(darknet2trt.InputError):
            assert decode_image(corrupted_bytes.tobytes(), "image").shape[2] == 3


def test_decode_rejects_png_with_bad_checksum():
    image_bytes = encode_with_pillow(SMALL_IMAGE, "PNG")
    for offset in range(200, len(image_bytes) - 20, 10):
        with pytest.raises(darknet2trt.InputError, match=r"corrupt\.png.*damaged"):
            decode_image(
                image_bytes[:offset]
                + bytes([image_bytes[offset] ^ 0x55])
                + image_bytes[offset + 1 :],
                "corrupt.png",
            )


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_decode_applies_every_exif_orientation(file_format, orientation):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    if file_format == "TIFF" and not 1 <= orientation <= 8:
        del exif[0x0112]  # libtiff writes only orientations 1 to 8
    image_bytes = encode_with_pillow(SMALL_IMAGE, file_format, exif=exif)
    expected = PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(image_bytes)))
    assert expected.size == ((150, 200) if 5 <= orientation <= 8 else (200, 150))
    np.testing.assert_array_equal(decode_image(image_bytes, "image"), expected)


def test_decode_applies_orientation_to_alpha():
    pixels = np.random.default_rng(0).integers(0, 256, (5, 9, 4), np.uint8)
    for orientation in range(2, 9):
        exif = PIL.Image.Exif()
        exif[0x0112] = orientation
        image_bytes = encode_with_pillow(PIL.Image.fromarray(pixels), "PNG", exif=exif)
        expected = PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(image_bytes)))
        np.testing.assert_array_equal(decode_image(image_bytes, "image", alpha=True), expected)


def test_decode_ignores_xmp_orientation():
    exif = PIL.Image.Exif()
    exif[0x010F] = "a maker"
    image_bytes = encode_with_pillow(
        SMALL_IMAGE, "JPEG", exif=exif, xmp=b'<x tiff:Orientation="6"/>'
    )
    assert PIL.Image.open(io.BytesIO(image_bytes)).getexif()[0x0112] == 6
    assert decode_image(image_bytes, "image").shape == (150, 200, 3)


def test_decode_ignores_malformed_exif():
    image = decode_image(encode_with_pillow(SMALL_IMAGE, "JPEG", exif=b"Exif\0\0nonsense"), "image")
    np.testing.assert_array_equal(
        image, decode_image(encode_with_pillow(SMALL_IMAGE, "JPEG"), "image")
    )


def create_gray_images(*gray_levels):
    return [PIL.Image.new("RGB", (32, 24), (gray_level,) * 3) for gray_level in gray_levels]


def read_page_levels(path):
    return [round(page.mean() / 10) * 10 for page in read_pages(path)]


@pytest.mark.parametrize("suffix", [".tif", ".png", ".webp", ".gif", ".avif"])
def test_read_pages_yields_every_page(suffix, tmp_path):
    first_page, *other_pages = create_gray_images(10, 100, 200)
    first_page.save(path := tmp_path / f"pages{suffix}", save_all=True, append_images=other_pages)
    assert read_page_levels(path) == [10, 100, 200]
    assert round(darknet2trt.read_image(path).mean()) == 10


def test_read_pages_starts_heic_at_primary_image_and_skips_thumbnails(tmp_path):
    heif_file = pillow_heif.HeifFile()
    for image in create_gray_images(10, 100, 200):
        heif_file.add_from_pillow(image).info["thumbnails"] = [16]
    heif_file.save(tmp_path / "burst.heic", primary_index=1)
    assert read_page_levels(tmp_path / "burst.heic") == [100, 10, 200]


def test_read_pages_skips_tiff_thumbnails_and_masks(tmp_path):
    first_page, *other_pages = create_gray_images(50, 10, 70, 200)
    other_pages[2] = other_pages[2].resize((20, 40))
    for image, frame_type in zip([first_page, *other_pages], [1, 2, 4, 0], strict=True):
        image.encoderinfo = {"tiffinfo": {254: frame_type}}
    first_page.save(tmp_path / "a.tif", save_all=True, append_images=other_pages, tiffinfo={254: 1})
    assert read_page_levels(tmp_path / "a.tif") == [10, 200]
    first_page.save(tmp_path / "raw.nef", "TIFF", tiffinfo={254: 1})
    with pytest.raises(darknet2trt.InputError, match=r"raw\.nef.*preview"):
        raise read_image_or_error(tmp_path / "raw.nef")


def test_read_pages_yields_pages_before_truncation(tmp_path):
    SMALL_IMAGE.save(path := tmp_path / "a.tif", save_all=True, append_images=[SMALL_IMAGE])
    path.write_bytes(path.read_bytes()[:-5000])
    pages = read_pages(path)
    np.testing.assert_array_equal(next(pages), SMALL_IMAGE)
    with pytest.raises(darknet2trt.InputError, match=r"a\.tif.*truncated"):
        next(pages)


@pytest.mark.parametrize(
    ("frame_type", "expected_levels"),
    [(0, [10]), (0x010001, [10]), (0x020002, [10, 200])],
    ids=["gain or depth map", "thumbnail", "stereo view"],
)
def test_read_pages_yields_only_multi_frame_mpo_views(frame_type, expected_levels, tmp_path):
    first_page, second_page = create_gray_images(10, 200)
    first_page.save(path := tmp_path / "a.mpo", save_all=True, append_images=[second_page])
    image_bytes = bytearray(path.read_bytes())
    with PIL.Image.open(path) as mpo_image:
        first_entry_bytes = struct.pack("<2I", 0x030000, mpo_image.mpinfo[0xB002][0]["Size"])
    second_entry_offset = image_bytes.index(first_entry_bytes) + 16
    image_bytes[second_entry_offset : second_entry_offset + 4] = frame_type.to_bytes(4, "little")
    path.write_bytes(image_bytes)
    assert read_page_levels(path) == expected_levels


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/fd")
def test_read_pages_reads_pipe():
    read_fd, write_fd = os.pipe()
    os.write(write_fd, encode_with_pillow(create_gray_images(10)[0], "PNG"))
    os.close(write_fd)
    assert read_page_levels(f"/dev/fd/{read_fd}") == [10]
    os.close(read_fd)


@pytest.mark.parametrize("suffix", [".jpg", ".JPEG", ".png", ".bmp", ".tif", ".webp", ".ppm"])
def test_encode_image_round_trips(suffix):
    image = decode_image(encode_image(np.asarray(BASE_IMAGE), suffix), "image")
    assert np.abs(image - np.asarray(BASE_IMAGE, int)).mean() < 3


def test_encode_image_rejects_dimension_above_format_limit():
    with pytest.raises(darknet2trt.InputError, match=r"\.webp.*16,383.*20000x1"):
        encode_image(np.zeros((1, 20_000, 3), np.uint8), ".webp")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF", "WEBP", "PCX", "GIF"])
def test_decode_ignores_and_preserves_pillow_pixel_limit(file_format, monkeypatch):
    image_bytes = encode_with_pillow(BASE_IMAGE.resize((1600, 1200)), file_format)
    monkeypatch.setattr(PIL.Image, "MAX_IMAGE_PIXELS", 500_000)
    assert decode_image(image_bytes, "image").shape == (1200, 1600, 3)
    assert PIL.Image.MAX_IMAGE_PIXELS == 500_000


def test_pillow_pixel_limit_applies_to_caller_between_pages(tmp_path, monkeypatch):
    first_page, second_page = BASE_IMAGE.resize((1600, 1200)), BASE_IMAGE.resize((1200, 1600))
    first_page.save(path := tmp_path / "pages.tif", save_all=True, append_images=[second_page])
    monkeypatch.setattr(PIL.Image, "MAX_IMAGE_PIXELS", 500_000)
    page_shapes = []
    for page in read_pages(path):
        page_shapes.append(page.shape)
        with pytest.raises(PIL.Image.DecompressionBombError):
            PIL.Image.open(path)
    assert page_shapes == [(1200, 1600, 3), (1600, 1200, 3)]


def test_decode_accepts_200_megapixel_image():
    large_image = GRAY.resize((16320, 12240), PIL.Image.NEAREST)
    detector = darknet2trt.Detector(SHAPES_CFG)
    actual = detector(decode_image(encode_with_pillow(large_image, "JPEG"), "image"))
    assert sorted(actual.class_id) == sorted(detector(np.asarray(GRAY)).class_id) != []


OUT_OF_MEMORY_SCRIPT = """
import resource, sys
from pathlib import Path
from darknet2trt import MachineError, read_image

read_image(sys.argv[1])  # loads the libraries
for megabytes in range(2, 400, 6):
    used_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used_bytes + megabytes * 2**20, resource.RLIM_INFINITY))
    try:
        print(read_image(sys.argv[2]).shape)
        break
    except MachineError as error:
        print(error.cause)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's RLIMIT_AS")
@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "JPEG2000", "HEIC"])
def test_read_image_raises_machine_error_when_out_of_memory(file_format, tmp_path):
    image_paths = [tmp_path / "small", tmp_path / "large"]
    for path, side_length in zip(image_paths, (16, 2500), strict=True):
        path.write_bytes(
            encode_with_pillow(
                PIL.Image.new("RGB", (side_length, side_length)), file_format, progressive=True
            )
        )
    command = [sys.executable, "-c", OUT_OF_MEMORY_SCRIPT, *image_paths]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    *error_causes, shape_line = process.stdout.splitlines()
    assert error_causes
    assert all("memory" in cause.split() and str(image_paths[1]) in cause for cause in error_causes)
    assert shape_line == "(2500, 2500, 3)"


def test_read_image_accepts_bytes_and_file_objects():
    content = encode_with_pillow(SMALL_IMAGE, "PNG")
    (file_at_end := io.BytesIO()).write(content)
    read_fd, write_fd = os.pipe()
    os.write(write_fd, content)
    os.close(write_fd)
    with os.fdopen(read_fd, "rb") as pipe:
        for source in (content, bytearray(content), memoryview(content), file_at_end, pipe):
            np.testing.assert_array_equal(darknet2trt.read_image(source), SMALL_IMAGE)
    assert not file_at_end.closed
    assert darknet2trt.read_image(content, alpha=True).shape[2] == 4
    file_at_end.close()
    for source in (b"", content[:-40], io.StringIO("text"), file_at_end, None, 3):
        with pytest.raises(darknet2trt.InputError):
            darknet2trt.read_image(source)


def test_read_image_refers_to_read_video_for_video(tmp_path):
    (path := tmp_path / "a.MP4").write_bytes(b"\0\0\0\x10ftypisom\0\0\0\0")
    with pytest.raises(darknet2trt.InputError, match=r"a\.MP4.*video") as error_info:
        darknet2trt.read_image(path)
    assert "read_video" in error_info.value.fix


def test_decode_reads_jpeg_larger_than_first_read():
    pixels = np.random.default_rng(0).integers(0, 256, (1000, 1000, 3), np.uint8)
    image_bytes = encode_with_pillow(PIL.Image.fromarray(pixels), "JPEG", quality=100)
    assert len(image_bytes) > 2**20
    expected = PIL.Image.open(io.BytesIO(image_bytes))
    np.testing.assert_array_equal(decode_image(image_bytes, "image"), expected)
