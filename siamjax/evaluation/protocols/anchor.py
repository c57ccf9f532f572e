"""VOT's protocol from 2020, which starts a tracker at many anchors and never restarts it."""

import numpy as np

from siamjax.data.sequence import Sequence
from siamjax.errors import InputError
from siamjax.evaluation.pixel_overlap import compute_overlaps, is_empty
from siamjax.evaluation.protocols import vot
from siamjax.evaluation.protocols.base import Curve, Totals, divide_or_nan, sum_totals
from siamjax.evaluation.runs import Results, Run, Size, Trajectory

# A run fails when its overlap is at most this value for this many consecutive frames.
_FAILURE_OVERLAP, _FAILURE_FRAME_COUNT = 0.1, 10


class Anchor(vot.VotProtocol):
    """Accuracy, robustness (higher is better) and EAO (Kristan et al., 2020)."""

    name, title, subdirectory = "anchor", "VOT anchors", "baseline"
    modes = ("vot",)

    @property
    def primary_metrics(self) -> tuple[str, ...]:
        return "robustness", "accuracy"

    def plan_runs(self, sequence: Sequence) -> list[Run]:
        anchors, length = sequence.anchors, len(sequence)
        if anchors is None or not anchors.any():
            raise InputError(
                f"{sequence.annotation_path} has no anchors; expected anchor.value beside it."
            )
        return [
            Run(sequence, range(i, length) if anchors[i] > 0 else range(i, -1, -1), f"_{i:08d}")
            for i in np.flatnonzero(anchors).tolist()
        ]

    def compute_totals(self, results: Results) -> list[Totals]:
        return [_compute_sequence_totals(sequence, runs) for sequence, runs in results.items()]

    def compute_metrics(self, totals: Totals) -> dict[str, np.ndarray]:
        low, high = self.split.eao_lengths or (115, 755)
        # The toolkit's curve ends one frame short of the interval, and is 0 where no run counts.
        expected = np.nan_to_num(vot.compute_expected_overlap(totals).y)
        return {
            "eao": vot.average_over_lengths(expected, low, high - 1),
            "accuracy": np.nan_to_num(divide_or_nan(totals["overlap"], totals["tracked_count"])),
            "robustness": divide_or_nan(totals["robustness"], totals["frames"]),
        }

    def compute_curves(self, totals: Totals) -> dict[str, Curve]:
        return {"expected_overlap": vot.compute_expected_overlap(totals)}


def _compute_sequence_totals(sequence: Sequence, runs: list[Trajectory]) -> Totals:
    size = vot.get_frame_size(sequence)
    totals = sum_totals([_compute_run_totals(sequence, run, size) for run in runs])
    tracked_fraction = totals["tracked_count"] / sum(len(run.frames) for run in runs)
    frame_count = np.array(len(sequence))
    return totals | {"robustness": tracked_fraction * frame_count, "frames": frame_count}


def _compute_run_totals(sequence: Sequence, run: Trajectory, size: Size | None) -> Totals:
    overlap, present = compute_overlaps(sequence, run, size, "vot"), sequence.valid[run.frames]
    for index in np.flatnonzero(~present):  # An empty region is correct for an absent target.
        overlap[index] = is_empty(run.regions[index])

    low = np.concatenate([[0], ((overlap <= _FAILURE_OVERLAP) & present).cumsum()])
    low_in_window = low[_FAILURE_FRAME_COUNT:] - low[:-_FAILURE_FRAME_COUNT]
    failures = np.flatnonzero(low_in_window == _FAILURE_FRAME_COUNT)
    tracked_count = failures[0] if len(failures) else len(overlap)
    overlap[tracked_count:] = 0

    totals = vot.compute_segment_totals(overlap, failed=bool(tracked_count < len(overlap)))
    # Past the end of a failed run, the toolkit divides by one frame too few.
    n = vot.RUN_LENGTHS
    totals["expected"] *= np.where(n < len(overlap), 1, n / np.maximum(n - 1, 1))
    return totals | {"overlap": overlap.sum(), "tracked_count": np.array(tracked_count)}
