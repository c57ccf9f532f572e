"""Draws tracked boxes, their labels and their trails on frames."""

import collections
import dataclasses
import itertools
from collections.abc import Iterable, Mapping, Sequence

import cv2
import numpy as np

from siamjax.geometry.boxes import xywh_to_xyxy

# RGB, all light enough for black label text.
_COLORS = (
    (255, 214, 10),
    (64, 216, 255),
    (255, 120, 200),
    (120, 240, 100),
    (255, 150, 60),
    (190, 160, 255),
    (255, 255, 255),
    (255, 110, 110),
)
_BLACK = (0, 0, 0)
_FONT = cv2.FONT_HERSHEY_SIMPLEX


@dataclasses.dataclass(frozen=True)
class TrackRow:
    """One target on one frame: its `xywh` box in pixels, score in 0..1 and optional mask [H, W]."""

    frame_index: int
    target_index: int
    box: tuple[float, ...]
    score: float
    visible: bool
    mask: np.ndarray | None = None


def get_target_color(target_index: int) -> tuple[int, int, int]:
    """Returns the RGB color of a target's box and label."""
    return _COLORS[target_index % len(_COLORS)]


class TrackPainter:
    """Draws consecutive frames' rows, with a trail of each target's last `trail_length` centers."""

    def __init__(self, names: Mapping[int, str], trail_length: int) -> None:
        self._names, self._trail_length = names, trail_length
        self._trails: dict[int, collections.deque[tuple[float, float] | None]] = {}

    def draw_frame(self, frame: np.ndarray, rows: Sequence[TrackRow]) -> np.ndarray:
        """Returns `draw_rows` with the trails, which have gaps where a target was not visible."""
        canvas, previous, self._trails = frame.copy(), self._trails, {}
        for row in rows:
            trail = previous.get(row.target_index) or collections.deque(maxlen=self._trail_length)
            x, y, width, height = row.box
            trail.append((x + width / 2, y + height / 2) if row.visible else None)
            self._trails[row.target_index] = trail
            runs = (list(run) for is_visible, run in itertools.groupby(trail, bool) if is_visible)
            lines = [np.floor(np.array(run)).astype(np.int32) for run in runs]
            color, thickness = get_target_color(row.target_index), round(2 * _get_scale(frame))
            cv2.polylines(canvas, lines, False, color, thickness, cv2.LINE_AA)
        for row in rows:  # A trail must not cover a small target.
            left, top, right, bottom = (max(0, value) for value in _get_corners(row))
            canvas[top:bottom, left:right] = frame[top:bottom, left:right]
        return draw_rows(canvas, rows, self._names)


def draw_rows(
    frame: np.ndarray, rows: Iterable[TrackRow], names: Mapping[int, str] | None = None
) -> np.ndarray:
    """Returns a copy of a uint8 RGB frame [H, W, 3] with each row's box, name or index, and score.

    A target that is not visible has a thin box and the label "lost".
    """
    canvas, scale = frame.copy(), _get_scale(frame)
    for row in rows:
        left, top, right, bottom = _get_corners(row)
        color = get_target_color(row.target_index)
        # The outline extends outward, so that it does not cover a small target.
        thickness = round(2 * scale if row.visible else scale)
        for offset in range(thickness):
            top_left = left - 1 - offset, top - 1 - offset
            cv2.rectangle(canvas, top_left, (right + offset, bottom + offset), color)
        label = (names or {}).get(row.target_index) or row.target_index
        text = f"{label}: " + (f"{row.score:.2f}" if row.visible else "lost")
        _draw_label(canvas, text, left - thickness, top - thickness, color, scale)
    return canvas


def _get_scale(frame: np.ndarray) -> float:
    return max(1.0, max(frame.shape[:2]) / 800)  # Keeps labels legible at high resolutions.


def _get_corners(row: TrackRow) -> list[int]:
    return [round(value) for value in xywh_to_xyxy(np.array(row.box)).tolist()]


def _draw_label(
    canvas: np.ndarray, text: str, left: int, bottom: int, color: tuple[int, ...], scale: float
) -> None:
    """Draws `text` with its bottom-left corner at (`left`, `bottom`), clamped to the canvas."""
    font_scale, weight, padding = 0.45 * scale, round(scale), round(3 * scale)
    size, _ = cv2.getTextSize(text, _FONT, font_scale, weight)
    width, height = size[0] + 2 * padding, size[1] + 2 * padding
    left = max(0, min(left, canvas.shape[1] - width))
    bottom = max(height, min(bottom, canvas.shape[0]))
    canvas[bottom - height : bottom, left : left + width] = color
    origin = left + padding, bottom - padding
    cv2.putText(canvas, text, origin, _FONT, font_scale, _BLACK, weight, cv2.LINE_AA)
