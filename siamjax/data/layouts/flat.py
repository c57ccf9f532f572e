"""One `NAME.txt` per video: beside `NAME.mp4` or `NAME/`, or alone as in toolkits' annotations."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

from siamjax.data.frame_sources import FrameSource, ImageDirectory, VideoFile
from siamjax.data.layouts import common
from siamjax.data.layouts.attributes import read_attribute_flags
from siamjax.data.sequence import Sequence
from siamjax.data.splits import match_splits
from siamjax.io.box_files import is_prose
from siamjax.io.video_reader import VIDEO_SUFFIXES

EXPECTED_FILES = "NAME.txt, with or without NAME.mp4 or a directory NAME of images"

# TNL2K's toolkit has one absence flag too many for this sequence.
_EXTRA_FLAG_COUNTS = {"advSamp_monitor_bikeyellow": 1}


def find_entries(root: Path) -> list[common.Entry]:
    sources: dict[str, FrameSource] = {}
    for path in common.find_paths(root, "*"):
        if path.suffix.lower() in VIDEO_SUFFIXES:
            sources[path.stem] = VideoFile(path)
        elif path.is_dir():
            sources.setdefault(path.name, ImageDirectory(common.find_subdirectory(path, "img")))
    directory, files = common.find_subdirectory(root, "gt_rect"), dict[str, Path]()
    paths = [path for path in common.list_box_files(directory) if path.is_file()]
    # Beside annotated videos, a CSV file without a video is metadata.
    suffixes = (
        (".txt",) if any(path.stem in sources for path in paths) else (".txt", ".csv", ".xml")
    )
    for path in paths:
        if path.stem in sources or (path.suffix.lower() in suffixes and not is_prose(path)):
            common.add_box_file(files, path.stem, path)
    if not files:
        return []
    known_splits = ["tnl2k"] if directory != root else match_splits(files, ["lasot-test"])
    split = known_splits[0] if known_splits else common.identify_split(files)
    # A video without a box file is listed too, so that it is reported instead of skipped.
    videos = [name for name, source in sources.items() if isinstance(source, VideoFile)]
    files |= {name: root / f"{name}.txt" for name in videos if name not in files}
    sources = {name: VideoFile(root / f"{name}.mp4") for name in files} | sources
    return [
        common.make_entry(split, n, _read_sequences, files[n], sources[n], split) for n in files
    ]


def _read_sequences(name: str, path: Path, source: FrameSource, split: str) -> Iterator[Sequence]:
    root = path.parents[split == "tnl2k"]
    for sequence in common.read_targets(name, path, source, split):
        length, absent = len(sequence), None
        if (flags := root / "absent" / path.name).is_file():
            flag_count = length + _EXTRA_FLAG_COUNTS.get(name, 0)
            absent = common.read_per_frame(flags, flag_count)[:length] > 0
        attributes = read_attribute_flags(root, name, split)
        yield dataclasses.replace(sequence, absent=absent, attributes=attributes)
