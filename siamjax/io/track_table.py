"""All targets of a box file as one table of columns, the input of `convert` and `analyze`."""

import csv
import dataclasses
import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Self

import numpy as np

from siamjax.errors import InputError
from siamjax.io.box_files import escape_formula, read_tracks
from siamjax.io.row_format import format_rows

_MAX_COORDINATE = 1e9


@dataclasses.dataclass(frozen=True, eq=False)
class TrackTable:
    """N boxes, ordered by target and then by frame.

    Attributes:
        frames, targets: int [N], counted from 0.
        boxes: float64 [N, 4], 0-based `xywh` in pixels, each with an area.
        scores: float64 [N], NaN where unknown.
        visible: bool [N].
        names: every target's name, or "", in ascending order of targets.
    """

    frames: np.ndarray
    targets: np.ndarray
    boxes: np.ndarray
    scores: np.ndarray
    visible: np.ndarray
    names: Mapping[int, str]

    def select_rows(self, mask: np.ndarray) -> Self:
        """Returns the rows where `mask` [N] is true."""
        if mask.all():
            return self
        columns = {name: value[mask] for name, value in vars(self).items() if name != "names"}
        return dataclasses.replace(self, **columns)

    def clip_boxes(self, width: int, height: int) -> Self:
        """Clips the boxes to a frame, and drops the rows that are lost or outside it."""
        boxes = self.boxes.copy()
        boxes[:, 2:] += boxes[:, :2]
        # Rounding the corners keeps x + w inside the frame when both are written to 3 decimals.
        boxes.clip(0, (width, height, width, height), out=boxes).round(3, out=boxes)
        boxes[:, 2:] -= boxes[:, :2]
        has_area = (boxes[:, 2] > 0) & (boxes[:, 3] > 0)
        return dataclasses.replace(self, boxes=boxes).select_rows(self.visible & has_area)

    def find_segment_starts(self) -> np.ndarray:
        """Returns bool [N]: the rows that do not follow a row of their target's previous frame."""
        return (np.diff(self.frames, prepend=-2) != 1) | (np.diff(self.targets, prepend=-1) != 0)

    def map_targets(self, values: list) -> np.ndarray:
        """Expands one value per entry of `names` to one per row, [N]."""
        array = np.array(values, object if isinstance(values[0], bytes) else None)
        return array[np.searchsorted(list(self.names), self.targets)]

    def format_by_frame(self, template: str, *columns: np.ndarray) -> Iterator[bytes]:
        """Calls `format_rows` with the rows of `columns` ordered by frame and then by target."""
        order = np.argsort(self.frames, kind="stable")
        for start in range(0, len(order), 2**16):
            yield from format_rows(template, *(c[order[start : start + 2**16]] for c in columns))

    def format_csv(self, columns: Mapping[str, tuple[str, np.ndarray]]) -> Iterator[bytes]:
        """Yields a CSV file of `frame`, `target`, `columns` and, if any target has one, `name`.

        Args:
            columns: by header name, a `format_rows` field and its values [N].
        """
        columns = {"frame": ("{:d}", self.frames), "target": ("{:d}", self.targets), **columns}
        if any(self.names.values()):
            columns["name"] = "{}", self.map_targets([*map(_format_cell, self.names.values())])
        fields, arrays = zip(*columns.values(), strict=True)
        yield f"{','.join(columns)}\n".encode()
        yield from self.format_by_frame(f"{','.join(fields)}\n", *arrays)


def read_track_table(path: Path) -> TrackTable:
    """Reads any box file. Targets that are not all integers are numbered, and become names."""
    tracks = read_tracks(path)
    if all(key.isdecimal() and len(key) < 10 and key == str(int(key)) for key in tracks):
        names = {int(key): tracks[key].name for key in sorted(tracks, key=int)}
        ordered = [tracks[str(target)] for target in names]
    else:
        names = dict(enumerate(track.name or key for key, track in tracks.items()))
        ordered = list(tracks.values())
    for name in names.values():
        if any(ord(character) < 32 for character in name):  # XML cannot represent these.
            raise InputError(f"{path} has name={name!r}; expected no control characters.")
    frames, boxes, scores, visible = (
        np.concatenate([getattr(track, field) for track in ordered])
        for field in ("frames", "boxes", "scores", "visible")
    )
    if not ordered[0].is_track_output:
        boxes[:, :2] -= 1
    if (is_huge := abs(boxes) > _MAX_COORDINATE).any():
        raise InputError(f"{path} has the coordinate {boxes[is_huge][0]:g}; expected pixels.")
    targets = np.repeat(list(names), [len(track.frames) for track in ordered])
    table = TrackTable(frames, targets, boxes, scores, visible, names)
    table = table.select_rows((boxes[:, 2] > 0) & (boxes[:, 3] > 0))
    if not table.visible.any():
        raise InputError(f"{path} has no visible box; expected at least one.")
    return table


def _format_cell(name: str) -> bytes:
    csv.writer(buffer := io.StringIO(), lineterminator="").writerow([escape_formula(name)])
    return buffer.getvalue().encode() if name else b""
