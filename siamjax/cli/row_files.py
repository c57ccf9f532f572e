"""Protects a file of rows that a person has changed since `track` wrote it."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import platformdirs

from siamjax.errors import InputError
from siamjax.io import paths
from siamjax.io.box_files import TRACK_COLUMNS

_HEADER_PATTERN = rf"^{','.join(TRACK_COLUMNS)}(,name)?\n".encode()
# A spreadsheet or an editor may add CRLF, spaces, empty cells or trailing zeros; `track` does not.
_ROW_PATTERN = re.compile(rb"\d+,\d+(,-?\d+(\.\d{0,2}[1-9])?){5},[01](?P<name>,[^\r]*)?\n")


def check_unedited(path: Path, overwrite: bool) -> None:
    """Raises InputError unless `path` is absent, empty, or as `track` wrote it.

    A file's recorded digest detects any edit. Without one, only its format can be checked.
    """
    paths.check_replaceable(path, _HEADER_PATTERN, overwrite)
    if overwrite or not path.is_file() or not path.stat().st_size:
        return
    if (is_unedited := matches_digest(path)) is None:
        with path.open("rb") as file:
            has_names = next(file).endswith(b",name\n")
            matches = map(_ROW_PATTERN.fullmatch, file)
            is_unedited = all(match and bool(match["name"]) == has_names for match in matches)
    if not is_unedited:
        raise InputError(
            f"{str(path)!r} was changed after siamjax wrote it; "
            "expected another path, or --overwrite to replace it."
        )


@contextlib.contextmanager
def open_row_file(path: Path) -> Iterator[TextIO]:
    """Opens `path` for writing, and records its digest on closing."""
    # Without a writable cache, or after SIGKILL, there is no digest.
    with contextlib.suppress(OSError, RuntimeError):
        _get_digest_path(path).unlink()
    try:
        with path.open("w", encoding="utf-8", newline="") as file:
            yield file
    finally:
        record_digest(path)


def record_digest(path: Path) -> None:
    """Stores a file's digest in the user's cache, if that is writable."""
    with contextlib.suppress(OSError, RuntimeError, InputError):
        if path.is_file():
            paths.write_atomically(_get_digest_path(path), _compute_digest(path))


def matches_digest(path: Path) -> bool | None:
    """Returns whether a file is unchanged since `record_digest`, or None if it has no digest."""
    try:
        return _get_digest_path(path).read_bytes() == _compute_digest(path)
    except (OSError, RuntimeError):
        return None


def _get_digest_path(path: Path) -> Path:
    key = hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()
    return platformdirs.user_cache_path("siamjax", appauthor=False) / "digests" / key


def _compute_digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
