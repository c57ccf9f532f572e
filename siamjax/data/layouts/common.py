"""Functions that several layouts share: listing directories, and reading per-frame files."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from siamjax.data.frame_sources import FrameSource, ImageDirectory, VideoFile
from siamjax.data.sequence import Sequence
from siamjax.data.splits import SPLITS, list_split_members, match_splits, normalize_sequence_name
from siamjax.errors import InputError
from siamjax.io.box_files import read_boxes, read_tracks
from siamjax.io.cvat_files import is_cvat_file
from siamjax.io.images import get_natural_sort_key
from siamjax.io.text_files import read_values


class Entry(NamedTuple):
    """A video that is located but not yet read. `read` keeps the annotation's pixel origin."""

    split: str
    name: str
    read: Callable[[], Iterable[Sequence]]


def make_entry(split: str, name: str, read: Callable[..., Iterable[Sequence]], *args: Any) -> Entry:
    """Returns an entry whose sequences come from `read(name, *args)`."""
    return Entry(split, name, functools.partial(read, name, *args))


def find_paths(directory: Path, pattern: str) -> list[Path]:
    """Returns the matches of a glob in natural order, without hidden files such as `._a`."""
    paths = (path for path in directory.glob(pattern) if not path.name.startswith("."))
    return sorted(paths, key=get_natural_sort_key)


def list_subdirectories(directory: Path) -> list[Path]:
    """Returns the immediate subdirectories in natural order."""
    return [path for path in find_paths(directory, "*") if path.is_dir()]


def is_box_file(path: Path) -> bool:
    """Returns whether `path` is a `.txt` or `.csv` file, or CVAT's XML."""
    return path.suffix.lower() in (".txt", ".csv") or is_cvat_file(path)


def list_box_files(directory: Path) -> list[Path]:
    """Returns the box files in `directory`, in natural order."""
    return list(filter(is_box_file, find_paths(directory, "*.???")))


def find_subdirectory(parent: Path, *names: str) -> Path:
    """Returns the first of the named subdirectories that exists, or else `parent`."""
    return next((parent / name for name in names if (parent / name).is_dir()), parent)


def add_box_file(files: dict[str, Path], name: str, path: Path) -> None:
    """Sets `files[name]`; raises InputError if the name already has another file."""
    if files.setdefault(name, path) != path:
        raise InputError(f"Found both {files[name]} and {path}; expected one box file for {name}.")


def identify_split(files: Mapping[str, Path]) -> str:
    """Returns the split that contains these box files, given by sequence name, or `custom`."""
    for split in match_splits(files, ("otb100", "dtb70", "tcolor128", "uav20l", "uav123")):
        # A custom clip may be named `Dog` too, so a frame count must also match.
        frame_counts = list_split_members(split)
        for name, path in files.items():
            with contextlib.suppress(InputError, KeyError):
                if frame_counts[normalize_sequence_name(name)] == len(read_boxes(path)):
                    return split
    return "custom"


def get_start_frame(split: str, name: str, length: int) -> int:
    """Returns 5 for OTB's Tiger1, as in its toolkit, unless the copy omits those frames; else 0."""
    return 5 if (SPLITS[split].layout, name, length) == ("otb", "Tiger1", 354) else 0


def read_targets(name: str, path: Path, source: FrameSource, split: str) -> Iterator[Sequence]:
    """Yields a sequence per target of a box file, named `NAME-TARGET` if there are several."""
    tracks = read_tracks(path)
    length = 1 + max(int(track.frames[-1]) for track in tracks.values())
    start = get_start_frame(split, name, length)
    if next(iter(tracks.values())).is_track_output and isinstance(
        source, VideoFile | ImageDirectory
    ):
        source = dataclasses.replace(source, is_partial=True)
    for target, track in tracks.items():
        boxes = track.to_dense(SPLITS[split].origin, length)
        full_name = f"{name}-{target}" if len(tracks) > 1 else name
        yield Sequence(full_name, boxes, source, path, start=start, video_name=name, target=target)


def read_per_frame(path: Path, length: int) -> np.ndarray:
    """Reads a file of one number per frame as float64 [length]."""
    if len(values := read_values(path)) != length:
        raise InputError(f"{path} has {len(values)} values; expected {length}, one per box.")
    return values


def pad_withheld(boxes: np.ndarray, length: int) -> np.ndarray:
    """Pads a test sequence's single box with NaN to [length, 4]."""
    return np.pad(boxes, ((0, max(length - len(boxes), 0)), (0, 0)), constant_values=np.nan)
