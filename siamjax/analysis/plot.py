"""Draws the targets' paths over the video's first frame, and their speeds against time."""

import io
import math

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from siamjax.analysis.motion import Motion
from siamjax.io.track_table import TrackTable

SIGNATURE = rb"siamjax analyze"

_COLOR_COUNT = 10  # In Matplotlib's default cycle. More targets share colors, and have no legend.
_MAX_POINT_COUNT = 20_000  # More rows are subsampled, which bounds the drawing time.


def draw_motion(
    table: TrackTable,
    motion: Motion,
    unit: str,
    pixel_size: tuple[float, float],
    background: np.ndarray | None,
    file_format: str,
) -> bytes:
    """Returns a `png` or `svg` file. `background` is an RGB frame [H, W, 3]."""
    # Without this, a name that contains `$` would be parsed as TeX.
    with matplotlib.rc_context({"text.parse_math": False, "svg.fonttype": "none"}):
        figure = Figure((12, 4.8), layout="constrained")
        path_axes, speed_axes = figure.subplots(1, 2)
        path_axes.set(title="Paths", xlabel=f"x ({unit})", ylabel=f"y ({unit})", aspect="equal")
        speed_axes.set(title="Speeds", xlabel="Time (s)", ylabel=f"Speed ({unit}/s)")
        if background is None:
            path_axes.invert_yaxis()
        else:
            width, height = np.multiply(background.shape[1::-1], pixel_size)
            stride = math.ceil(max(background.shape) / 1000)
            path_axes.imshow(
                background[::stride, ::stride], extent=(0, width, height, 0), alpha=0.4
            )

        segment_indices = table.find_segment_starts().cumsum()
        drawn = np.arange(0, len(table.frames), math.ceil(len(table.frames) / _MAX_POINT_COUNT))
        color_indices = table.map_targets(list(range(len(table.names))))[drawn] % _COLOR_COUNT
        values, lines = (*motion.centers.T, motion.seconds, motion.speeds), []
        for index in range(min(len(table.names), _COLOR_COUNT)):
            rows = drawn[color_indices == index]
            starts = np.flatnonzero(np.diff(segment_indices[rows], prepend=0))
            # A NaN before each segment breaks the line, and a dot marks where it resumes.
            x, y, seconds, speeds = (np.insert(column[rows], starts, np.nan) for column in values)
            dots = starts + np.arange(len(starts)) + 1
            path_axes.plot(x, y, f"C{index}.-", markevery=dots.tolist())
            lines += speed_axes.plot(seconds, speeds, f"C{index}")
        speed_axes.set_ylim(0, 1.05 * speed_axes.get_ylim()[1])
        speed_axes.grid(alpha=0.3)
        if len(table.names) <= _COLOR_COUNT:
            labels = [f"{target} {name}"[:40] for target, name in table.names.items()]
            figure.legend(lines, labels, title="Target", loc="outside right upper")
        buffer = io.BytesIO()
        figure.savefig(buffer, format=file_format, dpi=110, metadata={"Creator": "siamjax analyze"})
    return buffer.getvalue()
