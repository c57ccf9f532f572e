"""Reads a dataset's text files: lists, per-frame numbers and JSON."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from siamjax.errors import InputError

# Several million rows; the longest sequence in any benchmark has 30,000.
MAX_TEXT_BYTES = 256 * 2**20

_SEPARATORS = str.maketrans(',;|"[]()', " " * 8)


def read_text(path: Path, max_bytes: float = MAX_TEXT_BYTES) -> str:
    """Returns a UTF-8 file's text without its byte-order mark."""
    try:
        if (size := path.stat().st_size) > max_bytes:
            raise InputError(f"{path} has {size:,} bytes; expected at most {max_bytes:,}.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8.") from None


def read_json(path: Path) -> dict[str, Any]:
    """Returns a JSON object. There is no size limit, since one file may describe a dataset."""
    try:
        content = json.loads(read_text(path, math.inf))
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} contains a {type(content).__name__}; expected a JSON object.")
    return content


def read_lines(path: Path) -> list[str]:
    """Returns the non-blank lines, stripped."""
    return [line for line in map(str.strip, read_text(path).splitlines()) if line]


def split_fields(line: str) -> list[str]:
    """Splits at any mix of separators, quotes and brackets. A `# comment` has no fields."""
    fields = line.translate(_SEPARATORS).split()
    return [] if fields[:1] == ["#"] else fields


def read_fields(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yields the line number and fields of each line that is neither blank nor a comment."""
    for line_number, line in enumerate(read_text(path).splitlines(), start=1):
        if fields := split_fields(line):
            yield line_number, fields


def is_number(text: str) -> bool:
    """Returns whether `float` accepts `text`."""
    try:
        float(text)
    except ValueError:
        return False
    return True


def parse_numbers(path: Path, line_number: int, fields: list[str]) -> list[float]:
    """Converts one line's fields to floats. `path` and `line_number` locate an error."""
    try:
        return list(map(float, fields))
    except ValueError:
        text = next(field for field in fields if not is_number(field))[:40]
        raise InputError(f"{path}, line {line_number}, has {text!r}; expected a number.") from None


def read_values(path: Path) -> np.ndarray:
    """Returns every number in a file as float64 [N], in reading order."""
    return np.array([value for row in read_fields(path) for value in parse_numbers(path, *row)])
