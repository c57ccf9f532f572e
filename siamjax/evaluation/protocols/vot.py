"""Shared by the VOT protocols: the frame size, and the expected average overlap (EAO)."""

import numpy as np

from siamjax.data.sequence import Sequence
from siamjax.errors import InputError
from siamjax.evaluation.protocols.base import Curve, Protocol, Totals, divide_or_nan
from siamjax.evaluation.runs import Size

RUN_LENGTHS = np.arange(1, 756)  # Up to the longest in any edition's EAO.


class VotProtocol(Protocol):
    """A protocol that counts the pixels of regions within the frame."""

    def list_warnings(self, sequences: list[Sequence]) -> list[str]:
        if all(map(get_frame_size, sequences)):
            return []
        return [
            "Some sequences have neither frames nor a stated size, so their regions were not "
            "clipped at the right and bottom edges."
        ]


def get_frame_size(sequence: Sequence) -> Size | None:
    """Returns the annotated width and height, else the first frame's, else None."""
    if sequence.size:
        return sequence.size
    try:
        (frame,) = sequence.frames([0])
    except InputError:
        return None
    return frame.shape[1], frame.shape[0]


def compute_segment_totals(overlaps: np.ndarray, failed: bool) -> Totals:
    """Returns a segment's contribution to the expected overlap at each of `RUN_LENGTHS`.

    `overlaps` [N] begins with the initialization frame, which is not scored. A `failed` segment is
    padded with zeros; any other contributes only to lengths below N.
    """
    sums = np.concatenate([[0], overlaps[1:].cumsum()])[RUN_LENGTHS.clip(max=len(overlaps) - 1)]
    counts = failed | (len(overlaps) > RUN_LENGTHS)
    return {"expected": counts * sums / RUN_LENGTHS, "segments": counts.astype(float)}


def compute_expected_overlap(totals: Totals) -> Curve:
    """Returns the mean overlap of the first n frames after a start, [..., n]."""
    expected = divide_or_nan(totals["expected"], totals["segments"])
    return Curve("Frames since the start", "Expected overlap", "eao", RUN_LENGTHS, expected)


def average_over_lengths(curve: np.ndarray, low: int, high: int) -> np.ndarray:
    """Averages the finite values of `curve` [..., n] over the run lengths `low` to `high`."""
    values = curve[..., low - 1 : high]
    return divide_or_nan(np.nansum(values, axis=-1), np.isfinite(values).sum(axis=-1))
