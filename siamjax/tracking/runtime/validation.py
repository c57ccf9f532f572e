"""Validation of user-supplied frames and boxes. It runs on the host, outside `jit`."""

from typing import Any, Literal

import cv2
import numpy as np

from siamjax.errors import InputError
from siamjax.geometry.boxes import xyxy_to_xywh
from siamjax.io.contrast import ContrastMapper

type BoxFormat = Literal["xywh", "xyxy"]

MAX_FRAME_SIDE = 32_000  # OpenCV's warps address 32,767 pixels.
MAX_BOX_SIDE_IN_FRAMES = 10


def convert_to_rgb(frame: Any, contrast_mapper: ContrastMapper | None = None) -> np.ndarray:
    """Returns [H, W, 3] uint8 from a grayscale, RGB or RGBA image of 8 or 16 bits.

    `contrast_mapper` is that of the frame's video. Without it, a uint8 frame keeps its values and
    a uint16 frame is mapped on its own.
    """
    frame = np.asarray(frame)
    channels = 1 if frame.ndim == 2 else frame.shape[-1] if frame.ndim == 3 else 0
    if channels not in (1, 3, 4) or not 0 < min(frame.shape) <= max(frame.shape) <= MAX_FRAME_SIDE:
        raise InputError(
            f"The frame has shape {frame.shape}; expected [height, width] or "
            f"[height, width, 1, 3 or 4], with sides from 1 to {MAX_FRAME_SIDE}."
        )
    if frame.dtype not in (np.uint8, np.uint16):
        raise InputError(f"The frame has dtype {frame.dtype}; expected uint8 or uint16.")
    if channels == 4:
        frame = cv2.cvtColor(frame, cv2.COLOR_RGBA2RGB)
    elif channels == 1:
        frame = frame.reshape(frame.shape[:2])
    if contrast_mapper or frame.dtype == np.uint16:
        frame = (contrast_mapper or ContrastMapper()).map_frame(frame)
    return cv2.cvtColor(frame, cv2.COLOR_GRAY2RGB) if channels == 1 else frame


def check_box(box: Any, frame_shape: tuple[int, ...], box_format: BoxFormat = "xywh") -> np.ndarray:
    """`box` as float32 `x, y, w, h`, if it can start a target on a frame of shape [H, W, ...]."""
    names = "x1, y1, x2, y2" if box_format == "xyxy" else "x, y, w, h"
    try:
        values = np.asarray(box, np.float64).reshape(4)
    except (TypeError, ValueError):
        text = " ".join(repr(box).split())[:80]
        raise InputError(f"The box is {text}; expected four numbers: {names}.") from None
    height, width = frame_shape[:2]
    subject = "The box " + ",".join(f"{value:g}" for value in values)
    if not np.isfinite(values).all():
        raise InputError(f"{subject} is not finite; expected {names} in pixels.")
    x, y, w, h = values = xyxy_to_xywh(values) if box_format == "xyxy" else values
    if min(w, h) < 1:
        raise InputError(f"{subject} is empty; expected a width and a height of at least 1 pixel.")
    if x >= width or y >= height or x + w <= 0 or y + h <= 0:
        raise InputError(
            f"{subject} is outside the {width}x{height} frame; expected it to overlap."
        )
    if max(w, h) > MAX_BOX_SIDE_IN_FRAMES * max(width, height):
        raise InputError(
            f"{subject} is far larger than the {width}x{height} frame; "
            f"expected at most {MAX_BOX_SIDE_IN_FRAMES} times its size."
        )
    return values.astype(np.float32)
