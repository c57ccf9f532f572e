"""COCO, where each object is a sequence of one frame."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from siamjax.data.frame_sources import ImageFiles
from siamjax.data.layouts.common import Entry, find_paths, find_subdirectory, make_entry
from siamjax.data.sequence import Sequence
from siamjax.errors import InputError
from siamjax.io.text_files import read_json

EXPECTED_FILES = "annotations/instances_train2017.json (COCO)"


def find_entries(root: Path) -> list[Entry]:
    # The editions share their images, so only the latest is read.
    latest = {
        match[2]: make_entry(
            f"coco-{match[2]}", match[1], _read_sequences, path, find_subdirectory(root, "images")
        )
        for path in find_paths(root, "annotations/instances_*.json")
        if (match := re.fullmatch(r"instances_((train|val)\d*)", path.stem))
    }
    return list(latest.values())


def _read_sequences(part: str, path: Path, parent: Path) -> Iterator[Sequence]:
    content, directory = read_json(path), parent / part
    try:
        images = {i["id"]: ImageFiles(directory, (i["file_name"],)) for i in content["images"]}
        for item in content["annotations"]:
            if not item.get("iscrowd") and min(item["bbox"][2:]) > 0:
                boxes = np.array(item["bbox"], float).reshape(1, 4)
                yield Sequence(f"{part}-{item['id']}", boxes, images[item["image_id"]], path)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is invalid ({error!r}); expected COCO's images and annotations."
        ) from None
