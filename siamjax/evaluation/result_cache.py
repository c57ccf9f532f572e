"""Records the provenance of each result file, so that an evaluation resumes safely."""

import contextlib
import hashlib
import itertools
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from siamjax.data.sequence import Sequence
from siamjax.errors import InputError
from siamjax.io.paths import check_outputs, check_replaceable, make_directory, write_atomically

_LOG_NAME = "ledger.jsonl"


def compute_digest(*parts: Any) -> str:
    """Returns a 16-digit hash of bytes, or of values that have a stable `repr`."""
    encoded = (part if isinstance(part, bytes) else ascii(part).encode() for part in parts)
    return hashlib.sha256(b"".join(hashlib.sha256(e).digest() for e in encoded)).hexdigest()[:16]


def compute_sequence_digest(sequence: Sequence) -> str:
    """Hashes a sequence's boxes, and the name, size and modification time of its frame files."""
    try:
        files = [(path.name, path.stat()) for path in sequence.list_files()]
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
    frames = [(name, status.st_size, status.st_mtime_ns) for name, status in files]
    return compute_digest(sequence.boxes.tobytes(), sequence.valid.tobytes(), frames)


class ResultCache:
    """One tracker's result directory. Superseded files move to `earlier/N`, at the first `write`.

    Each line of `ledger.jsonl` has a run's result path, the digests of its tracker and task, and
    a digest of each file written. The last line for a result path takes precedence.
    """

    def __init__(self, directory: Path, tracker_digest: str) -> None:
        self.directory, self._tracker_digest = directory, tracker_digest
        self._entries: dict[str, dict[str, Any]] = {}
        archives = (directory / "earlier" / str(number) for number in itertools.count(1))
        self._archive_directory = next(path for path in archives if not path.exists())
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            for line in (directory / _LOG_NAME).read_bytes().splitlines():
                with contextlib.suppress(ValueError, KeyError, TypeError):  # Truncated by a crash.
                    entry = json.loads(line)
                    self._entries[entry["result"]] = entry
        self._stale = [e for e in self._entries.values() if e["tracker"] != tracker_digest]

    def check_paths(self, paths: Iterable[Path], inputs: list[Path], overwrite: bool) -> None:
        """Raises InputError if a relative path is an input, or untracked without `overwrite`."""
        check_replaceable(self.directory / _LOG_NAME, rb'\n\{"result": ', overwrite)
        tracked = {name for entry in self._entries.values() for name in entry["files"]}
        for path in (self.directory / path for path in paths if path.as_posix() not in tracked):
            if path.exists():
                check_outputs([path], inputs)
                check_replaceable(path, rb"(?!)", overwrite)  # A box file has no signature.

    def contains(self, result_path: Path, task_digest: str) -> bool:
        """Returns whether this tracker has completed the task, and its files are unmodified."""
        entry = self._entries.get(result_path.as_posix())
        if not entry or (entry["tracker"], entry["task"]) != (self._tracker_digest, task_digest):
            return False
        digests = {self.directory / name: digest for name, digest in entry["files"].items()}
        return all(p.is_file() and compute_digest(p.read_bytes()) == d for p, d in digests.items())

    def write(self, result_path: Path, task_digest: str, files: dict[Path, str]) -> None:
        """Stores a completed run. The log is appended first, so that no file is untracked."""
        contents = {path.as_posix(): text.encode() for path, text in files.items()}
        # The directory must never mix two trackers' results, which `score` would combine.
        for name in [*contents, *(name for entry in self._stale for name in entry["files"])]:
            if (self.directory / name).exists():
                make_directory((self._archive_directory / name).parent)
                (self.directory / name).rename(self._archive_directory / name)
        self._stale = []
        entry = {"result": result_path.as_posix(), "tracker": self._tracker_digest}
        digests = {name: compute_digest(content) for name, content in contents.items()}
        make_directory(self.directory)
        with (self.directory / _LOG_NAME).open("a", encoding="utf-8") as log:
            log.write("\n" + json.dumps(entry | {"task": task_digest, "files": digests}))
        for name, content in contents.items():
            write_atomically(self.directory / name, content)
