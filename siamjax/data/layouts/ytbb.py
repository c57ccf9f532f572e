"""YouTube-BoundingBoxes, with frames extracted by the user to `frames/VIDEO/MILLISECONDS.jpg`.

Its boxes are fractions of the frame, so `frames/sizes.csv` gives each video's `id,width,height`.
"""

import csv
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from siamjax.data.frame_sources import ImageFiles
from siamjax.data.layouts.common import Entry, list_subdirectories, make_entry
from siamjax.data.sequence import Sequence
from siamjax.errors import InputError
from siamjax.geometry.boxes import xyxy_to_xywh
from siamjax.io.images import list_images
from siamjax.io.text_files import parse_numbers, read_fields

EXPECTED_FILES = "yt_bb_detection_train.csv (YT-BB)"

# For each (class, object) of a video, the corners at each time in milliseconds.
_Tracks = dict[tuple[str, str], dict[int, tuple[float, ...]]]


def find_entries(root: Path) -> list[Entry]:
    return [
        make_entry(split, part, _read_sequences, path)
        for split, part in (("ytbb-train", "train"), ("ytbb-val", "validation"))
        if (path := root / f"yt_bb_detection_{part}.csv").exists()
    ]


def _read_sequences(part: str, path: Path) -> Iterator[Sequence]:
    sizes_path = path.parent / "frames" / "sizes.csv"
    sizes = {
        row[0]: parse_numbers(sizes_path, line, row[1:]) for line, row in read_fields(sizes_path)
    }
    directories = {
        directory.name: directory for directory in list_subdirectories(sizes_path.parent)
    }
    for video, tracks in _read_labels(path, set(directories)).items():
        if len(sizes.get(video, ())) != 2:
            raise InputError(
                f"{sizes_path} has no size for {video}; expected {video},WIDTH,HEIGHT."
            )
        images = {image.stem: image.name for image in list_images(directories[video])}
        for (class_id, object_id), labels in tracks.items():
            if times := sorted(time for time in labels if str(time) in images):
                corners = np.array([labels[time] for time in times]) * np.tile(sizes[video], 2)
                source = ImageFiles(directories[video], tuple(images[str(time)] for time in times))
                yield Sequence(
                    f"{video}-{class_id}-{object_id}", xyxy_to_xywh(corners), source, path
                )


def _read_labels(path: Path, videos: set[str]) -> dict[str, _Tracks]:
    """Reads the labels of `videos` only; many of the other videos are no longer online."""
    tracks: dict[str, _Tracks] = defaultdict(lambda: defaultdict(dict))
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.reader(file)
        try:
            for row in rows:
                if row and row[0] in videos:
                    video, time, class_id, _, object_id, presence, *sides = row
                    left, right, top, bottom = map(float, sides)
                    corners = (left, top, right, bottom) if presence == "present" else (np.nan,) * 4
                    tracks[video][class_id, object_id][int(time)] = corners
        except (ValueError, csv.Error):
            raise InputError(
                f"{path}, line {rows.line_num}, is invalid; expected YT-BB's ten columns."
            ) from None
    return tracks
