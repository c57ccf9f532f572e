"""Each toolkit's rules for computing per-frame errors from boxes.

They differ only on the first frame, frames without a target, boxes that touch the frame's edge,
and predictions that are not valid boxes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from siamjax.geometry.boxes import iou, xywh_to_cxcywh


class ScoringInput(NamedTuple):
    """One run to score. Boxes are `xywh` [N, 4] in the pixel origin of the dataset's files."""

    predicted: np.ndarray
    truth: np.ndarray
    absent: np.ndarray  # bool [N], the dataset's own flags.
    layout: str
    size: tuple[int, int] | None

    @property
    def initialized(self) -> np.ndarray:
        """`predicted`, with the ground truth on the first frame."""
        return np.concatenate([self.truth[:1], self.predicted[1:]])


class Errors(NamedTuple):
    """Per frame [N]: the IoU, and the center distance in pixels and in ground-truth box sizes.

    A miss has an IoU of 0 and infinite distances. Frames that are not `counted` are not scored.
    """

    overlap: np.ndarray
    distance: np.ndarray
    normalized: np.ndarray
    counted: np.ndarray

    def override(self, frames: np.ndarray, **values: float) -> Self:
        """Returns a copy with fields set to `values` where the mask `frames` [N] is true."""
        return self._replace(
            **{name: np.where(frames, value, getattr(self, name)) for name, value in values.items()}
        )


@dataclass(frozen=True)
class Mode:
    """A toolkit's conventions for one-pass scores.

    Attributes:
        skips_zero_curves: a sequence whose whole curve is zero is excluded from the average.
        by_area: each score is the trapezoid area under a curve of 21 points.
        ties_succeed: an overlap that equals its threshold is a success.
    """

    compute_errors: Callable[[ScoringInput], Errors]
    skips_zero_curves: bool = False
    by_area: bool = False
    ties_succeed: bool = False


_MISS = {"overlap": 0, "distance": np.inf, "normalized": np.inf}
_PRECISION_HIT = {"overlap": 0, "distance": 0, "normalized": 0}


def _compute_errors(predicted: np.ndarray, truth: np.ndarray) -> Errors:
    offset = xywh_to_cxcywh(predicted)[:, :2] - xywh_to_cxcywh(truth)[:, :2]
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        overlap = np.nan_to_num(iou(predicted, truth)).clip(max=1)
        lengths = np.linalg.norm([offset, offset / truth[:, 2:]], axis=-1)
    distance, normalized = np.where(np.isnan(lengths), np.inf, lengths)
    return Errors(overlap, distance, normalized, np.ones(len(truth), bool))


def _has_area(boxes: np.ndarray) -> np.ndarray:
    return _is_positive(boxes[:, 2:])


def _is_positive(values: np.ndarray) -> np.ndarray:
    return values.min(axis=1) > 0


def _forward_fill(boxes: np.ndarray, is_usable: np.ndarray) -> np.ndarray:
    """Replaces each box that is not `is_usable` by the last usable one."""
    return boxes[np.maximum.accumulate(np.arange(len(boxes)) * is_usable)]


def _compute_siamjax_errors(run: ScoringInput) -> Errors:
    errors = _compute_errors(run.initialized, run.truth)
    return errors.override(~_has_area(run.truth) | run.absent, counted=False)


def _compute_otb_errors(run: ScoringInput) -> Errors:
    errors = _compute_errors(_forward_fill(run.initialized, _has_area(run.initialized)), run.truth)
    return errors.override(~_is_positive(run.truth), **_PRECISION_HIT)


def _compute_lasot_errors(run: ScoringInput) -> Errors:
    return _compute_otb_errors(run).override(run.absent, **_MISS)


def _compute_got10k_errors(run: ScoringInput) -> Errors:
    if run.layout != "got10k":
        errors = _compute_errors(run.initialized, run.truth)
        return errors.override(np.isnan(run.truth[:, 0]), counted=False)

    def clip_boxes(boxes: np.ndarray) -> np.ndarray:
        # A box past the left or top edge is shifted into the frame, not cropped.
        size = np.array(run.size or np.inf)
        corner = boxes[:, :2].clip(0, size)
        return np.concatenate([corner, boxes[:, 2:].clip(0, size - corner)], axis=1)

    errors = _compute_errors(clip_boxes(run.predicted), clip_boxes(run.truth))
    return errors.override(run.absent | (np.arange(len(run.truth)) == 0), counted=False)


def _compute_pysot_errors(run: ScoringInput) -> Errors:
    centers = xywh_to_cxcywh(run.truth)[:, :2] - 0.5
    errors = _compute_errors(run.predicted, run.truth)
    errors = errors.override(~_is_positive(centers), distance=0, normalized=0)
    return errors.override(run.absent, **_MISS)


def _compute_pytracking_errors(run: ScoringInput) -> Errors:
    has_size = (run.initialized[:, 2:] != 0).all(axis=1)
    errors = _compute_errors(_forward_fill(run.initialized, has_size), run.truth)
    unusable = ~_is_positive(run.truth) | run.absent
    errors = errors.override(unusable, **_PRECISION_HIT)
    if run.layout != "uav":
        errors = errors.override(unusable, distance=np.inf)
    return errors.override(run.absent, **_MISS) if run.layout == "lasot" else errors


def _compute_trackingnet_errors(run: ScoringInput) -> Errors:
    return _compute_errors(run.initialized.round(), run.truth.round())


MODES = {
    "siamjax": Mode(_compute_siamjax_errors),
    "otb": Mode(_compute_otb_errors, skips_zero_curves=True),
    "lasot": Mode(_compute_lasot_errors),
    "got10k": Mode(_compute_got10k_errors),
    "pysot": Mode(_compute_pysot_errors),
    "pytracking": Mode(_compute_pytracking_errors),
    "trackingnet": Mode(_compute_trackingnet_errors, by_area=True, ties_succeed=True),
}
