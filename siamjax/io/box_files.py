"""Reads box files: a dataset's ground truth, a tracker's results, and the rows of `track`.

A box file is delimited text, including MOTChallenge's, or CVAT's XML.
"""

import array
import contextlib
import csv
import itertools
import operator
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from siamjax.errors import InputError
from siamjax.io.box_headers import MAX_PREAMBLE_LINES, Header, count_numbers, find_header
from siamjax.io.cvat_files import read_cvat_tracks
from siamjax.io.text_files import parse_numbers, read_text, split_fields

TRACK_COLUMNS = "frame", "target", "x", "y", "w", "h", "score", "visible"
DEFAULT_LABEL = "object"  # The class of a target without a name in annotation formats.
MAX_FRAME_COUNT = 10_000_000  # 92 hours at 30 fps. It bounds the memory of `Track.to_dense`.

_NUMERIC_ROLES = 0, 1, 2, 3, "frame", "score", "visible", "absent"
_MISSING_VALUES = dict.fromkeys(["", "na", "n/a", "#n/a", "null", "none"], "nan")
_FLAG_VALUES = _MISSING_VALUES | {"true": "1", "yes": "1", "false": "0", "no": "0"}
_FORMULA = re.compile(r"'*[=+\-@]")
_UNITS_ROW = re.compile(r"(?i)px|pixels?")
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[,.]\d{3}")
_POINT_CELL = re.compile(r'(?<![^;\t"])-?\d+\.\d+(?![^;\t"])')

type _Values = dict[int | str, np.ndarray]
type _Texts = dict[str, list[str]]


@dataclass(frozen=True, eq=False)
class Track:
    """One target's N rows of a box file, in frame order.

    Attributes:
        frames: int [N], strictly increasing 0-based frame indices.
        boxes: float64 [N, 4], `xywh` in the file's pixel origin; NaN in a row without a box.
        visible: bool [N], false where a column marks the target as absent.
        scores: float64 [N]; NaN without a `score` column.
        name: the `name` column of the target's first row, or empty.
        is_track_output: the rows follow `siamjax track`: each has a frame index, and the pixel
            origin is 0. MOTChallenge and CVAT files are converted to this.
        omits_lost_frames: the format has no rows for a lost target, so the file may end early.
    """

    frames: np.ndarray
    boxes: np.ndarray
    visible: np.ndarray
    scores: np.ndarray
    name: str
    is_track_output: bool
    omits_lost_frames: bool = False

    def to_dense(self, origin: int, min_length: int = 0, keep_lost: bool = False) -> np.ndarray:
        """Returns one box per frame, [T, 4], with NaN where the target has no row.

        Args:
            origin: the dataset's pixel origin, to which the rows of `track` are converted.
            keep_lost: keep the boxes that are not `visible`, instead of returning NaN.
        """
        boxes = np.full((max(self.frames[-1] + 1, min_length), 4), np.nan)
        selected = self.visible | keep_lost
        boxes[self.frames[selected]] = self.boxes[selected]
        return boxes + np.multiply((origin, origin, 0, 0), self.is_track_output)


def read_tracks(path: Path) -> dict[str, Track]:
    """Reads a box file as one track per value of its `target` column; the key is "" without one.

    datasets/README.md specifies the format. Time and memory are linear in the number of rows.
    """
    if path.suffix.lower() == ".zip":
        raise InputError(f"{path} is an archive; expected its annotations.xml or gt.txt.")
    if path.suffix.lower() == ".xml":
        return _read_cvat_file(path)
    lines = read_text(path).split("\n")
    header = find_header(path, lines)
    values, texts = _load_clean_rows(lines, header) or _parse_rows(path, lines, header)
    del lines
    if header.is_mot:
        _convert_mot_columns(path, values, texts)
    boxes = header.to_xywh(np.stack([values[index] for index in range(4)], axis=1))
    boxes[~np.isfinite(boxes).all(axis=1)] = np.nan
    if not (boxes > 1).any() and (boxes[:, 2:] % 1 > 0).any():
        raise InputError(f"{path} has no coordinate above 1; expected pixels, not fractions.")
    missing = np.full(len(boxes), np.nan)
    visible = (values.get("visible", missing) != 0) & ~(values.get("absent", missing) > 0)
    scores = values.get("score", missing)
    if "visible" in values and (np.isnan(values["visible"]) & ~np.isnan(boxes[:, 0])).any():
        raise InputError(f"{path} has a box with an empty visible column; expected 0 or 1.")

    # One of `target`, `score` and `visible` may have been deleted in a spreadsheet.
    absent_names = set(TRACK_COLUMNS) - {name.casefold() for name in header.names}
    is_track_output = absent_names in (set(), {"target"}, {"score"}, {"visible"}) or header.is_mot
    frames = (
        _get_frame_indices(path, values["frame"], is_track_output) if "frame" in values else None
    )

    tracks = {}
    for target, rows in _group_rows(path, texts.get("target", [""] * len(boxes))).items():
        indices = np.arange(len(rows))
        if frames is not None:
            rows = rows[np.argsort(frames[rows], kind="stable")]
            indices = frames[rows]
        elif "order" in texts:
            _check_order(path, [texts["order"][row] for row in rows])
        if len(repeated := indices[1:][np.diff(indices) == 0]):
            raise InputError(
                f"{path} repeats frame index {repeated[0]}; expected one row per frame and target."
            )
        name = unescape_formula(texts["name"][rows[0]].strip()) if "name" in texts else ""
        columns = boxes[rows], visible[rows], scores[rows]
        tracks[target] = Track(indices, *columns, name, is_track_output, header.is_mot)
    return tracks


def escape_formula(name: str) -> str:
    """Prefixes an apostrophe to a CSV cell that a spreadsheet would evaluate as a formula."""
    return f"'{name}" if _FORMULA.match(name) else name


def unescape_formula(cell: str) -> str:
    """The inverse of `escape_formula`."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def get_only_track(path: Path, tracks: dict[str, Track]) -> Track:
    """Returns the single track of the file at `path`; raises InputError if it has several."""
    if len(tracks) > 1:
        raise InputError(f"{path} has {len(tracks)} targets; expected one.")
    return next(iter(tracks.values()))


def read_boxes(path: Path, origin: int = 1) -> np.ndarray:
    """Reads a single-target file as float64 `xywh` [T, 4]; see `Track.to_dense` for `origin`."""
    return get_only_track(path, read_tracks(path)).to_dense(origin)


def is_prose(path: Path) -> bool:
    """Returns whether a file starts with text and no row of numbers, as a README does."""
    try:
        lines = read_text(path).strip().split("\n", MAX_PREAMBLE_LINES)[:MAX_PREAMBLE_LINES]
    except InputError:  # An unreadable file may be a box file, so it must be reported.
        return False
    counts = [(count_numbers(line), len(split_fields(line))) for line in lines]
    return any(lines) and not any(n >= 4 or n > total / 2 > 1 for n, total in counts)


def _read_cvat_file(path: Path) -> dict[str, Track]:
    tracks = {}
    for target, (label, frames, boxes) in read_cvat_tracks(path, MAX_FRAME_COUNT).items():
        visible, scores = ~np.isnan(boxes[:, 0]), np.full(len(frames), np.nan)
        name = "" if label == DEFAULT_LABEL else label
        tracks[target] = Track(frames, boxes, visible, scores, name, True, True)
    return tracks


def _convert_mot_columns(path: Path, values: _Values, texts: _Texts) -> None:
    """Converts frames, ids and pixels to count from 0, in place."""
    ids = {label: label.strip().removesuffix(".0") for label in set(texts["target"])}
    if invalid_ids := [value for value in ids.values() if not value.isdecimal()]:
        raise InputError(f"{path} has id={invalid_ids[0]}; expected MOTChallenge tracks with ids.")
    if (values["frame"] < 1).any():
        raise InputError(
            f"{path} has frame={np.nanmin(values['frame']):g}; expected MOTChallenge frames from 1."
        )
    first_id = int(all(map(int, ids.values())))  # Some trackers count ids from 0.
    targets = {label: str(int(value) - first_id) for label, value in ids.items()}
    texts["target"] = [targets[label] for label in texts["target"]]
    for role in "frame", 0, 1:
        values[role] -= 1
    # A confidence of 0 marks a box to ignore, unless a tracker wrote it on every row.
    values["absent"] = (values["score"] == 0) & values["score"].any()
    values["score"][values["score"] == -1] = np.nan


def _group_rows(path: Path, labels: list[str]) -> dict[str, np.ndarray]:
    """Returns the row indices of each target, in order of appearance."""
    # pandas may write ids as floats.
    targets = {label: label.strip().removesuffix(".0") for label in dict.fromkeys(labels)}
    indices = {target: index for index, target in enumerate(dict.fromkeys(targets.values()))}
    if "" in indices and len(indices) > 1:
        raise InputError(f"{path} has a row with an empty target; expected a target in every row.")
    index_by_label = {label: indices[target] for label, target in targets.items()}
    groups = np.fromiter(map(index_by_label.__getitem__, labels), np.int32, len(labels))
    rows = np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1])
    return dict(zip(indices, rows, strict=True))


def _load_clean_rows(lines: list[str], header: Header) -> tuple[_Values, _Texts] | None:
    """A fast path of `_parse_rows` for unedited `track` and MOTChallenge files; else None."""
    is_known = header.is_mot or header.names in ([*TRACK_COLUMNS], [*TRACK_COLUMNS, "name"])
    body = list(filter(None, lines[header.start :]))
    if not (is_known and body and header.delimiter == ","):
        return None
    dtype = [(name, object if name in ("id", "target", "name") else float) for name in header.names]
    with contextlib.suppress(ValueError):
        table = np.loadtxt(body, dtype, comments=None, delimiter=",", quotechar='"', ndmin=1)
        if len(table) == len(body):  # An unclosed quote joins lines.
            columns = {role: table[header.names[i]] for role, i in header.columns.items()}
            texts: _Texts = {r: columns.pop(r).tolist() for r in ("target", "name") if r in columns}
            return columns, texts
    return None


def _parse_rows(path: Path, lines: list[str], header: Header) -> tuple[_Values, _Texts]:
    """Returns the numeric columns as float64 [N] and the text columns, both by role."""
    roles = [role for role in _NUMERIC_ROLES if role in header.columns]
    select_numbers = operator.itemgetter(*(header.columns[role] for role in roles))
    text_roles = ("target", "name") if "frame" in roles else ("target", "name", "order")
    texts: dict[str, list[str]] = {role: [] for role in text_roles if role in header.columns}
    text_columns = [(header.columns[role], column) for role, column in texts.items()]
    numbers, column_count = array.array("d"), len(header.names)
    comma_cells: list[str] = []

    # A spreadsheet's `#DIV/0!` is an invalid value, not a comment.
    body = ("" if line[:2] in ("#", "# ") else line for line in lines[header.start :])
    reader = csv.reader(body, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            try:
                row = [*map(float, select_numbers(cells))] if len(cells) == column_count else None
            except ValueError:
                row = None
            if row is None:
                line_number = header.start + reader.line_num
                if not (cells := _normalize_cells(path, line_number, cells, header)):
                    continue
                fields = [*map(_strip_cell, select_numbers(cells))]
                if not numbers and all(map(_UNITS_ROW.fullmatch, fields[:4])):
                    continue
                row = _parse_fields(path, line_number, fields, comma_cells)
            numbers.fromlist(row)
            for index, column in text_columns:
                column.append(cells[index].strip())
    except csv.Error as error:
        raise InputError(f"{path}, line {header.start + reader.line_num}: {error}.") from None
    if not numbers:
        raise InputError(f"{path} has no boxes; expected one x,y,w,h row per frame.")
    _check_separator(path, comma_cells)
    if comma_cells or header.delimiter == ";":  # In these locales, a point groups thousands.
        point_cells = [cell for line in lines[header.start :] for cell in _POINT_CELL.findall(line)]
        if len(point_cells) < len(numbers) / len(roles) * 4:  # Not a fixed `%.3f` format.
            _check_separator(path, point_cells)
    return dict(zip(roles, np.frombuffer(numbers).reshape(-1, len(roles)).T, strict=True)), texts


def _strip_cell(cell: str) -> str:
    """Removes a row's brackets, but not those of `(38.5)`, a spreadsheet's negative number."""
    cell = cell.strip(" \t\xa0,[]")
    return cell if re.fullmatch(r"\([\d.,]+\)", cell) else cell.strip(" \t\xa0,[]()")


def _check_separator(path: Path, cells: list[str]) -> None:
    """Rejects a file in which every number with some separator could be an integer like 1,004."""
    if cells and all(map(_THOUSANDS.fullmatch, cells)):
        raise InputError(
            f"{path} has {cells[0]!r}, whose separator may mark decimals or thousands; "
            "expected comma-separated values with decimal points and no grouping."
        )


def _normalize_cells(path: Path, line_number: int, cells: list[str], header: Header) -> list[str]:
    """Returns one cell per column of `header`, or no cells for a blank row."""
    column_count = len(header.names)
    while len(cells) > column_count and not cells[-1].strip():
        cells.pop()
    if not (fields := split_fields(" ".join(cells))):
        return []
    if len(cells) == column_count:
        return cells
    if len(cells) == 1 and fields[0].casefold() == "nan":
        return ["nan"] * column_count
    # Benchmarks mix separators within a file. After `;` or a tab, a comma may be a decimal mark.
    if len(fields) == column_count and (len(cells) == 1 or header.delimiter in ", "):
        return fields
    if max(header.columns.values()) < len(cells) < column_count:  # Omitted trailing notes.
        return cells + [""] * (column_count - len(cells))
    parse_numbers(path, line_number, fields if len(cells) == 1 else [])
    raise InputError(
        f"{path}, line {line_number}, has {len(cells)} values; expected {','.join(header.names)}."
    )


def _parse_fields(
    path: Path, line_number: int, fields: list[str], comma_cells: list[str]
) -> list[float]:
    """Parses missing values, booleans and decimal commas; appends the latter to `comma_cells`."""
    if 0 < fields[:4].count("") < 4:
        raise InputError(f"{path}, line {line_number}, has a partial box; expected 4 values or 0.")
    for index, field in enumerate(fields):
        if _DECIMAL_COMMA.fullmatch(field):
            comma_cells.append(field)
            fields[index] = field.replace(",", ".")
        else:
            spellings = _MISSING_VALUES if index < 4 else _FLAG_VALUES
            fields[index] = spellings.get(field.casefold(), field)
    return parse_numbers(path, line_number, fields)


def _get_frame_indices(path: Path, frames: np.ndarray, is_track_output: bool) -> np.ndarray:
    """Converts a frame column to 0-based indices. Only `track` is known to count from 0."""
    is_valid = (frames >= 0) & (frames < MAX_FRAME_COUNT) & (frames == frames.round())
    if not is_valid.all():
        raise InputError(
            f"{path} has frame={frames[~is_valid][0]:g}; "
            f"expected an integer from 0 to {MAX_FRAME_COUNT - 1:,}."
        )
    first_frame = 0 if is_track_output else int(frames.min())
    if first_frame > 1 or (first_frame == 1 and len(np.unique(frames)) < frames.max()):
        raise InputError(
            f"{path} starts at frame {first_frame} and omits frames, so it may count from 0 or "
            "from 1; expected a row for frame 0, or a row for every frame from 1."
        )
    return frames.astype(int) - first_frame


def _check_order(path: Path, labels: list[str]) -> None:
    """Rejects rows whose file names, times or indices decrease, as after sorting them as text."""
    keys = ((list(map(float, re.findall(r"\d+\.?\d*", label))), label) for label in labels)
    for (previous_key, previous), (key, label) in itertools.pairwise(keys):
        if key and key < previous_key:
            raise InputError(f"{path} has {label!r} after {previous!r}; expected frame order.")
