"""Selects frames that illustrate the trackers' worst failures."""

from typing import Any, NamedTuple

import cv2
import numpy as np

from siamjax.data.regions import Code, to_box
from siamjax.data.sequence import Sequence
from siamjax.errors import InputError
from siamjax.evaluation.runs import Results, Size, Trajectory
from siamjax.geometry.boxes import iou

MAX_TRACKER_COUNT = 8  # The number of distinguishable colors in page.css.

_SEQUENCE_COUNT = 4
_LOST_IOU = 0.2
_CONTEXT_FRAME_COUNT = 8  # The offset of the frames shown before and after a failure.
_THUMBNAIL_SIZE = 480


class Thumbnail(NamedTuple):
    """A downscaled JPEG of a frame, with `xywh` boxes in pixels of its original `size`."""

    frame: int
    jpeg: bytes
    size: Size
    ground_truth: np.ndarray
    boxes: dict[str, np.ndarray]


class Failure(NamedTuple):
    """A sequence, its lowest-scoring tracker, and frames around that tracker's first failure."""

    sequence: str
    tracker: str
    thumbnails: list[Thumbnail]


def find_worst_failures(summary: dict[str, Any], results: dict[str, Results]) -> list[Failure]:
    """Returns the sequences on which a top-ranked tracker scores lowest, if they have frames."""
    names, metric = list(summary["trackers"])[:MAX_TRACKER_COUNT], summary["headlines"][0]

    def get_worst_score(sequence: Sequence) -> tuple[float, str]:
        scores = {name: summary["trackers"][name]["sequences"][sequence.name] for name in names}
        # Under the reset protocol, the failure count takes precedence over accuracy.
        return min((-s.get("failures", 0) or s[metric] or 0, name) for name, s in scores.items())

    failures = []
    for sequence in sorted(results[names[0]], key=get_worst_score)[:_SEQUENCE_COUNT]:
        runs = {name: results[name][sequence][0] for name in names}
        _, tracker = get_worst_score(sequence)
        try:
            thumbnails = _make_thumbnails(sequence, _select_frames(sequence, runs[tracker]), runs)
        except InputError:  # Scoring needs no frames, so there may be none.
            continue
        failures.append(Failure(sequence.name, tracker, thumbnails))
    return failures


def _select_frames(sequence: Sequence, run: Trajectory) -> list[int]:
    """Returns the run's first frame, and the frames before, at and after its first failure."""
    boxes = np.array([to_box(region) for region in run.regions])
    overlap = np.nan_to_num(iou(boxes, sequence.boxes[run.frames]))
    is_idle = [region is Code.STARTED or region is Code.SKIPPED for region in run.regions]
    overlap[~sequence.valid[run.frames] | is_idle] = overlap[0] = 1
    lost_position = np.argmax(overlap <= max(_LOST_IOU, overlap.min()))
    positions = np.clip(
        [
            0,
            lost_position - _CONTEXT_FRAME_COUNT,
            lost_position,
            lost_position + _CONTEXT_FRAME_COUNT,
        ],
        0,
        len(overlap) - 1,
    )
    return [run.frames[position] for position in np.unique(positions)]


def _make_thumbnails(
    sequence: Sequence, frames: list[int], runs: dict[str, Trajectory]
) -> list[Thumbnail]:
    thumbnails = []
    for index, image in zip(frames, sequence.frames(frames), strict=True):
        size, scale = (image.shape[1], image.shape[0]), min(1, _THUMBNAIL_SIZE / max(image.shape))
        scaled_size = [max(1, round(side * scale)) for side in size]
        resized = cv2.resize(image, scaled_size, interpolation=cv2.INTER_AREA)
        _, jpeg = cv2.imencode(".jpg", resized[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 80])
        boxes = {
            name: to_box(run.regions[run.frames.index(index)])
            for name, run in runs.items()
            if index in run.frames[1:]  # The first box is the initialization, not a prediction.
        }
        thumbnails.append(Thumbnail(index, jpeg.tobytes(), size, sequence.boxes[index], boxes))
    return thumbnails
