"""Reads frames from a video file, images, a camera, a URL or standard input."""

import contextlib
import functools
import os
import sys
from collections.abc import Generator, Iterator
from pathlib import Path

import numpy as np

from siamjax.errors import InputError
from siamjax.io.contrast import ContrastMapper
from siamjax.io.frame_readers import CameraReader, FrameReader, ImageReader, TimedFrame
from siamjax.io.images import count_tiff_pages, decode_image, list_images, read_image
from siamjax.io.positions import Position, format_position, parse_position
from siamjax.io.prefetch import prefetch, read_in_background
from siamjax.io.urls import URL_SCHEMES, get_url_scheme, redact_url

VIDEO_SUFFIXES = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".webm", ".wmv"}
MAX_BACKWARD_BYTES = 256 * 2**20  # Of the decoded frames that `Video.read_backward` holds.

_PREFETCH_DEPTH = 4  # Frames; enough to hide a slow key frame.
_MAX_SKIP_COUNT = 16  # Frames. Reading this many costs less than restarting at a key frame.

type Source = str | os.PathLike[str] | int


class Video(Iterator[np.ndarray], contextlib.AbstractContextManager["Video"]):
    """An iterator over a source's frames, uint8 RGB [H, W, 3], decoded ahead in a thread.

    Attributes:
        first: the first frame since opening or seeking, which iteration also yields.
        index, seconds: the latest frame's number and time. Missing frames' numbers are skipped.
        fps, length: the frame rate, and the estimated frame count or None.
        files: the files that are read; none for a camera, a URL or standard input.
        name: the source for messages, without credentials.
        pixel_aspect: a pixel's displayed width divided by its height.
        is_live: iteration yields the newest frame, and drops those that it was too slow for.
        is_seekable: the source can be read again, so `seek` may go back.
    """

    def __init__(self, reader: FrameReader) -> None:
        self._reader, self._mapper = reader, ContrastMapper()
        self.fps, self.length, self.files = reader.fps, reader.length, reader.files
        self.name, self.is_live, self.is_seekable = reader.name, reader.is_live, reader.is_seekable
        self._frames = self._start_pass(0)
        self._frame, self.index, self.seconds = next(self._frames)  # An empty source fails here.
        self.first, self.pixel_aspect = self._frame, reader.pixel_aspect
        self._is_unread, self._is_exhausted = True, False

    def __next__(self) -> np.ndarray:
        if not (self._is_unread or self._read_next()):
            self._reader.warn_of_damage()
            raise StopIteration
        self._is_unread = False
        return self._frame

    @functools.cached_property
    def timestamps(self) -> np.ndarray:
        """Every frame's time in seconds, float64 [frame count], with NaN for a missing frame."""
        if not self.is_seekable:
            raise InputError(f"{self.name} can be read only once; expected a file for timestamps.")
        return self._reader.read_timestamps()

    def find_frame(self, position: str | Position) -> int:
        """Returns the index of the frame that is displayed at `position`, such as "2.5s".

        After the last frame, or if the source is not seekable, it is estimated from `fps`.
        """
        if isinstance(position := parse_position(position), int):
            return position
        seconds = position.total_seconds() + self._time_tolerance
        if not self.is_seekable:
            return int(seconds * self.fps)
        indices = np.flatnonzero(~np.isnan(self.timestamps))
        overrun = max(0, seconds - self.timestamps[-1]) * self.fps
        return int(np.interp(seconds, self.timestamps[indices], indices) + overrun)

    def has_reached(self, position: Position) -> bool:
        """Returns whether the latest frame is at or after `position`."""
        if isinstance(position, int) or self.is_seekable:
            return self.index >= self.find_frame(position)
        return self.seconds + 1 / self.fps > position.total_seconds() + self._time_tolerance

    def seek(self, position: str | Position) -> None:
        """Continues from a frame index or a time such as "1:10", with a full pass's numbering.

        A missing frame gives the next one. Unless `is_seekable`, it can only read forward.
        """
        target = position = parse_position(position)
        if self.is_seekable:
            target = self.find_frame(position)
            if self._is_exhausted or not 0 <= target - self.index <= _MAX_SKIP_COUNT:
                self._frames.close()
                self._frames, self.index, self._is_exhausted = self._start_pass(target), -1, False
        elif self.find_frame(position) < self.index:
            raise InputError(f"{self.name} cannot seek back; expected a frame from {self.index}.")
        self._is_unread = False
        while not self.has_reached(target):
            if not self._read_next():
                last_index = len(self.timestamps) - 1 if self.is_seekable else self.index
                raise InputError(
                    f"The position {format_position(position)} is after the last frame of "
                    f"{self.name}; expected a frame from 0 to {last_index}."
                )
        self.first, self._is_unread = self._frame, True

    def read_backward(self, last: int, first: int = 0) -> Iterator[tuple[np.ndarray, int]]:
        """Yields the frames from index `last` down to `first`, with their indices."""
        chunk_size = max(1, MAX_BACKWARD_BYTES // self.first.nbytes)
        for high in range(last, first - 1, -chunk_size):
            self.seek(max(first, high - chunk_size + 1))
            chunk = []
            while self.index <= high:
                chunk.append((self._frame, self.index))
                if self.index == high or not self._read_next():
                    break
            while chunk:
                yield chunk.pop()

    def close(self) -> None:
        """Stops the thread and releases the source, as leaving a `with` block does."""
        self._frames.close()
        self._reader.warn_of_damage()

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def _time_tolerance(self) -> float:
        return min(1e-3, 0.25 / self.fps)  # Containers and users round to milliseconds.

    def _start_pass(self, start: int) -> Generator[TimedFrame]:
        frames = _map_contrast(self._reader.read_frames(start), self._mapper)
        if self.files and self.is_seekable:
            return prefetch(frames, _PREFETCH_DEPTH)
        return read_in_background(frames, drop=self.is_live)

    def _read_next(self) -> bool:
        self._is_exhausted = True  # It remains so if reading raises.
        if item := next(self._frames, None):
            self._frame, self.index, self.seconds = item
            self._is_exhausted = False
        return not self._is_exhausted


def read_video(source: Source, start: str | Position = 0, live: bool | None = None) -> Video:
    """Opens a video file, an image directory, a TIFF, an HTTP or RTSP URL, "-" or a camera index.

    Frames have their display orientation, and low contrast is stretched. Missing or damaged
    frames cause a `DamagedVideoWarning`. An unreadable source or image raises InputError, and a URL
    that stalls or disconnects raises TimeoutError or ConnectionError after its last frame.

    Args:
        start: the first frame's index, or a time such as "2.5s"; see `Video.seek`.
        live: overrides `Video.is_live` for a video file, a URL or standard input.
    """
    position = parse_position(start)
    video = Video(_open_reader(source, live))
    if position:
        with contextlib.ExitStack() as stack:
            stack.callback(video.close)
            video.seek(position)
            stack.pop_all()
    return video


def read_timestamps(source: Source) -> np.ndarray:
    """Returns `Video.timestamps` of `source`. For most formats it decodes only the first frame."""
    with read_video(source) as video:
        return video.timestamps


def _open_reader(source: Source, live: bool | None) -> FrameReader:
    if isinstance(source, int):
        return CameraReader(source)
    path, name = Path(source), os.fspath(source)
    scheme, printable_name = get_url_scheme(name), repr(redact_url(name))
    if scheme and scheme not in URL_SCHEMES:
        raise InputError(f"Cannot open {printable_name}; expected an HTTP or RTSP URL.")
    if source == "-" and sys.stdin.isatty():
        raise InputError("The source '-' is a terminal; expected a video piped to standard input.")
    if not (is_stream := bool(scheme) or source == "-"):
        if not name or not path.exists():
            raise InputError(
                f"{printable_name} does not exist; expected a video or a directory of images."
            )
        if path.is_dir():
            if not (files := list_images(path)):
                raise InputError(
                    f"{name!r} contains no images; expected files such as 1.jpg or 1.png."
                )
            return ImageReader(repr(name), lambda i: read_image(files[i]), len(files), files)
        if length := count_tiff_pages(path):
            return ImageReader(repr(name), lambda i: decode_image(path, name, i), length, [path])
    from siamjax.io.video_decoder import VideoDecoder  # The other sources work without PyAV.

    if not is_stream:
        return VideoDecoder(path, live)
    # FFmpeg ignores signals while it waits, so Ctrl-C works only if another thread does that.
    return next(read_in_background(VideoDecoder(url, live) for url in [name]))


def _map_contrast(frames: Generator[TimedFrame], mapper: ContrastMapper) -> Generator[TimedFrame]:
    with contextlib.closing(frames):
        for pixels, index, seconds in frames:
            yield mapper.map_frame(pixels), index, seconds
