"""VOT's protocol up to 2019, which restarts a tracker each time it loses the target."""

import itertools

import numpy as np

from siamjax.data.regions import Code
from siamjax.data.sequence import Sequence
from siamjax.evaluation.pixel_overlap import (
    compute_overlaps,
    compute_pixel_overlap,
    get_true_regions,
)
from siamjax.evaluation.protocols import vot
from siamjax.evaluation.protocols.base import Curve, Totals, divide_or_nan, sum_totals
from siamjax.evaluation.runs import RESTART_DELAY, Results, Run, Size, Trajectory

_BURN_IN_FRAME_COUNT = 10  # Excluded from accuracy after each start, to avoid bias.


class Reset(vot.VotProtocol):
    """Accuracy, robustness (lower is better) and EAO (Kristan et al., 2015)."""

    name, title, subdirectory = "reset", "VOT reset", "baseline"
    modes = ("pysot", "vot")

    @property
    def primary_metrics(self) -> tuple[str, ...]:
        return "accuracy", "failures"

    def plan_runs(self, sequence: Sequence) -> list[Run]:
        truth, valid = get_true_regions(sequence), sequence.valid

        def is_failure(frame: int, box: np.ndarray, size: Size) -> bool:
            return valid[frame] and compute_pixel_overlap(box, truth[frame], size, self.mode) <= 0

        return [Run(sequence, range(len(sequence)), "_001", is_failure=is_failure)]

    def compute_totals(self, results: Results) -> list[Totals]:
        sums = [
            sum_totals([self._compute_run_totals(s, run) for run in runs])
            for s, runs in results.items()
        ]
        # A stochastic tracker's repetitions have the combined weight of one run.
        return [{name: totals[name] / totals["runs"] for name in totals} for totals in sums]

    def compute_metrics(self, totals: Totals) -> dict[str, np.ndarray]:
        scores = {}
        if self.split.eao_lengths:
            # pysot reads the interval as MATLAB's indices, which begin at 1.
            low, high = (n - (self.mode == "pysot") for n in self.split.eao_lengths)
            curve = self.compute_curves(totals)["expected_overlap"]
            scores["eao"] = vot.average_over_lengths(curve.y, low, high)
        return scores | {
            "accuracy": divide_or_nan(totals["accuracy"], totals["accuracy_weight"]),
            "robustness": divide_or_nan(totals["robustness"], totals["frames"]),
            "failures": totals["failures"],
        }

    def compute_curves(self, totals: Totals) -> dict[str, Curve]:
        curve = vot.compute_expected_overlap(totals)
        # Both toolkits end the curve at the longest observed run.
        y = np.where(totals["is_observed"], curve.y, np.nan)
        return {"expected_overlap": curve._replace(y=y)}

    def list_warnings(self, sequences: list[Sequence]) -> list[str]:
        unknown = "EAO needs a VOT edition's run lengths; pass one, such as --split=vot2018."
        return super().list_warnings(sequences) + ([] if self.split.eao_lengths else [unknown])

    def _compute_run_totals(self, sequence: Sequence, run: Trajectory) -> Totals:
        size, length, is_pysot = vot.get_frame_size(sequence), len(sequence), self.mode == "pysot"
        starts, failures = _find_frames(Code.STARTED, run), _find_frames(Code.FAILED, run)
        overlap = compute_overlaps(sequence, run, size, self.mode)

        scored = sequence.valid & [not isinstance(region, Code) for region in run.regions]
        for start in starts:
            scored[start : start + _BURN_IN_FRAME_COUNT] = False
        accuracy = overlap[scored].mean() if scored.any() else 0
        weight = scored.sum() if is_pysot else length

        if is_pysot and size:  # Its EAO, unlike its accuracy, takes the frame at its true size.
            overlap = compute_overlaps(sequence, run, (size[0] - 1, size[1] - 1), self.mode)
        segments, max_length = [], length if is_pysot else 0
        for start, next_start in itertools.pairwise([*(starts or [0]), length]):
            end = next((frame for frame in failures if start < frame < next_start), next_start)
            # pysot ignores a failure that is too late for a restart, and scores zeros to the end.
            failed = end < next_start and not (is_pysot and end + RESTART_DELAY > length)
            segments.append(vot.compute_segment_totals(overlap[start:next_start], failed))
            max_length = max(max_length, end - start)

        return sum_totals(segments) | {
            "is_observed": (max_length > vot.RUN_LENGTHS).astype(float),
            "accuracy": np.array(accuracy * weight),
            "accuracy_weight": np.array(weight),
            "robustness": np.array(len(failures) * (100 if is_pysot else length)),
            "failures": np.array(len(failures)),
            "frames": np.array(length),
            "runs": np.array(1),
        }


def _find_frames(code: Code, run: Trajectory) -> list[int]:
    return [frame for frame, region in enumerate(run.regions) if region is code]
