"""A tracker with the interface of OpenCV's `cv2.Tracker`."""

import functools
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from siamjax.errors import InputError
from siamjax.geometry.boxes import xywh_to_xyxy
from siamjax.tracking import Stream, Tracker
from siamjax.weights.loading import load
from siamjax.weights.manifest import DEFAULT_MODEL, list_model_names

__all__ = ["OpenCVTracker", "create_tracker"]

# Programs create a tracker per target. Sharing the model loads and compiles it once.
_load_shipped_model = functools.cache(load)


class OpenCVTracker:
    """Tracks one target through BGR, BGRA or grayscale frames. The names are OpenCV's."""

    def __init__(self, tracker: Tracker):
        self._tracker, self._score = tracker, -1.0
        self._stream: Stream | None = None

    def init(self, image: Any, boundingBox: Any) -> None:
        """Starts at the box `x, y, w, h`. Calling it again replaces the target."""
        stream = self._tracker.stream()
        stream.add(_convert_bgr_to_rgb(image), np.ravel(boundingBox))
        self._stream, self._score = stream, 1.0

    def update(self, image: Any) -> tuple[bool, tuple[int, int, int, int]]:
        """Returns `True` and the box as integers, or `False` and zeros while the target is lost."""
        if self._stream is None:
            raise InputError("update was called first; expected init(image, boundingBox).")
        result = self._stream.update(_convert_bgr_to_rgb(image))
        self._score = float(result.scores[0])
        if not result.visible[0]:
            return False, (0, 0, 0, 0)
        left, top, right, bottom = map(round, xywh_to_xyxy(result.boxes[0]).tolist())
        return True, (left, top, max(right - left, 1), max(bottom - top, 1))

    def getTrackingScore(self) -> float:
        """Returns the latest confidence, from 0 to 1, or -1 before `init`."""
        return self._score


def create_tracker(model: str | Path | Tracker = DEFAULT_MODEL) -> OpenCVTracker:
    """Replaces `cv2.TrackerCSRT.create()`. `model` is a name, a directory or a loaded tracker."""
    if not isinstance(model, Tracker):
        # A directory is read each time, because training may have changed it.
        model = _load_shipped_model(model) if model in list_model_names() else load(model)
    return OpenCVTracker(model)


def _convert_bgr_to_rgb(image: Any) -> np.ndarray:
    if image is None:  # As `VideoCapture.read` returns after the last frame.
        raise InputError("image=None; expected a BGR frame.")
    frame = np.asarray(image.get() if isinstance(image, cv2.UMat) else image)
    is_color = frame.shape[2:] in ((3,), (4,)) and frame.dtype in (np.uint8, np.uint16)
    # The stream accepts grayscale, and rejects anything else with its own message.
    return cv2.cvtColor(frame, cv2.COLOR_BGR2RGB) if is_color and frame.size else frame
