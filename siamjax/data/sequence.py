"""The item type of every dataset, which keeps samplers and metrics independent of layouts."""

import contextlib
from collections import abc
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from siamjax.data.frame_sources import FrameCountError, Frames, FrameSource
from siamjax.data.regions import Region
from siamjax.data.splits import Split
from siamjax.errors import InputError


def has_area(boxes: np.ndarray) -> np.ndarray:
    """Returns bool [T]: the rows of `boxes` [T, 4] that are finite, with a positive size."""
    return np.isfinite(boxes).all(axis=1) & (boxes[:, 2:] > 0).all(axis=1)


@dataclass(frozen=True, eq=False, slots=True)
class Sequence:
    """One target in one video.

        for frame, box, valid in zip(sequence.frames(), sequence.boxes, sequence.valid):
            ...

    Attributes:
        boxes: float64 [T, 4], 0-based `xywh` in pixels. Only `valid` rows are meaningful.
        annotation_path: the file from which `boxes` were read.
        absent: bool [T], where the dataset flags the target as hidden or out of view.
        regions: VOT's polygons or masks, one per frame, from which `boxes` are derived.
        anchors: [T], positive where VOT starts a forward run and negative for a backward one.
        size: the frames' width and height, where the annotation states them.
        start: the frame on which the benchmark starts a tracker.
        attributes: the dataset's challenge labels, such as `OCC` for occlusion.
        video_name, target: the video's name and the value of its box file's `target` column.
    """

    name: str
    boxes: np.ndarray = field(repr=False)
    frame_source: FrameSource = field(repr=False)
    annotation_path: Path
    absent: np.ndarray | None = field(default=None, repr=False)
    regions: abc.Sequence[Region] | None = field(default=None, repr=False)
    anchors: np.ndarray | None = field(default=None, repr=False)
    size: tuple[int, int] | None = None
    start: int = 0
    attributes: tuple[str, ...] = ()
    video_name: str = ""
    target: str = ""

    def __len__(self) -> int:
        return len(self.boxes)

    @property
    def valid(self) -> np.ndarray:
        """bool [T]: the target is in view, and its box has an area."""
        has_box = has_area(self.boxes)
        return has_box if self.absent is None else has_box & ~self.absent

    def frames(self, indices: abc.Iterable[int] | None = None) -> Frames:
        """Decodes all frames, or those at `indices` in the order given, as uint8 RGB [H, W, 3].

        Raises:
            InputError: a frame is unreadable, or there are more or fewer frames than boxes. A
                video's length is known only at its end.
        """
        all_indices = range(len(self))
        selected = all_indices if indices is None else [all_indices[index] for index in indices]
        if selected:
            with self._check_frame_count():
                yield from self.frame_source.read(selected, len(self))

    def list_files(self) -> list[Path]:
        """Returns the files that contain the frames."""
        with self._check_frame_count():
            return self.frame_source.list_files(len(self))

    @contextlib.contextmanager
    def _check_frame_count(self) -> abc.Iterator[None]:
        try:
            yield
        except FrameCountError as error:
            raise InputError(
                f"{self.annotation_path} has {len(self)} rows, but {self.frame_source.path} has "
                f"{error.args[0]} frames; expected one row per frame."
            ) from None


@dataclass(frozen=True, eq=False)
class Dataset:
    """The sequences of one split, as returned by `siamjax.data.layouts.read_dataset`.

    Attributes:
        problems: the error message of each unreadable sequence, by name.
        unselected_count: the number of sequences that `only` excluded.
    """

    root: Path
    split: Split
    sequences: tuple[Sequence, ...] = field(repr=False)
    problems: abc.Mapping[str, str] = field(default_factory=dict)
    unselected_count: int = 0

    @property
    def layout(self) -> str:
        """The dataset family: `otb`, `lasot`, `coco` and so on, or `custom`."""
        return self.split.layout
