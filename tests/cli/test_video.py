import json
import signal
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from fractions import Fraction
from urllib.parse import urlsplit

import av
import numpy as np
import pytest

from darknet2trt.media.video.frame_conversion import FrameConverter
from tests.model_fixtures import ROOT, SHAPES_CFG, SHAPES_IMAGE
from tests.servers import (
    create_download_handler,
    create_mjpeg_handler,
    handle_silently,
    run_rtsp_camera,
    run_rtsp_server,
    run_web_server,
)
from tests.video_fixtures import create_moving_shapes, read_frame_times, read_frames, write_video

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")
UNLIMITED_FRAME_COUNT = 10**6


def parse_records(text):
    return [json.loads(line) for line in text.splitlines()]


@contextmanager
def start_run_process(*arguments, max_file_bytes=None):
    def configure_process():
        import resource

        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell may ignore it
        if max_file_bytes:
            resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))

    with subprocess.Popen(
        [
            sys.executable,
            "-B",
            "-m",
            "darknet2trt",
            "run",
            SHAPES_CFG,
            "--size",
            "64x64",
            *arguments,
        ],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=configure_process,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_run_writes_record_labels_and_annotation_for_each_frame(cli, tmp_path):
    timestamps, output_directory = [0, 2, 3, 9], tmp_path / "out"
    video_path = write_video(
        tmp_path / "clip 12:30.mp4", create_moving_shapes(4, (320, 240)), timestamps=timestamps
    )
    for _ in range(2):
        result = cli(
            "run",
            SHAPES_CFG,
            video_path,
            "--json",
            "-",
            "--save",
            output_directory,
            "--yolo-labels",
            output_directory,
        )
    records = parse_records(result.out)
    assert [(record["frame"], len(record["detections"])) for record in records] == [
        (frame_index, 6) for frame_index in range(4)
    ]
    top_coordinates = [
        min(detection["xyxy"][1] for detection in record["detections"]) for record in records
    ]
    np.testing.assert_allclose(np.diff(top_coordinates), -4, atol=3)
    assert read_frame_times(output_directory / video_path.name) == [
        Fraction(timestamp, 25) for timestamp in timestamps
    ]
    assert [record["timestamp"] for record in records] == [0, 0.08, 0.12, 0.36]
    frame_file_names = [
        f"clip 12:30_00000{index}{suffix}" for index in range(4) for suffix in (".jpg", ".txt")
    ]
    assert sorted(path.name for path in output_directory.iterdir()) == [
        "classes.txt",
        video_path.name,
        *frame_file_names,
    ]
    assert (result.status, "4 frames, " in result.err) == (0, True)


def get_duration(video_path):
    with av.open(str(video_path)) as container:
        return container.duration / av.time_base


@pytest.mark.parametrize("suffix", ["asf", "avi", "mp4", "mkv", "flv", "ts", "nut", "264"])
def test_save_keeps_timing_of_video_with_b_frames(suffix, cli, tmp_path):
    encoder_options = {"x264-params": "bframes=3:b-adapt=0:scenecut=0"}
    path = write_video(tmp_path / f"a.{suffix}", create_moving_shapes(20), options=encoder_options)
    assert cli("run", SHAPES_CFG, path, "--size", "64x64", "--save", tmp_path / "out").status == 0
    assert [time * 25 for time in read_frame_times(tmp_path / "out/a.mp4")] == list(range(20))
    assert get_duration(tmp_path / "out/a.mp4") == 0.8


@pytest.mark.parametrize("stride", [3, 5, 40, 100])
def test_frame_stride_keeps_indices_and_duration(stride, cli, tmp_path, monkeypatch):
    path = write_video(tmp_path / "a.mp4", create_moving_shapes(70))
    command = "run", SHAPES_CFG, path, "--size", "64x64", "--json", "-"
    expected = parse_records(cli(*command).out)[::stride]
    conversions, convert_frame = [], FrameConverter.convert_frame
    monkeypatch.setattr(
        FrameConverter,
        "convert_frame",
        lambda *args, **kwargs: conversions.append(1) or convert_frame(*args, **kwargs),
    )
    status, stdout, _ = cli(*command, "--frame-stride", stride, "--save", tmp_path / "out")
    assert (status, parse_records(stdout), len(conversions)) == (0, expected, len(expected))
    times = read_frame_times(tmp_path / "out/a.mp4")
    assert [time * 25 for time in times] == list(range(0, 70, stride))
    assert get_duration(tmp_path / "out/a.mp4") == 2.8


def test_run_applies_capture_options_to_stream(cli):
    tokens, send_frames = [], create_mjpeg_handler(5)

    def handle_request(request, stop_event):
        tokens.append(request.headers["X-Token"])
        send_frames(request, stop_event)

    options = "--capture-option", "headers=X-Token: hunter==", "--frame-stride", "2"
    with run_web_server(handle_request, handle_request) as url:
        result = cli("run", SHAPES_CFG, url, *options, "--json", "-", "--reconnect", "1")
    assert [record["frame"] for record in parse_records(result.out)] == [0, 2, 4, 6, 8]
    assert (tokens, "hunter" in str(result)) == (["hunter=="] * 2, False)


def test_capture_option_sets_frame_rate_of_raw_stream(cli, tmp_path):
    path = write_video(tmp_path / "a.mjpeg", create_moving_shapes(3), "mjpeg")
    stdout = cli("run", SHAPES_CFG, path, "--capture-option", "framerate=2", "--json", "-").out
    assert [record["timestamp"] for record in parse_records(stdout)] == [0, 0.5, 1]


@pytest.mark.skipif(int(av.__version__.split(".")[0]) < 19, reason="needs PyAV's warning")
def test_capture_option_rejects_unused_key_without_retrying(cli):
    options = "--capture-option", "user_agent=x", "--capture-option", "header=hunter"
    with run_web_server(create_mjpeg_handler(5)) as url:
        status, _, stderr = cli("run", SHAPES_CFG, url, *options, "--reconnect", "inf")
    assert (status, "`header`" in stderr) == (2, True)
    assert not any(text in stderr for text in ("hunter", "user_agent"))


@pytest.mark.parametrize(
    ("is_video", "option", "value", "expected_text"),
    [
        (True, "--capture-option", "hunter", "KEY=VALUE"),
        (True, "--capture-option", "Cookie: hunter=1", "KEY=VALUE"),
        (True, "--capture-option", "probesize=hunter", "`probesize`"),
        (True, "--frame-stride", "0", "got 0"),
        (False, "--capture-option", "headers=hunter", "images"),
        (False, "--frame-stride", "2", "images"),
    ],
)
def test_run_rejects_invalid_capture_options(is_video, option, value, expected_text, cli, tmp_path):
    path = write_video(tmp_path / "a.mp4", create_moving_shapes(1)) if is_video else SHAPES_IMAGE
    status, _, stderr = cli("run", SHAPES_CFG, path, option, value)
    assert (status, option in stderr, expected_text in stderr) == (2, True, True)
    assert "hunter" not in stderr


@pytest.mark.parametrize("is_cover_art", [False, True])
def test_run_reports_unread_video_track(is_cover_art, cli, tmp_path):
    with av.open(str(path := tmp_path / "a.mp4"), "w") as container:
        video = container.add_stream("libx264", 25, width=160, height=120)
        other = container.add_stream("mjpeg", 25, width=80, height=60, pix_fmt="yuvj420p")
        if is_cover_art:
            other.disposition = av.stream.Disposition.attached_pic
        for stream in (video, other):
            frame = av.VideoFrame.from_ndarray(create_moving_shapes(1)[0], "rgb24")
            container.mux(stream.encode(frame) + stream.encode(None))
    status, _, stderr = cli("run", SHAPES_CFG, path)
    assert (status, "track 0 (160x120)" in stderr) == (0, not is_cover_art)


def test_yolo_labels_of_video_form_dataset(cli, tmp_path):
    path = write_video(tmp_path / "a.mp4", create_moving_shapes(4, (320, 240)))
    command = "run", SHAPES_CFG, path, "--frame-stride", "2", "--yolo-labels", tmp_path / "out"
    assert cli(*command).status == 0
    stdout = cli("eval", SHAPES_CFG, "--annotations", tmp_path / "out", "--json", "-").out
    report = json.loads(stdout)
    assert (report["images"], report["objects"], report["ap50"]) == (2, 12, 1)

    # A frame of another video is kept, and does not get this video's labels.
    (tmp_path / "out/a_000002.txt").unlink()
    (frame_path := tmp_path / "out/a_000002.jpg").write_bytes(SHAPES_IMAGE.read_bytes())
    assert (cli(*command).status, frame_path.read_bytes()) == (1, SHAPES_IMAGE.read_bytes())
    assert not frame_path.with_suffix(".txt").exists()


def test_run_applies_sample_aspect_ratio(cli, tmp_path):
    anamorphic_images = create_moving_shapes(1, (160, 240))
    video_path = write_video(tmp_path / "a.mp4", anamorphic_images, sample_aspect_ratio=Fraction(2))
    (record,) = parse_records(
        cli("run", SHAPES_CFG, video_path, "--json", "-", "--save", tmp_path / "out").out
    )
    assert (record["width"], record["height"], len(record["detections"])) == (320, 240, 6)
    assert read_frames(tmp_path / "out/a.mp4")[0][0].image.shape == (240, 320, 3)


def test_run_reads_all_video_formats_in_directory(cli, tmp_path):
    codecs_by_file_name = {
        "a.264": "libx264",
        "a.asf": "wmv2",
        "a.vob": "mpeg2video",
        "a.mxf": "mpeg2video",
    }
    for frame_count, (file_name, codec) in enumerate(codecs_by_file_name.items(), start=2):
        write_video(tmp_path / file_name, create_moving_shapes(frame_count), codec)
    (tmp_path / "a.jpg").write_bytes(SHAPES_IMAGE.read_bytes())
    status, stdout, _ = cli("run", SHAPES_CFG, tmp_path, "--save", tmp_path / "out")
    assert (status, stdout.count(" frame "), (tmp_path / "out/a.jpg").exists()) == (0, 14, True)
    assert sorted(len(read_frame_times(path)) for path in tmp_path.glob("out/*.mp4")) == [
        2,
        3,
        4,
        5,
    ]


def test_truncated_video_is_reported_and_preserves_complete_outputs(cli, tmp_path):
    video_path, output_directory = (
        write_video(tmp_path / "a.mkv", create_moving_shapes(10), "mjpeg"),
        tmp_path / "out",
    )
    command = (
        "run",
        SHAPES_CFG,
        video_path,
        "--save",
        output_directory,
        "--json",
        output_directory / "a.jsonl",
    )
    assert cli(*command).status == 0
    complete_outputs = {path: path.read_bytes() for path in output_directory.iterdir()}
    video_path.write_bytes(video_path.read_bytes()[: video_path.stat().st_size // 2])
    status, table, stderr = cli(*command)
    assert (
        status,
        f"skipped: {video_path}" in stderr,
        "a-2.mp4" in stderr,
        "a-2.jsonl" in stderr,
    ) == (
        1,
        *[True] * 3,
    )
    assert {path: path.read_bytes() for path in complete_outputs} == complete_outputs
    assert len(read_frame_times(output_directory / "a-2.mp4")) == len(table.splitlines())
    video_path.write_bytes(b"not a video")
    assert cli(*command).status == 2
    assert len(list(output_directory.iterdir())) == 4


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the message differs")
def test_missing_camera_error_names_index(cli):
    status, _, stderr = cli("run", SHAPES_CFG, "977")
    assert (status, "camera 977" in stderr) == (2, True)


def test_second_recording_gets_new_name_and_omits_credentials(cli, tmp_path):
    video_path, output_directory = (
        write_video(tmp_path / "a.mkv", create_moving_shapes(3)),
        tmp_path / "out",
    )
    with run_web_server(*[create_download_handler(video_path.read_bytes())] * 2) as url:
        url = url.replace("//", "//me:hunter@") + "?channel=2&pwd=hunter"
        command = (
            "run",
            SHAPES_CFG,
            url,
            "--json",
            "-",
            "--save",
            output_directory,
            "--yolo-labels",
            output_directory,
        )
        results = [cli(*command) for _ in range(3)]
    assert [result.status for result in results] == [0, 0, 2]
    assert [len(read_frame_times(path)) for path in output_directory.glob("*channel-2*.mp4")] == [
        3,
        3,
    ]
    assert len(list(output_directory.glob("stream*.txt"))) == 6
    assert "hunter" not in str(results) + str(list(output_directory.iterdir()))
    assert not any(b"hunter" in path.read_bytes() for path in output_directory.iterdir())


def test_urls_differing_only_in_secret_get_distinct_labels(cli, tmp_path):
    with run_web_server(create_mjpeg_handler(3), create_mjpeg_handler(5)) as url:
        camera_urls = f"{url}/a1bc-d2ef-gh3i", f"{url}/z9yx-w8vu-ts7r"
        cli_options = "--json", "-", "--save", tmp_path, "--reconnect", "0"
        status, stdout, stderr = cli("run", SHAPES_CFG, *camera_urls, *cli_options)
    frame_counts = Counter(record["source"] for record in parse_records(stdout))
    display_name = url.replace("/video", "/***")
    assert (set(frame_counts), sorted(frame_counts.values())) == (
        {display_name, f"{display_name} (2)"},
        [3, 5],
    )
    stem = f"stream-http-127-0-0-1-{urlsplit(url).port}"
    assert {path.stem for path in tmp_path.iterdir()} == {stem, f"{stem}-source2"}
    assert not any(token in stdout + stderr for token in ("a1bc", "z9yx", "/video"))
    assert sorted(len(read_frame_times(path)) for path in tmp_path.iterdir()) == [3, 5]
    assert (status, stderr.count("skipped: ")) == (1, 2)


@pytest.mark.gpu
def test_run_batches_frames_from_multiple_cameras(cli, tmp_path):
    assert cli("build", SHAPES_CFG, "-o", tmp_path / "model.engine", "--batch", "2").status == 0
    with (
        run_web_server(create_mjpeg_handler(3)) as first_url,
        run_web_server(create_mjpeg_handler(4)) as second_url,
    ):
        stdout = cli(
            "run", tmp_path / "model.engine", first_url, second_url, "--json", "-", "--reconnect", 0
        ).out
    for url, frame_count in ((first_url, 3), (second_url, 4)):
        records = [
            record
            for record in parse_records(stdout)
            if record["source"] == url.replace("/video", "/***")
        ]
        top_coordinates = [
            min(detection["xyxy"][1] for detection in record["detections"]) for record in records
        ]
        np.testing.assert_allclose(np.diff(top_coordinates), [-4] * (frame_count - 1), atol=2)


def test_latest_option_reports_skipped_frame_count(cli):
    with run_web_server(create_mjpeg_handler(100, interval=0)) as url:
        _, stdout, stderr = cli("run", SHAPES_CFG, url, "--latest", "--reconnect", "0")
    assert f"skipped {100 - len(stdout.splitlines())} stale frames" in stderr


@posix_only
@pytest.mark.parametrize(
    ("stop_signal", "expected_status"), [(signal.SIGINT, 130), (signal.SIGTERM, -15)]
)
def test_signal_leaves_valid_outputs(stop_signal, expected_status, tmp_path):
    video_path, output_directory = (
        write_video(tmp_path / "long.mp4", create_moving_shapes(2000), "mpeg4"),
        tmp_path / "out",
    )
    with start_run_process(
        video_path, "--save", output_directory, "--json", output_directory / "results.jsonl"
    ) as process:
        process.stdout.readline()
        process.send_signal(stop_signal)
        _, stderr = process.communicate()
    assert (process.returncode, "Traceback" in stderr) == (expected_status, False)
    frame_indices = [
        record["frame"]
        for record in parse_records((output_directory / "results.jsonl").read_text())
    ]
    assert frame_indices == list(range(len(read_frame_times(output_directory / "long.mp4"))))
    assert 0 < len(frame_indices) < 2000
    assert len(list(output_directory.iterdir())) == 2


@posix_only
def test_sigint_stops_live_sources_without_waiting_for_silent_one(tmp_path):
    output_directory = tmp_path / "out"
    with (
        run_rtsp_server(tmp_path) as server_url,
        run_rtsp_camera(f"{server_url}/door") as rtsp_url,
        run_web_server(create_mjpeg_handler(UNLIMITED_FRAME_COUNT, interval=0.04)) as http_url,
        run_web_server(handle_silently) as silent_url,
        start_run_process(
            silent_url, rtsp_url, http_url, "--json", "-", "--save", output_directory, "--latest"
        ) as process,
    ):
        frame_counts = Counter()
        while len(frame_counts) < 2:
            frame_counts[json.loads(process.stdout.readline())["source"]] += 1
        process.send_signal(signal.SIGINT)
        frame_counts.update(record["source"] for record in parse_records(process.stdout.read()))
        stderr = process.stderr.read()
        assert (process.wait(), "hunter" in stderr, "Traceback" in stderr) == (130, False, False)
    assert sorted(len(read_frame_times(path)) for path in output_directory.iterdir()) == sorted(
        frame_counts.values()
    )


@posix_only
@pytest.mark.parametrize("interruption", ["closed pipe", "full disk", "Ctrl-C"])
def test_interrupted_run_keeps_previous_and_partial_results(interruption, cli, tmp_path):
    results_path = tmp_path / "results.jsonl"
    cli("run", SHAPES_CFG, SHAPES_IMAGE, "--json", results_path)
    previous_results, max_file_bytes = (
        results_path.read_bytes(),
        3000 if interruption == "full disk" else None,
    )
    with (
        run_web_server(create_mjpeg_handler(UNLIMITED_FRAME_COUNT)) as url,
        start_run_process(url, "--json", results_path, max_file_bytes=max_file_bytes) as process,
    ):
        process.stdout.readline()
        if interruption == "closed pipe":
            process.stdout.close()
        elif interruption == "Ctrl-C":
            process.send_signal(signal.SIGINT)
        stderr = process.stderr.read()
    assert (results_path.read_bytes(), "Traceback" in stderr) == (previous_results, False)
    assert str(tmp_path / "results-2.jsonl") in stderr
    assert parse_records((tmp_path / "results-2.jsonl").read_text())[0]["frame"] == 0
    assert len(list(tmp_path.iterdir())) == 2


@posix_only
def test_recording_stays_readable_after_disk_fills(tmp_path):
    video_path = write_video(
        tmp_path / "a.mp4", create_moving_shapes(100), timestamps=range(0, 2500, 25)
    )
    with start_run_process(
        video_path, "--save", tmp_path / "out", max_file_bytes=10_000
    ) as process:
        _, stderr = process.communicate()
    (saved_path,) = (tmp_path / "out").iterdir()
    assert (process.returncode, "disk space" in stderr) == (3, True)
    assert read_frames(saved_path)[0]
