"""Need for Speed (NfS), at 30 and at 240 fps."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from siamjax.data.frame_sources import ImageDirectory, ImageFiles
from siamjax.data.layouts.common import Entry, find_paths, make_entry
from siamjax.data.sequence import Sequence
from siamjax.errors import InputError
from siamjax.geometry.boxes import xyxy_to_xywh
from siamjax.io.box_files import read_boxes
from siamjax.io.images import list_images
from siamjax.io.text_files import parse_numbers, read_fields

EXPECTED_FILES = "NAME/30/NAME.txt or anno/nfs_NAME.txt (NfS)"


def find_entries(root: Path) -> list[Entry]:
    entries = [
        make_entry(f"nfs{fps}", path.stem, _read_sequences, path)
        for fps in (30, 240)
        for path in find_paths(root, f"*/{fps}/*.txt")
    ]
    return entries or [
        make_entry("nfs30", path.stem.removeprefix("nfs_"), _read_pytracking_sequences, path)
        for path in find_paths(root, "anno/nfs_*.txt")
    ]


def _read_sequences(name: str, path: Path) -> Iterator[Sequence]:
    corners = [parse_numbers(path, line, fields[1:5]) for line, fields in read_fields(path)]
    if {len(row) for row in corners} != {4}:
        raise InputError(f"{path} has a short row; expected a track, x1, y1, x2 and y2 in each.")
    boxes, directory = xyxy_to_xywh(np.array(corners)), path.with_suffix("")
    names = [image.name for image in list_images(directory)] if directory.is_dir() else []
    if names and 7 < len(boxes) / len(names) < 9:  # The 240 fps annotation, in a 30 fps directory.
        boxes = boxes[::8]
    if names and abs(len(boxes) - len(names)) == 1:
        boxes, names = boxes[: len(names)], names[: len(boxes)]
    yield Sequence(name, boxes, ImageFiles(directory, tuple(names)), path)


def _read_pytracking_sequences(name: str, path: Path) -> Iterator[Sequence]:
    """Reads pytracking's repackaged copy, which has plain box files."""
    source = ImageDirectory(path.parents[1] / "sequences" / name)
    yield Sequence(name, read_boxes(path, origin=0), source, path)
