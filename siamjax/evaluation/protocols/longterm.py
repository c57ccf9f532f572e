"""VOT's long-term protocol, in which a tracker must also report its target's absence."""

import numpy as np

from siamjax.data.sequence import Sequence
from siamjax.evaluation.pixel_overlap import compute_overlaps
from siamjax.evaluation.protocols import vot
from siamjax.evaluation.protocols.base import Curve, Totals, divide_or_nan, sum_totals
from siamjax.evaluation.runs import Results, Run, Trajectory

_THRESHOLD_COUNT = 98  # Excluding the two infinite thresholds.


class LongTerm(vot.VotProtocol):
    """The best F-score over confidence thresholds (Lukežič et al., 2018)."""

    name, title, subdirectory = "longterm", "VOT long-term", "longterm"
    modes = ("vot",)
    uses_confidences = True

    @property
    def primary_metrics(self) -> tuple[str, ...]:
        return "f_score", "recall"

    def plan_runs(self, sequence: Sequence) -> list[Run]:
        return [Run(sequence, range(len(sequence)), "_001")]

    def compute_totals(self, results: Results) -> list[Totals]:
        all_runs = [run for runs in results.values() for run in runs]
        thresholds = _select_thresholds(np.concatenate([_get_confidences(run) for run in all_runs]))
        return [
            sum_totals([_compute_run_totals(s, run, thresholds, 1 / len(runs)) for run in runs])
            for s, runs in results.items()
        ]

    def compute_metrics(self, totals: Totals) -> dict[str, np.ndarray]:
        curve = self.compute_curves(totals)["precision_recall"]
        recall, precision = curve.x, curve.y
        f_score = np.nan_to_num(divide_or_nan(2 * precision * recall, precision + recall))
        best = f_score.argmax(axis=-1, keepdims=True)
        scores = {"f_score": f_score, "precision": precision, "recall": recall}
        return {name: np.take_along_axis(y, best, axis=-1)[..., 0] for name, y in scores.items()}

    def compute_curves(self, totals: Totals) -> dict[str, Curve]:
        weight = totals["weight"][..., None]
        x, y = divide_or_nan(totals["recall"], weight), divide_or_nan(totals["precision"], weight)
        return {"precision_recall": Curve("Recall", "Precision", "f_score", x, y)}


def _get_confidences(run: Trajectory) -> np.ndarray:
    assert run.confidences is not None
    return np.nan_to_num(run.confidences)


def _select_thresholds(confidences: np.ndarray) -> np.ndarray:
    """Returns evenly spaced order statistics of `confidences`, in descending order."""
    ordered = np.sort(confidences)[::-1]
    if len(ordered) > _THRESHOLD_COUNT:
        margin = len(ordered) // _THRESHOLD_COUNT
        ranks = np.linspace(margin, len(ordered) - margin, _THRESHOLD_COUNT)
        ordered = ordered[ranks.round().astype(int)]
    return np.concatenate([[np.inf], ordered, [-np.inf]])


def _compute_run_totals(
    sequence: Sequence, run: Trajectory, thresholds: np.ndarray, weight: float
) -> Totals:
    reported = _get_confidences(run) >= thresholds[:, None]
    overlap_sum = reported @ compute_overlaps(sequence, run, vot.get_frame_size(sequence), "vot")
    precision = divide_or_nan(overlap_sum, reported.sum(axis=1))
    return {
        "precision": weight * np.nan_to_num(precision, nan=1),
        "recall": weight * overlap_sum / max(sequence.valid.sum(), 1),
        "weight": np.array(weight),
    }
