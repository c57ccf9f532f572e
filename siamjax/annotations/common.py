"""What several annotation formats share: the video's description, classes and frame images."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from siamjax.errors import InputError
from siamjax.io.box_files import DEFAULT_LABEL
from siamjax.io.track_table import TrackTable
from siamjax.io.video_reader import Video


class VideoInfo(NamedTuple):
    """The annotated video. `image_names` has each frame's file name, if it has its own file."""

    name: str
    width: int
    height: int
    frame_count: int
    fps: float
    image_names: tuple[str, ...] = ()


def get_labels(table: TrackTable) -> list[str]:
    """Returns the class name of each entry of `table.names`."""
    return [name or DEFAULT_LABEL for name in table.names.values()]


def index_classes(table: TrackTable, labels: list[str]) -> tuple[list[str], np.ndarray]:
    """Returns the distinct `labels`, one given per target, and each row's index in them, [N]."""
    indices = {label: index for index, label in enumerate(dict.fromkeys(labels))}
    return list(indices), table.map_targets([indices[label] for label in labels])


def iterate_targets(table: TrackTable) -> Iterator[tuple[int, str, slice]]:
    """Yields the number, class name and rows of each target that has rows."""
    for target, label in zip(table.names, get_labels(table), strict=True):
        start, stop = table.targets.searchsorted([target, target + 1])
        if start < stop:
            yield target, label, slice(start, stop)


def get_image_name(frame_index: int) -> str:
    """Returns the name under which `write_images` stores a frame."""
    return f"{frame_index:06}.jpg"


def write_images(directory: Path, video: Video, frames: np.ndarray) -> None:
    """Writes the frames of `video` whose indices are in `frames` as JPEG files."""
    directory.mkdir(exist_ok=True)
    pending = set(np.unique(frames).tolist())
    for frame in video:
        if video.index in pending:
            pending.remove(video.index)
            jpeg = cv2.imencode(".jpg", cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))[1]
            (directory / get_image_name(video.index)).write_bytes(jpeg.tobytes())
        if not pending:
            return
    raise InputError(f"Frame {min(pending)} has a box but does not decode; expected its image.")
