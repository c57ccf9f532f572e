"""Interleaved timing of several trackers.

A machine's speed can drift by a third within minutes, so trackers alternate on short blocks of
the same frames. Only ratios within one run are comparable.
"""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from siamjax.data.scene import SHAPE, play_scene

if TYPE_CHECKING:
    from siamjax.tracking import Tracker

# Takes the first frame and its `xywh` boxes [N, 4], and returns the per-frame update function.
Starter = Callable[[np.ndarray, np.ndarray], Callable[[np.ndarray], object]]

_BLOCK_FRAME_COUNT = 20  # Consecutive frames per tracker.
_PAUSE_SECONDS = 0.02  # Between blocks, until the previous library's threads stop spin-waiting.


class Clip(NamedTuple):
    """Decoded RGB `frames`, and the `boxes` [N, 4] of the targets on the first."""

    frames: Sequence[np.ndarray]
    boxes: np.ndarray


def generate_clip(length: int, size: tuple[int, int], targets: int) -> Clip:
    """Renders the demo scene at `size` (width, height). Targets repeat beyond three."""
    frames, boxes = zip(*((cv2.resize(f, size), b) for f, b in play_scene(length)), strict=True)
    scale = np.tile(np.divide(size, SHAPE[1::-1]), 2)
    return Clip(frames, np.resize(boxes[0], (targets, 4)) * scale)


def make_stream_starter(tracker: "Tracker") -> Starter:
    """Returns a `Starter` that runs `tracker` through its stream."""

    def start(frame: np.ndarray, boxes: np.ndarray) -> Callable[[np.ndarray], object]:
        stream = tracker.stream(len(boxes))
        for box in boxes:
            stream.add(frame, box)
        return stream.update

    return start


def measure_frame_seconds(
    starters: Mapping[str, Starter], clips: Iterable[Clip], limits: Mapping[str, int] | None = None
) -> dict[str, float]:
    """Returns each tracker's mean seconds per frame, excluding initialization and the first update.

    Args:
        limits: the maximum number of timed frames per clip, by tracker name. Use it for slow
            trackers whose cost per frame is constant.
    """
    total_seconds, counts = dict.fromkeys(starters, 0.0), dict.fromkeys(starters, 0)
    for frames, boxes in clips:
        updates = {name: start(frames[0], boxes) for name, start in starters.items()}
        for update in updates.values():
            update(frames[1])
        for first in range(0, len(frames) - 2, _BLOCK_FRAME_COUNT):
            for name, update in updates.items():
                last = min(first + _BLOCK_FRAME_COUNT, (limits or {}).get(name, len(frames)))
                if len(block := frames[2 + first : 2 + last]):
                    time.sleep(_PAUSE_SECONDS)
                    start_time = time.perf_counter()
                    for frame in block:
                        update(frame)
                    total_seconds[name] += time.perf_counter() - start_time
                    counts[name] += len(block)
    return {name: total / counts[name] for name, total in total_seconds.items()}
