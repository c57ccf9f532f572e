"""Windows that show frames. They use Tk because headless OpenCV has no GUI."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np

from siamjax.errors import InputError

_SCREEN_FRACTIONS = 0.85, 0.75  # Of its width and height. The rest is for controls and a dock.
_MAX_ZOOM = 2.0
_POLL_SECONDS = 0.05


@contextlib.contextmanager
def open_window(flag: str, title: str) -> Iterator[Any]:
    """Yields a Tk root window, or raises an InputError that names `flag`."""
    try:
        import tkinter
    except ImportError:
        raise InputError(f"{flag} needs Python's tkinter (python3-tk on Debian).") from None
    try:
        root = tkinter.Tk(className="siamjax")
    except tkinter.TclError:
        raise InputError(f"{flag} cannot open a display; expected a desktop.") from None
    try:
        root.title(f"siamjax: {title}")
        yield root
    finally:
        root.destroy()


class FrameView:
    """A canvas for frames of `shape` [H, W, ...], scaled to fit the screen.

    Attributes:
        size: the canvas's width and height, in screen pixels.
    """

    def __init__(self, root: Any, shape: tuple[int, ...]) -> None:
        import tkinter

        frame_size = np.array(shape[1::-1])
        screen = np.array([root.winfo_screenwidth(), root.winfo_screenheight()])
        scale = min(_MAX_ZOOM, *(screen * _SCREEN_FRACTIONS / frame_size))
        self.size = width, height = tuple(max(1, round(side * scale)) for side in frame_size)
        self._photo = tkinter.PhotoImage(master=root)
        self.canvas = tkinter.Canvas(root, width=width, height=height, highlightthickness=0)
        self.canvas.create_image(0, 0, image=self._photo, anchor="nw")
        self.canvas.pack(anchor="nw")

    def show_frame(self, frame: np.ndarray) -> None:
        """Shows a uint8 RGB frame [H, W, 3]."""
        is_larger = frame.shape[1] > self.size[0]
        interpolation = cv2.INTER_AREA if is_larger else cv2.INTER_LINEAR
        resized = cv2.resize(frame, self.size, interpolation=interpolation)
        header = "P6 {} {} 255 ".format(*self.size).encode()
        self._photo.configure(data=header + resized.tobytes(), format="PPM")


class Player:
    """The window of `--show`. Esc, Q or closing it sets `is_closed`."""

    def __init__(self, root: Any, shape: tuple[int, ...]) -> None:
        self._root, self._view, self.is_closed = root, FrameView(root, shape), False
        self._start_time = -np.inf  # The clock's value at the video's time 0.
        for key in ("<Escape>", "q"):
            root.bind(key, self._close_window)
        root.protocol("WM_DELETE_WINDOW", self._close_window)

    def play_frame(self, frame: np.ndarray, seconds: float | None) -> None:
        """Shows `frame`, no sooner after the previous one than their times in `seconds` differ."""
        if seconds is not None:
            self._start_time = max(self._start_time, time.monotonic() - seconds)
            while (
                not self.is_closed and (wait := self._start_time + seconds - time.monotonic()) > 0
            ):
                time.sleep(min(wait, _POLL_SECONDS))
                self._root.update()
        self._view.show_frame(frame)
        self._root.update()

    def _close_window(self, *_: Any) -> None:
        self.is_closed = True
