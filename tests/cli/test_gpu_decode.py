"""`run --gpu-decode` gives the same results as CPU decoding."""

import io
import json
import sys

import numpy as np
import PIL.Image
import pytest

import darknet2trt
from darknet2trt.engine import cuda
from darknet2trt.media.events import DecodedFrame
from darknet2trt.media.file_reader import DecodeOptions, read_files
from darknet2trt.media.image.gpu_jpeg import import_nvimgcodec
from darknet2trt.media.sources import find_sources
from tests.assertions import assert_same_records
from tests.model_fixtures import SHAPES_CFG, SHAPES_IMAGE
from tests.video_fixtures import create_moving_shapes, set_display_matrix, write_video

DECODER_TOLERANCE = 0.03  # the decoders round, and upsample chroma, differently
OPTIONS = "--json", "-", "--threshold", "0.6"


def require_decoders(test):
    return pytest.mark.gpu(pytest.mark.real_gpu("the decoders link the driver themselves")(test))


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    path = tmp_path_factory.mktemp("engine") / "shapes.engine"
    return darknet2trt.load(SHAPES_CFG).build(path, batch="1:4:4").path


@pytest.fixture
def compare_decoders(engine, cli):
    """A function that asserts equal results and exit statuses for GPU and CPU decoding.

    It returns the exit status and the record count.
    """
    pytest.importorskip("nvidia.nvimgcodec", reason="needs the `gpu-decode` extra")

    def compare_outputs(source):
        results = [
            cli("run", engine, source, *OPTIONS, *decoder_flags)
            for decoder_flags in (["--gpu-decode"], [])
        ]
        actual, expected = ([*map(json.loads, item.out.splitlines())] for item in results)
        assert results[0].status == results[1].status, results[0].err
        assert all(item["detections"] for item in expected)
        assert_same_records(actual, expected, DECODER_TOLERANCE)
        return results[0].status, len(actual)

    return compare_outputs


def get_device_flags(source):
    """Return, for each frame of `source`, whether it was decoded into GPU memory."""
    events = read_files(find_sources([str(source)]), DecodeOptions(device=cuda.Device()))
    return [
        not isinstance(event.image, np.ndarray)
        for event in events
        if isinstance(event, DecodedFrame)
    ]


def encode_jpeg(mode="RGB", size=(640, 480), orientation=1, **jpeg_options):
    exif, buffer = PIL.Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    image = PIL.Image.open(SHAPES_IMAGE).resize(size).convert(mode)
    image.save(buffer, "JPEG", quality=95, exif=exif, **jpeg_options)
    return buffer.getvalue()


@require_decoders
@pytest.mark.parametrize(
    "jpeg_options",
    [{}, {"subsampling": 0}, {"size": (333, 251)}, {"progressive": True}, {"mode": "L"}],
    ids=str,
)
def test_gpu_decode_keeps_jpeg_on_device(jpeg_options, compare_decoders, tmp_path):
    (tmp_path / "a.jpg").write_bytes(encode_jpeg(**jpeg_options))
    assert compare_decoders(tmp_path) == (0, 1)
    assert get_device_flags(tmp_path) == [True]


@require_decoders
def test_gpu_decode_applies_jpeg_orientation(compare_decoders, tmp_path):
    for orientation in range(1, 9):
        (tmp_path / f"{orientation}.jpg").write_bytes(encode_jpeg(orientation=orientation))
    assert compare_decoders(tmp_path) == (0, 8)


@require_decoders
def test_gpu_decode_preserves_order_and_errors_with_cpu_fallback(compare_decoders, tmp_path):
    for index in range(70):
        (tmp_path / f"{index:02}.jpg").write_bytes(encode_jpeg(size=(400 + 4 * index, 360)))
    (tmp_path / "03.jpg").write_bytes(encode_jpeg("CMYK"))
    (tmp_path / "33.jpg").write_bytes(encode_jpeg()[:9000])
    PIL.Image.open(SHAPES_IMAGE).save(tmp_path / "40.jpg", "PNG")
    assert compare_decoders(tmp_path) == (1, 69)
    assert get_device_flags(tmp_path).count(False) == 2


@require_decoders
@pytest.mark.parametrize(
    ("codec", "encoder_attributes", "is_on_gpu"),
    [
        ("libx264", {}, True),
        ("libx264", {"colorspace": 1, "color_range": 2}, True),
        ("libx265", {}, True),
        ("libx265", {"pix_fmt": "yuv420p10le"}, False),
        ("ffv1", {}, False),
    ],
)
def test_gpu_decode_matches_cpu_on_video(
    codec, encoder_attributes, is_on_gpu, compare_decoders, tmp_path
):
    images = [np.roll(create_moving_shapes(1, (636, 474))[0], index % 3, 0) for index in range(40)]
    video_path = write_video(
        tmp_path / "a.mkv", images, codec, bit_rate=4_000_000, **encoder_attributes
    )
    assert compare_decoders(video_path) == (0, 40)
    assert get_device_flags(video_path) == [is_on_gpu] * 40


@require_decoders
def test_gpu_decode_applies_video_rotation(compare_decoders, tmp_path):
    video_path = write_video(
        tmp_path / "a.mp4", create_moving_shapes(1, (640, 480)) * 5, bit_rate=4_000_000
    )
    set_display_matrix(video_path, 0, 1, -1, 0)
    assert compare_decoders(video_path) == (0, 5)


@require_decoders
@pytest.mark.usefixtures("compare_decoders")
def test_gpu_decode_fails_on_truncated_video(engine, cli, tmp_path):
    video_path = write_video(tmp_path / "a.mkv", create_moving_shapes(50, (640, 480)))
    video_path.write_bytes(video_path.read_bytes()[: video_path.stat().st_size // 2])
    result = cli("run", engine, video_path, "--gpu-decode")
    assert (result.status, "a.mkv" in result.err) == (1, True)


@pytest.mark.parametrize(
    ("cli_options", "expected_term"), [([], "engine"), (["--save", "out"], "--save")]
)
def test_gpu_decode_rejects_unsupported_combinations(cli_options, expected_term, cli):
    result = cli("run", SHAPES_CFG, SHAPES_IMAGE, "--gpu-decode", *cli_options)
    error_message = result.err.partition("error:")[2]
    assert (result.status, "--gpu-decode" in error_message, expected_term in error_message) == (
        2,
        True,
        True,
    )


def test_import_nvimgcodec_names_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "nvidia", None)
    with pytest.raises(darknet2trt.MachineError) as raised:
        import_nvimgcodec.__wrapped__()
    assert "gpu-decode" in raised.value.fix
