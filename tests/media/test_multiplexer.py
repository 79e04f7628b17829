import threading
import time
from collections import Counter
from contextlib import closing
from itertools import chain
from types import SimpleNamespace

from darknet2trt.media import file_reader
from darknet2trt.media.events import DecodedFrame, ReleasedImage
from darknet2trt.media.frame_staging import FrameStaging
from darknet2trt.media.multiplexer import SourceMultiplexer
from darknet2trt.media.sources import StreamTimeouts, find_sources
from tests.model_fixtures import SHAPES_IMAGE
from tests.servers import (
    create_download_handler,
    create_mjpeg_handler,
    handle_silently,
    run_web_server,
)
from tests.video_fixtures import create_moving_shapes, write_video

UNSET_STOP_EVENT = threading.Event()
ENDLESS_FRAME_COUNT = 10**6


def open_multiplexer(*uris, latest=False):
    timeouts = StreamTimeouts(reconnect_timeout=0, read_timeout=60)
    return closing(SourceMultiplexer(find_sources(map(str, uris)), timeouts, latest=latest))


def test_multiplexer_is_not_blocked_by_unresponsive_or_endless_source():
    with (
        run_web_server(handle_silently) as unresponsive_url,
        run_web_server(create_mjpeg_handler(ENDLESS_FRAME_COUNT)) as first_url,
        run_web_server(create_mjpeg_handler(ENDLESS_FRAME_COUNT)) as second_url,
        open_multiplexer(unresponsive_url, first_url, second_url, SHAPES_IMAGE) as multiplexer,
    ):
        event_counts = Counter()
        for event in chain.from_iterable(multiplexer.iter_ready_events(UNSET_STOP_EVENT)):
            assert event.source.uri != unresponsive_url  # its EndOfStream takes 60 s (read_timeout)
            event_counts[event.source.uri] += 1
            if (
                min(event_counts[first_url], event_counts[second_url]) >= 10
                and event_counts[str(SHAPES_IMAGE)]
            ):
                break
    assert set(event_counts) == {first_url, second_url, str(SHAPES_IMAGE)}


def test_event_group_contains_all_ready_frames_in_round_robin_order():
    with (
        run_web_server(create_mjpeg_handler(2, then_stall=True)) as first_url,
        run_web_server(create_mjpeg_handler(2, then_stall=True)) as second_url,
        open_multiplexer(first_url, second_url) as multiplexer,
    ):
        while sum(len(queue.events) for queue in multiplexer._queues) < 4:
            time.sleep(0.01)
        group = [
            (event.source.uri, event.frame_index)
            for event in next(multiplexer.iter_ready_events(UNSET_STOP_EVENT))
        ]
    assert group == [(first_url, 0), (second_url, 0), (first_url, 1), (second_url, 1)]


def test_file_sources_form_one_event_group(tmp_path):
    with open_multiplexer(
        SHAPES_IMAGE, write_video(tmp_path / "a.mp4", create_moving_shapes(30))
    ) as multiplexer:
        group_sizes = [
            sum(isinstance(event, DecodedFrame) for event in group)
            for group in multiplexer.iter_ready_events(UNSET_STOP_EVENT)
        ]
    assert group_sizes == [31]


def test_multiplexer_reads_videos_at_once_with_bounded_read_ahead(tmp_path, monkeypatch):
    monkeypatch.setattr(file_reader, "_MAX_CONCURRENT_VIDEOS", 2)
    paths = [write_video(tmp_path / f"{name}.mp4", create_moving_shapes(20)) for name in "abc"]
    staged_images = []
    staging = FrameStaging(SimpleNamespace(stage_image=staged_images.append))
    with closing(
        SourceMultiplexer(
            find_sources(map(str, paths)),
            StreamTimeouts(),
            latest=False,
            options=file_reader.DecodeOptions(staging=staging),
            batch_size=4,
        )
    ) as multiplexer:
        while not all(queue.is_full for queue in multiplexer._queues):
            time.sleep(0.01)
        assert len(staged_images) == 8
        events = chain.from_iterable(multiplexer.iter_ready_events(UNSET_STOP_EVENT))
        frames = [event for event in events if isinstance(event, DecodedFrame)]
    assert {frame.source.path for frame in frames[:2]} == set(paths[:2])
    assert all(isinstance(frame.image, ReleasedImage) for frame in frames)
    for path in paths:
        assert [frame.frame_index for frame in frames if frame.source.path == path] == [*range(20)]


def iter_frame_indices_with_delay(multiplexer):
    for event in chain.from_iterable(multiplexer.iter_ready_events(UNSET_STOP_EVENT)):
        if isinstance(event, DecodedFrame):
            yield event.frame_index
            time.sleep(0.05)


def test_latest_drops_and_counts_stale_frames():
    with (
        run_web_server(create_mjpeg_handler(40, interval=0)) as url,
        open_multiplexer(url, latest=True) as multiplexer,
    ):
        frame_indices = list(iter_frame_indices_with_delay(multiplexer))
    assert (
        frame_indices[-1],
        len(frame_indices) < 40,
        len(frame_indices) + multiplexer.dropped_frame_counts.total(),
    ) == (39, True, 40)


def test_multiplexer_drops_no_frames_by_default_or_from_recordings(tmp_path):
    with (
        run_web_server(create_mjpeg_handler(10, interval=0)) as url,
        open_multiplexer(url) as multiplexer,
    ):
        assert list(iter_frame_indices_with_delay(multiplexer)) == list(range(10))
    video_path = write_video(tmp_path / "a.mkv", create_moving_shapes(10))
    with (
        run_web_server(create_download_handler(video_path.read_bytes())) as url,
        open_multiplexer(url, video_path, latest=True) as multiplexer,
    ):
        assert len(list(iter_frame_indices_with_delay(multiplexer))) == 20
