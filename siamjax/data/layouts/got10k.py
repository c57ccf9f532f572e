"""GOT-10k: its root with `train`, `val` and `test`, or one of those directories."""

import re
from collections.abc import Iterator
from pathlib import Path

from siamjax.data.frame_sources import ImageDirectory
from siamjax.data.layouts import common
from siamjax.data.sequence import Sequence
from siamjax.io.box_files import read_boxes
from siamjax.io.images import list_images
from siamjax.io.text_files import read_text

EXPECTED_FILES = "val/GOT-10k_Val_NUMBER/groundtruth.txt, or the same for test or train"


def find_entries(root: Path) -> list[common.Entry]:
    entries = []
    for parent in (root, root / "train", root / "val", root / "test"):
        for directory in common.list_subdirectories(parent):
            name_match = re.fullmatch(r"GOT-10k_(Train|Val|Test)_\d+", directory.name)
            if name_match or (directory / "cover.label").exists():
                part = (
                    name_match[1].lower()
                    if name_match
                    else "val"
                    if parent == root
                    else parent.name
                )
                split = f"got10k-{part}"
                entries.append(
                    common.make_entry(split, directory.name, _read_sequences, directory, split)
                )
    return entries


def _read_sequences(name: str, directory: Path, split: str) -> Iterator[Sequence]:
    path = directory / "groundtruth.txt"
    boxes = read_boxes(path, origin=0)
    if split == "got10k-test":
        boxes = common.pad_withheld(boxes, len(list_images(directory)))
    absent = size = None
    if (cover := directory / "cover.label").exists():
        absent = common.read_per_frame(cover, len(boxes)) == 0
    if (meta := directory / "meta_info.ini").exists():
        size_match = re.search(r"resolution: *\((\d+), *(\d+)\)", read_text(meta))
        size = (int(size_match[1]), int(size_match[2])) if size_match else None
    yield Sequence(name, boxes, ImageDirectory(directory), path, absent, size=size)
