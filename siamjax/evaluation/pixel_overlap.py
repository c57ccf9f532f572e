"""VOT's overlap measure, computed on regions rasterized to whole pixels within the frame."""

from typing import NamedTuple

import numpy as np

from siamjax.data.regions import MAX_SIDE, Code, Mask, Region, to_box
from siamjax.data.sequence import Sequence
from siamjax.evaluation.runs import Size, Trajectory


class _Raster(NamedTuple):
    """A region's coverage, bool [h, w], with its top-left pixel at (`left`, `top`)."""

    left: int
    top: int
    pixels: np.ndarray

    def crop(self, left: int, top: int, right: int, bottom: int) -> "_Raster":
        """Returns the part inside a window; `right` and `bottom` are exclusive."""
        left, top = max(left, self.left), max(top, self.top)
        rows = slice(top - self.top, max(bottom - self.top, 0))
        return _Raster(left, top, self.pixels[rows, left - self.left : max(right - self.left, 0)])

    @property
    def window(self) -> tuple[int, int, int, int]:
        height, width = self.pixels.shape
        return self.left, self.top, self.left + width, self.top + height


_EMPTY_RASTER = _Raster(0, 0, np.zeros((0, 0), bool))


def compute_pixel_overlap(a: Region, b: Region, size: Size | None, mode: str = "vot") -> float:
    """Returns the IoU in whole pixels of a frame of `size`. A `Code` covers no pixel.

    In the mode `vot` a rectangle covers x to x + w - 1. In the mode `pysot` it reaches x + w,
    and the frame likewise has one more column and row.
    """
    width, height = np.add(size or (MAX_SIDE, MAX_SIDE), mode == "pysot").tolist()
    first, second = (_rasterize_region(region, width, height, mode) for region in (a, b))
    intersection = np.count_nonzero(
        first.crop(*second.window).pixels & second.crop(*first.window).pixels
    )
    union = np.count_nonzero(first.pixels) + np.count_nonzero(second.pixels) - intersection
    return float(intersection / union) if union else 0.0


def get_true_regions(sequence: Sequence) -> list[Region]:
    """Returns `sequence.regions`, or else its boxes with `Code.SKIPPED` on invalid frames."""
    if sequence.regions is not None:
        return list(sequence.regions)
    pairs = zip(sequence.boxes, sequence.valid, strict=True)
    return [box if valid else Code.SKIPPED for box, valid in pairs]


def compute_overlaps(
    sequence: Sequence, run: Trajectory, size: Size | None, mode: str
) -> np.ndarray:
    """Returns the pixel overlap [N] with the ground truth on each of a run's frames."""
    truth, pairs = get_true_regions(sequence), zip(run.frames, run.regions, strict=True)
    return np.array([compute_pixel_overlap(region, truth[i], size, mode) for i, region in pairs])


def is_empty(region: Region) -> bool:
    """Returns whether a region denotes an absent target."""
    return not (to_box(region)[2:] > 0).all()


def _rasterize_region(region: Region, width: int, height: int, mode: str) -> _Raster:
    if isinstance(region, Code):
        return _EMPTY_RASTER
    if isinstance(region, Mask):
        return _Raster(*region.window[:2], region.decode_pixels()).crop(0, 0, width, height)
    # pysot rounds halves up, as C does, and vot-toolkit to even, as NumPy does.
    if len(region) > 4:
        points = np.floor(region + 0.5) if mode == "pysot" else region.round()
        return _rasterize_polygon(points.reshape(-1, 2), width, height, keep_tips=mode != "pysot")
    x, y, w, h = region.tolist()
    if mode == "pysot":
        edges = [int((edge + 0.5) // 1) for edge in (x, y, x + w + 1, y + h + 1)]
    else:
        edges = [round(x), round(y), round(x) + round(w), round(y) + round(h)]
    left, top = max(edges[0], 0), max(edges[1], 0)
    shape = (min(edges[3], height) - top, min(edges[2], width) - left)
    return _Raster(left, top, np.ones(shape, bool)) if min(*shape, w, h) > 0 else _EMPTY_RASTER


def _rasterize_polygon(points: np.ndarray, width: int, height: int, keep_tips: bool) -> _Raster:
    """Fills a polygon of integer `points` [P, 2]. `keep_tips` keeps rows of a single point."""
    low, high = points.min(axis=0).clip(min=0), np.minimum(points.max(axis=0) + 1, (width, height))
    if (low >= high).any():
        return _EMPTY_RASTER
    columns, rows = np.arange(low[0], high[0]), np.arange(low[1], high[1])
    (x, y), (dx, dy) = points.T[..., None], (np.roll(points, 1, axis=0) - points).T[..., None]
    with np.errstate(divide="ignore", invalid="ignore"):
        fraction = (rows - y) / dy  # [P, rows]: 0 to 1 where a row intersects an edge.
        crossings = np.where((fraction >= 0) & (fraction <= 1), np.floor(x + fraction * dx), np.nan)
    first, last = np.fmin.reduce(crossings)[:, None], np.fmax.reduce(crossings)[:, None]
    pixels = (columns >= first) & (columns <= last)
    if not keep_tips:
        pixels &= first < last
    # A row may exit and re-enter a concave polygon. A vertex belongs to the edge below it.
    edge_crossings = np.where(rows < np.maximum(y, y + dy), crossings, np.nan)
    if (np.isfinite(edge_crossings).sum(axis=0) > 2).any():
        ordered = np.sort(edge_crossings, axis=0)[..., None]
        for gap_start, gap_end in zip(ordered[1::2], ordered[2::2], strict=False):
            pixels &= ~((columns > gap_start) & (columns < gap_end))
    return _Raster(int(low[0]), int(low[1]), pixels)
