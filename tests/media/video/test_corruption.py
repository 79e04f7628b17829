import os
import subprocess
import sys
import threading
from fractions import Fraction

import av
import numpy as np
import PIL.Image
import pytest

from darknet2trt import InputError
from tests.model_fixtures import ROOT, SHAPES_CFG
from tests.video_fixtures import create_moving_shapes, read_frames, write_video

FRAME_COUNT = 50
FRAGMENTED_MP4_OPTIONS = {"movflags": "frag_keyframe+empty_moov"}
TRUNCATION_DETECTING_FORMATS = [
    ("a.avi", "mjpeg", None),
    ("a.avi", "mpeg4", None),
    ("a.avi", "libx264", None),
    ("a.ts", "libx264", None),
    ("a.ts", "libx265", None),
    ("a.m2ts", "mpeg2video", None),
    ("a.mkv", "libx264", None),
    ("a.mkv", "mjpeg", None),
    ("a.webm", "libvpx", {"live": "1"}),
    ("a.mp4", "libx264", {"movflags": "faststart"}),
    ("a.mp4", "libx264", FRAGMENTED_MP4_OPTIONS),
    ("a.mov", "mjpeg", {"movflags": "faststart"}),
    ("a.flv", "libx264", None),
    ("a.mxf", "mpeg2video", None),
    ("a.y4m", "rawvideo", None),
]
OTHER_FORMATS = [
    ("a.asf", "wmv2", None),
    ("a.vob", "mpeg2video", None),
    ("a.264", "libx264", None),
    ("a.hevc", "libx265", None),
    ("a.mjpeg", "mjpeg", None),
]


@pytest.mark.parametrize(
    ("file_name", "codec", "container_options"), TRUNCATION_DETECTING_FORMATS + OTHER_FORMATS
)
def test_read_yields_all_frames_of_intact_video(file_name, codec, container_options, tmp_path):
    frames, error = read_frames(
        write_video(
            tmp_path / file_name,
            create_moving_shapes(FRAME_COUNT),
            codec,
            container_options=container_options,
        )
    )
    assert error is None
    assert [frame.frame_index for frame in frames] == list(range(FRAME_COUNT))
    assert [frame.timing.start * 25 for frame in frames] == list(range(FRAME_COUNT))


def assert_corruption_error(error, path):
    assert isinstance(error, InputError)
    assert str(path) in error.cause


def get_evenly_spaced_offsets(video_bytes):
    return np.linspace(0.1 * len(video_bytes), 0.9 * len(video_bytes), 12, dtype=int)


@pytest.mark.parametrize(("file_name", "codec", "container_options"), TRUNCATION_DETECTING_FORMATS)
def test_read_rejects_truncated_video(file_name, codec, container_options, tmp_path):
    video_path = write_video(
        tmp_path / file_name,
        create_moving_shapes(FRAME_COUNT),
        codec,
        container_options=container_options,
    )
    video_bytes = video_path.read_bytes()
    for offset in get_evenly_spaced_offsets(video_bytes):
        video_path.write_bytes(
            video_bytes[: offset | 1]
        )  # an odd size is never a whole number of TS packets
        assert_corruption_error(read_frames(video_path)[1], video_path)


# FFmpeg does not report every zeroed range in the other containers.
@pytest.mark.parametrize(
    ("file_name", "codec", "container_options"),
    [entry for entry in TRUNCATION_DETECTING_FORMATS if not entry[0].endswith((".ts", ".m2ts"))],
)
def test_read_reports_frames_lost_to_zeroed_range(file_name, codec, container_options, tmp_path):
    video_path = write_video(
        tmp_path / file_name,
        create_moving_shapes(FRAME_COUNT),
        codec,
        container_options=container_options,
    )
    video_bytes, loss_count = video_path.read_bytes(), 0
    zero_bytes = bytes(len(video_bytes) * 6 // 100)
    for offset in get_evenly_spaced_offsets(video_bytes):
        video_path.write_bytes(
            video_bytes[:offset] + zero_bytes + video_bytes[offset + len(zero_bytes) :]
        )
        frames, error = read_frames(video_path)
        if len(frames) < FRAME_COUNT:
            loss_count += 1
            assert_corruption_error(error, video_path)
    assert loss_count


def create_noisy_shapes():
    noise = np.random.default_rng(0).integers(0, 32, (FRAME_COUNT, 120, 160, 3), np.uint8)
    return np.array(create_moving_shapes(FRAME_COUNT)) ^ noise


@pytest.mark.parametrize(("file_name", "codec"), [("a.264", "libx264"), ("a.m2v", "mpeg2video")])
def test_read_accepts_zero_padding_in_raw_stream(file_name, codec, tmp_path):
    video_path = write_video(tmp_path / file_name, create_moving_shapes(FRAME_COUNT), codec)
    with av.open(str(video_path)) as container:
        packets = [bytes(packet) for packet in container.demux() if packet.size]
    video_path.write_bytes(
        b"recorder" + bytes(600) + b"header" + bytes(5000).join(packets) + bytes(900)
    )
    frames, error = read_frames(video_path)
    assert (len(frames), error) == (FRAME_COUNT, None)


@pytest.mark.parametrize("trailer", [b";", b"\0\0;", b";" + b"a signature" * 100], ids=len)
def test_read_accepts_gif_written_by_pillow(trailer, tmp_path):
    first_image, *other_images = map(PIL.Image.fromarray, create_noisy_shapes()[:5])
    first_image.save(
        video_path := tmp_path / "a.gif",
        save_all=True,
        append_images=other_images,
        comment="x" * 300,
    )
    video_path.write_bytes(video_path.read_bytes()[:-1] + trailer)
    frames, error = read_frames(video_path)
    assert (len(frames), error) == (5, None)


@pytest.mark.skipif(sys.platform != "linux", reason="needs named pipes")
@pytest.mark.parametrize(("suffix", "codec"), [(".ts", "libx264"), (".y4m", "rawvideo")])
def test_run_reads_named_pipe_once(suffix, codec, tmp_path):
    video_path = write_video(tmp_path / f"a{suffix}", create_moving_shapes(10), codec)
    os.mkfifo(pipe_path := tmp_path / f"pipe{suffix}")
    command = [sys.executable, "-m", "darknet2trt", "run", SHAPES_CFG, pipe_path, "--json", "-"]
    threading.Thread(
        target=pipe_path.write_bytes, args=[video_path.read_bytes()], daemon=True
    ).start()
    assert len(subprocess.check_output(command, cwd=ROOT, timeout=60).splitlines()) == 10


@pytest.mark.parametrize(
    ("file_name", "codec", "pixel_format"), [("a.gif", "gif", "rgb8"), ("a.asf", "wmv2", "yuv420p")]
)
def test_read_rejects_video_truncated_within_frame(file_name, codec, pixel_format, tmp_path):
    video_path = write_video(
        tmp_path / file_name, create_noisy_shapes(), codec, pix_fmt=pixel_format
    )
    assert read_frames(video_path)[1] is None
    video_path.write_bytes(video_path.read_bytes()[: video_path.stat().st_size * 3 // 4])
    assert_corruption_error(read_frames(video_path)[1], video_path)


def test_read_continues_after_corrupt_frame(tmp_path):
    video_path = write_video(tmp_path / "a.avi", create_moving_shapes(10), "mjpeg")
    video_bytes = video_path.read_bytes()
    start_offset = video_bytes.index(b"\xff\xd8\xff", len(video_bytes) // 2)
    end_offset = video_bytes.index(b"\xff\xd9", start_offset)
    video_path.write_bytes(
        video_bytes[:start_offset] + bytes(end_offset - start_offset) + video_bytes[end_offset:]
    )
    frames, error = read_frames(video_path)
    assert len(frames) == 9
    assert_corruption_error(error, video_path)
    assert "9" in error.cause.split()


@pytest.mark.parametrize("file_name", ["a.mp4", "a.mkv", "a.ts", "a.flv", "a.avi"])
def test_read_accepts_variable_frame_rate(file_name, tmp_path):
    timestamps = [0, 1, 2, 9, 10, 60, 61, 62, 63, 200]
    codec = "mjpeg" if file_name == "a.avi" else "libx264"
    frames, error = read_frames(
        write_video(tmp_path / file_name, create_moving_shapes(10), codec, timestamps=timestamps)
    )
    assert error is None
    assert [frame.timing.start * 25 for frame in frames] == timestamps


def remux_video(input_path, output_path, shift_seconds=0, first_packet_index=0):
    with (
        av.open(str(input_path)) as input_container,
        av.open(str(output_path), "w") as output_container,
    ):
        stream = output_container.add_stream_from_template(input_container.streams.video[0])
        packets = [packet for packet in input_container.demux() if packet.size]
        for packet in packets[first_packet_index:]:
            shift_ticks = int(shift_seconds / packet.time_base)
            packet.pts, packet.dts, packet.stream = (
                packet.pts + shift_ticks,
                packet.dts + shift_ticks,
                stream,
            )
            output_container.mux(packet)
    return output_path


def test_read_accepts_video_trimmed_by_edit_list(tmp_path):
    video_path = write_video(tmp_path / "a.mp4", create_moving_shapes(FRAME_COUNT))
    frames, error = read_frames(
        remux_video(video_path, tmp_path / "trimmed.mp4", shift_seconds=Fraction(-17, 25))
    )
    assert (len(frames), error) == (FRAME_COUNT - 17, None)


def test_read_accepts_video_that_starts_between_key_frames(tmp_path):
    video_path = write_video(tmp_path / "a.ts", create_moving_shapes(FRAME_COUNT))
    frames, error = read_frames(
        remux_video(video_path, tmp_path / "joined.ts", first_packet_index=5)
    )
    assert (len(frames) >= FRAME_COUNT - 12, error) == (True, None)


@pytest.mark.parametrize("codec", ["libx264", "libx265", "mpeg2video"])
def test_read_accepts_joined_ts_segments_unless_one_is_missing(codec, tmp_path):
    segments = [
        write_video(
            tmp_path / "part.ts", create_moving_shapes(10), codec, timestamps=timestamps
        ).read_bytes()
        for timestamps in (range(10, 20), range(20, 30), range(30, 40))
    ]
    (video_path := tmp_path / "joined.ts").write_bytes(b"".join(segments))
    frames, error = read_frames(video_path)
    assert (len(frames), error) == (30, None)
    video_path.write_bytes(segments[0] + segments[2])
    frames, error = read_frames(video_path)
    assert len(frames) == 20
    assert_corruption_error(error, video_path)


def test_read_accepts_ts_that_starts_within_packet(tmp_path):
    video_path = write_video(tmp_path / "a.ts", create_moving_shapes(FRAME_COUNT))
    video_path.write_bytes(bytes(101) + video_path.read_bytes())
    frames, error = read_frames(video_path)
    assert (len(frames), error) == (FRAME_COUNT, None)


@pytest.mark.parametrize(
    "timestamps", [range(0, 250, 25), range(100, 110)], ids=["1 fps", "late start"]
)
def test_read_accepts_flv_that_reaches_declared_duration(timestamps, tmp_path):
    frames, error = read_frames(
        write_video(tmp_path / "a.flv", create_moving_shapes(10), timestamps=timestamps)
    )
    assert (len(frames), error) == (10, None)


def test_read_accepts_avi_that_ends_with_repeated_frames(tmp_path):
    video_path = write_video(tmp_path / "a.mp4", create_moving_shapes(FRAME_COUNT), "mpeg4")
    frames, error = read_frames(remux_video(video_path, tmp_path / "copied.avi"))
    assert (len(frames), error) == (FRAME_COUNT, None)


@pytest.mark.parametrize("file_name", ["a.mkv", "a.flv"])
def test_read_accepts_audio_longer_than_video(file_name, tmp_path):
    silent_video_path = write_video(
        tmp_path / "silent.mp4", create_moving_shapes(10), max_b_frames=0
    )
    with (
        av.open(str(silent_video_path)) as input_container,
        av.open(str(tmp_path / file_name), "w") as output_container,
    ):
        video_stream = output_container.add_stream_from_template(input_container.streams.video[0])
        audio_stream = output_container.add_stream("aac", 8000, layout="mono")
        audio_frame = av.AudioFrame.from_ndarray(np.zeros((1, 24000), np.int16), layout="mono")
        audio_frame.sample_rate = 8000
        output_container.mux(audio_stream.encode(audio_frame) + audio_stream.encode(None))
        for packet in filter(lambda packet: packet.size, input_container.demux()):
            packet.stream = video_stream
            output_container.mux(packet)
    frames, error = read_frames(tmp_path / file_name)
    assert (len(frames), error) == (10, None)


def test_read_accepts_metadata_tag_that_is_not_utf8(tmp_path):
    video_path = write_video(tmp_path / "a.avi", create_moving_shapes(10), "mpeg4")
    video_bytes = video_path.read_bytes()
    assert b"ISFT" in video_bytes  # the tag that names the muxer, "Lavf..."
    video_path.write_bytes(video_bytes.replace(b"Lavf", "café".encode("latin-1")))
    frames, error = read_frames(video_path)
    assert (len(frames), error) == (10, None)


def test_read_rejects_flv_truncated_between_tags(tmp_path):
    video_path = write_video(tmp_path / "a.flv", create_moving_shapes(FRAME_COUNT))
    with av.open(str(video_path)) as container:
        packet_offsets = [packet.pos for packet in container.demux() if packet.size]
    video_path.write_bytes(video_path.read_bytes()[: packet_offsets[20]])
    _, error = read_frames(video_path)
    assert_corruption_error(error, video_path)
    assert "20" in error.cause.split()
