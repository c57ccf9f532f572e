"""Parses and formats the keyframes of `--box` and `--boxes`."""

import contextlib
import csv
import dataclasses
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from siamjax.errors import InputError
from siamjax.io.positions import Position, format_position, parse_position

type Box = tuple[float, ...]  # x, y, w, h in pixels.

_TABLE_COLUMNS = "frame", "x", "y", "w", "h"


@dataclasses.dataclass(frozen=True)
class Keyframe:
    """A target's given box on one frame.

    Attributes:
        box: the box, or None if this is the target's last frame.
        position: the frame or time; None is the first frame that is tracked.
        name: the target's name. An unnamed keyframe is a target of its own.
    """

    box: Box | None
    position: Position | None = None
    name: str = ""

    def __str__(self) -> str:
        prefix = f"{self.name}=" if self.name else ""
        suffix = "" if self.position is None else f"@{format_position(self.position)}"
        return prefix + (format_numbers(self.box) if self.box else "end") + suffix


type Target = list[Keyframe]


def format_numbers(numbers: Iterable[float]) -> str:
    """Joins `numbers` with commas, each with at most three decimals."""
    return ",".join(f"{round(number, 3):z.12g}" for number in numbers)


def parse_keyframe(text: str) -> Keyframe:
    """Parses `[NAME=]X,Y,W,H[@WHEN]` or `NAME=end@WHEN`. A box may have spaces and brackets."""
    name, has_name, value = (part.strip() for part in text.rpartition("="))
    box_text, has_position, position_text = (part.strip() for part in value.partition("@"))
    name = unicodedata.normalize("NFC", name)
    if (has_name and not name) or any(unicodedata.category(c) in ("Cc", "Cs") for c in name):
        raise InputError(f"The box {text!r} has an invalid name; expected printable text before =.")
    with contextlib.suppress(ValueError, InputError):
        position = parse_position(position_text) if has_position else None
        if box_text.lower() == "end" and name and has_position:
            return Keyframe(None, position, name)
        numbers = re.split(r"\s*[,;]\s*|\s+", box_text.strip("()[]{}").strip())
        if len(box := tuple(map(float, numbers))) == 4:
            return Keyframe(box, position, name)
    raise InputError(
        f"Cannot parse the box {text!r}; expected x,y,w,h in pixels with an optional name and "
        "frame or time, such as 40,60,30,20, ball=40,60,30,20@120 or ball=end@2.5s."
    )


def read_keyframes(path: Path) -> list[Keyframe]:
    """Reads one `--box` value per line, or a CSV table with the columns `frame,x,y,w,h`."""
    from siamjax.io.text_files import read_text, split_fields

    lines = [
        (line_number, line.strip())
        for line_number, line in enumerate(read_text(path).split("\n"), start=1)
        if split_fields(line)  # Neither blank nor a comment.
    ]
    header, delimiter, keyframes = None, ",", list[Keyframe]()
    for line_number, line in lines:
        try:
            if not keyframes and set(_TABLE_COLUMNS) <= set(split_fields(line.lower())):
                delimiter = max(",;\t", key=line.count)
                header = [
                    cell.strip() for cell in next(csv.reader([line.lower()], delimiter=delimiter))
                ]
            elif header:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                row = dict(zip(header, map(str.strip, cells), strict=False))
                keyframes.append(_parse_row(row, delimiter))
            else:
                keyframes.append(parse_keyframe(line.removeprefix("--box=")))
        except (InputError, csv.Error) as error:
            raise InputError(f"{path}, line {line_number}: {error}") from None
    if not keyframes:
        raise InputError(f"{path} has no boxes; expected lines such as ball=40,60,30,20@120.")
    return keyframes


def group_keyframes(keyframes: Iterable[Keyframe]) -> list[Target]:
    """Returns each target's keyframes. Targets are in the order of their first mention."""
    targets: dict[str | int, Target] = {}
    for index, keyframe in enumerate(keyframes):
        targets.setdefault(keyframe.name or index, []).append(keyframe)
    return list(targets.values())


def _parse_row(row: dict[str, str], delimiter: str) -> Keyframe:
    from siamjax.io.box_files import unescape_formula  # It would slow down --help.

    name = unescape_formula(row.get("name") or row.get("target", ""))
    frame, *box = (row.get(column, "") for column in _TABLE_COLUMNS)
    for cell in box:  # Where a semicolon separates cells, a point may group thousands.
        if re.fullmatch(r"-?[1-9][,.]\d{3}", cell) and ("," in cell or delimiter == ";"):
            raise InputError(
                f"{cell!r} may have decimals or thousands; expected a number such as 1200 or 1.2."
            )
    is_end = not any(box) or row.get("visible") == "0"
    value = "end" if is_end else ",".join(cell.replace(",", ".") for cell in box)
    position = frame.removesuffix(".0")  # pandas may write frame numbers as floats.
    return parse_keyframe(f"{name}{'=' if name else ''}{value}@{position}")
