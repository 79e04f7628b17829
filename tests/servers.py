"""HTTP and RTSP video servers on the loopback interface."""

import http.server
import json
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import av
import pytest

from darknet2trt.media.image.reader import encode_image
from tests.video_fixtures import create_moving_shapes


@contextmanager
def run_web_server(*handlers):
    """Yield the server's URL. `handlers` serve one request each; further requests get a 503."""
    remaining_handlers, stop_event = iter(handlers), threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            with suppress(ConnectionError):
                next(remaining_handlers, lambda request, _: request.send_error(503))(
                    self, stop_event
                )

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/video"
        finally:
            stop_event.set()
            server.shutdown()


def _send_headers(request, headers):
    request.send_response(200)
    for name, value in headers.items():
        request.send_header(name, value)
    request.end_headers()


def create_mjpeg_handler(frame_count, interval=0.01, then_stall=False):
    """Return a handler that streams `frame_count` JPEGs, then disconnects or stalls."""
    jpeg_frames = [encode_image(image, ".jpg") for image in create_moving_shapes(4)]

    def handle_request(request, stop_event):
        _send_headers(request, {"Content-Type": "multipart/x-mixed-replace; boundary=frame"})
        for frame_index in range(frame_count):
            jpeg_bytes = jpeg_frames[frame_index % len(jpeg_frames)]
            part_header = (
                f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg_bytes)}\r\n\r\n"
            )
            request.wfile.write(part_header.encode() + jpeg_bytes + b"\r\n")
            if stop_event.wait(interval):
                return
        if then_stall:
            stop_event.wait()

    return handle_request


def create_download_handler(
    response_body, sent_fraction=1.0, send_content_length=True, then_stall=False
):
    """Return a handler that sends `sent_fraction` of `response_body`, then closes or stalls."""

    def handle_request(request, stop_event):
        _send_headers(
            request, {"Content-Length": len(response_body)} if send_content_length else {}
        )
        request.wfile.write(response_body[: int(sent_fraction * len(response_body))])
        if then_stall:
            stop_event.wait()

    return handle_request


def handle_silently(_, stop_event):
    """Accept the request and never respond."""
    stop_event.wait()


@contextmanager
def run_rtsp_server(directory):
    """Yield the URL of a MediaMTX server that requires the credentials me:hunter."""
    if not (executable := shutil.which("mediamtx")):
        pytest.skip("needs mediamtx, which .ci/rtsp-server installs")
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        address = probe_socket.getsockname()
    permissions = [{"action": "publish"}, {"action": "read"}]
    server_config = {
        **dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False),
        "logLevel": "error",
        "rtspAddress": f"127.0.0.1:{address[1]}",
        "rtspTransports": ["tcp"],
        "authInternalUsers": [{"user": "me", "pass": "hunter", "permissions": permissions}],
        "paths": {"all_others": {}},
    }
    (directory / "mediamtx.yml").write_text(json.dumps(server_config))
    with subprocess.Popen([executable, directory / "mediamtx.yml"], cwd=directory) as process:
        try:
            while process.poll() is None:
                with suppress(ConnectionError), socket.create_connection(address):
                    break
                time.sleep(0.02)
            yield f"rtsp://me:hunter@127.0.0.1:{address[1]}"
        finally:
            process.terminate()


@contextmanager
def run_rtsp_camera(url):
    """Publish H.264 to `url` at 25 fps until the block exits."""
    stop_event, images = threading.Event(), create_moving_shapes(4)
    with av.open(
        url, "w", format="rtsp", container_options={"rtsp_transport": "tcp"}
    ) as output_container:
        stream = output_container.add_stream("libx264", 25, {"tune": "zerolatency", "g": "5"})
        stream.codec_context.height, stream.codec_context.width = images[0].shape[:2]
        output_container.start_encoding()

        def publish_frames():
            frame_index = 0
            while not stop_event.wait(0.04):
                frame = av.VideoFrame.from_ndarray(images[frame_index % len(images)], "rgb24")
                frame.pts, frame_index = frame_index, frame_index + 1
                output_container.mux(stream.encode(frame))

        (thread := threading.Thread(target=publish_frames)).start()
        try:
            yield url
        finally:
            stop_event.set()
            thread.join()
