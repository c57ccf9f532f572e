"""OTB's three protocols, which never restart a tracker (Wu, Lim and Yang, 2013)."""

import functools

import numpy as np

from siamjax.data.sequence import Sequence
from siamjax.evaluation.modes import MODES, Errors, ScoringInput
from siamjax.evaluation.protocols.base import Curve, Protocol, Totals, divide_or_nan
from siamjax.evaluation.runs import Results, Run, Size, Trajectory
from siamjax.geometry.boxes import xywh_to_xyxy, xyxy_to_xywh

_IOU_THRESHOLDS = np.linspace(0, 1, 21)
_TEMPORAL_RUN_COUNT = _MIN_RUN_LENGTH = 20

# How far each spatial run moves the left, top, right and bottom edges, in widths and heights.
_SHIFTS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}
_PERTURBATIONS = {
    **{name: 0.1 * np.tile(step, 2) for name, step in _SHIFTS.items()},
    "top_left": np.array([-0.1, -0.1, 0, 0]),
    "top_right": np.array([0, -0.1, 0.1, 0]),
    "bottom_left": np.array([-0.1, 0, 0, 0.1]),
    "bottom_right": np.array([0, 0, 0.1, 0.1]),
    **{f"scale_{n}": (n - 10) / 20 * np.array([-1, -1, 1, 1]) for n in (8, 9, 11, 12)},
}


class OnePass(Protocol):
    """One run from the first frame to the last."""

    name, title = "ope", "one pass"
    modes = tuple(MODES)
    uses_codes = False

    @property
    def primary_metrics(self) -> tuple[str, ...]:
        is_got10k = self.split.layout == self.mode == "got10k"
        return ("ao", "sr50") if is_got10k else ("auc", "precision")

    def plan_runs(self, sequence: Sequence) -> list[Run]:
        return [Run(sequence, range(sequence.start, len(sequence)))]

    def compute_totals(self, results: Results) -> list[Totals]:
        return [
            self._compute_sequence_totals([self._compute_errors(s, run) for run in runs])
            for s, runs in results.items()
        ]

    def compute_metrics(self, totals: Totals) -> dict[str, np.ndarray]:
        success, precision, normalized = (curve.y for curve in self.compute_curves(totals).values())
        by_area = MODES[self.mode].by_area

        def compute_area(curve: np.ndarray) -> np.ndarray:
            return np.trapezoid(curve, dx=1 / 20) if by_area else curve.mean(axis=-1)

        scores = {
            "auc": compute_area(success),
            "op": success[..., 10],
            "precision": compute_area(precision) if by_area else precision[..., 20],
            "norm_precision": compute_area(normalized) if by_area else normalized[..., 20],
            "norm_precision_auc": compute_area(normalized),
            **{key: divide_or_nan(totals[key], totals["frames"]) for key in ("ao", "sr50", "sr75")},
        }
        return {name: scores[name] for name in (self.primary_metrics[0], *scores)}

    def compute_curves(self, totals: Totals) -> dict[str, Curve]:
        labels = {
            "success": ("Overlap threshold", "Success rate", "auc"),
            "precision": ("Center error in pixels", "Precision", "precision"),
            "normalised": ("Center error in box sizes", "Normalized precision", "norm_precision"),
        }
        return {
            name: Curve(
                *labels[name], x, divide_or_nan(totals[name], totals[f"{name}_weight"][..., None])
            )
            for name, x in self._thresholds.items()
        }

    def list_warnings(self, sequences: list[Sequence]) -> list[str]:
        if self.primary_metrics[0] == "ao" and any(sequence.size is None for sequence in sequences):
            return ["Some sequences state no resolution, so their boxes were not clipped."]
        return []

    @property
    def _thresholds(self) -> dict[str, np.ndarray]:
        distances = np.linspace(0, 50, 21 if MODES[self.mode].by_area else 51)
        return {"success": _IOU_THRESHOLDS, "precision": distances, "normalised": distances / 100}

    def _compute_errors(self, sequence: Sequence, run: Trajectory) -> Errors:
        # Some toolkits test coordinates against zero, so restore the files' pixel origin.
        origin = (self.split.origin, self.split.origin, 0, 0)
        predicted, truth = np.asarray(run.regions) + origin, sequence.boxes[run.frames] + origin
        absent = np.zeros(len(sequence), bool) if sequence.absent is None else sequence.absent
        inputs = predicted, truth, absent[run.frames], self.split.layout, sequence.size
        return MODES[self.mode].compute_errors(ScoringInput(*inputs))

    def _compute_sequence_totals(self, runs: list[Errors]) -> Totals:
        """Weights sequences equally in the curves, and frames equally in AO and SR."""
        tracked = np.concatenate([run.overlap[1:][run.counted[1:]] for run in runs])
        totals = {
            "frames": np.array(len(tracked)),
            "ao": tracked.sum(),
            "sr50": (tracked > 0.5).sum(),
            "sr75": (tracked > 0.75).sum(),
        }
        mode = MODES[self.mode]
        is_success = np.greater_equal if mode.ties_succeed else np.greater
        *errors, counted = map(np.concatenate, zip(*runs, strict=True))
        for (name, thresholds), error in zip(self._thresholds.items(), errors, strict=True):
            is_hit = is_success if name == "success" else np.less_equal
            hits = is_hit(error[counted, None], thresholds)
            totals[name] = hits.sum(axis=0) / max(len(hits), 1)
            scored = hits if mode.skips_zero_curves else counted
            totals[f"{name}_weight"] = np.array(scored.any(), float)
        return totals


class Temporal(OnePass):
    """Twenty runs to the last frame, from starts distributed over the valid frames."""

    name, title, subdirectory = "tre", "temporal robustness", "tre"

    def plan_runs(self, sequence: Sequence) -> list[Run]:
        eligible = sequence.valid[: max(len(sequence) - _MIN_RUN_LENGTH + 1, 0)]
        starts = [i for i in range(sequence.start, len(eligible)) if eligible[i]]
        starts = starts or [sequence.start]
        ranks = np.arange(_TEMPORAL_RUN_COUNT) * len(starts) // (_TEMPORAL_RUN_COUNT - 1)
        return [
            Run(sequence, range(starts[rank], len(sequence)), f"_{number:02d}")
            for number, rank in enumerate(ranks.clip(max=len(starts) - 1), start=1)
        ]


class Spatial(OnePass):
    """Twelve runs from the first frame, each from a shifted, stretched or scaled box."""

    name, title, subdirectory = "sre", "spatial robustness", "sre"

    def plan_runs(self, sequence: Sequence) -> list[Run]:
        frames = range(sequence.start, len(sequence))
        return [
            Run(sequence, frames, f"_{name}", functools.partial(_perturb_box, name))
            for name in _PERTURBATIONS
        ]


def _perturb_box(name: str, box: np.ndarray, size: Size) -> np.ndarray:
    offsets = (_PERTURBATIONS[name] * np.tile(box[2:], 2)).round(9)
    if name in _SHIFTS:
        offsets = np.sign(offsets) * np.ceil(abs(offsets))
    rounded = np.floor(xyxy_to_xywh(xywh_to_xyxy(box) + offsets) + 0.5)
    return xyxy_to_xywh(xywh_to_xyxy(rounded).clip(0, np.tile(size, 2)))
