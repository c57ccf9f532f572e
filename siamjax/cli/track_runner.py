"""Drives a stream through a video by the targets' keyframes, forward and backward."""

import collections
import contextlib
import dataclasses
import itertools
import sqlite3
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from siamjax.cli.target_parser import Keyframe, Target
from siamjax.errors import InputError
from siamjax.io.drawing import TrackRow
from siamjax.io.positions import Position, format_position
from siamjax.io.video_reader import Video
from siamjax.tracking import Stream
from siamjax.tracking.runtime.validation import check_box, convert_to_rgb

type TrackedFrame = tuple[np.ndarray, list[TrackRow]]
# A frame, its index, and the keyframes that apply to it by target index.
type _Step = tuple[np.ndarray, int, dict[int, list[Keyframe]]]


def resolve_targets(
    video: Video, targets: Sequence[Target], start: int, end: Position | None
) -> list[Target]:
    """Returns `targets` with validated keyframes in order, at frame indices if `video` can seek.

    Only decoding proves that a frame exists, so it seeks `video` to each box.

    Args:
        start, end: the first and last frames that are tracked.
    """
    convert_to_rgb(video.first)
    last = None if end is None else video.find_frame(end)
    if end is not None and last is not None and last < start:
        raise InputError(f"--end={format_position(end)} is before frame {start}, the first one.")
    resolved, boxes = [], []
    for target in targets:
        indices = [start if k.position is None else video.find_frame(k.position) for k in target]
        rows = sorted(zip(indices, target, strict=True), key=lambda row: (row[0], not row[1].box))
        first_index, first = rows[0]
        if first.box is None:
            raise InputError(f"--box={first} precedes every box of {first.name!r}; expected one.")
        if first_index < start or (last is not None and first_index > last):
            limit = f"from --start, {start}" if first_index < start else f"up to --end, {last}"
            raise InputError(
                f"The box {first} is on frame {first_index}; expected a frame {limit}."
            )
        for (index, keyframe), (next_index, following) in itertools.pairwise(rows):
            if index == next_index and following.box not in (None, keyframe.box):
                raise InputError(
                    f"The boxes {keyframe} and {following} are both on frame {index}; "
                    "expected one box per frame, or another name."
                )
        rows = [row for row in rows if last is None or row[0] <= last]
        boxes += [row for row in rows if row[1].box]
        resolved.append(
            [
                dataclasses.replace(keyframe, position=index)
                if video.is_seekable or keyframe.position is None
                else keyframe
                for index, keyframe in rows
            ]
        )
    for index, keyframe in sorted(boxes, key=lambda row: row[0]):
        if video.is_seekable and index != video.index:
            _seek_keyframe(video, index, keyframe)
        check_box(keyframe.box, video.first.shape)
    return resolved


def track_forward(
    stream: Stream,
    video: Video,
    targets: Sequence[Target],
    end: Position | None = None,
    with_masks: bool = False,
) -> Iterator[TrackedFrame]:
    """Yields each frame up to `end` with a row per active target, in the order of `targets`.

    A keyframe's row is its box, with a score of 1. A keyframe whose frame a live source dropped
    applies to the next frame.
    """
    queues = [collections.deque(target) for target in targets]

    def generate_steps() -> Iterator[_Step]:
        for frame in video:
            if isinstance(end, int) and video.index > end:
                return
            due: dict[int, list[Keyframe]] = {}
            for target_index, queue in enumerate(queues):
                while queue and video.has_reached(queue[0].position or 0):
                    due.setdefault(target_index, []).append(queue.popleft())
            yield frame, video.index, due
            if end is not None and video.has_reached(end):
                return
        for keyframe in itertools.chain(*queues):
            if keyframe.box:
                raise _make_late_error(keyframe, video.index)

    return _track_steps(stream, generate_steps(), with_masks)


def track_backward(
    stream: Stream, video: Video, targets: Sequence[Target], start: int, with_masks: bool = False
) -> Iterator[list[TrackRow]]:
    """Yields the rows that precede each target's first box, from the last frame down to `start`."""
    firsts = [video.find_frame(target[0].position or 0) for target in targets]
    steps = (
        (frame, index, {i: targets[i][:1] for i, first in enumerate(firsts) if first == index})
        for frame, index in video.read_backward(max(firsts), start)
    )
    for _, rows in _track_steps(stream, steps, with_masks):
        yield [row for row in rows if row.frame_index < firsts[row.target_index]]


class RowStore(contextlib.AbstractContextManager["RowStore"]):
    """Rows by frame index, without their masks, in a temporary file so that memory is bounded."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")
        self._database.execute(
            "CREATE TABLE rows (frame, target, x, y, w, h, score, visible, "
            "PRIMARY KEY (frame, target)) WITHOUT ROWID"
        )

    def add_rows(self, rows: Iterable[TrackRow]) -> None:
        values = ((r.frame_index, r.target_index, *r.box, r.score, r.visible) for r in rows)
        self._database.executemany("INSERT INTO rows VALUES (?, ?, ?, ?, ?, ?, ?, ?)", values)

    def get_rows(self, frame_index: int) -> list[TrackRow]:
        cursor = self._database.execute("SELECT * FROM rows WHERE frame = ?", [frame_index])
        return [TrackRow(row[0], row[1], row[2:6], row[6], bool(row[7])) for row in cursor]

    def __exit__(self, *exception: object) -> None:
        self._database.close()


def _track_steps(
    stream: Stream, steps: Iterable[_Step], with_masks: bool
) -> Iterator[TrackedFrame]:
    stream_ids: dict[int, int] = {}  # By target index.
    previous_index = 0
    for frame, index, due in steps:
        rows = {}
        dropped_frame_count, previous_index = max(abs(index - previous_index) - 1, 0), index
        if stream_ids:
            target_indices = {stream_id: i for i, stream_id in stream_ids.items()}
            columns = (column.tolist() for column in stream.update(frame, dropped_frame_count))
            for stream_id, box, score, visible in zip(*columns, strict=True):
                i = target_indices[stream_id]
                rows[i] = TrackRow(index, i, tuple(box), score, visible)
        for i, keyframes in due.items():
            for box in (keyframe.box for keyframe in keyframes if keyframe.box):
                if i in stream_ids:
                    stream.correct(stream_ids[i], frame, box)
                else:
                    stream_ids[i] = stream.add(frame, box)
                rows[i] = TrackRow(index, i, box, 1.0, True)
        if with_masks and rows:
            masks = stream.masks()
            rows = {i: dataclasses.replace(r, mask=masks[stream_ids[i]]) for i, r in rows.items()}
        for i, (*_, keyframe) in due.items():
            if keyframe.box is None and i in stream_ids:
                stream.remove(stream_ids.pop(i))
                if isinstance(keyframe.position, int) and keyframe.position < index:
                    del rows[i]  # Its last frame is missing.
        yield frame, [row for _, row in sorted(rows.items())]


def _seek_keyframe(video: Video, index: int, keyframe: Keyframe) -> None:
    try:
        video.seek(index)
    except InputError:
        if index < len(video.timestamps):  # The frame exists, and is unreadable.
            raise
        raise _make_late_error(keyframe, len(video.timestamps) - 1) from None
    if video.index != index:
        raise InputError(
            f"The box {keyframe} starts on a missing frame; expected a frame that the video "
            f"contains, such as {video.index}."
        )


def _make_late_error(keyframe: Keyframe, last_index: int) -> InputError:
    return InputError(
        f"The box {keyframe} starts after the last frame; expected a frame from 0 to {last_index}."
    )
