"""Encodes video that browsers can play, with PyAV: OpenCV's wheels have no H.264 encoder."""

from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np

from siamjax.errors import InputError

VIDEO_SIGNATURE = b"Written by siamjax"  # A metadata comment; see `paths.check_replaceable`.
MAX_SIDE = 16_384  # Pixels; the H.264 encoder's limit.

# The codec, its options and the container's options. Encoding shares the CPU with tracking, so they
# favor speed over size. Fragments of 0.2 s keep the file playable if the process is killed, and
# `hybrid_fragmented` converts it to a regular MP4 on closing.
_FORMATS = {
    ".mp4": (
        "libx264",
        {"preset": "ultrafast", "tune": "zerolatency", "crf": "23"},
        {"movflags": "hybrid_fragmented", "frag_duration": "200000"},
    ),
    ".webm": (
        "libvpx-vp9",
        {"deadline": "realtime", "cpu-used": "8", "lag-in-frames": "0", "crf": "30"},
        {"cluster_time_limit": "200"},
    ),
}
_TIME_BASE = Fraction(1, 90_000)  # Seconds. It divides common frame periods, such as 1001/30000.
_BT601 = 6  # FFmpeg's AVCOL_SPC_SMPTE170M.


def check_video_format(path: Path, shape: tuple[int, ...]) -> None:
    """Raises InputError unless frames of `shape` [H, W, ...] can be encoded for `path`'s suffix."""
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"Cannot write the video {str(path)!r}; expected {' or '.join(_FORMATS)}.")
    if max(shape[:2]) > MAX_SIDE:
        raise InputError(
            f"Cannot write a {shape[1]}x{shape[0]} video; expected sides of at most {MAX_SIDE}."
        )


class VideoWriter:
    """Encodes RGB frames as H.264 in an `.mp4` file, or VP9 in a `.webm` file.

    The first `write` creates the file. Browsers require even sizes, so an odd height or width is
    padded by repeating the last row or column.

        with VideoWriter(Path("seen.mp4"), video.first.shape, video.fps) as writer:
            for frame in video:
                writer.write(frame, video.seconds)
    """

    def __init__(
        self, path: Path, shape: tuple[int, ...], fps: float, pixel_aspect: float = 1.0
    ) -> None:
        """Sets the frame size to `shape` [H, W, ...]; frames of another size are resized to it."""
        import av  # Tracking and reading images work without it.

        check_video_format(path, shape)
        codec_name, codec_options, options = _FORMATS[path.suffix.lower()]
        self._height, self._width = shape[:2]
        self._fps, self._frame_count, self._pts, self._has_failed = fps, 0, -1, False
        # The path is absolute because FFmpeg parses `take:2.mp4` as a protocol.
        self._file = av.open(str(path.absolute()), "w", options=options | {"flush_packets": "1"})
        self._file.metadata["comment"] = VIDEO_SIGNATURE.decode()
        rate = Fraction(fps).limit_denominator(1001)
        self._stream: Any = self._file.add_stream(codec_name, rate, dict(codec_options))
        codec: Any = self._stream.codec_context
        codec.width, codec.height = self._width + self._width % 2, self._height + self._height % 2
        codec.pix_fmt, codec.time_base, self._stream.time_base = "yuv420p", _TIME_BASE, _TIME_BASE
        aspect = Fraction(pixel_aspect).limit_denominator(10_000)
        codec.sample_aspect_ratio = aspect
        codec.colorspace = _BT601  # OpenCV's conversion. Players assume BT.709 for untagged HD.
        self._wrap_array: Any = av.VideoFrame.from_numpy_buffer
        # KeyboardInterrupt is raised only in the main thread. There it could discard a packet
        # between the encoder and the muxer, corrupting every frame that references it.
        self._executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="siamjax-encode")
        self._pending = self._executor.submit(lambda: None)

    def write(self, frame: np.ndarray, seconds: float | None = None) -> None:
        """Appends a uint8 RGB frame [H, W, 3] at time `seconds`, by default at the rate `fps`."""
        if frame.shape[:2] != (self._height, self._width):
            frame = cv2.resize(frame, (self._width, self._height))
        if self._height % 2 or self._width % 2:
            frame = cv2.copyMakeBorder(
                frame, 0, self._height % 2, 0, self._width % 2, cv2.BORDER_REPLICATE
            )
        yuv = self._wrap_array(cv2.cvtColor(frame, cv2.COLOR_RGB2YUV_I420), "yuv420p")
        seconds = self._frame_count / self._fps if seconds is None else seconds
        self._frame_count += 1
        self._pts = max(round(seconds / _TIME_BASE), self._pts + 1)
        yuv.pts, yuv.time_base = self._pts, _TIME_BASE
        previous, self._pending = self._pending, self._executor.submit(self._encode_frame, yuv)
        previous.result()

    def close(self) -> None:
        """Flushes the encoder and writes the file's index."""
        with self._executor:
            closing = self._executor.submit(self._finalize_file)
        self._pending.result()
        closing.result()

    def _encode_frame(self, frame: Any) -> None:
        if self._has_failed:  # FFmpeg crashes on further input after a write error.
            return
        try:
            self._file.mux(self._stream.encode(frame))
        except OSError:
            self._has_failed = True
            raise

    def _finalize_file(self) -> None:
        with self._file:
            if self._frame_count:
                self._encode_frame(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
