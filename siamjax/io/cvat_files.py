"""Reads the boxes of a "CVAT for video 1.1" XML file."""

import array
import operator
import re
import warnings
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple, NoReturn
from xml.parsers import expat

import numpy as np

from siamjax.errors import InputError

_get_box_fields = operator.itemgetter("frame", "xtl", "ytl", "xbr", "ybr", "outside")


class CvatTrack(NamedTuple):
    """A `<track>`: its label, frame indices [N] and `xywh` boxes [N, 4], NaN where outside."""

    label: str
    frames: np.ndarray
    boxes: np.ndarray


def is_cvat_file(path: Path) -> bool:
    """Returns whether `path` is an XML file with CVAT's root element, unlike a camera's sidecar."""
    if path.suffix.lower() != ".xml" or not path.is_file():
        return False
    with path.open("rb") as file:
        return b"<annotations" in file.read(4096)


def read_cvat_tracks(path: Path, max_frame_count: int) -> dict[str, CvatTrack]:
    """Returns the tracks by id, with the boxes that CVAT displays between their keyframes."""
    parser = _Parser(path)
    parser.parse()
    if not parser.rows:
        raise InputError(f'{path} has no <track> of boxes; expected a "CVAT for video" export.')
    for tag, count in parser.skipped_counts.items():
        warnings.warn(f"Skipped {count} <{tag}> in {path}; only boxes are read.", stacklevel=1)
    # A task's numbers precede those of its segments.
    numbers = (re.search(r"\d+", parser.meta[tag]) for tag in ("stop_frame", "frame_filter"))
    last_frame, step = (int(match[0]) if match else 0 for match in numbers)
    tracks = {}
    for track_id, values in parser.rows.items():
        rows = np.frombuffer(values).reshape(-1, 7)
        rows = rows[np.argsort(rows[:, 0])]
        frames, stop = rows[:, 0], max(rows[-1, 0], last_frame) + 1
        is_valid = frames[0] >= 0 and stop <= max_frame_count and not (frames % 1).any()
        if not (is_valid and np.isfinite(rows).all() and np.diff(frames).all()):
            raise InputError(
                f"{path} has an invalid box in track id={track_id}; expected finite values and "
                f"distinct integer frames from 0 to {max_frame_count - 1:,}."
            )
        indices = np.union1d(frames, np.arange(frames[0], stop, max(step, 1))).astype(int)
        tracks[track_id] = CvatTrack(parser.labels[track_id], *_interpolate_boxes(rows, indices))
    return tracks


def _interpolate_boxes(rows: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the frames and boxes at `indices`, from rows [N, 7] as `_Parser` stores them."""
    is_outside = rows[rows[:, 0].searchsorted(indices, "right") - 1, 5] != 0
    is_kept = ~is_outside | np.isin(indices, rows[:, 0])
    indices, is_outside = indices[is_kept], is_outside[is_kept]
    degrees = np.unwrap(rows[:, 6], period=360)
    columns = [np.interp(indices, rows[:, 0], column) for column in (*rows.T[1:5], degrees)]
    corners, angles = np.stack(columns[:4], axis=1), np.radians(columns[4])[:, None]
    size = corners[:, 2:] - corners[:, :2]
    # A rotated rectangle is replaced by its axis-aligned bounding box.
    hull = size * abs(np.cos(angles)) + size[:, ::-1] * abs(np.sin(angles))
    boxes = np.hstack([corners[:, :2] - (hull - size) / 2, hull])
    boxes[is_outside] = np.nan
    return indices, boxes


class _Parser:
    """Streams a file through Expat, since an element tree takes a kilobyte per box.

    Attributes:
        rows: by track id, `frame, xtl, ytl, xbr, ybr, outside, rotation` of each box, flattened.
        meta: the text of the first element with each tag before the tracks.
    """

    def __init__(self, path: Path) -> None:
        self.rows: dict[str, array.array] = defaultdict(lambda: array.array("d"))
        self.labels: dict[str, str] = {}
        self.meta: dict[str, str] = defaultdict(str)
        self.skipped_counts = Counter[str]()
        self._path, self._tag, self._track_id = path, "", ""
        self._task_ids: set[str | None] = set()
        self._expat = expat.ParserCreate()
        self._expat.StartElementHandler = self._start_element
        self._expat.CharacterDataHandler = self._add_text
        # Without a DTD there are no entities, which could expand exponentially or name a file.
        self._expat.StartDoctypeDeclHandler = lambda *_: self._reject("a DOCTYPE; expected none")

    def parse(self) -> None:
        try:
            with self._path.open("rb") as file:
                self._expat.ParseFile(file)
        except expat.ExpatError as error:
            raise InputError(f"{self._path} is not valid XML: {error}.") from None
        except KeyError as error:
            self._reject(f"no attribute {error}; expected CVAT for video 1.1")
        except InputError:
            raise
        except (ValueError, LookupError) as error:
            self._reject(f"an invalid value ({error}); expected CVAT for video 1.1")

    def _start_element(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "box" and self._track_id:
            fields = *_get_box_fields(attributes), attributes.get("rotation", 0)
            self.rows[self._track_id].fromlist([*map(float, fields)])
        elif tag == "track":
            self._track_id, self._expat.CharacterDataHandler = attributes["id"], None
            self._task_ids.add(attributes.get("task_id"))
            if len(self._task_ids) > 1:
                self._reject("a second task; expected the export of one task or job")
            if self._track_id in self.labels:
                self._reject(f"a second track with id={self._track_id}; expected distinct ids")
            self.labels[self._track_id] = attributes["label"]
        elif tag in ("polygon", "polyline", "points", "ellipse", "cuboid", "mask", "skeleton"):
            self.skipped_counts[tag] += 1
        else:
            self._tag = "" if tag in self.meta else tag

    def _add_text(self, text: str) -> None:
        self.meta[self._tag] += text

    def _reject(self, problem: str) -> NoReturn:
        raise InputError(f"{self._path}, line {self._expat.CurrentLineNumber}, has {problem}.")
