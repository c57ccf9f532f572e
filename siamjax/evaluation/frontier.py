"""A scatter plot of accuracy against frame time."""

from collections.abc import Sequence
from typing import NamedTuple

import htpy as h
import numpy as np

from siamjax.evaluation.report.plots import Axis, Plot, render_text

_CHARACTER_WIDTH, _LINE_HEIGHT = 7, 9  # Approximate label metrics in SVG units.


class Point(NamedTuple):
    """A tracker's `milliseconds` per frame and success `auc`. A `peer` has a hollow marker."""

    name: str
    milliseconds: float
    auc: float
    peer: bool = False


def draw_frontier(points: Sequence[Point]) -> str:
    """Returns an SVG document, with frame time on a logarithmic axis."""
    times, aucs = np.array([(point.milliseconds, point.auc) for point in points]).T
    time_ticks = [step * 10.0**power for power in range(-2, 5) for step in (1, 2, 5)]
    x_axis = Axis("Milliseconds per frame", times.min() / 2.5, times.max() * 8, time_ticks, True)
    low, high = np.floor(20 * aucs.min() - 0.1) / 20, np.ceil(20 * aucs.max() + 0.1) / 20
    plot = Plot(x_axis, Axis("Success AUC", low, high, np.arange(21) / 20), 640, 440)
    positions, marks = plot.transform(times, aucs), []
    for point, (x, y) in zip(points, positions, strict=True):
        dx, dy = (positions - (x, y)).T
        # The label moves to the upper left if it would cover another marker.
        overlaps = (dx > 0) & (dx < _CHARACTER_WIDTH * len(point.name)) & (abs(dy) < _LINE_HEIGHT)
        label_position = (x, y - 8, "end") if overlaps.any() else (x + 8, y + 4, "start")
        color = "#666" if point.peer else "#06b"
        marker = h.circle(cx=f"{x}", cy=f"{y}", r=4, stroke=color, fill=point.peer and "white")
        marks.append(h.g(fill=color)[marker, render_text(point.name, *label_position)])
    return f"{plot.render(marks, background='white')}\n"
