"""Selects the frames of a clip that are labelled, and estimates their motion."""

from pathlib import Path

import cv2
import numpy as np

from siamjax.errors import InputError
from siamjax.io.contrast import ContrastMapper
from siamjax.io.images import IMAGE_SUFFIXES, read_image
from siamjax.io.video_reader import read_video

MIN_FRAME_COUNT, _MAX_FRAME_COUNT = 6, 24
_MAX_SECONDS, _INTERVAL_SECONDS = 8, 0.27
_MAX_SIDE = 480  # Pixels; the training pool downscales larger targets anyway.


def read_clip(path: Path) -> np.ndarray:
    """Returns RGB [T, H, W, 3]: an image, or up to 24 frames of a video's longest early shot."""
    if path.is_file() and path.suffix.lower() in IMAGE_SUFFIXES:
        return _downscale_frame(ContrastMapper().map_frame(read_image(path)))[None]
    frames = []
    with read_video(path) as video:
        for frame in video:
            if len(frames) >= _MAX_SECONDS * video.fps:
                break
            frames.append(_downscale_frame(frame))
    shot = _find_longest_shot(frames) if len(frames) > 1 else range(1)
    if len(shot) < MIN_FRAME_COUNT:
        raise InputError(
            f"Its longest shot has {len(shot)} frames; expected at least {MIN_FRAME_COUNT}."
        )
    span = min(len(shot) - 1, _INTERVAL_SECONDS * video.fps * (_MAX_FRAME_COUNT - 1))
    indices = (shot[0] + shot[-1] + np.linspace(-span, span, _MAX_FRAME_COUNT)) / 2
    return np.array([frames[index] for index in np.unique(indices.round().astype(int))])


def _downscale_frame(frame: np.ndarray) -> np.ndarray:
    scale = min(1, _MAX_SIDE / max(frame.shape))
    size = [max(round(scale * side), 1) for side in frame.shape[1::-1]]
    return cv2.resize(frame, size, interpolation=cv2.INTER_AREA)


def _find_longest_shot(frames: list[np.ndarray]) -> range:
    thumbnails = [cv2.resize(frame, (16, 12), interpolation=cv2.INTER_AREA) for frame in frames]
    change = np.abs(np.diff(np.array(thumbnails, np.float32), axis=0)).mean((1, 2, 3))
    cuts = np.r_[0, np.flatnonzero(change > 10 + 3 * np.median(change)) + 1, len(frames)]
    return range(*cuts[np.diff(cuts).argmax() :][:2])


def estimate_motion(frames: np.ndarray, side: int) -> np.ndarray:
    """Returns [side, side] in 0..1: the first frame's motion relative to the camera's."""
    if len(frames) == 1:
        return np.zeros((side, side), np.float32)
    first, second = (
        cv2.resize(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), (256, 256), None, 0, 0, cv2.INTER_AREA)
        for frame in frames[:2]
    )
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    flow = cv2.resize(estimator.calc(first, second, None), (side, side))
    grid = np.stack(np.meshgrid(*[np.arange(side, dtype=np.float32)] * 2), axis=-1)
    samples = (points[::6, ::6].reshape(-1, 2) for points in (grid, grid + flow))
    camera, _ = cv2.estimateAffine2D(*samples, ransacReprojThreshold=1)
    expected = grid if camera is None else grid @ camera[:, :2].T + camera[:, 2]
    speed = np.linalg.norm(grid + flow - expected, axis=-1)
    return (speed / (np.percentile(speed, 98) + 0.5)).clip(0, 1).astype(np.float32)
