"""A position in a video: a frame index, or a time from the first frame."""

import numbers
import re
from datetime import timedelta

from siamjax.errors import InputError

type Position = int | timedelta

_DECIMAL = r"(\d{1,9}(?:\.\d*)?|\.\d+)"
_CLOCK_TIME = re.compile(r"(?:(\d{1,5}):(?=[0-5]?\d:))?(\d{1,5}):([0-5]\d(?:\.\d*)?)")


def parse_position(value: str | Position) -> Position:
    """Parses a frame (`120`), seconds (`2.5s`) or a clock time (`1:10`, `1:02:03.5`).

    >>> parse_position("120"), parse_position("1:10").total_seconds()
    (120, 70.0)
    """
    if isinstance(value, timedelta) and value >= timedelta(0):
        return value
    text = str(value).strip() if isinstance(value, str | numbers.Integral) else ""
    if re.fullmatch(r"\+?\d{1,12}", text):
        return int(text)
    if match := re.fullmatch(rf"{_DECIMAL} ?s", text):
        return timedelta(seconds=float(match[1]))
    if match := _CLOCK_TIME.fullmatch(text):
        hours, minutes, seconds = map(float, match.groups("0"))
        return timedelta(hours=hours, minutes=minutes, seconds=seconds)
    raise InputError(
        f"Cannot parse the position {value!r}; "
        "expected a frame such as 120, or a time such as 2.5s or 1:10."
    )


def format_position(position: Position) -> str:
    """Returns text that `parse_position` parses to `position`."""
    if isinstance(position, int):
        return str(position)
    return f"{position.total_seconds():f}".rstrip("0").rstrip(".") + "s"
