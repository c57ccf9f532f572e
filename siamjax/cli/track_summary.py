"""The messages at the end of `track`: the frames to review, and those that were dropped."""

from collections.abc import Iterable, Sequence

from siamjax.io.drawing import TrackRow

_MERGE_DISTANCE = 5  # Frames. Ranges that are at most this far apart are reviewed as one.
_MAX_RANGE_COUNT, _MAX_TARGET_COUNT = 5, 10


class TrackSummary:
    """Collects the frame ranges in which each target is not visible."""

    def __init__(self, names: Sequence[str], is_live: bool) -> None:
        self._names, self._is_live = names, is_live
        self._ranges: dict[int, list[range]] = {}  # By target index.
        self._lost_targets: set[int] = set()
        self._frame_count, self._first_index, self._last_index = 0, 0, -1

    def add_frame(self, frame_index: int, rows: Iterable[TrackRow]) -> None:
        self._first_index = self._first_index if self._frame_count else frame_index
        self._frame_count, self._last_index = self._frame_count + 1, frame_index
        lost_targets = {row.target_index for row in rows if not row.visible}
        for target_index in lost_targets:
            ranges, start = self._ranges.setdefault(target_index, []), frame_index
            is_near = ranges and frame_index - ranges[-1].stop <= _MERGE_DISTANCE
            if is_near or target_index in self._lost_targets:
                start = ranges.pop().start
            ranges.append(range(start, frame_index + 1))
        self._lost_targets = lost_targets

    def format_messages(self) -> list[str]:
        """Returns a line per target that was lost, with its longest ranges, and one for drops."""
        messages = []
        for index, ranges in sorted(self._ranges.items())[:_MAX_TARGET_COUNT]:
            longest = sorted(ranges, key=len, reverse=True)[:_MAX_RANGE_COUNT]
            spans = [f"{r[0]}-{r[-1]}" if r[1:] else str(r[0]) for r in ranges if r in longest]
            if other_count := len(ranges) - len(spans):
                spans.append(f"and {other_count} shorter")
            label = f"target {index}" + (f" ({self._names[index]})" if self._names[index] else "")
            messages.append(f"Review {label}, not visible on frames {', '.join(spans)}.")
        if (other_count := len(self._ranges) - len(messages)) > 0:
            messages.append(f"Other targets with frames where visible is 0: {other_count}.")
        total = self._last_index - self._first_index + 1
        if self._is_live and (dropped_count := total - self._frame_count):
            messages.append(
                f"Dropped {dropped_count} of {total} frames to keep up with the source."
            )
        return messages
