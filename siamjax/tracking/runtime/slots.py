"""The host driver: many targets in a fixed number of slots, each with its own frames."""

from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol

import cv2
import jax
import numpy as np

from siamjax.geometry.crops import crop_on_host
from siamjax.nn.backend import on_cpu
from siamjax.registry import require_known
from siamjax.tracking.pipeline import Pipeline, Stage
from siamjax.tracking.runtime.association import associate_targets
from siamjax.tracking.runtime.compilation import (
    ACTIVE,
    ASSIGNMENT,
    BOX,
    FRAME_INTERVAL,
    FRAME_SIZE,
    PADDING_COLOR,
    SETTINGS,
    get_compiled_stages,
)
from siamjax.tracking.runtime.validation import check_box, convert_to_rgb
from siamjax.tracking.state import UNCONTESTED, Params, TrackState

_CROP_THREAD_COUNT = 8  # An accelerator consumes crops faster than one thread produces them.


class TrackerLike(Protocol):
    """The part of `Tracker` that the host drivers read."""

    @property
    def name(self) -> str: ...
    @property
    def config(self) -> Any: ...
    @property
    def params(self) -> Params: ...
    @property
    def pipeline(self) -> Pipeline: ...


class SlotResults(NamedTuple):
    """`box` [count, 4] `xywh`, `score` [count] and `visible` [count], by slot."""

    box: np.ndarray
    score: np.ndarray
    visible: np.ndarray


def get_default_slot_count() -> int:
    """Returns the number of slots that saturates this machine's devices."""
    return 16 * jax.local_device_count()


class Slots:
    """Runs `tracker` on up to `count` targets, sharded over `devices` (by default, all).

    Regions are cropped on the host, so frames may have any size and are never uploaded. The
    constructor compiles every stage. It is not thread-safe.
    """

    def __init__(self, tracker: TrackerLike, count: int, devices: Sequence[Any] | None = None):
        devices = tuple(devices or jax.local_devices())
        self.count = -(-count // len(devices)) * len(devices)
        self._pipeline = pipeline = tracker.pipeline
        params = jax.device_put(tracker.params)
        self._compiled = compiled = get_compiled_stages(pipeline, self.count, devices, params)
        self._params = jax.device_put(params, compiled.replicated)
        self._started = np.zeros(self.count, bool)
        self._executor = None if on_cpu() else ThreadPoolExecutor(_CROP_THREAD_COUNT)

        self._inputs = compiled.allocate_inputs()
        stages = pipeline.init_stage, *pipeline.frame_stages
        self._pixels = {stage: compiled.allocate_pixels(stage) for stage in stages}
        self._states = jax.device_put(compiled.allocate_states(), compiled.sharded, may_alias=False)
        self._report: np.ndarray
        self._run_stage(pipeline.init_stage, [], is_sparse=True)

    def start(
        self, index: int, frame: Any, box: Any, settings: Mapping[str, float] | None = None
    ) -> None:
        """Starts slot `index` on `box` (`xywh`) in `frame`. `settings` override the tracker's."""
        frame = convert_to_rgb(frame)
        box = check_box(box, frame.shape)
        for name in settings or ():
            require_known("setting", name, self._pipeline.settings)
        stage, row = self._pipeline.init_stage, self._inputs[index]
        row[BOX], row[FRAME_SIZE] = box, frame.shape[1::-1]
        row[PADDING_COLOR] = np.round(cv2.mean(frame)[:3])
        row[SETTINGS] = list({**self._pipeline.settings, **(settings or {})}.values())
        regions = jax.device_get(self._compiled.compute_init_regions(row))
        self._crop_frames(stage, [{index: array} for array in regions], {index: frame}, [index])
        self._run_stage(stage, [index], is_sparse=True)
        self._started[index] = True

    def stop(self, index: int) -> None:
        """Frees slot `index`."""
        self._started[index] = False

    def step(
        self, frames: Mapping[int, Any], associated: Sequence[int] = (), frame_interval: int = 1
    ) -> SlotResults:
        """Advances each slot that is a key of `frames` to its frame. Other slots are unchanged.

        The `associated` slots are in one video, and never share an object. `frame_interval` is 1
        plus the number of frames that are missing before these.
        """
        # Slots often share a frame, which is then converted once.
        distinct = {id(frame): frame for frame in frames.values()}
        converted = {key: convert_to_rgb(frame) for key, frame in distinct.items()}
        frames = {index: converted[id(frame)] for index, frame in frames.items()}
        for index, frame in frames.items():
            if not self._started[index]:
                raise ValueError(f"Slot {index} has a frame; expected it to be started first.")
            self._inputs[index, FRAME_SIZE] = frame.shape[1::-1]

        self._inputs[:, FRAME_INTERVAL], self._inputs[:, ASSIGNMENT] = frame_interval, UNCONTESTED

        association = self._pipeline.association
        for stage in self._pipeline.frame_stages:
            if association and stage is association.stage:
                self._associate_slots(stage, list(associated))
                continue
            for _ in range(stage.max_iterations):
                should_run = self._read_report(stage)
                active = [index for index in frames if should_run[index, 0]]
                if not active:
                    break
                regions = [self._read_report(spec) for spec in stage.crop_specs]
                self._crop_frames(stage, regions, frames, active)
                self._run_stage(stage, active, is_sparse=len(active) <= self.count // 8)
        return self.get_results()

    def get_results(self) -> SlotResults:
        """Returns every slot's latest result."""
        box, score, visible = map(self._read_report, SlotResults._fields)
        return SlotResults(box, score[:, 0], visible[:, 0] > 0)

    def get_state(self, index: int) -> TrackState:
        """Returns a copy of the state in slot `index`, as `segment_target` takes it."""
        return self._compiled.get_state(self._states, index)

    def copy_targets(self, source: "Slots") -> None:
        """Copies the targets of the smaller `source` to the slots with the same indices."""
        count = source.count

        def merge_rows(source_rows: Any, own_rows: Any) -> np.ndarray:
            return np.concatenate([source_rows, np.asarray(own_rows)[count:]])

        states = jax.tree.map(merge_rows, source._states, self._states)
        self._states = jax.device_put(states, self._compiled.sharded, may_alias=False)
        self._report = merge_rows(source._report, self._report)
        self._inputs[:count], self._started[:count] = source._inputs, source._started

    def _associate_slots(self, stage: Stage, slots: list[int]) -> None:
        if len(slots) < 2:
            return
        proposals = self._read_report("proposals")[slots].reshape(len(slots), -1, 6)
        assignments = {slots[i]: index for i, index in associate_targets(proposals).items()}
        if changed := [slot for slot, index in assignments.items() if index != 0]:
            self._inputs[changed, ASSIGNMENT] = [assignments[slot] for slot in changed]
            self._run_stage(stage, changed, is_sparse=True)

    def _read_report(self, key: Hashable) -> np.ndarray:
        return self._report[:, self._compiled.columns[key]]

    def _crop_frames(
        self, stage: Stage, regions: list[Any], frames: Mapping[int, np.ndarray], slots: list[int]
    ) -> None:
        """Fills the buffers of `stage` for `slots`. `regions` is indexed by crop spec and slot."""

        def crop_slots(slots: list[int]) -> None:
            for index in slots:
                padding_color = self._inputs[index, PADDING_COLOR]
                for boxes, buffer in zip(regions, self._pixels[stage], strict=True):
                    for box, out in zip(boxes[index].reshape(-1, 4), buffer[index], strict=True):
                        crop_on_host(frames[index], box, padding_color, out)

        if self._executor and len(slots) >= _CROP_THREAD_COUNT:
            chunks = [slots[i::_CROP_THREAD_COUNT] for i in range(_CROP_THREAD_COUNT)]
            list(self._executor.map(crop_slots, chunks))
        else:
            crop_slots(slots)

    def _run_stage(self, stage: Stage, slots: list[int], is_sparse: bool) -> None:
        self._inputs[:, ACTIVE] = 0
        self._inputs[slots, ACTIVE] = 1
        run = self._compiled.executables[stage, is_sparse]
        self._states, report = run(self._params, self._states, self._inputs, self._pixels[stage])
        # This blocks until the call ends, after which its input buffers may be overwritten.
        self._report = np.array(report)
