"""With an engine, `run` stages frames on its reader threads, and reads several videos at once."""

import json

import numpy as np
import PIL.Image
import pytest

import darknet2trt
from darknet2trt.media import file_reader
from darknet2trt.media.output.annotation import annotate
from darknet2trt.media.output.result_formats import create_record
from tests.assertions import ENGINE_TOLERANCE, assert_same_records
from tests.model_fixtures import SHAPES_CFG, SHAPES_IMAGE
from tests.video_fixtures import create_moving_shapes, read_frames, set_display_matrix, write_video

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    path = tmp_path_factory.mktemp("engine") / "shapes.engine"
    return darknet2trt.load(SHAPES_CFG).build(path, batch="1:4:4").path


@pytest.fixture(scope="module")
def detector(engine):
    with darknet2trt.Detector(engine) as detector:
        yield detector


def write_clip(path, frame_count=5, **encoder_attributes):
    images = create_moving_shapes(frame_count, (480, 360))
    return write_video(path, images, bit_rate=4_000_000, **encoder_attributes)


def assert_matches_rgb_frames(json_lines, paths, detector):
    """Assert that each source's records are in order, and equal the Detector's on RGB arrays."""
    records = [json.loads(line) for line in json_lines.splitlines()]
    expected_count = 0
    for path in paths:
        expected = [
            create_record(frame, detector(frame.image), detector.signature)
            for frame in read_frames(path)[0]
        ]
        assert all(record["detections"] for record in expected)
        actual = [record for record in records if record["source"] == str(path)]
        assert_same_records(actual, expected, ENGINE_TOLERANCE)
        expected_count += len(expected)
    assert len(records) == expected_count


def test_run_stages_images_of_any_size_and_orientation(engine, detector, cli, tmp_path):
    for index, size in enumerate([(640, 480), (1000, 750), (333, 251)] * 3):
        exif, image = PIL.Image.Exif(), PIL.Image.open(SHAPES_IMAGE).resize(size)
        exif[0x0112] = index
        image.save(tmp_path / f"{index}.{'jpg' if index else 'png'}", exif=exif)
    result = cli("run", engine, tmp_path, "--json", "-")
    assert_matches_rgb_frames(result.out, sorted(tmp_path.iterdir()), detector)


def test_run_keeps_order_within_concurrent_videos(engine, detector, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(file_reader, "_MAX_CONCURRENT_VIDEOS", 3)
    paths = [
        write_clip(tmp_path / "a.mp4", 14),
        write_clip(tmp_path / "b.mp4", 14, colorspace=1, color_range=2),
        SHAPES_IMAGE,
        write_clip(tmp_path / "c.mkv", 3, pix_fmt="yuv420p10le"),
        write_clip(tmp_path / "d.mp4", 3),
    ]
    set_display_matrix(paths[-1], 0, 1, -1, 0)
    (damaged_path := tmp_path / "e.mp4").write_bytes(paths[0].read_bytes()[:500])
    result = cli("run", engine, damaged_path, *paths, "--json", "-")
    assert (result.status, "e.mp4" in result.err) == (1, True)
    assert_matches_rgb_frames(result.out, paths, detector)


def test_run_follows_size_and_format_change(engine, detector, cli, tmp_path):
    segments = [((480, 360), "yuv420p"), ((322, 242), "yuv444p"), ((333, 251), "yuv444p")]
    with (path := tmp_path / "joined.h264").open("wb") as file:
        for size, pixel_format in segments:
            images = create_moving_shapes(2, size)
            file.write(write_video(tmp_path / "a.h264", images, pix_fmt=pixel_format).read_bytes())
    assert_matches_rgb_frames(cli("run", engine, path, "--json", "-").out, [path], detector)


@pytest.mark.parametrize(
    "encoder_attributes",
    [{}, {"colorspace": 1}, {"colorspace": 1, "color_range": 2}, {"pix_fmt": "yuv422p"}],
    ids=str,
)
def test_run_draws_on_yuv_frames_as_on_rgb(encoder_attributes, engine, detector, cli, tmp_path):
    video_path = write_clip(tmp_path / "a.mp4", **encoder_attributes)
    assert cli("run", engine, video_path, "--save", tmp_path / "out").status == 0
    saved_frames = read_frames(tmp_path / "out" / "a.mp4")[0]
    for saved_frame, frame in zip(saved_frames, read_frames(video_path)[0], strict=True):
        expected = annotate(frame.image, detector(frame.image), detector.names)
        errors = np.abs(saved_frame.image.astype(int) - expected)
        is_drawn = (expected != frame.image).any(2)
        assert errors[~is_drawn].mean() < 4
        assert (
            errors[is_drawn].mean()
            < np.abs(frame.image.astype(int) - expected)[is_drawn].mean() / 3
        )


def test_run_saves_video_frames_with_labels(engine, cli, tmp_path):
    video_path = write_clip(tmp_path / "a.mp4", 2)
    assert cli("run", engine, video_path, "--yolo-labels", tmp_path / "out").status == 0
    saved_image = darknet2trt.read_image(tmp_path / "out" / "a_000001.jpg")
    assert np.abs(saved_image.astype(int) - read_frames(video_path)[0][1].image).mean() < 3
