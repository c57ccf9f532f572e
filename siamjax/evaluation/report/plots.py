"""SVG plots. Importing Matplotlib would take several times as long as scoring a benchmark."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import htpy as h
import numpy as np

_LEFT_MARGIN, _TOP_MARGIN, _RIGHT_MARGIN, _BOTTOM_MARGIN = 50, 10, 14, 44


class Axis(NamedTuple):
    """An axis from `low` to `high`, with a grid line at each of the `ticks` in that range."""

    label: str
    low: float
    high: float
    ticks: Sequence[float] | np.ndarray
    is_logarithmic: bool = False

    def normalize(self, values: np.ndarray | float) -> np.ndarray:
        """Maps `low` to 0 and `high` to 1."""
        transform = np.log if self.is_logarithmic else np.asarray
        low, high = transform(self.low), transform(self.high)
        return np.asarray((transform(values) - low) / (high - low))


class Plot(NamedTuple):
    """Two axes around a plotting area of `width` by `height` SVG units."""

    x_axis: Axis
    y_axis: Axis
    width: int
    height: int

    def transform(self, x: np.ndarray | float, y: np.ndarray | float) -> np.ndarray:
        """Converts data coordinates [...] to SVG coordinates [..., 2]."""
        left = _LEFT_MARGIN + self.width * self.x_axis.normalize(x)
        top = _TOP_MARGIN + self.height * (1 - self.y_axis.normalize(y))
        return np.stack([left, top], axis=-1).round(1)

    def render(self, marks: h.Node, background: str = "none") -> h.Element:
        """Returns an `<svg>` element with the axes and `marks`, which are in SVG coordinates."""
        width = _LEFT_MARGIN + self.width + _RIGHT_MARGIN
        height = _TOP_MARGIN + self.height + _BOTTOM_MARGIN
        style = {"font-family": "sans-serif", "font-size": "11", "fill": "currentColor"}
        svg = h.svg(style, xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width} {height}")
        canvas = h.path(d=f"M0 0h{width}v{height}H0z", fill=background)
        return svg[h.title[self.y_axis.label], canvas, list(self._render_axes()), marks]

    def _render_axes(self) -> Iterator[h.Element]:
        x_axis, y_axis, bottom = self.x_axis, self.y_axis, _TOP_MARGIN + self.height
        for tick in (tick for tick in x_axis.ticks if x_axis.low <= tick <= x_axis.high):
            x, _ = self.transform(tick, y_axis.low)
            yield h.path(d=f"M{x} {_TOP_MARGIN}V{bottom}", stroke="#8884")
            yield render_text(f"{tick:g}", x, bottom + 16)
        for tick in (tick for tick in y_axis.ticks if y_axis.low <= tick <= y_axis.high):
            _, y = self.transform(x_axis.low, tick)
            yield h.path(d=f"M{_LEFT_MARGIN} {y}h{self.width}", stroke="#8884")
            yield render_text(f"{tick:g}", _LEFT_MARGIN - 6, y + 4, "end")
        yield render_text(x_axis.label, _LEFT_MARGIN + self.width / 2, bottom + 36)
        y_label = render_text(y_axis.label, -_TOP_MARGIN - self.height / 2, 12)
        yield h.g(transform="rotate(-90)")[y_label]


def render_text(text: str, x: float, y: float, anchor: str = "middle") -> h.Element:
    """Returns an SVG `<text>` element at SVG coordinates `x`, `y`."""
    return h.text(x=f"{x:.1f}", y=f"{y:.1f}", text_anchor=anchor)[text]
