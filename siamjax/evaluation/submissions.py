"""Zip archives for the servers that score GOT-10k's and TrackingNet's test splits."""

import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import numpy as np

from siamjax.data.splits import Split
from siamjax.evaluation.results import check_file_name, format_rows
from siamjax.evaluation.runs import Results, Trajectory
from siamjax.io.paths import check_outputs, check_replaceable, write_atomically

# A zip extra field (id, length, data), which readers ignore. It identifies siamjax's archives.
_SIGNATURE = b"sj\x07\x00siamjax"


def get_submission_paths(
    split: Split, names: Iterable[str], directory: Path, overwrite: bool
) -> dict[str, Path]:
    """Returns each tracker's archive path; raises InputError if one may not be written."""
    paths = {name: directory / f"{name}-{split.name}.zip" for name in names}
    for name, path in paths.items():
        check_file_name(name)
        check_outputs([path])
        check_replaceable(path, _SIGNATURE, overwrite)
    return paths


def write_submission(path: Path, split: Split, results: Results) -> None:
    """Writes the archive of one tracker's results on a withheld split."""
    content = io.BytesIO()
    with ZipFile(content, "w") as archive:
        for sequence, runs in results.items():
            for name, text in _format_members(split, sequence.name, runs):
                member = ZipInfo(name)
                member.extra, member.external_attr = _SIGNATURE, 0o644 << 16
                archive.writestr(member, text, ZIP_DEFLATED)
    write_atomically(path, content.getvalue())


def _format_members(split: Split, name: str, runs: list[Trajectory]) -> Iterator[tuple[str, str]]:
    if split.layout == "trackingnet":
        yield f"{name}.txt", format_rows(runs[0].regions, 2)
        return
    for repetition, run in enumerate(runs, start=1):
        yield f"{name}/{name}_{repetition:03d}.txt", format_rows(run.regions, 3)
    times = [run.seconds for run in runs if run.seconds is not None]
    if len({len(column) for column in times}) == 1:
        yield f"{name}/{name}_time.txt", format_rows(np.stack(times, axis=1), 6)
