from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from siamjax import InputError
from siamjax.io.paths import check_replaceable
from siamjax.io.video_writer import VIDEO_SIGNATURE, VideoWriter


def make_solid_frame(color, shape=(48, 64)):
    return np.full((*shape, 3), color, np.uint8)


def decode_frames(path):
    with av.open(str(path)) as file:
        return list(file.decode(video=0))


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "h264"), ("take:2.WEBM", "vp9")])
def test_video_writer_pads_odd_frames_in_browser_format(tmp_path, name, codec):
    colors = [(230, 20, 20), (20, 200, 40), (30, 40, 220)]
    with VideoWriter(tmp_path / name, (47, 63, 3), 25) as writer:
        for color in colors:
            writer.write(make_solid_frame(color, (47, 63)))
    with av.open(str(tmp_path / name)) as file:
        stream = file.streams.video[0]
        assert (stream.codec_context.name, stream.codec_context.pix_fmt) == (codec, "yuv420p")
    frames = [frame.to_ndarray(format="rgb24") for frame in decode_frames(tmp_path / name)]
    np.testing.assert_allclose(frames, [make_solid_frame(color) for color in colors], atol=8)


@pytest.mark.parametrize("rate", [Fraction(12), Fraction(30000, 1001), Fraction(240)])
def test_video_writer_keeps_frame_rate(tmp_path, rate):
    with VideoWriter(tmp_path / "a.mp4", (48, 64, 3), float(rate)) as writer:
        for level in range(10):
            writer.write(make_solid_frame(level))
    with av.open(str(tmp_path / "a.mp4")) as file:
        assert (file.streams.video[0].average_rate, file.streams.video[0].frames) == (rate, 10)


@pytest.mark.parametrize("name", ["a.mp4", "a.webm"])
def test_video_writer_output_is_playable_before_closing(tmp_path, name):
    path, snapshot = tmp_path / name, tmp_path / f"snapshot-{name}"
    with VideoWriter(path, (48, 64, 3), 25, pixel_aspect=4 / 3) as writer:
        for level in range(30):
            writer.write(make_solid_frame(level))
        snapshot.write_bytes(path.read_bytes())
    assert len(decode_frames(snapshot)) >= 20
    for output in path, snapshot:
        check_replaceable(output, VIDEO_SIGNATURE)
        with av.open(str(output)) as file:
            aspect = float(file.streams.video[0].sample_aspect_ratio)
        assert aspect == pytest.approx(4 / 3, abs=1 / 64)  # WebM stores an integer display width.


def test_video_writer_keeps_times_and_resizes_frames(tmp_path):
    times = [0, 0.04, 0.5, 0.5, 2]
    with VideoWriter(tmp_path / "a.mp4", (48, 64, 3), 25) as writer:
        for index, seconds in enumerate(times):
            writer.write(make_solid_frame(100, (48 + index, 64)), seconds)
    frames = decode_frames(tmp_path / "a.mp4")
    np.testing.assert_allclose([frame.time for frame in frames], times, atol=1e-3)
    assert {(frame.width, frame.height) for frame in frames} == {(64, 48)}


def test_video_writer_leaves_file_unchanged_without_frames(tmp_path):
    (tmp_path / "a.mp4").write_text("earlier")
    VideoWriter(tmp_path / "a.mp4", (48, 64, 3), 25).close()
    assert (tmp_path / "a.mp4").read_text() == "earlier"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_video_writer_raises_on_full_disk(tmp_path):
    (tmp_path / "a.mp4").symlink_to("/dev/full")
    with (
        pytest.raises(OSError, match="No space"),
        VideoWriter(tmp_path / "a.mp4", (48, 64, 3), 25) as writer,
    ):
        for level in range(100):
            writer.write(make_solid_frame(level))


def test_video_writer_limits_frame_size(tmp_path):
    with VideoWriter(tmp_path / "a.mp4", (16, 16_384, 3), 25) as writer:
        writer.write(make_solid_frame(0, (16, 16_384)))
    assert decode_frames(tmp_path / "a.mp4")[0].width == 16_384
    with pytest.raises(InputError, match="16385x16 video; expected sides of at most 16384"):
        VideoWriter(tmp_path / "a.mp4", (16, 16_385, 3), 25)


def test_video_writer_rejects_unknown_suffix(tmp_path):
    with pytest.raises(InputError, match=r"a\.gif'; expected \.mp4 or \.webm"):
        VideoWriter(tmp_path / "a.gif", (48, 64, 3), 25)
