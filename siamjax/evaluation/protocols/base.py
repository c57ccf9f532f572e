"""The interface of a protocol."""

import abc
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from siamjax.data.sequence import Sequence
from siamjax.data.splits import Split
from siamjax.evaluation.runs import Results, Run

# Additive statistics by name. They sum over sequences, so one matrix product scores any weighting
# of the sequences: an attribute's subset, or all bootstrap samples.
Totals = dict[str, np.ndarray]


class Curve(NamedTuple):
    """A line in a plot, and the name of the metric that summarizes it."""

    x_label: str
    y_label: str
    metric: str
    x: np.ndarray
    y: np.ndarray


@dataclass(frozen=True)
class Protocol(abc.ABC):
    """How to run a tracker on a split, and how to score it by the conventions of `mode`."""

    split: Split
    mode: str

    name: ClassVar[str]
    title: ClassVar[str]
    modes: ClassVar[tuple[str, ...]]
    subdirectory: ClassVar[str] = ""  # Of its result files, within a tracker's directory.
    uses_codes: ClassVar[bool] = True  # Its result files contain VOT's codes and regions.
    uses_confidences: ClassVar[bool] = False  # Each result has a confidence file.

    @property
    @abc.abstractmethod
    def primary_metrics(self) -> tuple[str, ...]:
        """The metrics shown for each sequence. The first, where higher is better, ranks them."""

    @abc.abstractmethod
    def plan_runs(self, sequence: Sequence) -> list[Run]:
        """Returns the runs that a tracker must make on `sequence`."""

    @abc.abstractmethod
    def compute_totals(self, results: Results) -> list[Totals]:
        """Returns the totals of each sequence."""

    @abc.abstractmethod
    def compute_metrics(self, totals: Totals) -> dict[str, np.ndarray]:
        """Returns the scores, keeping the leading axes of `totals`. The first ranks trackers."""

    @abc.abstractmethod
    def compute_curves(self, totals: Totals) -> dict[str, Curve]:
        """Returns the curves for `totals` without leading axes."""

    def list_warnings(self, sequences: list[Sequence]) -> list[str]:
        """Returns the report's notes about conditions that affect the scores."""
        return []


def sum_totals(totals_list: list[Totals]) -> Totals:
    """Returns the elementwise sum of several runs' totals."""
    return {name: np.sum([t[name] for t in totals_list], axis=0) for name in totals_list[0]}


def divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Returns `numerator / denominator`, or NaN where `denominator` is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.nan)
