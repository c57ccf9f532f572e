"""The scheduler, with fake slots that report which frame they received."""

import dataclasses
import threading
from types import SimpleNamespace

import numpy as np

from siamjax.data.regions import Code
from siamjax.errors import InputError
from siamjax.evaluation.runs import Run
from siamjax.evaluation.scheduler import Job, run_jobs


class FakeSlots:
    """Returns the frame's number, the initial box's y and w, and the setting `mark` as the box."""

    def __init__(self, count):
        self.count, self.boxes, self.batch_sizes = count, np.zeros((count, 4)), []

    def start(self, index, frame, box, settings):
        self.boxes[index] = *box[:3], settings.get("mark", 0)

    def stop(self, index):
        self.boxes[index] = np.nan

    def step(self, frames):
        self.batch_sizes.append(len(frames))
        for index, frame in frames.items():
            self.boxes[index, 0] = frame[0, 0, 0]
        return SimpleNamespace(box=self.boxes, score=np.ones(self.count))


class FakeFrameSource:
    """A frame source whose pixels equal the frame index. It counts decoded frames."""

    def __init__(self, corrupt_index=None):
        self.decoded_count, self.corrupt_index = 0, corrupt_index

    def read(self, indices, length):
        for index in indices:
            if index == self.corrupt_index:
                raise InputError("damaged")
            self.decoded_count += 1
            yield np.full((2, 2, 3), index)


def make_run(make_sequence, length, label=1, corrupt_index=None, **fields):
    sequence = make_sequence([[frame, frame, label, 1] for frame in range(length)])
    return Run(
        dataclasses.replace(sequence, frame_source=FakeFrameSource(corrupt_index)),
        range(length),
        **fields,
    )


def test_run_jobs_routes_frames_for_any_slot_count(make_sequence):
    rng = np.random.default_rng(0)
    for count in (1, 2, 5):
        runs = [
            make_run(make_sequence, n, label) for label, n in enumerate(rng.integers(1, 20, 8), 1)
        ]
        runs += [Run(run.sequence, run.frames[::-1]) for run in runs[:3]]
        jobs = [Job(run, {"mark": mark}) for run in runs for mark in range(rng.integers(1, 4))]
        outcomes = dict(run_jobs(FakeSlots(count), jobs))
        assert sorted(outcomes) == list(range(len(jobs)))
        for index, (run, settings) in enumerate(jobs):
            start = run.sequence.boxes[run.frames[0]].tolist()
            rest = [[frame, *start[1:3], settings["mark"]] for frame in run.frames[1:]]
            assert outcomes[index].regions.tolist() == [start, *rest]


def test_run_jobs_refills_slots(make_sequence):
    slots = FakeSlots(2)
    list(run_jobs(slots, [Job(make_run(make_sequence, length), {}) for length in (10, 10, 40, 10)]))
    assert (len(slots.batch_sizes), slots.batch_sizes.count(2)) == (39, 27)


def test_run_jobs_shares_decoder_and_bounds_prefetch(make_sequence):
    run, prefetch_counts = make_run(make_sequence, 200), []

    def on_progress(frames):
        prefetch_counts.append(run.sequence.frame_source.decoded_count - len(prefetch_counts))

    list(
        run_jobs(
            FakeSlots(3), [Job(run, {"mark": mark}) for mark in range(3)], on_progress=on_progress
        )
    )
    assert run.sequence.frame_source.decoded_count == 200
    assert max(prefetch_counts) <= 4


def test_run_jobs_restarts_five_frames_after_failure(make_sequence):
    run = make_run(make_sequence, 12, is_failure=lambda frame, box, size: frame in (2, 9))
    ((_, actual),) = run_jobs(FakeSlots(1), [Job(run, {})], uses_codes=True)
    codes = [region if isinstance(region, Code) else None for region in actual.regions]
    assert codes == [1, None, 2, 0, 0, 0, 0, 1, None, 2, 0, 0]
    assert actual.regions[8][:2].tolist() == [8, 7]


def test_run_jobs_isolates_errors_and_joins_threads(make_sequence):
    thread_count = threading.active_count()
    jobs = [Job(make_run(make_sequence, 9, corrupt_index=frame), {}) for frame in (4, None, 0)]
    outcomes = dict(run_jobs(FakeSlots(2), jobs))
    assert [isinstance(outcomes[index], InputError) for index in range(3)] == [True, False, True]
    interrupted = run_jobs(FakeSlots(2), jobs)
    next(interrupted)
    interrupted.close()
    assert threading.active_count() <= thread_count
