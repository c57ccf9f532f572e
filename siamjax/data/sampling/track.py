"""The item type that every training data reader produces."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence

import numpy as np


@dataclasses.dataclass(frozen=True, slots=True)
class Track:
    """One object in one video or still image.

    Attributes:
      name: identifies it in messages.
      source: the name of its dataset.
      scene: the video or image, which other tracks may share.
      label: tracks with equal or adjacent labels are each other's distractors.
      boxes: [T, 4] `xywh` in pixels.
      usable: the indices of the frames whose box is present and has an area.
      read: decodes frames by index, as uint8 RGB or as RGBA with the object's mask in alpha.
      is_crowd: whether the box covers a group of objects, which is never sampled.
      weight: multiplies its sampling weight within its source.
    """

    name: str
    source: str
    scene: str
    label: str
    boxes: np.ndarray
    usable: np.ndarray
    read: Callable[[Sequence[int]], Iterable[np.ndarray]]
    is_crowd: bool = False
    weight: float = 1.0
