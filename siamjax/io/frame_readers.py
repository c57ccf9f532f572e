"""The interface between `Video` and its source, and the readers of images and cameras."""

import itertools
import time
from collections.abc import Callable, Generator, Sequence
from pathlib import Path

import cv2
import numpy as np

from siamjax.errors import InputError

DEFAULT_FPS = 30.0  # For sources that declare no frame rate.
type TimedFrame = tuple[np.ndarray, int, float]  # RGB [H, W, 3] of any depth, index, seconds.


class FrameReader:
    """A source of frames. The attributes are those of `Video`."""

    name: str
    fps, pixel_aspect = DEFAULT_FPS, 1.0
    length: int | None = None
    files: tuple[Path, ...] = ()
    is_live, is_seekable = False, True

    def read_frames(self, start: int) -> Generator[TimedFrame]:
        """Yields the frames from index `start`. Unless `is_seekable`, it is called once, with 0."""
        raise NotImplementedError

    def read_timestamps(self) -> np.ndarray:
        """Returns `Video.timestamps`."""
        return np.arange(self.length or 0) / self.fps

    def warn_of_damage(self) -> None:
        """Warns of the problems found since the last call."""


class ImageReader(FrameReader):
    """Reads `length` frames through `read_image(index)`."""

    def __init__(
        self, name: str, read_image: Callable[[int], np.ndarray], length: int, files: Sequence[Path]
    ) -> None:
        self.name, self._read_image, self.length, self.files = name, read_image, length, (*files,)

    def read_frames(self, start: int) -> Generator[TimedFrame]:
        for index in range(start, self.length or 0):
            yield self._read_image(index), index, index / self.fps


class CameraReader(FrameReader):
    """Reads a local camera through OpenCV. A frame's time is that of its arrival."""

    is_live, is_seekable = True, False

    def __init__(self, camera_index: int) -> None:
        if not 0 <= camera_index < 100:  # OpenCV interprets the hundreds as a driver id.
            raise InputError(f"There is no camera {camera_index}; expected an index from 0 to 99.")
        level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        self.name, self._capture = f"Camera {camera_index}", cv2.VideoCapture(camera_index)
        cv2.utils.logging.setLogLevel(level)
        self.fps = max(0, self._capture.get(cv2.CAP_PROP_FPS)) or DEFAULT_FPS

    def read_frames(self, start: int) -> Generator[TimedFrame]:
        start_time, indices = 0.0, itertools.count()
        try:
            while (frame := self._capture.read()[1]) is not None:
                now = time.monotonic()
                start_time = start_time or now
                yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB), next(indices), now - start_time
        finally:
            self._capture.release()
        if not start_time:
            raise InputError(f"{self.name} has no frames; expected a connected, idle one.")
