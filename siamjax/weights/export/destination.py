"""Writes an export's files without replacing any file that is not an unedited earlier export."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from siamjax.errors import InputError
from siamjax.io.paths import find_existing_ancestor, lock_output, make_staging_directory

_METADATA_FILE = "export.json"
VERSION = 2


def check_destination(output_directory: Path, format: str, names: Iterable[str]) -> None:
    """Raises InputError unless `names` and `export.json` are absent or an unedited export's."""
    ancestor = find_existing_ancestor(output_directory)
    if not (ancestor.is_dir() and os.access(ancestor, os.W_OK)):
        reason = "read-only" if ancestor.is_dir() else "not a directory"
        raise InputError(
            f"Cannot export to {str(output_directory)!r}, as {str(ancestor)!r} is {reason}; "
            "expected a writable directory."
        )
    digests = _read_digests(output_directory / _METADATA_FILE, format)
    for path in (output_directory / name for name in names):
        if os.path.lexists(path) and not _matches_digest(path, digests):
            raise _make_conflict_error(path, format)


def write_export(
    output_directory: Path, contents: Mapping[str, bytes], metadata: Mapping[str, Any]
) -> list[Path]:
    """Writes `contents` by file name, and `export.json` with `metadata` and their digests."""
    digests = {name: _compute_digest(content) for name, content in contents.items()}
    text = json.dumps({"siamjax_export": VERSION, **metadata, "sha256": digests}, indent=2)
    # Staging ensures that a full disk or an interrupt leaves the directory unchanged.
    with (
        lock_output(output_directory, is_directory=True),
        make_staging_directory(output_directory) as staging,
    ):
        # Another process may have written there while the graphs were traced.
        check_destination(output_directory, metadata["format"], contents)
        contents = {**contents, _METADATA_FILE: f"{text}\n".encode()}
        for name, content in contents.items():
            (staging / name).write_bytes(content)
        # A graph that only the earlier export has would not fit the new ones.
        old_digests = _read_digests(output_directory / _METADATA_FILE, metadata["format"])
        for path in output_directory.iterdir():
            is_stale = path.name in old_digests and path.name not in contents
            if is_stale and _matches_digest(path, old_digests):
                path.unlink()
        return [(staging / name).replace(output_directory / name) for name in contents]


def _matches_digest(path: Path, digests: Mapping[str, str]) -> bool:
    return path.is_file() and _compute_digest(path.read_bytes()) == digests.get(path.name)


def _read_digests(path: Path, format: str) -> dict[str, str]:
    if not os.path.lexists(path):
        return {}
    try:
        previous = json.loads(path.read_bytes())
        if previous["siamjax_export"] <= VERSION and previous["format"] == format:
            return dict(previous["sha256"])
    except (OSError, ValueError, KeyError, TypeError):
        pass
    raise _make_conflict_error(path, format)


def _make_conflict_error(path: Path, format: str) -> InputError:
    return InputError(
        f"Exporting would overwrite {str(path)!r}; "
        f"expected a directory without it, or an unedited {format} export."
    )


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
