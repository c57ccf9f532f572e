"""URL sources, read from servers that the tests start on the loopback interface."""

import base64
import contextlib
import http.server
import io
import os
import shutil
import signal
import socket
import subprocess
import threading
import time
import traceback
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from siamjax import InputError, read_video
from siamjax.io import video_demuxer
from siamjax.io.urls import redact_url

PASSWORD = "s3cret"
FRAME_COUNT = 60


def make_frame(index):
    """Returns noise, which makes files exceed FFmpeg's buffer, with `index` in binary."""
    frame = np.random.default_rng(index).integers(0, 256, (96, 160, 3), np.uint8)
    frame[:16] = np.repeat([255 * (index >> bit & 1) for bit in range(10)], 16)[:, None]
    return frame


def read_number(frame):
    return sum(int(frame[4:12, 16 * bit + 8].mean() > 128) << bit for bit in range(10))


def encode_frames(file, indices):
    options = {"g": "10", "tune": "zerolatency", "preset": "ultrafast"}
    stream = file.add_stream("libx264", 25, options, width=160, height=96)
    for index in indices:
        frame = av.VideoFrame.from_ndarray(make_frame(index), "rgb24")
        frame.pts, frame.time_base = index, Fraction(1, 25)
        file.mux(stream.encode(frame))


def encode_file(format_name):
    with av.open(buffer := io.BytesIO(), "w", format_name) as file:
        encode_frames(file, range(FRAME_COUNT))
    return buffer.getvalue()


@pytest.fixture(autouse=True)
def bypass_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def serve_http():
    """Starts a server that requires `PASSWORD` and calls `respond(handler)`; returns its URL."""
    with contextlib.ExitStack() as stack:

        def serve(respond):
            class Handler(http.server.BaseHTTPRequestHandler):
                def do_GET(self):
                    expected = b"Basic " + base64.b64encode(f"user:{PASSWORD}".encode())
                    if self.headers["Authorization"] == expected.decode():
                        with contextlib.suppress(ConnectionError):
                            respond(self)
                    else:
                        send_headers(self, 401, {"WWW-Authenticate": 'Basic realm="test"'})

            server = stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler))
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            stack.callback(server.shutdown)
            return f"http://user:{PASSWORD}@127.0.0.1:{server.server_port}/video"

        yield serve


def send_headers(handler, status, headers):
    handler.send_response(status)
    for name, value in headers.items():
        handler.send_header(name, value)
    handler.end_headers()


def assert_password_is_hidden(error):
    assert error.__context__ is None
    assert PASSWORD not in "".join(traceback.format_exception(error)) + repr(error)


@pytest.mark.parametrize("has_ranges", [False, True])
@pytest.mark.parametrize("format_name", ["mp4", "matroska", "mpegts"])
def test_read_video_reads_every_frame_of_http_file(serve_http, format_name, has_ranges):
    content = encode_file(format_name)
    if format_name == "mp4":  # Padding before the index puts the packets out of FFmpeg's buffer.
        offset, size = content.rindex(b"moov") - 4, 2**23
        content = content[:offset] + (size.to_bytes(4) + b"free").ljust(size) + content[offset:]

    def respond(handler):
        start = int(handler.headers["Range"][6:].split("-")[0]) if has_ranges else 0
        headers = {"Content-Length": len(content) - start}
        if has_ranges:
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        send_headers(handler, 206 if has_ranges else 200, headers)
        handler.wfile.write(content[start:])

    with read_video(serve_http(respond), start="1.4s") as video:
        assert not video.is_live
        assert [(video.index, read_number(f)) for f in video] == [(i, i) for i in range(35, 60)]


@pytest.mark.parametrize(
    ("delay", "error_type", "message"),
    [(0, ConnectionError, "closed the connection"), (3, TimeoutError, "sent no video for 1 s")],
)
def test_read_video_yields_frames_before_http_failure(
    serve_http, monkeypatch, delay, error_type, message
):
    monkeypatch.setattr(video_demuxer, "TIMEOUT_SECONDS", 1)
    content, numbers = encode_file("matroska"), []

    def respond(handler):
        send_headers(handler, 200, {"Content-Length": len(content)})
        handler.wfile.write(content[: len(content) * 3 // 4])
        time.sleep(delay)

    with pytest.raises(error_type, match=message) as caught:
        numbers.extend(map(read_number, read_video(serve_http(respond))))
    assert 20 < len(numbers) < FRAME_COUNT
    assert numbers == list(range(len(numbers)))
    assert_password_is_hidden(caught.value)


@pytest.mark.parametrize(
    ("status", "delay", "message"),
    [(404, 0, "404 Not Found"), (200, 0, "is not a video"), (200, 3, "no response in 1 s")],
)
def test_read_video_names_cause_of_http_refusal(serve_http, monkeypatch, status, delay, message):
    monkeypatch.setattr(video_demuxer, "TIMEOUT_SECONDS", 1)

    def respond(handler):
        time.sleep(delay)
        send_headers(handler, status, {"Content-Length": 13})
        handler.wfile.write(b"<html></html>")

    url = serve_http(respond)
    with pytest.raises(InputError, match=message) as caught:
        read_video(url)
    assert_password_is_hidden(caught.value)
    with pytest.raises(InputError, match="401 Unauthorized"):
        read_video(url.replace(PASSWORD, "wrong"))


def test_read_video_drops_frames_of_live_mjpeg(serve_http):
    sent = []

    def respond(handler):
        send_headers(handler, 200, {"Content-Type": "multipart/x-mixed-replace;boundary=frame"})
        for index in range(150):
            jpeg = cv2.imencode(".jpg", make_frame(index))[1].tobytes()
            header = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
            handler.wfile.write(header.encode() + jpeg + b"\r\n")
            sent.append(index)
            time.sleep(0.01)

    lags = []
    with pytest.raises(ConnectionError), read_video(serve_http(respond)) as video:
        for frame in video:
            assert read_number(frame) == video.index
            lags.append(sent[-1] - video.index)
            time.sleep(0.1)
    assert (video.is_live, video.index) == (True, 149)
    assert len(lags) < 75
    assert np.median(lags) < 10


@pytest.mark.skipif(not shutil.which("mediamtx"), reason="needs the RTSP server MediaMTX")
@pytest.mark.parametrize(
    ("signal_name", "error_type", "message"),
    [("KILL", ConnectionError, "closed the connection"), ("STOP", TimeoutError, "sent no video")],
)
def test_read_video_reports_rtsp_failure(tmp_path, monkeypatch, signal_name, error_type, message):
    monkeypatch.setattr(video_demuxer, "TIMEOUT_SECONDS", 3)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    url, is_finished = f"rtsp://user:{PASSWORD}@{address}/camera", threading.Event()
    (tmp_path / "server.yml").write_text(
        f"rtspAddress: {address}\nrtspTransports: [tcp]\n"
        "rtmp: no\nhls: no\nwebrtc: no\nsrt: no\npaths: {camera: {}}\n"
        f"authInternalUsers: [{{user: user, pass: {PASSWORD}, "
        "permissions: [{action: publish}, {action: read}]}]"
    )

    def publish_frames():
        options = {"rtsp_transport": "tcp", "timeout": "1000000"}
        with contextlib.suppress(av.FFmpegError), av.open(url, "w", "rtsp", options) as file:
            encode_frames(file, (i for i in range(1000) if not is_finished.wait(0.04)))

    command = ["mediamtx", "server.yml"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            next(line for line in server.stdout if "[RTSP]" in line)
            threading.Thread(target=publish_frames, daemon=True).start()
            next(line for line in server.stdout if "is publishing" in line)
            offsets = []
            with pytest.raises(error_type, match=message) as caught, read_video(url) as video:
                for frame in video:
                    offsets.append(read_number(frame) - video.index)
                    time.sleep(0.2)
                    if len(offsets) == 8:
                        os.kill(server.pid, signal.Signals[f"SIG{signal_name}"])
        finally:
            is_finished.set()
            server.kill()
    assert len(set(offsets)) == 1
    assert video.index > 2 * len(offsets)
    assert_password_is_hidden(caught.value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("rtsp://admin:p@ss/w?r#d@camera:554/live", "rtsp://***@camera:554/live"),
        ("rtsp:/admin:secret@camera/live", "rtsp:/***@camera/live"),
        ("rtsp//admin:secret@camera/live", "rtsp//***@camera/live"),
        ("admin:secret@camera/live", "***@camera/live"),
        ("https://host/a.mp4?user=a&signature=b", "https://host/a.mp4?***"),
        ("rtsp://camera/user=admin&password=secret", "rtsp://camera/user=admin&password=***"),
        ("C:/clips/a@2x.mp4", "C:/clips/a@2x.mp4"),
        ("clips/key=a@2x.mp4", "clips/key=a@2x.mp4"),
    ],
)
def test_redact_url_removes_credentials(text, expected):
    assert redact_url(text) == expected
