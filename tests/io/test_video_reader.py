import gc
import os
import struct
import subprocess
import sys
import threading
import warnings
import weakref
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from siamjax import InputError, read_video
from siamjax.data.frame_sources import VideoFile
from siamjax.io import video_reader
from siamjax.io.video_decoder import DamagedVideoWarning, VideoDecoder
from siamjax.io.video_reader import read_timestamps

pytestmark = pytest.mark.filterwarnings("error::siamjax.io.video_decoder.DamagedVideoWarning")

VARIABLE_TIMESTAMPS = [*range(20), *range(20, 100, 4)]  # 25 fps, then 6.25 fps.
DROPPED_TIMESTAMPS = [*range(20), *range(26, 40)]
PIXEL_FORMATS = {"mjpeg": "yuvj420p", "gif": "rgb8"}


def make_numbered_frame(index):
    """Returns noise, which equalizes packet sizes, with `index` as a strip of binary squares."""
    frame = np.random.default_rng(index).integers(96, 160, (64, 96, 3), np.uint8)
    frame[:16] = np.repeat([255 * (index >> bit & 1) for bit in range(6)], 16)[:, None]
    frame[32:, :32] = (200, 30, 90)
    return frame


def read_frame_number(frame):
    return sum(int(frame[4:12, 16 * bit + 8].mean() > 128) << bit for bit in range(6))


def encode_video(path, timestamps=range(40), codec="libx264", audio_seconds=0, **options):
    container_options = {"movflags": "faststart"} if path.suffix == ".mp4" else {}
    with av.open(str(path), "w", options=container_options) as file:
        stream = file.add_stream(codec, 25, {"g": "10", **options})
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = 96, 64, PIXEL_FORMATS.get(codec, "yuv420p")
        audio = file.add_stream("aac", 8000, layout="mono") if audio_seconds else None
        for timestamp in timestamps:
            frame = av.VideoFrame.from_ndarray(make_numbered_frame(timestamp % 64), "rgb24")
            frame.pts, frame.time_base = timestamp, Fraction(1, 25)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
        if audio:
            silence = np.zeros((1, int(8000 * audio_seconds)), np.float32)
            samples = av.AudioFrame.from_ndarray(silence, "fltp", "mono")
            samples.sample_rate, samples.pts = 8000, 0
            file.mux([*audio.encode(samples), *audio.encode()])
    return path


def read_indices(path):
    """Returns each frame's reported index and the number drawn in it."""
    video = read_video(path)
    return [(video.index, read_frame_number(frame)) for frame in video]


def count_prefetch_threads():
    return sum(thread.name.startswith("siamjax-prefetch") for thread in threading.enumerate())


@pytest.fixture
def clip_path(tmp_path):
    return encode_video(tmp_path / "clip.mp4")


def test_read_video_yields_rgb_frames_in_order(clip_path):
    video = read_video(clip_path)
    assert (video.fps, video.length, video.files) == (25, 40, (clip_path,))
    frames = list(video)
    assert [read_frame_number(frame) for frame in frames] == list(range(40))
    assert frames[0] is video.first
    assert (frames[10].shape, frames[10].dtype) == ((64, 96, 3), np.uint8)
    np.testing.assert_allclose(frames[10][48, 16], [200, 30, 90], atol=5)


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.avi", "libx264", {"bf": "3", "b_strategy": "0"}),
        ("a.avi", "mpeg4", {"bf": "2"}),
        ("a.mts", "libx264", {"flags": "+ildct+ilme"}),
        ("a.mpg", "mpeg2video", {"bf": "2"}),
        ("a.flv", "libx264", {}),
        ("a.wmv", "wmv2", {}),
        ("a.mkv", "libsvtav1", {"preset": "12"}),
        ("a.gif", "gif", {}),
        ("a.h264", "libx264", {}),
    ],
)
def test_read_video_numbers_intact_files_consecutively(tmp_path, name, codec, options):
    video = read_video(encode_video(tmp_path / name, codec=codec, **options))
    actual = [(video.index, read_frame_number(frame), video.seconds * 25) for frame in video]
    np.testing.assert_allclose(actual, [(index,) * 3 for index in range(40)], atol=1e-6)


@pytest.mark.parametrize("name", ["take:2.mp4", "é 100%d.MP4", os.fsdecode(b"\xff.mp4")], ids=ascii)
def test_read_video_accepts_any_file_name(clip_path, name, monkeypatch):
    monkeypatch.chdir(clip_path.parent)
    try:
        clip_path.rename(name)
    except OSError:
        pytest.skip("the file system rejects the name")
    assert len(list(read_video(name))) == 40


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("signs", [(1, 1), (1, -1), (-1, 1), (-1, -1)])
def test_read_video_applies_display_matrix(tmp_path, is_transposed, signs):
    path = encode_video(tmp_path / "a.mp4", range(2), **{"x264-params": "sar=4/3"})
    stored, content = read_video(path).first, path.read_bytes()
    matrix = np.diag(signs)[:, ::-1] if is_transposed else np.diag(signs)
    (a, b), (c, d) = (matrix << 16).tolist()
    offset = content.index(b"tkhd") + 44
    packed = struct.pack(">9i", a, b, 0, c, d, 0, 0, 0, 1 << 30)
    path.write_bytes(content[:offset] + packed + content[offset + 36 :])

    # ISO 14496-12 displays the stored point (x, y) at (x, y) @ matrix.
    points = np.dstack(np.meshgrid(range(96), range(64))) @ matrix
    points -= points.min(axis=(0, 1))
    video = read_video(path)
    np.testing.assert_array_equal(video.first[points[..., 1], points[..., 0]], stored)
    assert video.pixel_aspect == pytest.approx(3 / 4 if is_transposed else 4 / 3)


@pytest.mark.parametrize(
    ("name", "timestamps"),
    [
        ("a.mp4", VARIABLE_TIMESTAMPS),
        ("a.mkv", VARIABLE_TIMESTAMPS),
        ("a.ts", VARIABLE_TIMESTAMPS),
        ("a.mp4", DROPPED_TIMESTAMPS),
    ],
)
def test_read_video_numbers_variable_rate_consecutively(tmp_path, name, timestamps):
    video = read_video(encode_video(tmp_path / name, timestamps))
    actual = [(video.index, video.seconds * 25) for _ in video]
    np.testing.assert_allclose(actual, list(enumerate(timestamps)), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.avi", "mjpeg"), ("a.mkv", "libx264"), ("a.ts", "libx264")]
)
def test_read_video_skips_indices_of_dropped_frames(tmp_path, name, codec):
    path = encode_video(tmp_path / name, DROPPED_TIMESTAMPS, codec)
    with pytest.warns(DamagedVideoWarning, match=r"is missing 6 frames \(20 to 25\)"):
        assert read_indices(path) == [(index, index) for index in DROPPED_TIMESTAMPS]


@pytest.mark.parametrize("length", [34, 40])
def test_video_file_aligns_annotation_across_dropped_frames(tmp_path, length):
    source = VideoFile(encode_video(tmp_path / "a.avi", DROPPED_TIMESTAMPS, "mjpeg"))
    with pytest.warns(DamagedVideoWarning):
        numbers = [read_frame_number(frame) for frame in source.read([length - 1, 19, 20], length)]
    assert numbers == [39, 19, 19 if length == 40 else 26]


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp4", "libx264"),
        ("a.ts", "libx264"),
        ("a.avi", "libx264"),
        ("a.avi", "mjpeg"),
        ("a.mkv", "mjpeg"),
        ("a.mpg", "mpeg2video"),
    ],
)
def test_read_video_keeps_true_indices_after_damage(tmp_path, name, codec):
    path = encode_video(tmp_path / name, range(60), codec)
    content = bytearray(path.read_bytes())
    start, size = len(content) * 3 // 10, len(content) // 6
    content[start : start + size] = bytes(size)
    path.write_bytes(content)
    with pytest.warns(DamagedVideoWarning, match=r"is missing \d+ frames \(.*\)\.$"):
        indices = read_indices(path)
    assert indices[-10:] == [(index, index) for index in range(50, 60)]


@pytest.mark.parametrize(
    ("name", "codec", "fraction"),
    [
        ("a.mp4", "libx264", 0.5),
        ("a.mp4", "libx264", 0.95),
        ("a.mkv", "libx264", 0.5),
        ("a.avi", "mjpeg", 0.5),
    ],
)
def test_read_video_warns_of_truncation(tmp_path, name, codec, fraction):
    path = encode_video(tmp_path / name, codec=codec)
    os.truncate(path, int(path.stat().st_size * fraction))
    with pytest.warns(DamagedVideoWarning, match="ended early") as caught:
        indices = read_indices(path)
    assert 40 * fraction - 8 <= len(indices) < 40
    assert f"after frame {indices[-1][0]}" in str(caught[0].message)


def assert_seeks_match_full_pass(path):
    video = read_video(path)
    expected = {}
    for frame in video:
        expected[video.index] = frame, video.seconds
    expected_seconds = [expected.get(i, (None, np.nan))[1] for i in range(max(expected) + 1)]
    np.testing.assert_allclose(read_timestamps(path), expected_seconds, atol=1e-9)
    for start in np.random.default_rng(0).permutation(list(expected)).tolist():
        video.seek(f"{expected[start][1]:.3f}s" if start % 2 else start)
        for index, frame in zip([i for i in expected if i >= start][:3], video, strict=False):
            assert (video.index, video.seconds) == pytest.approx((index, expected[index][1]))
            np.testing.assert_array_equal(frame, expected[index][0])


@pytest.mark.parametrize(
    ("name", "timestamps", "codec", "options"),
    [
        ("a.mp4", range(40), "libx264", {}),
        ("a.mp4", range(-15, 25), "libx264", {}),
        ("a.mp4", VARIABLE_TIMESTAMPS, "libx264", {"x264-params": "open-gop=1:b-adapt=0"}),
        ("a.mp4", range(40), "libx264", {"x264-params": "intra-refresh=1"}),
        ("a.mkv", VARIABLE_TIMESTAMPS, "libx264", {}),
        ("a.mkv", DROPPED_TIMESTAMPS, "libx264", {}),
        ("a.ts", DROPPED_TIMESTAMPS, "libx264", {}),
        ("a.ts", range(40), "mpeg2video", {"bf": "2"}),
        ("a.webm", range(40), "libvpx", {"auto-alt-ref": "1", "lag-in-frames": "8"}),
        ("a.avi", DROPPED_TIMESTAMPS, "mjpeg", {}),
        ("a.avi", range(40), "mpeg4", {"bf": "2"}),
        ("a.mpg", range(40), "mpeg2video", {"bf": "2"}),
        ("a.flv", range(40), "libx264", {}),
        ("a.wmv", range(40), "wmv2", {}),
        ("a.gif", range(40), "gif", {}),
        ("a.h264", range(40), "libx264", {}),
    ],
)
def test_video_seek_matches_full_pass(tmp_path, name, timestamps, codec, options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"'[^']*' is missing 6 frames \(20 to 25\)\.$")
        assert_seeks_match_full_pass(encode_video(tmp_path / name, timestamps, codec, **options))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_read_video_decodes_only_from_key_frame_before_start(tmp_path, name, monkeypatch):
    path, decode_packets, decoded = (
        encode_video(tmp_path / name, range(200)),
        VideoDecoder._decode_packets,
        [],
    )

    def record_frames(*arguments):
        return (decoded.append(row) or row for row in decode_packets(*arguments))

    monkeypatch.setattr(VideoDecoder, "_decode_packets", record_frames)
    with read_video(path, start="0:07") as video:
        assert (video.index, read_frame_number(video.first)) == (175, 175 % 64)
    assert len(decoded) < 25


def test_video_find_frame_returns_displayed_frame(tmp_path):
    video = read_video(encode_video(tmp_path / "a.mkv", VARIABLE_TIMESTAMPS))
    positions = "0s", "0.039s", "0.8s", "0.95s", "0.96s", "3.85s", 7
    assert [video.find_frame(position) for position in positions] == [0, 1, 20, 20, 21, 39, 7]


@pytest.mark.parametrize("position", [40, "1.6s", 10**9])
def test_video_seek_rejects_position_after_end(clip_path, position):
    video = read_video(clip_path)
    with pytest.raises(InputError, match="expected a frame from 0 to 39"):
        video.seek(position)
    video.seek(38)
    assert list(map(read_frame_number, video)) == [38, 39]


def test_video_read_backward_holds_one_chunk(tmp_path, monkeypatch):
    monkeypatch.setattr(video_reader, "MAX_BACKWARD_BYTES", 4 * 64 * 96 * 3)
    video, references, actual = (
        read_video(encode_video(tmp_path / "a.mkv", DROPPED_TIMESTAMPS)),
        [],
        [],
    )
    for frame, index in video.read_backward(37, 2):
        actual.append((index, read_frame_number(frame)))
        references.append(weakref.ref(frame))
        assert sum(reference() is not None for reference in references) <= 3
    assert actual == [(index, index) for index in DROPPED_TIMESTAMPS[-3:1:-1]]


def test_read_video_honors_edit_list(tmp_path):
    path = encode_video(tmp_path / "a.mp4", range(-15, 25))
    assert read_indices(path) == [(index, index) for index in range(25)]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.flv"])
def test_read_video_accepts_longer_audio(tmp_path, name):
    assert len(list(read_video(encode_video(tmp_path / name, audio_seconds=4)))) == 40


def test_read_video_scales_frames_after_size_change(tmp_path):
    path = encode_video(tmp_path / "a.h264", range(5))
    larger = encode_video(tmp_path / "b.h264", range(5, 10), **{"x264-params": "crop-rect=0,0,0,8"})
    assert read_video(larger).first.shape == (56, 96, 3)
    path.write_bytes(path.read_bytes() + larger.read_bytes())
    actual = [(frame.shape, read_frame_number(frame)) for frame in read_video(path)]
    assert actual == [((64, 96, 3), index) for index in range(10)]


@pytest.mark.parametrize("name", ["frames", "stack.tif", "gray.mkv"])
def test_read_video_stretches_16_bit_sources(tmp_path, name):
    expected = [make_numbered_frame(index)[..., 0] for index in range(1, 6)]
    frames = [29_300 + 2 * frame.astype(np.uint16) for frame in expected]
    path = tmp_path / name
    if name == "frames":
        path.mkdir()
        for index, frame in enumerate(frames):
            cv2.imwrite(str(path / f"{index}.png"), frame)
    elif name == "stack.tif":
        cv2.imwritemulti(str(path), frames)
    else:
        with av.open(str(path), "w") as file:
            stream = file.add_stream("ffv1", 25, width=96, height=64, pix_fmt="gray16le")
            for frame in frames:
                file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray16le")))
            file.mux(stream.encode())
    actual = np.array(list(read_video(path)))
    assert actual.shape == (5, 64, 96, 3)
    np.testing.assert_allclose(actual[..., 1], expected, atol=13)


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.txt", "1,2,3,4\n" * 900), ("a.bin", "some text\n" * 400), ("a.mp4", "x"), ("b.mp4", "")],
    ids=["txt", "bin", "mp4", "empty"],
)
def test_read_video_rejects_text_files(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}' is damaged or is not a video"):
        read_video(tmp_path / name)


@pytest.mark.parametrize(
    ("source", "message"),
    [("absent.mp4", "does not exist"), ("", "does not exist"), (".", "no images")],
)
def test_read_video_rejects_source_without_frames(tmp_path, monkeypatch, source, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        read_video(source)


def test_read_video_prints_nothing_and_imports_lazily(clip_path):
    clip_path.with_name("text.mp4").write_text("not a video")
    cv2.imwrite(str(clip_path.with_name("0.png")), make_numbered_frame(0))
    os.truncate(clip_path, clip_path.stat().st_size // 2)
    program = (
        "import contextlib, sys, siamjax\n"
        "print(len(list(siamjax.read_video('.'))), 'av' in sys.modules)\n"
        "with contextlib.suppress(siamjax.InputError): siamjax.read_video('text.mp4')\n"
        "print(len(list(siamjax.read_video('clip.mp4'))) > 10, 'jax' in sys.modules)\n"
        "unfinished = siamjax.read_video('clip.mp4'); next(unfinished); next(unfinished)"
    )
    command = [sys.executable, "-W", "ignore", "-c", program]
    run = subprocess.run(command, cwd=clip_path.parent, capture_output=True, text=True, timeout=60)
    assert (run.returncode, run.stdout, run.stderr) == (0, "1 False\nTrue False\n", "")


@pytest.mark.parametrize("content", [b"", b"not an image"])
def test_read_video_yields_frames_before_damaged_image(tmp_path, content):
    for index in range(4):
        cv2.imwrite(str(tmp_path / f"{index}.png"), make_numbered_frame(index))
    (tmp_path / "2.png").write_bytes(content)
    video = read_video(tmp_path)
    assert (video.fps, video.length) == (30, 4)
    assert [read_frame_number(next(video)) for _ in range(2)] == [0, 1]
    with pytest.raises(InputError, match=r"2\.png' is damaged"):
        next(video)


def test_read_video_opens_and_releases_camera(clip_path, monkeypatch):
    captures, open_capture = {}, cv2.VideoCapture

    def open_camera(index):
        captures[index] = open_capture(str(clip_path)) if index == 1 else open_capture()
        return captures[index]

    monkeypatch.setattr(cv2, "VideoCapture", open_camera)
    with read_video(1) as camera:
        assert (camera.fps, camera.length, camera.seconds) == (25, None, 0)
        assert camera.is_live
        for frame in camera:
            assert read_frame_number(frame) == camera.index
        assert camera.index == 39
    assert not captures[1].isOpened()
    with pytest.raises(InputError, match="Camera 2 has no frames"):
        read_video(2)
    with pytest.raises(InputError, match="no camera 700"):
        read_video(700)


def test_video_stops_thread_when_closed_or_released(clip_path):
    gc.collect()
    initial_count = count_prefetch_threads()
    closed, released = read_video(clip_path), read_video(clip_path)
    assert [read_frame_number(next(video)) for video in (closed, released) * 2] == [0, 0, 1, 1]
    assert count_prefetch_threads() == initial_count + 2
    closed.close()
    del released
    assert count_prefetch_threads() == initial_count
