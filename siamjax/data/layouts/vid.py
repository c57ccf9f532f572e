"""ImageNet VID, where each track of each video is a sequence."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from siamjax.data.frame_sources import ImageFiles
from siamjax.data.layouts.common import Entry, find_paths, find_subdirectory, make_entry
from siamjax.data.sequence import Sequence
from siamjax.errors import InputError
from siamjax.geometry.boxes import xyxy_to_xywh

EXPECTED_FILES = "Annotations/VID (ImageNet VID)"


def find_entries(root: Path) -> list[Entry]:
    root = find_subdirectory(root, "ILSVRC2015", "ILSVRC")
    annotations = root / "Annotations"
    return [
        make_entry(
            split,
            directory.name,
            _read_sequences,
            directory,
            root / "Data" / directory.relative_to(annotations),
        )
        for split, pattern in (("vid-train", "VID/train/*/*/"), ("vid-val", "VID/val/*/"))
        for directory in find_paths(annotations, pattern)
    ]


def _read_sequences(name: str, directory: Path, images: Path) -> Iterator[Sequence]:
    paths = find_paths(directory, "*.xml")
    tracks: dict[int, dict[int, list[float]]] = defaultdict(dict)
    for frame, path in enumerate(paths):
        for track, corners in _read_objects(path):
            tracks[track][frame] = corners
    for track, corners_by_frame in tracks.items():
        if len(corners_by_frame) < 2:
            continue
        # Gaps become invalid rows, so that row offsets equal frame offsets.
        span = range(min(corners_by_frame), max(corners_by_frame) + 1)
        boxes = xyxy_to_xywh(np.array([corners_by_frame.get(i, [np.nan] * 4) for i in span]))
        boxes[:, 2:] += 1  # xmax and ymax are inclusive.
        source = ImageFiles(images, tuple(f"{paths[frame].stem}.JPEG" for frame in span))
        yield Sequence(f"{name}-{track}", boxes, source, directory)


def _read_objects(path: Path) -> Iterator[tuple[int, list[float]]]:
    try:
        for item in ElementTree.parse(path).iterfind("object"):
            sides = ("xmin", "ymin", "xmax", "ymax")
            corners = [float(item.findtext(f"bndbox/{side}", "")) for side in sides]
            yield int(item.findtext("trackid", "")), corners
    except (ElementTree.ParseError, ValueError, OSError):
        raise InputError(f"{path} is invalid; expected objects with trackid and bndbox.") from None
