"""A protocol's request to a tracker, `Run`, and the tracker's output, `Trajectory`."""

from collections import abc
from dataclasses import dataclass

import numpy as np

from siamjax.data.regions import Region
from siamjax.data.sequence import Sequence

Size = tuple[int, int]  # A frame's width and height.

RESTART_DELAY = 5  # Frames from a failure to the next start, in VOT's reset protocol.


@dataclass(frozen=True, eq=False)
class Run:
    """One pass over `frames` of a sequence, initialized on the first valid box among them.

    Attributes:
        suffix: distinguishes this run's result file from those of the sequence's other runs.
        perturb: transforms the `xywh` initialization box.
        is_failure: tests a frame's predicted `xywh` box; a failure restarts the tracker.
    """

    sequence: Sequence
    frames: range
    suffix: str = ""
    perturb: abc.Callable[[np.ndarray, Size], np.ndarray] | None = None
    is_failure: abc.Callable[[int, np.ndarray, Size], bool] | None = None


@dataclass(frozen=True, eq=False)
class Trajectory:
    """A tracker's output on each of N `frames`.

    Attributes:
        regions: 0-based `xywh` boxes [N, 4], or under a VOT protocol N regions and codes.
        confidences: [N], if the protocol requires them.
        seconds: [N], the time spent on each frame, if measured.
    """

    frames: range
    regions: np.ndarray | list[Region]
    confidences: np.ndarray | None = None
    seconds: np.ndarray | None = None


# One tracker's trajectories, over all runs and repetitions, for each sequence.
Results = dict[Sequence, list[Trajectory]]
