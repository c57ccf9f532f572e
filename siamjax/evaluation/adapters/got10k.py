"""Implements the got10k toolkit's tracker interface, without importing the toolkit."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from siamjax.errors import InputError
from siamjax.io.images import read_image

if TYPE_CHECKING:
    from siamjax.tracking import Tracker


class Got10kTracker:
    """Wraps a tracker for `experiment.run`.

        experiment = got10k.experiments.ExperimentGOT10k("GOT-10k", subset="val")
        experiment.run(Got10kTracker(siamjax.load("siamvit-tiny")))

    got10k 0.1.3's `ExperimentVOT` uses `np.NaN`, which NumPy 2 removed: set `np.NaN = np.nan`.

    Args:
        origin: the coordinate of the first pixel in the dataset's boxes: 0 for GOT-10k and VOT,
            1 for OTB, TColor-128, DTB70 and UAV123. The toolkit does not convert them.
    """

    is_deterministic = True  # The toolkit then runs it once and not three times.

    def __init__(self, tracker: "Tracker", origin: int = 0) -> None:
        self.name, self._stream = tracker.name, tracker.stream()
        self._origin = np.array([origin, origin, 0, 0])
        self._target: int | None = None

    def init(self, image: Any, box: Any) -> None:
        """Replaces the current target by the `xywh` `box` in an RGB image."""
        target = self._stream.add(image, np.asarray(box) - self._origin)
        if self._target is not None:
            self._stream.remove(self._target)
        self._target = target

    def update(self, image: Any) -> np.ndarray:
        """Returns the target's `xywh` box [4] in the next RGB image."""
        return self._stream.update(image).boxes[0] + self._origin

    def track(
        self, img_files: Sequence[str], box: Any, visualize: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns a sequence's boxes [T, 4], and the seconds [T] spent on each frame."""
        if visualize:
            raise InputError("visualize=True is not supported; expected False.")
        boxes, seconds = np.tile(np.asarray(box, float), (len(img_files), 1)), []
        for index, image in enumerate(map(read_image, img_files)):
            start_time = time.perf_counter()
            if index:
                boxes[index] = self.update(image)
            else:
                self.init(image, box)
            seconds.append(time.perf_counter() - start_time)
        return boxes, np.array(seconds)
