"""The stateful interface for live video: target ids over `Slots`."""

import itertools
import numbers
import threading
from typing import Any, NamedTuple

import jax
import numpy as np

from siamjax.errors import InputError
from siamjax.geometry.boxes import iou, xywh_to_xyxy
from siamjax.io.contrast import ContrastMapper
from siamjax.nn.backend import on_cpu
from siamjax.registry import require_known
from siamjax.tracking.runtime import segmentation
from siamjax.tracking.runtime.slots import Slots, TrackerLike
from siamjax.tracking.runtime.validation import BoxFormat, check_box, convert_to_rgb
from siamjax.tracking.state import SAME_OBJECT_IOU

_GROWTH_FACTOR = 4  # Each slot count compiles once, so there are few: 4, 16, 64, ...


class StreamResult(NamedTuple):
    """The results of all targets on one frame, in the order in which they were added.

    Attributes:
      ids: [N] int, as returned by `Stream.add`.
      boxes: [N, 4] float32 in pixels, in the stream's `box_format`.
      scores: [N] float32 confidences, 0..1.
      visible: [N] bool, whether each target is estimated to be in view, with a certain identity.
    """

    ids: np.ndarray
    boxes: np.ndarray
    scores: np.ndarray
    visible: np.ndarray


class Stream:
    """Tracks any number of targets through one video, batched together.

    Frames are RGB, grayscale or RGBA arrays of 8 or 16 bits, of any size. Low-contrast video is
    stretched to the 8-bit range. Methods may be called from several threads, and run one at a time.

    >>> frames = iter(siamjax.read_video("clip.mp4"))
    >>> stream = siamjax.load("siamvit-tiny").stream()
    >>> stream.add(next(frames), [198, 214, 34, 81])
    0
    >>> boxes = [stream.update(frame).boxes[0] for frame in frames]
    """

    def __init__(self, tracker: TrackerLike, targets: int = 1, box_format: BoxFormat = "xywh"):
        require_known("box format", box_format, ("xywh", "xyxy"))
        self._tracker, self._box_format = tracker, box_format
        # A CPU skips empty slots, whereas an accelerator computes them.
        slot_count = _GROWTH_FACTOR if on_cpu() else 1
        while slot_count < targets:
            slot_count *= _GROWTH_FACTOR
        self._slots = self._create_slots(slot_count)
        self._slot_by_id: dict[int, int] = {}
        # A target that is added on another's object shares it, until their boxes separate.
        self._original_by_slot: dict[int, int] = {}
        self._snapshots: dict[int, segmentation.Snapshot | None] = {}  # By slot, for `masks`.
        self._id_counter = itertools.count()
        self._contrast_mapper = ContrastMapper()
        self._lock = threading.Lock()

    def add(self, frame: Any, box: Any) -> Any:
        """Starts a target at `box` [4] in `frame`, and returns its id.

        Given boxes [N, 4], it starts N targets and returns a list of ids. If any box is invalid, it
        starts none.
        """
        with self._lock:
            frame = convert_to_rgb(frame, self._contrast_mapper)
            is_batch = np.asarray(box, object).ndim == 2 and np.shape(box) != (4, 1)
            rows = box if is_batch else [box]
            boxes = [check_box(row, frame.shape, self._box_format) for row in rows]
            ids = [self._start_target(frame, row) for row in boxes]
            return ids if is_batch else ids[0]

    def correct(self, target: int, frame: Any, box: Any) -> None:
        """Moves the target whose id is `target` to `box` in `frame`, and renews its template."""
        with self._lock:
            slot, frame = self._get_slot(target), convert_to_rgb(frame, self._contrast_mapper)
            self._start_slot(slot, frame, check_box(box, frame.shape, self._box_format))

    def remove(self, target: int) -> None:
        """Stops tracking the target whose id is `target`."""
        with self._lock:
            self._slots.stop(self._get_slot(target))
            del self._slot_by_id[target]

    def update(self, frame: Any, dropped_frame_count: int = 0) -> StreamResult:
        """Tracks every target into `frame`, which follows `dropped_frame_count` missing frames."""
        if not isinstance(dropped_frame_count, numbers.Integral) or dropped_frame_count < 0:
            raise InputError(
                f"dropped_frame_count is {dropped_frame_count!r}; expected an integer from 0."
            )
        with self._lock:
            ids, slots = np.array([*self._slot_by_id], int), [*self._slot_by_id.values()]
            frame = convert_to_rgb(frame, self._contrast_mapper)
            associated = [slot for slot in slots if slot not in self._original_by_slot]
            frames = dict.fromkeys(slots, frame)
            results = self._slots.step(frames, associated, 1 + dropped_frame_count)
            self._original_by_slot = {
                slot: original
                for slot, original in self._original_by_slot.items()
                if {slot, original} <= frames.keys() and iou(*results.box[[slot, original]]) > 0
            }
            boxes, scores, visible = (column[slots] for column in results)
            for slot, box in zip(slots, boxes, strict=True):
                self._snapshots[slot] = segmentation.capture_snapshot(self._tracker, frame, box)
            boxes = xywh_to_xyxy(boxes) if self._box_format == "xyxy" else boxes
            return StreamResult(ids, boxes, scores, visible)

    def masks(self) -> dict[int, np.ndarray]:
        """Returns each target's latest mask [H, W], bool, by id; empty if it is not visible."""
        with self._lock:
            segmentation.require_masks(self._tracker)
            return {
                target: segmentation.segment_snapshot(
                    self._tracker, self._slots.get_state(slot), self._snapshots[slot]
                )
                for target, slot in self._slot_by_id.items()
            }

    def _get_slot(self, target: int) -> int:
        if target not in self._slot_by_id:
            ids = list(self._slot_by_id)
            raise InputError(f"There is no target {target}; expected one of {ids}.")
        return self._slot_by_id[target]

    def _start_target(self, frame: np.ndarray, box: np.ndarray) -> int:
        if len(self._slot_by_id) == self._slots.count:
            larger = self._create_slots(_GROWTH_FACTOR * self._slots.count)
            larger.copy_targets(self._slots)
            self._slots = larger
        slot = min(set(range(self._slots.count)).difference(self._slot_by_id.values()))
        others = [*self._slot_by_id.values()]
        boxes, _, visible = self._slots.get_results()
        overlaps = iou(boxes[others], box) * visible[others]
        self._original_by_slot.pop(slot, None)
        if overlaps.max(initial=0) > SAME_OBJECT_IOU:
            self._original_by_slot[slot] = others[overlaps.argmax()]
        self._start_slot(slot, frame, box)
        target = next(self._id_counter)
        self._slot_by_id[target] = slot
        return target

    def _start_slot(self, slot: int, frame: np.ndarray, box: np.ndarray) -> None:
        self._slots.start(slot, frame, box)
        self._snapshots[slot] = segmentation.capture_snapshot(self._tracker, frame, box)

    def _create_slots(self, count: int) -> Slots:
        return Slots(self._tracker, count, jax.local_devices()[:1])
