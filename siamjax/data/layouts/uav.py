"""UAV123 and UAV20L, whose sequences are segments of the same videos."""

from collections.abc import Iterator
from pathlib import Path

from siamjax.data.frame_sources import ImageDirectory
from siamjax.data.layouts.attributes import read_attribute_flags
from siamjax.data.layouts.common import Entry, find_paths, make_entry
from siamjax.data.sequence import Sequence
from siamjax.io.box_files import read_boxes

EXPECTED_FILES = "anno/UAV123/NAME.txt or anno/UAV20L/NAME.txt"

# The image numbers at which segments 1, 2, ... of a video start.
_FIRST_IMAGES = {
    "bird1": (1, 775, 1573),
    "car1": (1, 751, 1627),
    "car6": (1, 487, 1807, 2953, 3925),
    "car8": (1, 1357),
    "car16": (1, 415),
    "group1": (1, 1333, 2515, 3925),
    "group2": (1, 907, 1771),
    "group3": (1, 1567, 2827, 4369),
    "person2": (1, 1189),
    "person4": (1, 1501),
    "person5": (1, 877),
    "person7": (1, 1249),
    "person8": (1, 1075),
    "person12": (1, 601),
    "person14": (1, 847, 1813),
    "person17": (1, 1501),
    "person19": (1, 1243, 2791),
    "truck4": (1, 577),
    "uav1": (1, 1555, 2473),
}
_SEGMENTS = {
    f"{video}_{part}": (video, first)
    for video, first_images in _FIRST_IMAGES.items()
    for part, first in enumerate(first_images, start=1)
}


def find_entries(root: Path) -> list[Entry]:
    return [
        make_entry(split, path.stem, _read_sequences, path, split)
        for split in ("uav123", "uav20l")
        for path in find_paths(root, f"anno/{split.upper()}/*.txt")
    ]


def _read_sequences(name: str, path: Path, split: str) -> Iterator[Sequence]:
    video, first = _SEGMENTS.get(name, (name, 1))
    source = ImageDirectory(path.parents[2] / "data_seq" / "UAV123" / video, first)
    attributes = read_attribute_flags(path.parent, name, split)
    yield Sequence(name, read_boxes(path), source, path, attributes=attributes)
