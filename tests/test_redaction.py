import traceback

import av
import pytest

import darknet2trt
from darknet2trt.errors import InputError
from darknet2trt.redaction import is_url, redact_text
from tests.model_fixtures import SHAPES_CFG, SHAPES_IMAGE


@pytest.fixture(autouse=True)
def blocked_stream_access(monkeypatch):
    """No URL in this module may be opened as a stream."""
    monkeypatch.setattr(av, "open", lambda *_, **__: pytest.fail("av.open was called"))


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("rtsp://camera:554", "rtsp://camera:554"),
        ("rtmp://studio/live2/a1bc-d2ef-gh3i", "rtmp://studio/***"),
        ("rtsp://camera/user=admin&password=hunter&channel=1", "rtsp://camera/***"),
        ("rtsp://me:hun@ter@camera:554/a?key=hunter", "rtsp://camera:554/***"),
        ("rtsp://me:hun ter@[::1]:554/a", "rtsp://[::1]:554/***"),
        ("rtsp:/me:hunter@camera", "rtsp:/camera"),
        ("rtsp//me:hunter@camera/a", "rtsp//camera/***"),
        ("http://camera?TOKEN#hunter", "http://camera"),
        ("rtsp://camera/cam?channel=2&pw=12&subtype=0", "rtsp://camera/***?channel=2&subtype=0"),
        ("http://camera?stream=a1bc-d2ef&channel=1;pwd=hunter", "http://camera"),
        # The host cannot be identified.
        ("rtsp://me:hun/ter@2@camera/a", "rtsp://***"),
        ("rtsp://me:hun?ter#2@camera/a", "rtsp://***"),
        ("rtsp://admin:2024/05?x@camera/a", "rtsp://***"),
        ("rtsp://me:hunter", "rtsp://***"),
        ("rtsp://me:[hunter@camera/a", "rtsp://***"),
        (r"rtmp://studio\live2\hunter", "rtmp://***"),
        # The scheme is missing.
        ("admin:hunter@10.0.0.2/live", "10.0.0.2/***"),
        ("//me:hunter@camera/a", "camera/***"),
        ("10.0.0.2/video?pwd=hunter", "10.0.0.2/***"),
    ],
)
def test_redact_text_keeps_only_scheme_host_port_and_public_parameters(url, expected):
    assert redact_text(url) == expected


@pytest.mark.parametrize(
    "path",
    [
        "icon@2x.png",
        "clip 12:30.mp4",
        "runs/lr=0.1/key=3/best.weights",
        "photos/IMG_?.jpg",
        "photos/IMG_????.jpg",
        "photos.2024/IMG_????.jpg",
        "v1.2/0123456789abcdef0123/a.engine",
        "/home/me@work/a.cfg",
        r"C:\Users\me@work\a.cfg",
        "me@work/a.engine",
        "IMG_?123.jpg",
        "yolo@2027.01.02",
        "backup@12:30/a.jpg",
        "cam?/left",
        "frame?0001",
        "1:4:8",
        "/missing/12:30/me@work.cfg",
    ],
)
def test_is_url_is_false_for_paths(path):
    assert not is_url(path)


URLS = ["https://me:hunter@example.invalid/a{}", "example.invalid/a{}?pwd=p@hunter"]


@pytest.mark.parametrize("url_template", URLS)
@pytest.mark.parametrize(
    "command",
    [
        "URL",
        "doctor URL",
        "inspect URL.cfg",
        "inspect URL.engine",
        "inspect CFG URL.weights URL URL",
        "build CFG URL.weights",
        "build CFG -o URL.engine",
        "build CFG --precision URL",
        "build CFG --precision int8 --calibrate URL.json",
        "export CFG --format onnx -o URL.onnx",
        "run URL.cfg IMAGE",
        "run CFG IMAGE --weights URL.weights",
        "run CFG URL.weights IMAGE",
        "run CFG IMAGE --names=URL.names",
        "run CFG IMAGE --device=URL",
        "run CFG IMAGE --json URL.jsonl",
        "run CFG IMAGE --save URL",
        "validate CFG URL.jpg",
        "eval CFG --annotations URL.json",
        "bench URL.engine",
    ],
)
def test_cli_redacts_url_in_non_source_argument(command, url_template, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths_by_placeholder = {"CFG": SHAPES_CFG, "IMAGE": SHAPES_IMAGE}
    arguments = []
    for token in command.split():
        prefix, placeholder, suffix = token.partition("URL")
        arguments.append(
            prefix + url_template.format(suffix)
            if placeholder
            else paths_by_placeholder.get(token, token)
        )
    status, stdout, stderr = cli(*arguments)
    assert (status, "hunter" in stdout + stderr) == (2, False)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("url_template", URLS)
@pytest.mark.parametrize("line_template", ["valid={}", "valid=list.txt\nnames={}"])
def test_cli_redacts_url_in_data_file(line_template, url_template, cli, tmp_path):
    (tmp_path / "list.txt").write_text(str(SHAPES_IMAGE))
    (data_path := tmp_path / "a.data").write_text(line_template.format(url_template.format(".txt")))
    names_arguments = ["--names", data_path] if "names" in line_template else []
    status, stdout, stderr = cli("eval", SHAPES_CFG, "--annotations", data_path, *names_arguments)
    assert (status, "hunter" in stdout + stderr) == (2, False)
    assert str(data_path) in stderr
    assert redact_text(url_template.format(".txt")) in stderr


@pytest.mark.parametrize("url_template", URLS)
@pytest.mark.parametrize(
    "call_api",
    [
        lambda url_template: darknet2trt.load(url_template.format(".cfg")),
        lambda url_template: darknet2trt.load(url_template.format(".weights")),
        lambda url_template: darknet2trt.load(url_template.format("")),
        lambda url_template: darknet2trt.load(SHAPES_CFG, url_template.format(".weights")),
        lambda url_template: darknet2trt.load(SHAPES_CFG, names=url_template.format(".names")),
        lambda url_template: darknet2trt.load(SHAPES_CFG).export_onnx(url_template.format(".onnx")),
        lambda url_template: darknet2trt.load(SHAPES_CFG).build(url_template.format(".engine")),
        lambda url_template: darknet2trt.Detector(url_template.format(".engine")),
        lambda url_template: darknet2trt.Detector(url_template.format(".cfg")),
        lambda url_template: darknet2trt.Detector(url_template.format(".weights")),
        lambda url_template: darknet2trt.read_image(url_template.format(".jpg")),
    ],
)
def test_api_traceback_redacts_url_passed_as_path(call_api, url_template, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="URL") as raised:
        call_api(url_template)
    assert "***" in raised.value.cause
    assert "hunter" not in "".join(traceback.format_exception(raised.value))
