"""Decodes video with PyAV, and numbers its frames so that a loss or a seek shifts no index."""

import contextlib
import functools
import heapq
import itertools
import time
import warnings
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from siamjax.io.frame_readers import DEFAULT_FPS, FrameReader, TimedFrame
from siamjax.io.video_demuxer import Demuxer

# The fraction of frame intervals that must be regular for a longer one to imply missing frames.
# MP4 and GIF are absent because they store every frame's duration.
_STEADY_FRACTIONS = {"avi": 0.5} | dict.fromkeys(["matroska", "mpeg", "mpegts", "flv", "asf"], 0.9)
_MAX_REORDER = 64  # Frames. A larger backward step is a discontinuity, as in joined files.
_MIN_GAP = 1.5  # Frame periods.
_CATCH_UP_SPEED = 2  # Of a live source's initial backlog, relative to real time.

type _NumberedFrame = tuple[av.VideoFrame, int, float]  # With its index and time in seconds.


class DamagedVideoWarning(UserWarning):
    """A video file has missing or corrupt frames, or is truncated."""


class VideoDecoder(FrameReader):
    """Reads a video file, a URL or "-". `is_live` is detected if it is None."""

    def __init__(self, source: Path | str, is_live: bool | None = None) -> None:
        self._open_time, demuxer = time.monotonic(), Demuxer(source)
        self._open_demuxer = functools.partial(Demuxer, source, demuxer.local_copy)
        self._unread = [demuxer]  # The first pass continues with it.
        container, stream, codec = demuxer.container, demuxer.stream, demuxer.stream.codec_context
        self.name, self._format = demuxer.name, demuxer.format
        self.files = (source,) if isinstance(source, Path) else ()
        # An interlaced stream's container may declare the field rate.
        rate = (codec.field_order > 1 and codec.framerate) or stream.guessed_rate or DEFAULT_FPS
        self.fps = float((self._format == "mov" and stream.average_rate) or rate)
        self._time_base = float(stream.time_base)
        self._period = 1 / float(rate) / self._time_base  # In timestamp units.
        seconds = (container.duration or 0) / av.time_base
        self.length = (
            round(((stream.duration or 0) * self._time_base or seconds) * self.fps) or None
        )
        self.pixel_aspect = float(stream.sample_aspect_ratio or 1)

        is_http = demuxer.scheme in ("http", "https")
        has_end = bool(seconds if self._format == "hls" else (container.size or 0) > 0)
        is_stored = any(path.is_file() for path in self.files) or (is_http and has_end)
        self.is_live = bool(demuxer.scheme) and not is_stored if is_live is None else is_live
        self.is_seekable = is_stored and not self.is_live
        # These arrive in bursts. Without pacing, all but the last frame of each would be dropped.
        self._is_paced = self.is_live and (is_stored or is_http) and self._format != "mpjpeg"

        # Packets that are fields or VP8's hidden frames may not correspond to frames.
        self._has_partial_frames = codec.field_order > 1 or codec.name == "vp8"
        # MPEG-PS interpolates timestamps, and AVI has none for reordered frames.
        self._has_exact_timestamps = not (
            self._format == "mpeg" or (self._format == "avi" and codec.has_b_frames)
        )
        self._origin: tuple[Any, int, float] | None = None  # The first frame's pts, index, seconds.
        self._size: tuple[int, int] | None = None
        self._flip_code: int | None = None
        self._truncated_index: int | None = None
        self._is_transposed, self._is_corrupt, self._warning = False, False, ""
        self._gaps: dict[int, range] = {}

    def read_frames(self, start: int) -> Generator[TimedFrame]:
        reformat = av.video.reformatter.VideoReformatter().reformat
        first_time = None
        for frame, index, seconds in self._seek_frames(start):
            width, height = self._size or self._set_geometry(frame)
            if self.is_live:
                first_time = first_time or time.monotonic()
                seconds = self._pace_frame(seconds, time.monotonic() - first_time)
            first, *others = frame.format.components
            rgb_format = "rgb48le" if first.bits > (10 if others else 8) else "rgb24"
            rgb = reformat(frame, width, height, rgb_format, interpolation="BICUBIC").to_ndarray()
            pixels = cv2.transpose(rgb) if self._is_transposed else np.ascontiguousarray(rgb)
            if self._flip_code is not None:
                pixels = cv2.flip(pixels, self._flip_code)
            yield pixels, index, seconds

    def read_timestamps(self) -> np.ndarray:
        if self._frame_table:
            _, indices, seconds = self._frame_table
        else:
            indices, seconds = np.array([row[1:] for row in self._number_frames()]).T
        timestamps = np.full(int(indices[-1]) + 1, np.nan)
        timestamps[indices.astype(int)] = seconds
        return timestamps

    def warn_of_damage(self) -> None:
        gaps = [gap for _, gap in sorted(self._gaps.items())]
        spans = [f"{gap[0]} to {gap[-1]}" if gap[1:] else str(gap[0]) for gap in gaps[:5]]
        listed = ", ".join(spans + ["..."] * (len(gaps) > 5))
        problems = {
            "contains corrupt data": self._is_corrupt,
            f"is missing {sum(map(len, gaps))} frames ({listed})": gaps,
            f"ended early, after frame {self._truncated_index}": self._truncated_index is not None,
        }
        previous, self._warning = self._warning, " and ".join(filter(problems.get, problems))
        if self._warning != previous:
            warnings.warn(f"{self.name} {self._warning}.", DamagedVideoWarning, stacklevel=1)

    def _pace_frame(self, seconds: float, elapsed: float) -> float:
        """Delays a live frame that arrived `elapsed` seconds after the first; returns its time."""
        if self._format == "mpjpeg":  # It has no timestamps.
            return elapsed if seconds else 0.0
        # Opening buffers frames. Dropping them at once would move a target away from its first box.
        wait = min(seconds / _CATCH_UP_SPEED - elapsed, 1 / (_CATCH_UP_SPEED * self.fps))
        if self._is_paced:
            wait = max(wait, self._open_time + seconds - time.monotonic())
        time.sleep(max(0, wait))
        return seconds

    def _set_geometry(self, frame: av.VideoFrame) -> tuple[int, int]:
        """Fixes every frame's size, which it returns, and orientation, so that boxes stay valid."""
        # The matrix displays the point (x, y) at (a x + c y, b x + d y).
        self._size, matrix = (frame.width, frame.height), frame.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d, *_ = memoryview(matrix).cast("i") if matrix else (1, 0, 0, 0, 1)
        if abs(b) > abs(a):
            a, d, self.pixel_aspect, self._is_transposed = c, b, 1 / self.pixel_aspect, True
        if a < 0 or d < 0:
            self._flip_code = 1 if d > 0 else 0 if a > 0 else -1
        return self._size

    def _seek_frames(self, start: int) -> Iterator[_NumberedFrame]:
        """Yields the frames from `start`, decoding from a key frame before it where possible."""
        key_rows = []
        if start and self._frame_table:
            packets, indices, _ = self._frame_table
            # Decoding may resume only some frames after a key frame, as with intra refresh.
            key_rows = np.flatnonzero(packets["is_key"] & (indices <= start))[:-3:-1].tolist()
        for key_row in [*key_rows, None]:
            with contextlib.closing(self._number_frames(key_row)) as frames:
                first = next(frames, None)
                if first and (key_row is None or first[1] <= start):
                    if first[1] >= start:
                        yield first
                    yield from (row for row in frames if row[1] >= start)
                    return

    def _number_frames(self, key_row: int | None = None) -> Generator[_NumberedFrame]:
        """Yields the frames from the start, or from a key frame's row of `_frame_table`."""
        period, index, elapsed, previous = self._period, -1, -self._period, None
        table = self._frame_table if key_row is not None else None
        with self._unread.pop() if self._unread else self._open_demuxer() as demuxer:
            gap_end = None
            for frame, pts, is_corrupt in self._decode_packets(
                demuxer, table and table[0][key_row]
            ):
                if index < 0 and table:
                    row = table[0]["pts"].searchsorted(pts or 0)
                    if not (key_row or 0) <= row < len(table[0]) or table[0]["pts"][row] != pts:
                        continue  # It precedes the key frame, so it lacks a reference frame.
                    index, elapsed = (
                        int(table[1][row]) - 1,
                        table[2][row] / self._time_base - period,
                    )
                # A broadcast recording normally starts with undecodable frames; other files do not.
                elif index < 0 and is_corrupt and self._format not in ("mpeg", "mpegts", "rtsp"):
                    previous = (demuxer.stream.start_time or 0) - period
                if pts is None and previous is not None:
                    pts, later = previous + period, self._timestamps[self._timestamps > previous]
                    if later.size and later[0] > pts + _MIN_GAP * period:
                        continue  # The frame lies inside a gap, so its index is unknown.
                elif previous is not None and 0 <= previous - pts < _MAX_REORDER * period:
                    if gap_end is not None and index < gap_end + _MAX_REORDER:
                        continue  # A stale frame that the decoder buffered before the gap.
                    pts = previous + period  # MPEG-PS timestamps are interpolated, and may lag.
                interval = pts - previous if previous is not None and pts > previous else period
                step = 1
                if interval > _MIN_GAP * period and self._is_steady:
                    step = round(interval / period)
                elif is_corrupt and previous is not None and self._counts_packets:
                    low, high = self._timestamps.searchsorted([previous, pts], "right").tolist()
                    step = max(1, high - low)
                if step > 1:
                    gap_end = index + step
                    self._gaps[gap_end] = range(index + 1, gap_end)
                index, elapsed, previous = index + step, elapsed + interval, pts
                seconds = float(elapsed * self._time_base)
                self._origin = self._origin or (pts, index, seconds)
                self._is_corrupt |= frame.is_corrupt
                yield frame, index, seconds
        if demuxer.failure:
            raise type(demuxer.failure)(f"{demuxer.failure}, after {index + 1} frames")
        if self._origin is None:
            raise demuxer.make_format_error()
        if demuxer.is_truncated and index >= 0:
            self._truncated_index = index

    def _decode_packets(
        self, demuxer: Demuxer, key_packet: Any
    ) -> Iterator[tuple[av.VideoFrame, Any, bool]]:
        """Yields each frame, its timestamp, and whether any data so far was corrupt."""
        # Frame threads would delay a live stream by a frame each.
        demuxer.stream.codec_context.thread_type = "SLICE" if self.is_live else "AUTO"
        is_corrupt, pending = False, list[int]()  # An AVI frame takes the lowest pending number.
        for packet in itertools.chain(demuxer.read_packets(key_packet), [None]):  # None flushes.
            if self._format == "avi" and packet is not None:
                heapq.heappush(pending, packet.pts)
            try:
                frames = demuxer.stream.decode(packet)
            except av.FFmpegError:
                frames, is_corrupt = [], True
                # After seeking or joining a stream, intact frames may lack their reference frames.
                is_joining = self.is_live and self._origin is None
                self._is_corrupt |= key_packet is None and not is_joining
            for frame in frames:
                is_corrupt |= frame.is_corrupt
                while frame.key_frame and pending and pending[0] < (frame.pts or 0):
                    heapq.heappop(pending)  # That chunk was undecodable.
                yield frame, heapq.heappop(pending) if pending else frame.pts, is_corrupt

    @functools.cached_property
    def _scan(self) -> tuple[Any, bool]:
        """`Demuxer.scan_packets`, a second pass that only seeking and irregular files need."""
        if not self.is_seekable:
            return {"pts": np.zeros(0)}, False
        with self._open_demuxer() as demuxer:
            return demuxer.scan_packets()

    @functools.cached_property
    def _timestamps(self) -> np.ndarray:
        return np.ascontiguousarray(self._scan[0]["pts"])

    @functools.cached_property
    def _is_steady(self) -> bool:
        if self._format not in _STEADY_FRACTIONS or len(self._timestamps) < 2:
            return False
        periods = np.diff(self._timestamps)[:, None] / self._period  # A field lasts 0.5.
        is_regular = (abs(periods - [0.5, 1]) < 0.15).any(axis=1)
        return bool(is_regular.mean() >= _STEADY_FRACTIONS[self._format])

    @functools.cached_property
    def _counts_packets(self) -> bool:
        """Whether each packet is one frame, so that frames can be numbered without decoding."""
        if not (self._has_exact_timestamps and self._scan[1]):
            return False
        has_short_interval = (np.diff(self._timestamps) < 0.75 * self._period).any()
        return not (self._has_partial_frames and has_short_interval)

    @functools.cached_property
    def _frame_table(self) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """Each frame's packet, index and seconds as `_number_frames` gives them, if predictable."""
        if not (self._origin and self._counts_packets and self._origin[0] in self._timestamps):
            return None
        first_pts, first_index, first_seconds = self._origin
        packets = self._scan[0][self._timestamps >= first_pts]
        periods = np.diff(packets["pts"]) / self._period
        steps = np.where((periods > _MIN_GAP) & self._is_steady, periods.round(), 1).astype(int)
        seconds = first_seconds + (packets["pts"] - first_pts) * self._time_base
        return packets, np.cumsum([first_index, *steps]), seconds
