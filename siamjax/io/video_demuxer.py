"""Opens a video file, a URL or standard input with PyAV, and reads its packets."""

import atexit
import contextlib
import errno
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import av
import numpy as np

from siamjax.errors import InputError
from siamjax.io.urls import get_url_scheme, redact_url

TIMEOUT_SECONDS = 10.0  # For connecting to a URL, and for each packet from it.

_TEXT_CODECS = {"ansi", "bintext", "idf", "xbin"}  # FFmpeg renders text files as video.
_EXACT_DURATION_FORMATS = {"avi", "matroska", "flv"}  # Their headers declare it.
# RTP over UDP loses packets whenever the CPU is busy. By default, FFmpeg delays the first frame by
# up to 40 frames to estimate the rate.
_RTSP_OPTIONS = {"rtsp_flags": "prefer_tcp", "fpsprobesize": "3"}
_NO_TIMESTAMP = np.iinfo(np.int64).min
_PACKET_DTYPE = np.dtype([("pts", "i8"), ("dts", "i8"), ("is_key", "?")])


class Demuxer:
    """A single pass over the packets of a source's main video stream.

    PyAV's exceptions contain the URL and its password, so none is raised or chained from here.

    Attributes:
        name: the source for messages, quoted and without credentials.
        local_copy: the download of a URL that needs one, for further passes; deleted at exit.
        is_truncated: the source ended before its declared duration; set by `read_packets`.
        failure: why a URL stopped delivering packets, or None; set by `read_packets`.
    """

    def __init__(self, source: Path | str, local_copy: Path | None = None) -> None:
        """`source` is a file, a URL, or "-" for standard input."""
        self.scheme = None if isinstance(source, Path) else get_url_scheme(source)
        self.name = repr(redact_url(str(source)) if self.scheme else str(source))
        self.is_truncated = False
        self.failure: OSError | None = None
        self.local_copy = local_copy
        self.container = self._open_container(local_copy or source)
        if self.scheme and not local_copy and self.container.format.name.startswith("mov"):
            # If an MP4's index follows its packets and the server ignores range requests, the
            # packets are unreachable without a download.
            is_readable = (self.container.size or 0) <= 0  # A stream has its index first.
            with self.container, contextlib.suppress(av.FFmpegError):
                is_readable = is_readable or bool(next(self.container.demux()).size)
            self.local_copy = None if is_readable else self._download_file(source)
            self.container = self._open_container(self.local_copy or source)
        self.stream: Any = self.container.streams.best("video")
        codec = self.stream and self.stream.codec_context
        if not codec or codec.name in _TEXT_CODECS:
            self.container.close()
            raise self.make_format_error()
        self.format: str = self.container.format.name.split(",")[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.container.close()

    def make_format_error(self) -> InputError:
        """Returns the error for a source without a decodable frame."""
        expected = "a file such as an MP4"
        if self.name == "'-'":
            expected = "a format that needs no seeking, such as MPEG-TS or Matroska"
        return InputError(f"{self.name} is damaged or is not a video; expected {expected}.")

    def read_packets(self, key_packet: np.void | None = None) -> Iterator[Any]:
        """Yields the packets in decoding order, from a row of `scan_packets` if one is given."""
        # AVI has no timestamps: its index numbers the chunks in decoding order.
        entries = self.stream.index_entries if self.format == "avi" else ()
        numbers = {entry.pos + 8: entry.timestamp for entry in entries}
        if key_packet is not None:
            timestamp = key_packet["pts" if key_packet["dts"] == _NO_TIMESTAMP else "dts"]
            with contextlib.suppress(av.FFmpegError):  # The packets before it are skipped anyway.
                self.container.seek(int(timestamp), stream=self.stream)
        end, request_time, reason = 0.0, time.monotonic(), None
        stream_index, needs_end = self.stream.index, self.format in _EXACT_DURATION_FORMATS
        try:
            for packet in self.container.demux():  # Audio may determine the file's duration.
                is_video = packet.size and packet.stream_index == stream_index
                if is_video and self.format == "avi":
                    packet.pts = packet.dts = numbers.get(packet.pos, packet.dts)
                if needs_end and packet.pts is not None:
                    end = max(end, (packet.pts + (packet.duration or 0)) * float(packet.time_base))
                if is_video:
                    # A timeout first flushes the parser's last frame, and would then be repeated.
                    if self.scheme and time.monotonic() - request_time >= TIMEOUT_SECONDS:
                        reason = "timeout"
                        break
                    if key_packet is None or packet.pts == key_packet["pts"]:
                        key_packet = None
                        yield packet
                    request_time = time.monotonic()
        except av.FFmpegError as error:
            reason = error.strerror
        self.is_truncated = self._detect_truncation(end)
        # RTSP reports a closed connection, and some timeouts, as the end of the file.
        is_endless = self.format == "rtsp" and not self.container.duration
        if self.scheme and (reason or is_endless):
            if time.monotonic() - request_time >= TIMEOUT_SECONDS:
                self.failure = TimeoutError(f"{self.name} sent no video for {TIMEOUT_SECONDS:g} s")
            else:
                detail = f" ({reason})" if reason else ""
                self.failure = ConnectionError(f"{self.name} closed the connection{detail}")

    def scan_packets(self) -> tuple[np.ndarray, bool]:
        """Returns each displayed packet's `pts`, `dts` and `is_key`, sorted by `pts`.

        The flag tells whether every packet has a unique timestamp, without a discontinuity.
        """
        rows = (
            (
                _NO_TIMESTAMP if packet.pts is None else packet.pts,
                _NO_TIMESTAMP if packet.dts is None else packet.dts,
                packet.is_keyframe,
            )
            for packet in self.read_packets()
            if not packet.is_discard  # An edit list hides it.
        )
        packets = np.fromiter(rows, _PACKET_DTYPE)
        if self.failure:
            raise self.failure
        timed = packets[packets["pts"] != _NO_TIMESTAMP]
        unique = timed[np.unique(timed["pts"], return_index=True)[1]]
        is_monotonic = (np.diff(packets["dts"][packets["dts"] != _NO_TIMESTAMP]) >= 0).all()
        return unique, bool(is_monotonic) and len(unique) == len(packets)

    def _open_container(self, source: Path | str, format_name: str | None = None) -> Any:
        try:
            if isinstance(source, Path):  # Absolute: FFmpeg parses `take:2.mp4` as a protocol.
                return av.open(str(source.absolute()))
            if not self.scheme:
                return av.open("fd:")  # Unlike `pipe:`, it can seek in a redirected file.
            url = self.scheme + source[len(self.scheme) :]
            options = {"tls_verify": "1"} | (_RTSP_OPTIONS if "rtsp" in self.scheme else {})
            return av.open(url, format=format_name, options=options, timeout=TIMEOUT_SECONDS)
        except av.FFmpegError as error:
            if isinstance(error, PermissionError) and not self.scheme:
                raise
            is_format_error, reason = isinstance(error, av.InvalidDataError), error.strerror
            if isinstance(error, av.ExitError) or error.errno == errno.ETIMEDOUT:
                reason = f"no response in {TIMEOUT_SECONDS:g} s"
        if is_format_error or not self.scheme:
            raise self.make_format_error()
        raise InputError(f"Cannot open {self.name}: {reason}.")

    def _download_file(self, url: Path | str) -> Path:
        with (
            self._open_container(url, "data") as container,  # Its packets are the raw bytes.
            tempfile.NamedTemporaryFile(prefix="siamjax-", delete=False) as file,
        ):
            atexit.register(Path(file.name).unlink, missing_ok=True)
            with contextlib.suppress(av.FFmpegError):
                file.writelines(bytes(packet) for packet in container.demux())
                return Path(file.name)
        raise InputError(f"Cannot open {self.name}: the download was interrupted.")

    def _detect_truncation(self, end: float) -> bool:
        stream = self.stream
        if self.format == "mov" and len(entries := stream.index_entries):
            return entries[-1].pos + entries[-1].size > (self.container.size or 0) > 0
        if self.format not in _EXACT_DURATION_FORMATS:
            return False
        seconds = (self.container.duration or 0) / av.time_base
        if self.format == "avi":
            seconds = stream.frames * float(stream.time_base)
        return end + max(0.25, 2 / float(stream.guessed_rate or 8)) < seconds
