"""Finds a box file's header and delimiter, and maps its columns by name."""

import csv
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from siamjax.errors import InputError
from siamjax.geometry.boxes import cxcywh_to_xywh, xyxy_to_xywh
from siamjax.io.text_files import is_number, split_fields

MAX_PREAMBLE_LINES = 100

# Each string lists the normalized names of one column, in order of precedence.
_TOP_LEFT = "xmin x1 x0 xtl left minx tlx topleftx x", "ymin y1 y0 ytl top miny tly toplefty y"
_BOTTOM_RIGHT = "xmax x2 xbr right maxx brx", "ymax y2 ybr bottom maxy bry"
_CENTER = "cx xc xcenter centerx xcentre centrex", "cy yc ycenter centery ycentre centrey"
_SIZE = "w width", "h height"
# Corners precede `width` and `height`, which are the image's size in files that have both.
_BOX_FORMATS: dict[tuple[str, ...], Callable[[np.ndarray], np.ndarray]] = {
    ("x", "y", "w", "h"): np.asarray,
    ("x0", "y0", "x1", "y1"): xyxy_to_xywh,
    _TOP_LEFT + _BOTTOM_RIGHT: xyxy_to_xywh,
    _TOP_LEFT + _SIZE: np.asarray,
    _CENTER + _SIZE: cxcywh_to_xywh,
}
_OPTIONAL_COLUMNS = {
    "frame": "frame frameid frameindex frameidx framenumber framenum frameno framenr",
    "target": "target targetid track trackid objectid",
    "visible": "visible isvisible visibility present",
    "absent": "absent outside lost outofview",
    "score": "score",
    "name": "name",
    "order": "filename file image imagename imageid path time timestamp seconds index unnamed0",
}
_MOT_NAMES = ["frame", "id", "left", "top", "width", "height", "confidence"]
_MOT_COLUMNS: dict[int | str, int] = {"frame": 0, "target": 1, 0: 2, 1: 3, 2: 4, 3: 5, "score": 6}
_PIXEL_UNIT = re.compile(r"\s*[(\[](px|pixels?)[)\]]|[ _](px|pixels)\b", re.IGNORECASE)


class Header(NamedTuple):
    """The structure of a box file.

    Attributes:
        start: the index of the first line after the header and titles.
        names: the column names as written; `x, y, w, h` in a file without a header.
        columns: column indices by role: 0 to 3 for the box, and keys of `_OPTIONAL_COLUMNS`.
        to_xywh: converts the box columns [N, 4].
        is_mot: the rows are MOTChallenge's, which count frames, ids and pixels from 1.
    """

    start: int
    delimiter: str
    names: list[str]
    columns: dict[int | str, int]
    to_xywh: Callable[[np.ndarray], np.ndarray] = np.asarray
    is_mot: bool = False


def find_header(path: Path, lines: list[str]) -> Header:
    """Returns the structure of `lines`; raises InputError for a header that names no box."""
    preamble = lines[:MAX_PREAMBLE_LINES]
    end = next((i for i, line in enumerate(preamble) if count_numbers(line) >= 4), len(preamble))
    first_row = lines[end] if end < len(lines) else ""
    # A comment is the header only if no other line is, as in the output of `np.savetxt`.
    for index in sorted(range(end), key=lambda i: (lines[i].startswith("#"), -i)):
        names = _split_names(lines[index])
        for box_format, to_xywh in _BOX_FORMATS.items():
            if columns := _map_columns(path, names, box_format):
                delimiter = _find_delimiter(first_row if end < len(lines) else lines[index])
                return Header(index + 1, delimiter, names, columns, to_xywh)

    # A first row with one invalid number must be reported, not skipped as a title.
    rows = (i for i in range(end) if count_numbers(lines[i]) > len(split_fields(lines[i])) / 2)
    start = next(rows, end)
    delimiter = _find_delimiter(first_row or "".join(lines[start : start + 1]))
    for line in lines[:start]:
        has_axes = re.search(r"(?i)(\bx|x\d?\b).*(\by|y\d?\b)", line)
        is_delimited = has_axes or _find_delimiter(line) != " " or delimiter == " "
        if is_delimited and sum(map(bool, _split_names(line))) >= 4:
            raise InputError(
                f"{path} has the header {line[:120]!r}, which names no box in pixels; expected "
                "the columns x,y,w,h or x1,y1,x2,y2 or cx,cy,w,h."
            )
    plain = Header(start, delimiter, list("xywh"), {index: index for index in range(4)})
    return _find_mot_header(start, delimiter, first_row) or plain


def count_numbers(line: str) -> int:
    """Returns the number of numeric fields in `line`."""
    return sum(map(is_number, split_fields(line)))


def _find_mot_header(start: int, delimiter: str, first_row: str) -> Header | None:
    """Recognizes MOTChallenge's 10 columns, or the 9 of its ground truth since MOT16."""
    row = first_row[:10_000].strip().rstrip(delimiter)
    cells = next(csv.reader([row], delimiter=delimiter, skipinitialspace=True))
    cells = [cell.replace(",", ".") for cell in cells]
    if len(cells) not in (9, 10) or not all(map(is_number, (*cells[:2], cells[-1]))):
        return None
    if len(cells) == 10:
        return Header(start, delimiter, [*_MOT_NAMES, *"xyz"], _MOT_COLUMNS, is_mot=True)
    if float(cells[8]) > 1:  # Not a visibility: this may be a frame number and a polygon.
        return None
    names, columns = [*_MOT_NAMES, "class", "visibility"], _MOT_COLUMNS | {"visible": 8}
    return Header(start, delimiter, names, columns, is_mot=True)


def _find_delimiter(line: str) -> str:
    unquoted = re.sub('"[^"]*"', "", line) or line
    return next((delimiter for delimiter in ";\t|," if unquoted.count(delimiter) >= 3), " ")


def _split_names(line: str) -> list[str]:
    line = _PIXEL_UNIT.sub("", line[:10_000]).lstrip("# ")
    names = next(csv.reader([line], delimiter=_find_delimiter(line), skipinitialspace=True))
    return [name.strip() for name in names]


def _map_columns(path: Path, names: list[str], box_format: tuple[str, ...]) -> dict[int | str, int]:
    """Returns column indices by role, or an empty dict if `names` lack a column of the box."""
    keys = [re.sub(r"^(bbox|box|bb|rect|gt)|[\s_.:-]", "", n.casefold()) or "index" for n in names]
    keys_by_role: dict[int | str, str] = {}
    roles: list[tuple[int | str, str]] = [*enumerate(box_format), *_OPTIONAL_COLUMNS.items()]
    for role, synonyms in roles:
        if key := next((key for key in synonyms.split() if key in keys), None):
            keys_by_role[role] = key
    if not keys_by_role.keys() >= {0, 1, 2, 3} or "x3" in keys:  # With x3 it is a polygon.
        return {}
    for role, key in keys_by_role.items():
        if keys.count(key) > 1 and role not in ("order", "name"):
            raise InputError(f"{path} has {keys.count(key)} columns named {key!r}; expected one.")
    return {role: keys.index(key) for role, key in keys_by_role.items()}
