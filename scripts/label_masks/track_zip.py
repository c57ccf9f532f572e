"""Writes segmented clips in the track zip format of docs/training.md."""

import json
import sys
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from clips import read_clip
from objects import Segmentation, compute_weight, find_usable_boxes

from siamjax.errors import InputError
from siamjax.io.paths import check_outputs, make_staging_directory

type SegmentClip = Callable[[np.ndarray], list[Segmentation]]


def write_track_zip(directories: Sequence[Path], path: Path, segment_clip: SegmentClip) -> None:
    """Labels each entry of `directories` into the new file `path`. Unreadable ones are reported."""
    check_outputs([path])
    if path.exists():
        raise InputError(f"--out={path} exists; expected a new .zip file.")
    entries = []
    for directory in directories:
        if not directory.is_dir():
            raise InputError(f"{directory} is not a directory; expected one of clips or images.")
        entries += sorted(directory.resolve().glob("[!.]*"))
    with make_staging_directory(path.parent) as staging_directory:
        with zipfile.ZipFile(staging_directory / path.name, "w") as archive:
            tracks = []
            for index, entry in enumerate(entries):
                try:
                    found = list(_write_tracks(archive, entry, str(index), segment_clip))
                    tracks += found
                    outcome = f"{len(found)} objects."
                except InputError as error:
                    outcome = f"skipped. {error}"
                print(f"{index + 1}/{len(entries)} {entry.name}: {outcome}", file=sys.stderr)
            if not tracks:
                raise InputError(f"No object was found in {len(entries)} inputs; expected some.")
            archive.writestr("tracks.jsonl", "\n".join(map(json.dumps, tracks)))
        (staging_directory / path.name).rename(path)


def _write_tracks(
    archive: zipfile.ZipFile, entry: Path, prefix: str, segment_clip: SegmentClip
) -> Iterator[dict[str, Any]]:
    """Writes the images of each object in `entry`, and yields its line of `tracks.jsonl`."""
    frames, source = read_clip(entry), entry.parent.name
    for object_index, segmentation in enumerate(segment_clip(frames)):
        boxes = find_usable_boxes(segmentation)
        if not (weight := compute_weight(frames, segmentation, boxes)):
            continue
        names = [f"{prefix}/{object_index}/{index}.webp" for index in boxes]
        for name, index in zip(names, boxes, strict=True):
            # The encoder discards the color of pixels whose alpha is 0.
            alpha = np.where(segmentation.masks[index], 255, 1).astype(np.uint8)
            image = np.dstack([frames[index, ..., ::-1], alpha])
            encoded = cv2.imencode(".webp", image, [cv2.IMWRITE_WEBP_QUALITY, 90])[1]
            archive.writestr(name, encoded.tobytes())
        yield {
            "source": source,
            "label": source,
            "video": f"{source}/{entry.name}",
            "images": names,
            "boxes": list(boxes.values()),
            "masked": True,
            "weight": weight,
        }
