"""TColor-128, where a file in each target's directory gives the range of annotated images."""

from collections.abc import Iterator
from pathlib import Path

from siamjax.data.frame_sources import ImageDirectory
from siamjax.data.layouts.attributes import read_attribute_flags
from siamjax.data.layouts.common import Entry, find_paths, make_entry
from siamjax.data.sequence import Sequence
from siamjax.errors import InputError
from siamjax.io.box_files import read_boxes
from siamjax.io.text_files import read_values

EXPECTED_FILES = "NAME/NAME_gt.txt with NAME/NAME_frames.txt (TColor-128)"


def find_entries(root: Path) -> list[Entry]:
    paths = find_paths(root, "*/*_gt.txt") if find_paths(root, "*/*_frames.txt") else []
    return [make_entry("tcolor128", path.parent.name, _read_sequences, path) for path in paths]


def _read_sequences(name: str, path: Path) -> Iterator[Sequence]:
    boxes, first = read_boxes(path), None
    for range_path in find_paths(path.parent, "*_frames.txt"):
        span = read_values(range_path)
        if len(span) != 2 or span[1] - span[0] + 1 != len(boxes):
            raise InputError(
                f"{range_path} contains {span.tolist()}; expected the first and the last of the "
                f"{len(boxes)} frames in {path.name}."
            )
        first = int(span[0])
    attributes = read_attribute_flags(path.parent.parent, name, "tcolor128")
    source = ImageDirectory(path.parent / "img", first)
    yield Sequence(name, boxes, source, path, attributes=attributes)
