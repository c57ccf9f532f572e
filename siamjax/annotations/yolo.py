"""A YOLO detection dataset: `data.yaml` and `labels/FRAME.txt`, beside `images/FRAME.jpg`."""

import itertools
import json
from pathlib import Path

import numpy as np

from siamjax.annotations.common import VideoInfo, get_image_name, index_classes
from siamjax.geometry.boxes import xywh_to_cxcywh
from siamjax.io.track_table import TrackTable


def write_labels(directory: Path, table: TrackTable, video: VideoInfo) -> None:
    """Writes `data.yaml` and one label file per frame that has a box."""
    # YOLO has no track ids, so a class per target is what keeps the targets apart.
    labels = [name or f"target {target}" for target, name in table.names.items()]
    classes, class_indices = index_classes(table, labels)
    names = json.dumps(classes, ensure_ascii=False)  # JSON strings are quoted YAML strings.
    config = f"train: images\nval: images\nnc: {len(classes)}\nnames: {names}\n"
    (directory / "data.yaml").write_text(config, "utf-8")

    fractions = xywh_to_cxcywh(table.boxes) / ([video.width, video.height] * 2)
    template = "{:d} {:.7f} {:.7f} {:.7f} {:.7f}\n"
    chunks = table.format_by_frame(template, class_indices, *fractions.T)
    lines = (line for chunk in chunks for line in chunk.splitlines(keepends=True))
    (directory / "labels").mkdir()
    for frame, row_count in zip(*np.unique(table.frames, return_counts=True), strict=True):
        path = (directory / "labels" / get_image_name(frame)).with_suffix(".txt")
        path.write_bytes(b"".join(itertools.islice(lines, int(row_count))))
