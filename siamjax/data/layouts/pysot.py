"""pysot's annotations: one JSON file for a whole benchmark."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from siamjax.data.frame_sources import ImageFiles
from siamjax.data.layouts import vot
from siamjax.data.layouts.common import Entry, find_paths, get_start_frame, make_entry, pad_withheld
from siamjax.data.regions import Code, Region, parse_region
from siamjax.data.sequence import Sequence
from siamjax.data.splits import SPLITS, match_splits
from siamjax.errors import InputError
from siamjax.io.text_files import read_json

EXPECTED_FILES = "one of pysot's JSON files, such as VOT2018.json"

_SPLITS_WITH_LISTS = ("otb100", "dtb70", "tcolor128", "uav20l", "uav123", "lasot-test")
# pysot's file names, for the benchmarks whose sequences are not listed here.
_SPLITS_BY_STEM = {"nfs30": "nfs30", "nfs240": "nfs240", "trackingnet": "trackingnet-test"}


def find_entries(root: Path) -> list[Entry]:
    entries: list[Entry] = []
    for path in find_paths(root, "*.json") if root.is_dir() else [root]:
        if path.suffix != ".json" or b'"gt_rect"' not in path.read_bytes():
            continue
        videos = read_json(path)
        if entries:
            raise InputError(f"{root} has several pysot files; expected one, such as {path}.")
        if not all(isinstance(video, dict) for video in videos.values()):
            raise InputError(f"{path} is not a pysot file; expected an object per sequence.")
        split = _identify_split(path, videos)
        entries = [
            make_entry(split, name, _read_sequences, video, path, split)
            for name, video in videos.items()
        ]
    return entries


def _identify_split(path: Path, videos: dict[str, Any]) -> str:
    if "vot" in path.stem.lower() or any("camera_motion" in video for video in videos.values()):
        return vot.detect_edition(path, videos, absences=())
    if part := re.match("GOT-10k_(Val|Test)", next(iter(videos))):
        return f"got10k-{part[1].lower()}"
    matches = match_splits(videos, _SPLITS_WITH_LISTS) or ["custom"]
    return _SPLITS_BY_STEM.get(path.stem.lower(), matches[0])


def _read_sequences(name: str, video: dict[str, Any], path: Path, split: str) -> Iterator[Sequence]:
    try:
        source = ImageFiles(path.parent, tuple(map(str, video["img_names"])))
        size = (int(video["width"]), int(video["height"])) if "width" in video else None
        if SPLITS[split].layout == "vot":
            regions = [_parse_row(row, f"{path}, for {name},") for row in video["gt_rect"]]
            yield vot.make_sequence(name, regions, source, path, size)
            return
        if SPLITS[split].withheld:
            boxes = pad_withheld(np.array([video["init_rect"]], float), len(source.names))
        else:
            boxes = np.array(video["gt_rect"], float).reshape(len(video["gt_rect"]), 4)
        # Despite its name, pysot's list has a 1 where the target is present.
        absent = np.reshape(video["absent"], len(boxes)) == 0 if "absent" in video else None
        attributes = tuple(map(str, video.get("attr", ())))
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} has an invalid entry {name} ({error!r}); expected img_names and gt_rect."
        ) from None
    start = get_start_frame(split, name, len(boxes))
    yield Sequence(name, boxes, source, path, absent, size=size, start=start, attributes=attributes)


def _parse_row(row: list[float], location: str) -> Region:
    return Code.SKIPPED if len(row) == 1 else parse_region(row, location)
