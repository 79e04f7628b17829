"""The public function `read_video`."""

import io
import json
import subprocess
import sys
import threading

import numpy as np
import pytest

from darknet2trt import Detector, InputError, read_video
from tests.model_fixtures import SHAPES_CFG, SHAPES_IMAGE
from tests.video_fixtures import create_moving_shapes, write_video


@pytest.fixture
def video_path(tmp_path):
    return write_video(tmp_path / "video.avi", create_moving_shapes(20), "mjpeg")


def test_read_video_matches_run(video_path, cli):
    output = cli("run", SHAPES_CFG, video_path, "--json", "-", "--frame-stride", "3").out
    records = list(map(json.loads, output.splitlines()))
    timestamps, frames = zip(
        *read_video(video_path, frame_stride=np.int64(3), timestamps=True), strict=True
    )
    assert list(timestamps) == [record["timestamp"] for record in records]
    assert timestamps == pytest.approx(np.arange(0, 20, 3) / 25)
    detector = Detector(SHAPES_CFG)
    assert [detections.to_dicts(detector.names) for detections in detector.stream(frames)] == [
        record["detections"] for record in records
    ]


def test_read_video_yields_separate_writable_arrays(video_path):
    frames = list(read_video(str(video_path)))
    assert len({frame.tobytes() for frame in frames}) == 20
    assert {(frame.shape, frame.flags.writeable) for frame in frames} == {((120, 160, 3), True)}


def test_read_video_raises_after_readable_frames(video_path):
    video_path.write_bytes(video_path.read_bytes()[: video_path.stat().st_size // 2])
    frames = []
    with pytest.raises(InputError, match=r"video\.avi"):
        frames.extend(read_video(video_path))
    assert 0 < len(frames) < 20


def test_read_video_stops_its_thread_when_closed(video_path):
    threads = set(threading.enumerate())
    next(frames := read_video(video_path))
    assert set(threading.enumerate()) - threads
    frames.close()
    assert not set(threading.enumerate()) - threads


def test_read_video_allows_exit_before_last_frame(video_path):
    code = f"import darknet2trt; next(frames := darknet2trt.read_video({str(video_path)!r}))"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=60)
    assert (process.returncode, process.stderr) == (0, b"")


def test_read_video_rejects_other_sources_before_iteration(video_path):
    video_path.with_stem("second").write_bytes(video_path.read_bytes())
    for source, pattern in [
        (SHAPES_IMAGE, "shapes"),
        (video_path.parent, "matches 2"),
        ("gone.mp4", "gone"),
        (io.BytesIO(), "BytesIO"),
    ]:
        with pytest.raises(InputError, match=pattern):
            read_video(source)
