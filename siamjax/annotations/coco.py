"""COCO's JSON: an image per annotated frame, with `track_id`s and optional run-length masks."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from siamjax.annotations.common import VideoInfo, get_image_name, get_labels, index_classes
from siamjax.errors import InputError
from siamjax.io.images import read_image
from siamjax.io.row_format import format_rows
from siamjax.io.track_table import TrackTable

SIGNATURE = rb'\A\{"info": \{"description": "Written by siamjax convert\."'

_ANNOTATION = (
    '{}{{"id":{:d},"image_id":{:d},"category_id":{:d},"track_id":{:d},"iscrowd":0,'
    '"bbox":[{:.3f},{:.3f},{:.3f},{:.3f}],'
)


def format_file(
    table: TrackTable, video: VideoInfo, mask_directory: Path | None = None
) -> Iterator[bytes]:
    """Yields the JSON document. `mask_directory` has `TARGET/FRAME.png`, as `track` writes it."""
    classes, class_indices = index_classes(table, get_labels(table))
    categories = [{"id": i, "name": name, "supercategory": ""} for i, name in enumerate(classes, 1)]
    header = {"info": {"description": "Written by siamjax convert."}, "licenses": []}
    yield json.dumps(header | {"categories": categories})[:-1].encode() + b',\n"images": [\n'

    frames = np.unique(table.frames)
    names = np.array([_format_image_name(video, i) for i in frames.tolist()], object)
    size = f'"width":{video.width},"height":{video.height}'
    template = '{}{{"id":{:d},"frame_id":{:d},"file_name":{},' + size + "}}\n"
    yield from format_rows(template, _make_separators(len(frames)), frames, frames, names)
    yield b'],\n"annotations": [\n'

    ids, boxes = np.arange(1, len(table.frames) + 1), table.boxes.T
    columns = (
        _make_separators(len(ids)),
        ids,
        table.frames,
        class_indices + 1,
        table.targets,
        *boxes,
    )
    if mask_directory is None:
        template = _ANNOTATION + '"area":{:.3f},"segmentation":[]}}\n'
        yield from format_rows(template, *columns, boxes[2] * boxes[3])
    else:
        chunks = format_rows(f"{_ANNOTATION}\n", *columns)
        lines = (line for chunk in chunks for line in chunk.splitlines())
        for line, target, frame in zip(lines, table.targets, table.frames, strict=True):
            fields = _encode_mask(mask_directory / str(target) / f"{frame:06}.png", video)
            yield line + json.dumps(fields, separators=(",", ":"))[1:].encode() + b"\n"
    yield b"]}\n"


def _make_separators(row_count: int) -> np.ndarray:
    return np.where(np.arange(row_count) > 0, b",", b"")


def _format_image_name(video: VideoInfo, frame_index: int) -> bytes:
    if video.image_names:
        return json.dumps(video.image_names[frame_index]).encode()
    return f'"{get_image_name(frame_index)}"'.encode()


def _encode_mask(path: Path, video: VideoInfo) -> dict[str, object]:
    """Returns a mask's `area` and `segmentation`: column-major run lengths, zeros first."""
    mask = read_image(path)[..., 0] > 0
    if mask.shape != (video.height, video.width):
        raise InputError(
            f"{path} is {mask.shape[1]}x{mask.shape[0]}; expected {video.width}x{video.height}."
        )
    changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False))
    counts = np.diff(changes, prepend=0, append=mask.size).tolist()
    return {"area": sum(counts[1::2]), "segmentation": {"size": mask.shape, "counts": counts}}
