import math
import re
import threading
from contextlib import ExitStack, closing
from itertools import islice, pairwise

import pytest

from darknet2trt.errors import InputError
from darknet2trt.media.sources import Source, SourceType, StreamTimeouts
from darknet2trt.media.video.capture import read_live_stream
from tests.servers import (
    create_download_handler,
    create_mjpeg_handler,
    handle_silently,
    run_rtsp_camera,
    run_rtsp_server,
    run_web_server,
)
from tests.video_fixtures import create_moving_shapes, write_video

SHORT_RECONNECT_TIMEOUT = StreamTimeouts(reconnect_timeout=0.3, retry_interval=0.05)
SHORT_READ_TIMEOUT = StreamTimeouts(reconnect_timeout=0, read_timeout=1)


def open_stream(url, timeouts=SHORT_RECONNECT_TIMEOUT):
    return read_live_stream(Source(SourceType.STREAM, url), timeouts, threading.Event())


def read_frames_from_server(*handlers, timeouts=SHORT_RECONNECT_TIMEOUT):
    with run_web_server(*handlers) as url:
        *frames, end_event = open_stream(url, timeouts)
    assert [frame.frame_index for frame in frames] == list(range(len(frames)))
    assert all(
        previous_frame.timing.start < current_frame.timing.start
        for previous_frame, current_frame in pairwise(frames)
    )
    return frames, end_event.error


def assert_input_error(error, pattern):
    assert isinstance(error, InputError)
    assert re.search(pattern, str(error), re.DOTALL)


@pytest.fixture
def video_factory(tmp_path):
    def encode_video(file_name, frame_count=40, **video_options):
        container_options = {"movflags": "faststart"} if file_name.endswith(".mp4") else None
        video_path = write_video(
            tmp_path / file_name,
            create_moving_shapes(frame_count),
            container_options=container_options,
            **video_options,
        )
        return video_path.read_bytes()

    return encode_video


def test_live_stream_reconnects_and_fails_after_timeout(caplog):
    frames, error = read_frames_from_server(create_mjpeg_handler(3), create_mjpeg_handler(4))
    assert len(frames) == 7
    assert_input_error(error, r"dropped.* 0\.3 s.*reconnect=")
    connection_states = [message.split()[-1] for message in caplog.messages]
    assert connection_states == ["reconnecting", "reconnected", "reconnecting"]


def test_infinite_reconnect_timeout_retries_first_connection():
    def send_503_response(request, _):
        request.send_error(503)

    timeouts = StreamTimeouts(reconnect_timeout=math.inf, retry_interval=0.05)
    with (
        run_web_server(send_503_response, create_mjpeg_handler(3)) as url,
        closing(open_stream(url, timeouts)) as events,
    ):
        assert next(events).frame_index == 0
    assert read_frames_from_server(send_503_response, create_mjpeg_handler(3))[0] == []


def test_motion_jpeg_uses_arrival_timestamps():
    frames, _ = read_frames_from_server(create_mjpeg_handler(6, interval=0.2))
    assert frames[-1].timing.start > 0.5  # FFmpeg's timestamp would be 0.2


@pytest.mark.parametrize("send_content_length", [True, False])
@pytest.mark.parametrize("file_name", ["a.mp4", "a.ts", "a.mkv", "a.264"])
def test_http_file_is_read_once(file_name, send_content_length, video_factory, caplog):
    frames, error = read_frames_from_server(
        *[
            create_download_handler(
                video_factory(file_name), send_content_length=send_content_length
            )
        ]
        * 9
    )
    assert (len(frames), error, caplog.messages) == (40, None, [])


@pytest.mark.parametrize("file_name", ["a.mp4", "a.ts", "a.mkv", "a.avi", "a.264"])
def test_truncated_download_is_error(file_name, video_factory):
    frames, error = read_frames_from_server(
        *[create_download_handler(video_factory(file_name), sent_fraction=0.6)] * 9
    )
    assert 0 < len(frames) < 40
    assert_input_error(error, rf" {len(frames)} .*frames")


@pytest.mark.parametrize("file_name", ["a.mp4", "a.mkv", "a.avi"])
def test_truncated_download_without_content_length_is_error(file_name, video_factory):
    handler = create_download_handler(video_factory(file_name), 0.6, send_content_length=False)
    _, error = read_frames_from_server(*[handler] * 9)
    assert_input_error(error, "truncated")


def test_live_transport_stream_is_not_treated_as_file(video_factory):
    segments = video_factory("a.ts", 20), video_factory("b.ts", 20, timestamps=range(500, 520))
    frames, error = read_frames_from_server(
        *(create_download_handler(segment, send_content_length=False) for segment in segments)
    )
    assert len(frames) == 40
    assert_input_error(error, r" 0\.3 s.*reconnect=")


def test_read_timeout_ends_stalled_stream():
    frames, error = read_frames_from_server(
        create_mjpeg_handler(3, then_stall=True), timeouts=SHORT_READ_TIMEOUT
    )
    assert len(frames) == 3
    assert_input_error(error, r"stalled\D+1 s")


@pytest.mark.parametrize("frame_count", [10, 200])
def test_read_timeout_ends_stalled_download(frame_count, video_factory):
    video_bytes = video_factory("a.ts", frame_count)
    frames, error = read_frames_from_server(
        create_download_handler(video_bytes, 0.6, then_stall=True), timeouts=SHORT_READ_TIMEOUT
    )
    assert len(frames) > 0
    assert_input_error(error, r"stalled\D+1 s")


def test_read_timeout_ends_connection_to_unresponsive_server():
    _, error = read_frames_from_server(handle_silently, timeouts=SHORT_READ_TIMEOUT)
    assert_input_error(error, "timed out")


def test_rtsp_stream_is_read_and_reconnects(tmp_path, caplog):
    with run_rtsp_server(tmp_path) as server_url, ExitStack() as camera_stack:
        url = camera_stack.enter_context(run_rtsp_camera(f"{server_url}/door"))
        auth_error_cause = next(open_stream(url.replace("hunter", "hunted"))).error.cause
        assert ("401" in auth_error_cause, "hunted" in auth_error_cause) == (True, False)

        with closing(
            open_stream(url, StreamTimeouts(reconnect_timeout=3, retry_interval=0.1))
        ) as events:
            frames = list(islice(events, 5))
            camera_stack.close()
            with run_rtsp_camera(url):
                while "reconnected" not in caplog.text:
                    frames.append(next(events))
            *remaining_frames, end_event = events
    assert frames[-1].image.shape == (120, 160, 3)
    assert all(
        previous_frame.timing.start < current_frame.timing.start
        for previous_frame, current_frame in pairwise(frames + remaining_frames)
    )
    assert_input_error(end_event.error, r" 3 s.*reconnect=")
    assert "hunter" not in caplog.text + str(end_event.error)
