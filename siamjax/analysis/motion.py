"""Velocity, acceleration and path length from box centers at irregular times."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from siamjax.io.track_table import TrackTable

_CHUNK_ELEMENT_COUNT = 2**16  # The windows of one chunk fit in the CPU's cache.


class Motion(NamedTuple):
    """The motion on each of a table's N rows, in the length unit, with y pointing down.

    Attributes:
        seconds: [N], the frame's time.
        centers: [N, 2], not smoothed.
        velocities: [N, 2] per second; NaN in a segment of one row.
        accelerations: [N, 2] per second squared; NaN in a segment of one or two rows.
        distances: [N], the length of the target's smoothed path so far, without its gaps.
    """

    seconds: np.ndarray
    centers: np.ndarray
    velocities: np.ndarray
    accelerations: np.ndarray
    distances: np.ndarray

    @property
    def speeds(self) -> np.ndarray:
        """[N], the norm of the velocity."""
        return np.hypot(*self.velocities.T)


def compute_motion(
    table: TrackTable, seconds: np.ndarray, window: int, pixel_size: tuple[float, float] = (1, 1)
) -> Motion:
    """Fits a parabola in time around each row: a Savitzky-Golay filter for irregular samples.

    The fit is exact for a constant acceleration, and has no lag because its window is centered.
    Near the end of a segment (a target's run of consecutive frames), the window shifts inward.

    Args:
        table: visible rows.
        seconds: [N], each row's time, increasing within a target.
        window: the number of rows in a fit, at least 3.
        pixel_size: a pixel's width and height in the length unit.
    """
    centers = (table.boxes[:, :2] + table.boxes[:, 2:] / 2) * pixel_size
    is_start, row_count = table.find_segment_starts(), len(centers)
    starts = np.flatnonzero(is_start)
    stops, segment_indices = np.append(starts[1:], row_count), is_start.cumsum() - 1
    window = min(window, (stops - starts).max())
    fits = np.empty((3, 2, row_count))
    chunk_size = math.ceil(_CHUNK_ELEMENT_COUNT / window)
    for first_row in range(0, row_count, chunk_size):
        rows = np.arange(first_row, min(first_row + chunk_size, row_count))
        start, stop = starts[segment_indices[rows]], stops[segment_indices[rows]]
        indices = np.maximum(np.minimum(rows - window // 2, stop - window), start)
        indices = indices + np.arange(window)[:, None]
        is_inside, indices = indices < stop, np.minimum(indices, stop - 1)
        values = np.stack([axis[indices] - axis[rows] for axis in centers.T])
        fit = _fit_parabolas(seconds[indices] - seconds[rows], values, is_inside)
        fits[..., first_row : first_row + chunk_size] = fit

    steps = np.hypot(*np.diff(centers.T + fits[0], prepend=0))
    distances = np.where(is_start, 0, steps).cumsum()
    distances -= distances[table.targets.searchsorted(table.targets)]
    return Motion(seconds, centers, fits[1].T, fits[2].T, distances)


def format_motion(table: TrackTable, motion: Motion, decimal_count: int) -> Iterator[bytes]:
    """Yields `motion.csv`, with lengths to `decimal_count` decimals."""
    lengths = {
        "center_x": motion.centers[:, 0],
        "center_y": motion.centers[:, 1],
        "velocity_x": motion.velocities[:, 0],
        "velocity_y": motion.velocities[:, 1],
        "speed": motion.speeds,
        "acceleration_x": motion.accelerations[:, 0],
        "acceleration_y": motion.accelerations[:, 1],
        "distance": motion.distances,
    }
    columns = {name: (f"{{:.{decimal_count}f}}", values) for name, values in lengths.items()}
    return table.format_csv({"seconds": ("{:.6f}", motion.seconds)} | columns)


def _fit_parabolas(times: np.ndarray, values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Returns the value and two derivatives at time 0, [3, 2, N], of N least-squares parabolas.

    Polynomials that are orthogonal over each window need no linear solver.

    Args:
        times, mask: [window, N]; `mask` selects the samples.
        values: [2, window, N].
    """
    counts = mask.sum(0)
    mean_time = (times * mask).sum(0) / counts
    linear = (times - mean_time) * mask
    squares = linear * linear
    norm = np.where(counts > 1, squares.sum(0), np.inf)
    skew, variance = (squares * linear).sum(0) / norm, squares.sum(0) / counts
    quadratic = squares - skew * linear - variance * mask
    slope = np.einsum("awn,wn->an", values, linear) / norm
    quadratic_norm = np.where(counts > 2, (quadratic * quadratic).sum(0), np.inf)
    curvature = np.einsum("awn,wn->an", values, quadratic) / quadratic_norm
    position = (values * mask).sum(1) / counts - slope * mean_time
    position += curvature * (mean_time * (mean_time + skew) - variance)
    velocity = np.where(counts > 1, slope - curvature * (2 * mean_time + skew), np.nan)
    return np.stack([position, velocity, np.where(counts > 2, 2 * curvature, np.nan)])
