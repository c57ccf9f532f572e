"""TrackingNet: its root or one chunk, with the frames unpacked or still in their zips."""

from collections.abc import Iterator
from pathlib import Path

from siamjax.data.frame_sources import ImageDirectory, ImageZip
from siamjax.data.layouts.common import Entry, find_paths, make_entry, pad_withheld
from siamjax.data.sequence import Sequence
from siamjax.io.box_files import read_boxes
from siamjax.io.images import list_images

EXPECTED_FILES = "TEST/anno/NAME.txt or TRAIN_0/anno/NAME.txt (TrackingNet)"


def find_entries(root: Path) -> list[Entry]:
    entries = []
    for chunk in (root, root / "TEST", *find_paths(root, "TRAIN_*")):
        part = chunk.resolve().name.partition("_")[0]
        if part in ("TEST", "TRAIN"):
            split, paths = f"trackingnet-{part.lower()}", find_paths(chunk, "anno/*.txt")
            entries += [
                make_entry(split, path.stem, _read_sequences, path, part == "TEST")
                for path in paths
            ]
    return entries


def _read_sequences(name: str, path: Path, withheld: bool) -> Iterator[Sequence]:
    boxes, chunk = read_boxes(path, origin=0), path.parents[1]
    images = ImageDirectory(chunk / "frames" / name)
    archive = ImageZip(chunk / "zips" / f"{name}.zip")
    source = archive if not images.path.is_dir() and archive.path.exists() else images
    if withheld and source.path.exists():
        length = len(archive.list_names() if source is archive else list_images(images.path))
        boxes = pad_withheld(boxes, length)
    yield Sequence(name, boxes, source, path)
