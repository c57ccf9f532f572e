"""The VOT challenges, short-term and long-term, as vot-toolkit downloads them."""

import re
from collections import abc
from pathlib import Path

import numpy as np

from siamjax.data.frame_sources import FrameSource, ImageDirectory
from siamjax.data.layouts.common import Entry, find_subdirectory, list_subdirectories, make_entry
from siamjax.data.regions import Region, read_regions, to_box
from siamjax.data.sequence import Sequence
from siamjax.data.splits import SPLITS, match_splits
from siamjax.errors import InputError
from siamjax.io.text_files import read_lines, read_text, read_values

EXPECTED_FILES = "NAME/groundtruth.txt with NAME/sequence, NAME/color or tag files (VOT)"

_MARKER_FILES = ("sequence", "color", "anchor.value", "camera_motion.label", "camera_motion.tag")


def find_entries(root: Path) -> list[Entry]:
    parent = find_subdirectory(root, "sequences")  # A vot-toolkit workspace.
    directories = {directory.name: directory for directory in list_subdirectories(parent)}
    if not any(
        _find_ground_truth(directory).exists()
        and any((directory / marker).exists() for marker in _MARKER_FILES)
        for directory in directories.values()
    ):
        return []
    listed_names = (
        read_lines(parent / "list.txt") if (parent / "list.txt").exists() else directories
    )
    directories = {
        name: directory for name, directory in directories.items() if name in listed_names
    }
    if any((directory / "anchor.value").exists() for directory in directories.values()):
        split = "vot2022" if len(directories) > 60 or "2022" in root.resolve().name else "vot2020"
    else:
        split = detect_edition(root, directories, map(_has_absences, directories.values()))
    return [
        make_entry(split, name, _read_sequences, directory)
        for name, directory in directories.items()
    ]


def detect_edition(path: Path, names: abc.Collection[str], absences: abc.Iterable[bool]) -> str:
    """Returns the pre-2020 or long-term split of `names`; the name of `path` breaks a tie.

    `absences` tells for each sequence whether its target is ever absent, which implies long-term.
    """
    label = path.resolve().name.lower()
    if re.search(r"(vot|\d|\b)_?lt(\b|_|\d)|long.?term", label) or any(absences):
        return "votlt2018" if "2018" in label or len(names) == 35 else "votlt"
    candidates = match_splits(names, ("vot2016", "vot2018", "vot2019"))
    if len(candidates) != 1:
        year_splits = [
            f"vot{year}" for year in re.findall(r"20\d\d", label.replace("2017", "2018"))
        ]
        candidates = [s for s in year_splits if s in SPLITS and SPLITS[s].protocol == "reset"]
    return candidates[0] if len(candidates) == 1 else "vot"


def make_sequence(
    name: str,
    regions: list[Region],
    source: FrameSource,
    path: Path,
    size: tuple[int, int] | None,
    anchors: np.ndarray | None = None,
) -> Sequence:
    """Returns a sequence that keeps `regions` for scoring and derives its boxes from them."""
    if not regions:
        raise InputError(f"{path} has no regions for {name}; expected one per frame.")
    boxes = np.array([to_box(region) for region in regions])
    return Sequence(name, boxes, source, path, regions=regions, anchors=anchors, size=size)


def _find_ground_truth(directory: Path) -> Path:
    """Returns the region file. In multi-target copies, VOT's own target has the number 1."""
    names = ("groundtruth.txt", "mask_groundtruth_1.txt", "groundtruth_1.txt")
    return next(
        (directory / name for name in names if (directory / name).exists()), directory / names[0]
    )


def _has_absences(directory: Path) -> bool:
    path = _find_ground_truth(directory)
    return path.is_file() and b"nan" in path.read_bytes().lower()


def _read_sequences(name: str, directory: Path) -> abc.Iterator[Sequence]:
    path, anchors = _find_ground_truth(directory), None
    regions = read_regions(path)
    if (anchor_path := directory / "anchor.value").exists():
        values = np.nan_to_num(read_values(anchor_path))
        if len(values) > len(regions):
            raise InputError(
                f"{anchor_path} has {len(values)} rows; expected at most {len(regions)}."
            )
        anchors = np.pad(values, (0, len(regions) - len(values)))
    text = read_text(directory / "sequence") if (directory / "sequence").exists() else ""
    fields = dict(re.findall(r"^(width|height) *= *(\d+)", text, re.M))
    size = (int(fields["width"]), int(fields["height"])) if len(fields) == 2 else None
    source = ImageDirectory(find_subdirectory(directory, "color"))
    yield make_sequence(name, regions, source, path, size, anchors)
