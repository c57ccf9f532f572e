"""`score`: computes a report from directories of result files."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from siamjax.data.layouts.common import list_subdirectories
from siamjax.data.sequence import Dataset, Sequence
from siamjax.data.splits import list_split_members, normalize_sequence_name
from siamjax.errors import InputError
from siamjax.evaluation import metrics
from siamjax.evaluation.protocols import Protocol, choose_protocol
from siamjax.evaluation.report import Report, lock_report_directory
from siamjax.evaluation.report.failures import find_worst_failures
from siamjax.evaluation.results import MissingResultError, ResultDirectory
from siamjax.evaluation.runs import Results, Run
from siamjax.evaluation.submissions import get_submission_paths, write_submission

type PathLike = str | os.PathLike[str]
type _RunsBySequence = dict[Sequence, list[Run]]


def score(
    dataset: Dataset,
    results: Mapping[str, PathLike] | Iterable[PathLike],
    out: PathLike | None = None,
    *,
    protocol: str | None = None,
    mode: str | None = None,
    overwrite: bool = False,
) -> Report:
    """Scores any trackers' result files. The dataset needs no frames.

        report = score(read_dataset("OTB100"), ["results/MDNet"], mode="pysot")
        report.summary["trackers"]["MDNet"]["auc"]

    All trackers are scored on the same sequences: a sequence whose result is missing or invalid
    for one tracker is excluded for all, and listed in `Report.problems`.

    Args:
        results: directories by tracker name, or a list of result directories or of their parents.
        out: the directory for `report.json`, `report.html` and a withheld split's zip archives.
        protocol: `ope`, `tre`, `sre`, `reset`, `anchor` or `longterm`; by default the benchmark's.
        mode: the toolkit whose conventions to follow; by default the benchmark's.
        overwrite: replace files in `out` that siamjax did not write.
    """
    selected = choose_protocol(dataset.split, protocol, mode)
    directory = None if out is None else Path(out)
    with lock_report_directory(directory, overwrite) if directory else contextlib.nullcontext():
        return compute_report(dataset, results, selected, directory, overwrite)


def compute_report(
    dataset: Dataset,
    results: Mapping[str, PathLike] | Iterable[PathLike],
    protocol: Protocol,
    output_directory: Path | None,
    overwrite: bool,
) -> Report:
    """Implements `score` for a caller that has locked `output_directory`."""
    split, problems, runs = dataset.split, dict(dataset.problems), dict[Sequence, list[Run]]()
    for sequence in dataset.sequences:
        try:
            runs[sequence] = protocol.plan_runs(sequence)
        except InputError as error:
            problems[sequence.name] = str(error)
    if not runs:
        raise InputError(next(iter(problems.values())))
    if not isinstance(results, Mapping):
        results = _find_trackers([Path(path) for path in results], protocol, runs)
    if not results:
        raise InputError("results is empty; expected at least one tracker's directory.")

    loaded = {
        name: _read_results(ResultDirectory(Path(path), protocol), runs, problems)
        for name, path in results.items()
    }
    sequences = [sequence for sequence in runs if sequence.name not in problems]
    if not sequences:
        raise InputError(f"No sequence can be scored: {next(iter(problems.values()))}")
    loaded = {
        name: {s: trajectories[s] for s in sequences} for name, trajectories in loaded.items()
    }

    summary = _describe_scope(dataset, protocol, sequences) | {"problems": problems}
    if not split.withheld:
        summary |= _compute_scores(protocol, sequences, loaded)
        report = Report(summary, find_worst_failures(summary, loaded) if output_directory else [])
    elif output_directory:
        paths = get_submission_paths(split, loaded, output_directory, overwrite)
        for name, path in paths.items():
            write_submission(path, split, loaded[name])
        trackers = {name: {"submission": str(path)} for name, path in paths.items()}
        report = Report(summary | {"trackers": trackers, "differences": []})
    else:
        raise InputError(f"{split.title} is scored by its server; expected --out for the zip.")
    if output_directory:
        report.save(output_directory)
    return report


def _find_trackers(paths: list[Path], protocol: Protocol, runs: _RunsBySequence) -> dict[str, Path]:
    """Returns the result directories as typed, each named by its shortest unique path suffix."""

    def has_results(path: Path) -> bool:
        directory = ResultDirectory(path, protocol)
        return any(directory.find_files(first_run) for first_run, *_ in runs.values())

    directories: dict[tuple[str, ...], Path] = {}
    for path in paths:
        if not path.is_dir():
            raise InputError(f"{str(path)!r} is not a directory; expected one of result files.")
        children = [] if has_results(path) else list(filter(has_results, list_subdirectories(path)))
        directories |= {Path(os.path.abspath(p)).parts: p for p in children or [path]}  # noqa: PTH100

    def get_name(parts: tuple[str, ...]) -> str:
        others = directories.keys() - {parts}
        depth = next(n for n in range(1, 256) if all(parts[-n:] != other[-n:] for other in others))
        return "-".join(parts[-depth:])

    return {get_name(parts): path for parts, path in directories.items()}


def _read_results(
    directory: ResultDirectory, runs: _RunsBySequence, problems: dict[str, str]
) -> Results:
    """Reads one tracker's trajectories, and adds unreadable sequences to `problems`."""
    results, missing = {}, []
    for sequence, sequence_runs in runs.items():
        try:
            results[sequence] = [t for run in sequence_runs for t in directory.read(run)]
        except InputError as error:
            problems.setdefault(sequence.name, str(error))
            if isinstance(error, MissingResultError):
                missing.append(str(error))
    if len(missing) == len(runs):
        raise InputError(f"{missing[0][:-1]}, nor a result for any other sequence of the dataset.")
    return results


def _describe_scope(dataset: Dataset, protocol: Protocol, scored: list[Sequence]) -> dict[str, Any]:
    split, members = dataset.split, list_split_members(dataset.split.name)
    unlisted = [
        s.name for s in scored if members and normalize_sequence_name(s.name) not in members
    ]
    available_count = len(dataset.sequences) + len(dataset.problems) + dataset.unselected_count
    expected_count, notes = split.sequence_count or available_count, protocol.list_warnings(scored)
    if unlisted:
        notes.append(f"These are scored but are not in {split.title}: {', '.join(unlisted)}.")
    return {
        "dataset": split.title if split.layout != "custom" else dataset.root.resolve().name,
        "layout": split.layout,
        "split": split.name,
        "protocol": protocol.name,
        "mode": protocol.mode,
        "sequences": len(scored),
        "expected_sequences": expected_count,
        "partial": len(scored) - len(unlisted) < expected_count,
        "frames": sum(len(sequence) - sequence.start for sequence in scored),
        "notes": notes,
    }


def _compute_scores(
    protocol: Protocol, sequences: list[Sequence], results: dict[str, Results]
) -> dict[str, Any]:
    totals = {name: metrics.stack_totals(protocol.compute_totals(r)) for name, r in results.items()}
    trackers = {name: metrics.summarize(protocol, sequences, t) for name, t in totals.items()}
    metric_names = list(protocol.compute_metrics(next(iter(totals.values()))))
    ranking = sorted(trackers, key=lambda name: -(trackers[name][metric_names[0]] or 0))
    attribute_counts = Counter(name for sequence in sequences for name in set(sequence.attributes))
    return {
        "metrics": metric_names,
        "headlines": list(protocol.primary_metrics),
        "attributes": dict(sorted(attribute_counts.items())),
        "trackers": {name: trackers[name] for name in ranking},
        "differences": metrics.compute_differences(protocol, {n: totals[n] for n in ranking}),
    }
