"""Renders `report.html`, a self-contained page without scripts. Class `cN` colors tracker N."""

import base64
from collections.abc import Iterable, Iterator
from importlib import resources

import htpy as h
import numpy as np
from markupsafe import Markup

from siamjax.evaluation.report import tables
from siamjax.evaluation.report.failures import MAX_TRACKER_COUNT, Failure, Thumbnail
from siamjax.evaluation.report.plots import Axis, Plot
from siamjax.evaluation.report.tables import Summary, Table, format_metric, get_label

_RECT_ATTRIBUTES = "x", "y", "width", "height"


def render_page(summary: Summary, failures: list[Failure]) -> str:
    """Returns the HTML document. htpy escapes all text and attribute values."""
    head = h.head[
        h.meta(charset="utf-8"),
        h.meta(name="viewport", content="width=device-width"),
        h.title[f"{summary['dataset']}: siamjax report"],
        h.style[Markup((resources.files(__package__) / "page.css").read_text("utf-8"))],
    ]
    return str(h.html(lang="en")[head, h.body[_render_body(summary, failures)]])


def _render_body(summary: Summary, failures: list[Failure]) -> Iterator[h.Node]:
    yield h.h1[summary["dataset"]], h.p[tables.format_scope(summary)]
    exclusions = [f"{name} is excluded: {reason}" for name, reason in summary["problems"].items()]
    if notes := summary["notes"] + exclusions:
        yield h.ul(".notes")[(h.li[note] for note in notes)]
    yield _render_table(tables.make_score_table(summary))
    if "metrics" not in summary:
        return

    names = list(summary["trackers"])[:MAX_TRACKER_COUNT]
    if len(names) < len(summary["trackers"]):
        yield h.p[f"Plots, frames and breakdowns show the best {len(names)} trackers."]
    curve_names = summary["trackers"][names[0]]["curves"]
    yield h.div(".plots")[(_render_curves(summary, names, name) for name in curve_names)]
    if summary["differences"]:
        yield h.h2["Differences"], h.p[tables.describe_intervals(summary)]
        yield _render_table(tables.make_difference_table(summary, summary["metrics"]))
    if counts := summary["attributes"]:
        labels = {name: f"{name} ({count})" for name, count in counts.items()}
        yield _render_breakdown(summary, names, "attributes", "Attribute (sequences)", labels)
    if failures:
        yield h.h2["Worst failures"], _render_legend(names, h.li(".truth")["ground truth"])
        yield (_render_failure(summary, names, failure) for failure in failures)
    labels = {name: name for name in summary["trackers"][names[0]]["sequences"]}
    yield _render_breakdown(summary, names, "sequences", "Sequence", labels)


def _render_curves(summary: Summary, names: list[str], curve_name: str) -> h.Node:
    curves = [summary["trackers"][name]["curves"][curve_name] for name in names]
    max_x = max(np.nanmax(np.array([0, *curve["x"]], float)) for curve in curves)
    limit = next(limit for limit in (0.5, 1, 50, 800, max_x) if max_x <= limit)
    x_axis = Axis(curves[0]["x_label"], 0, limit, np.linspace(0, limit, 6))
    plot = Plot(x_axis, Axis(curves[0]["y_label"], 0, 1, np.linspace(0, 1, 6)), 300, 246)
    lines = []
    for index, curve in enumerate(curves):
        points = plot.transform(np.array(curve["x"], float), np.array(curve["y"], float))
        text = " ".join(f"{x},{y}" for x, y in points[np.isfinite(points).all(axis=1)])
        lines.append(h.polyline(f".c{index}", points=text))
    metric = curves[0]["metric"]
    entries = [f"{format_metric(metric, summary['trackers'][n].get(metric))} {n}" for n in names]
    caption = h.figcaption[h.b[get_label(metric)], _render_legend(entries)]
    return h.figure[plot.render(lines[::-1]), caption]  # The best tracker is drawn last, on top.


def _render_legend(entries: Iterable[str], extra_item: h.Node = None) -> h.Node:
    return h.ul(".legend")[(h.li(f".c{i}")[text] for i, text in enumerate(entries)), extra_item]


def _render_failure(summary: Summary, names: list[str], failure: Failure) -> h.Node:
    scores = summary["trackers"][failure.tracker]["sequences"][failure.sequence]
    text = ", ".join(f"{get_label(m)} {format_metric(m, scores[m])}" for m in summary["headlines"])
    return h.section[
        h.h3[failure.sequence, h.small[f" {failure.tracker}: {text}"]],
        h.div(".thumbnails")[(_render_thumbnail(item, names) for item in failure.thumbnails)],
    ]


def _render_thumbnail(thumbnail: Thumbnail, names: list[str]) -> h.Node:
    width, height = thumbnail.size
    uri = "data:image/jpeg;base64," + base64.b64encode(thumbnail.jpeg).decode()
    boxes = {f".c{names.index(name)}": box for name, box in reversed(thumbnail.boxes.items())}
    rectangles = [
        h.rect(selector, {k: f"{v:.1f}" for k, v in zip(_RECT_ATTRIBUTES, box, strict=True)})
        for selector, box in (boxes | {".truth": thumbnail.ground_truth}).items()
        if (box[2:] > 0).all()
    ]
    caption = f"frame {thumbnail.frame}"
    svg = h.svg(viewBox=f"0 0 {width} {height}", role="img", aria_label=caption)
    image = h.image(href=uri, width=width, height=height)
    return h.figure[svg[image, rectangles], h.figcaption[caption]]


def _render_breakdown(
    summary: Summary, names: list[str], group: str, heading: str, labels: dict[str, str]
) -> h.Node:
    """Renders the primary metrics, with a row per member of `group` and a column per tracker."""

    def format_cell(name: str, key: str) -> str:
        scores = summary["trackers"][name][group][key]
        return " / ".join(format_metric(metric, scores[metric]) for metric in summary["headlines"])

    rows = [[label, *(format_cell(name, key) for name in names)] for key, label in labels.items()]
    caption = h.p[" / ".join(map(get_label, summary["headlines"]))]
    return h.h2[group.capitalize()], caption, _render_table(Table([heading, *names], rows))


def _render_table(table: Table) -> h.Node:
    head = h.thead[h.tr[(h.th(scope="col")[text] for text in table.header)]]
    rows = (h.tr[h.th(scope="row")[name], [h.td[c] for c in cells]] for name, *cells in table.rows)
    return h.div(".scroll")[h.table[head, h.tbody[rows]]]
