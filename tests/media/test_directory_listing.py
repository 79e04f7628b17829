import os
import sys

import PIL.Image
import pytest

from darknet2trt import InputError, read_image
from darknet2trt.media.directory_listing import MediaType, detect_media_type, list_media
from tests.video_fixtures import create_moving_shapes, read_frames, write_video


@pytest.mark.parametrize(
    "file_format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF", "JPEG2000", "BMP", "PPM", "QOI"]
)
def test_detect_media_type_recognizes_image_by_content(file_format, tmp_path):
    PIL.Image.new("RGB", (64, 48)).save(path := tmp_path / "c.jpg_large", file_format)
    assert (detect_media_type(path), read_image(path).shape) == (MediaType.IMAGE, (48, 64, 3))


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [
        *[
            (suffix, "libx264")
            for suffix in ("mp4", "mov", "mkv", "avi", "flv", "asf", "ts", "264")
        ],
        *[(suffix, "mpeg2video") for suffix in ("m2ts", "vob", "m2v", "mxf")],
        ("hevc", "libx265"),
        ("y4m", "rawvideo"),
        ("mjpeg", "mjpeg"),
    ],
)
def test_detect_media_type_recognizes_video_by_content(suffix, codec, tmp_path):
    path = write_video(tmp_path / f"a.{suffix}", create_moving_shapes(5), codec)
    frames, error = read_frames(path.rename(tmp_path / "cam_12.30.01"))
    assert (len(frames), error) == (5, None)


def test_detect_media_type_ignores_embedded_jpegs(tmp_path):
    image, path = PIL.Image.new("RGB", (64, 48)), tmp_path / "photo"
    image.save(path, "JPEG")
    image.save(path, "JPEG", exif=b"Exif\0\0" + 2 * path.read_bytes())
    assert detect_media_type(path) is MediaType.IMAGE
    image.save(path, "MPO", save_all=True, append_images=[image])
    assert detect_media_type(path) is MediaType.IMAGE


@pytest.mark.skipif(sys.platform == "win32", reason="needs symlinks and named pipes")
def test_list_media_classifies_each_file_once(tmp_path, caplog):
    media_types = {
        "a.JPG": MediaType.IMAGE,
        "b/c/d.mp4": MediaType.VIDEO,
        "b/e.cr2": MediaType.UNSUPPORTED,
    }
    omitted = ["a.txt", "a.xml", "._a.jpg", ".git/a.jpg", "@eaDir/a.jpg", "out/a.jpg"]
    for name in [*media_types, *omitted, "README", "b/cars.zip"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("BMW photos")
    (tmp_path / "b/loop").symlink_to(tmp_path)
    (tmp_path / "latest").symlink_to("b")
    os.mkfifo(tmp_path / "pipe")
    listing = list_media(tmp_path, [tmp_path / "out"])
    assert list(listing.media_types.items()) == [
        (str(tmp_path / name), media_type) for name, media_type in media_types.items()
    ]
    assert [path.name for path in listing.unrecognized_paths] == ["README", "cars.zip", "pipe"]
    listing.log_unread_files(MediaType.IMAGE)
    assert caplog.records[-1].args[0] == 5
    with pytest.raises(InputError, match="missing"):
        list_media(tmp_path / "missing")
