"""Schedules many runs on a fixed number of slots, and refills a slot when its run ends."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from siamjax.data.frame_sources import VideoFile
from siamjax.data.regions import Code, Region
from siamjax.errors import InputError
from siamjax.evaluation.runs import RESTART_DELAY, Run, Trajectory
from siamjax.io.prefetch import prefetch

if TYPE_CHECKING:
    from siamjax.tracking.runtime.slots import Slots

_PREFETCH_FRAME_COUNT = 3  # Per active sequence: 600 MB in total for 32 at 1080p.
_TRACKED = -1  # The code of a frame that has a predicted box.


class Job(NamedTuple):
    """A run, with overrides of the tracker's settings."""

    run: Run
    settings: Mapping[str, float]


def run_jobs(
    slots: "Slots",
    jobs: Iterable[Job],
    uses_codes: bool = False,
    on_progress: Callable[[int], object] = lambda frames: None,
) -> Generator[tuple[int, Trajectory | InputError]]:
    """Yields each job's index with its trajectory or error, in order of completion.

    Jobs over the same frames run concurrently and share one decoder.

    Args:
        slots: must all be idle.
        uses_codes: return VOT's codes on frames where the tracker started, failed or was idle.
        on_progress: called after each step with the number of frames processed.
    """
    pending, free_slots = _group_jobs(jobs, slots.count), list(range(slots.count))[::-1]
    workers: list[_SequenceWorker] = []
    try:
        while pending or workers:
            while pending and len(pending[0]) <= len(free_slots):
                targets = [_Target(*job, free_slots.pop()) for job in pending.popleft()]
                workers.append(_SequenceWorker(targets))
            on_progress(_step_workers(slots, workers))
            for worker in [worker for worker in workers if worker.is_done]:
                workers.remove(worker)
                worker.close()
                for target in worker.targets:
                    slots.stop(target.slot)
                    free_slots.append(target.slot)
                    error = worker.error or target.error
                    yield target.index, error or target.make_trajectory(uses_codes)
    finally:
        for worker in workers:
            worker.close()


def _group_jobs(jobs: Iterable[Job], count: int) -> deque[list[tuple[int, Job]]]:
    """Returns groups of at most `count` jobs that share frames, longest first to balance load."""
    jobs_by_frames = defaultdict(list)
    for index, job in enumerate(jobs):
        jobs_by_frames[job.run.sequence, job.run.frames].append((index, job))
    groups = (jobs_by_frames[key] for key in sorted(jobs_by_frames, key=lambda key: -len(key[1])))
    return deque(group[i : i + count] for group in groups for i in range(0, len(group), count))


def _step_workers(slots: "Slots", workers: list["_SequenceWorker"]) -> int:
    """Advances every worker by one frame, and returns the number of targets processed."""
    start_time = time.perf_counter()
    active_workers = [worker for worker in workers if worker.advance()]
    targets = [(target, worker) for worker in active_workers for target in worker.targets]
    frames = {target.slot: worker.frame for target, worker in targets if target.is_tracking}
    results = slots.step(frames) if frames else None
    seconds = (time.perf_counter() - start_time) / max(len(targets), 1)
    for target, worker in targets:
        target.seconds[worker.position] = seconds
        if results is not None and target.is_tracking:
            box, score = results.box[target.slot], results.score[target.slot]
            target.record_result(worker.position, worker.frame, box, score)
        else:
            target.start_if_ready(slots, worker.position, worker.frame)
    return len(targets)


class _Target:
    """A job in its slot. `position` is an index into `run.frames`."""

    def __init__(self, index: int, job: Job, slot: int) -> None:
        self.index, self.slot = index, slot
        self.run, self._settings = job
        self.is_tracking = False
        self.error: InputError | None = None
        length = len(self.run.frames)
        self.seconds = np.zeros(length)
        self._boxes, self._scores = np.full((length, 4), np.nan), np.full(length, np.nan)
        self._codes = np.full(length, Code.SKIPPED)
        self._can_start = self.run.sequence.valid[self.run.frames]

    def start_if_ready(self, slots: "Slots", position: int, frame: np.ndarray) -> None:
        if not self._can_start[position]:
            return
        box = self.run.sequence.boxes[self.run.frames[position]]
        if self.run.perturb:
            box = self.run.perturb(box, (frame.shape[1], frame.shape[0]))
        try:
            slots.start(self.slot, frame, box, self._settings)
        except InputError as error:
            self._can_start[:] = False
            location = f"{self.run.sequence.annotation_path}, frame {self.run.frames[position]}"
            self.error = InputError(f"{location}: {error}")
            return
        self._boxes[position], self._codes[position], self.is_tracking = box, Code.STARTED, True

    def record_result(
        self, position: int, frame: np.ndarray, box: np.ndarray, score: float
    ) -> None:
        self._boxes[position], self._scores[position], self._codes[position] = box, score, _TRACKED
        if self.run.is_failure and self.run.is_failure(
            self.run.frames[position], box, frame.shape[1::-1]
        ):
            self._codes[position], self.is_tracking = Code.FAILED, False
            self._can_start[: position + RESTART_DELAY] = False

    def make_trajectory(self, uses_codes: bool) -> Trajectory:
        pairs = zip(self._codes, self._boxes, strict=True)
        regions: list[Region] = [box if code == _TRACKED else Code(code) for code, box in pairs]
        output = regions if uses_codes else self._boxes
        return Trajectory(self.run.frames, output, self._scores, self.seconds)


class _SequenceWorker:
    """One sequence's prefetched frames, and the targets that are tracked on them."""

    frame: np.ndarray

    def __init__(self, targets: list[_Target]) -> None:
        self.targets, self.position, self.is_done = targets, -1, False
        self.error: InputError | None = None
        sequence, frames = targets[0].run.sequence, targets[0].run.frames
        self._exit_stack = ExitStack()
        self._frames = self._exit_stack.enter_context(closing(sequence.frames(frames)))
        if not isinstance(sequence.frame_source, VideoFile):  # It prefetches itself.
            prefetched = prefetch(self._frames, _PREFETCH_FRAME_COUNT)
            self._frames = self._exit_stack.enter_context(closing(prefetched))

    def advance(self) -> bool:
        """Moves to the next frame, and returns whether there is one."""
        try:
            self.frame = next(self._frames)
            self.position += 1
        except StopIteration:
            self.is_done = True
        except InputError as error:
            self.is_done, self.error = True, error
        return not self.is_done

    def close(self) -> None:
        self._exit_stack.close()
