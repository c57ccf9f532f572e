"""`evaluate`: executes the runs that have no cached result, then scores the result files."""

import contextlib
import dataclasses
from collections import abc
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tqdm import tqdm

from siamjax.data.sequence import Dataset
from siamjax.errors import InputError
from siamjax.evaluation.protocols import Protocol, choose_protocol
from siamjax.evaluation.report import Report, lock_report_directory
from siamjax.evaluation.result_cache import ResultCache, compute_digest, compute_sequence_digest
from siamjax.evaluation.results import check_file_name, format_result, get_result_paths
from siamjax.evaluation.runs import Run
from siamjax.evaluation.scheduler import Job, run_jobs
from siamjax.evaluation.scoring import PathLike, compute_report
from siamjax.evaluation.submissions import get_submission_paths
from siamjax.evaluation.sweep import Sweep, expand_sweep

if TYPE_CHECKING:
    from siamjax.tracking import Tracker

MAX_SLOT_COUNT = 1024


class _Task(NamedTuple):
    """A run, its relative result paths, and a digest of all its inputs except the tracker."""

    run: Run
    paths: list[Path]
    digest: str


class _Variant(NamedTuple):
    """A tracker at one point of a sweep."""

    settings: dict[str, float]
    cache: ResultCache


def evaluate(
    dataset: Dataset,
    trackers: abc.Sequence["Tracker"],
    out: PathLike,
    *,
    protocol: str | None = None,
    mode: str | None = None,
    sweep: Sweep | None = None,
    slots: int | None = None,
    progress: bool = False,
    overwrite: bool = False,
) -> Report:
    """Runs trackers on a dataset, writes their results to `out/NAME`, and scores them.

        report = evaluate(read_dataset("OTB100"), [siamjax.load("siamvit-tiny")], "runs")
        report.summary["trackers"]["siamvit-tiny"]["auc"]

    Results in `out` from the same weights, settings and data are reused. A sequence that cannot
    be tracked is listed in `Report.problems`, and does not stop the others.

    Args:
        protocol, mode, overwrite: as for `score`.
        sweep: values by setting name; each combination is scored as a separate tracker.
        slots: the number of concurrent runs; by default, enough to saturate the devices.
        progress: show a progress bar on standard error, if that is a terminal.
    """
    selected, directory = choose_protocol(dataset.split, protocol, mode), Path(out)
    if slots is not None and not 1 <= slots <= MAX_SLOT_COUNT:
        raise InputError(f"slots={slots} is out of range; expected 1 to {MAX_SLOT_COUNT}.")
    names = [tracker.name for tracker in trackers]
    if not names or len(set(names)) < len(names):
        raise InputError(f"trackers has the names {names}; expected one or more distinct names.")
    problems = dict(dataset.problems)
    tasks = _plan_tasks(dataset, selected, problems)

    with lock_report_directory(directory, overwrite):
        grids = {tracker: _make_variants(tracker, sweep or {}, directory) for tracker in trackers}
        caches = {name: variant.cache for grid in grids.values() for name, variant in grid.items()}
        annotations = [sequence.annotation_path for sequence in dataset.sequences]
        for cache in caches.values():
            cache.check_paths(
                [path for task in tasks for path in task.paths], annotations, overwrite
            )
        if dataset.split.withheld:
            get_submission_paths(dataset.split, caches, directory, overwrite)
        for tracker, grid in grids.items():
            problems |= _run_tasks(tracker, list(grid.values()), tasks, selected, slots, progress)

        sequences = tuple(s for s in dataset.sequences if s.name not in problems)
        tracked = dataclasses.replace(dataset, sequences=sequences, problems=problems)
        results = {name: cache.directory for name, cache in caches.items()}
        return compute_report(tracked, results, selected, directory, overwrite)


def _make_variants(tracker: "Tracker", sweep: Sweep, directory: Path) -> dict[str, _Variant]:
    from siamjax.weights.loading import compute_fingerprint  # Deferred: it imports JAX.

    check_file_name(tracker.name)
    fingerprint, variants = compute_fingerprint(tracker), {}
    for name, settings in expand_sweep(tracker.name, tracker.settings, sweep).items():
        digest = compute_digest(fingerprint, sorted(settings.items()))
        variants[name] = _Variant(settings, ResultCache(directory / name, digest))
    return variants


def _plan_tasks(dataset: Dataset, protocol: Protocol, problems: dict[str, str]) -> list[_Task]:
    """Returns a task per run of `protocol`, and adds the sequences without one to `problems`."""
    tasks = []
    for sequence in dataset.sequences:
        try:
            if not sequence.valid[sequence.start :].any():
                raise InputError(
                    f"{sequence.annotation_path} has no valid box for {sequence.name}."
                )
            inputs = compute_sequence_digest(sequence), protocol.name, protocol.split.origin
            for run in protocol.plan_runs(sequence):
                # The mode affects a trajectory only through the failure test.
                digest = compute_digest(*inputs, run.frames, run.is_failure and protocol.mode)
                tasks.append(_Task(run, list(get_result_paths(protocol, run).values()), digest))
        except InputError as error:
            problems[sequence.name] = str(error)
    if not tasks:
        raise InputError(next(iter(problems.values())))
    return tasks


def _run_tasks(
    tracker: "Tracker",
    variants: list[_Variant],
    tasks: list[_Task],
    protocol: Protocol,
    slot_count: int | None,
    progress: bool,
) -> dict[str, str]:
    """Executes each variant's uncached tasks, and returns the error messages by sequence name."""
    from siamjax.tracking.runtime.slots import Slots, get_default_slot_count

    pending = [
        (t, v) for t in tasks for v in variants if not v.cache.contains(t.paths[0], t.digest)
    ]
    if not pending:
        return {}
    slots, problems = Slots(tracker, slot_count or get_default_slot_count()), {}
    jobs = [Job(task.run, variant.settings) for task, variant in pending]
    total = sum(len(job.run.frames) for job in jobs)
    with (
        tqdm(desc=tracker.name, total=total, unit=" frames", disable=not progress or None) as bar,
        contextlib.closing(run_jobs(slots, jobs, protocol.uses_codes, bar.update)) as outcomes,
    ):
        for index, outcome in outcomes:
            (run, paths, digest), variant = pending[index]
            if isinstance(outcome, InputError):
                problems[run.sequence.name] = str(outcome)
            else:
                variant.cache.write(paths[0], digest, format_result(protocol, run, outcome))
    return problems
