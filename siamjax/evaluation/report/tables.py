"""The text and tables that both the terminal and the HTML page show."""

from typing import Any, NamedTuple

from tabulate import tabulate

from siamjax.evaluation.protocols import PROTOCOLS

Summary = dict[str, Any]

# The minimum for a significance mark. With two sequences, the false positive rate is 50%.
_MIN_SEQUENCE_COUNT = 10
_LABELS = {
    "auc": "AUC",
    "op": "OP",
    "norm_precision": "Norm. precision",
    "norm_precision_auc": "Norm. AUC",
    "ao": "AO",
    "sr50": "SR 0.5",
    "sr75": "SR 0.75",
    "eao": "EAO",
    "f_score": "F-score",
}


class Table(NamedTuple):
    """Cells of text. The first column names each row."""

    header: list[str]
    rows: list[list[str]]


def get_label(metric: str) -> str:
    """Returns a metric's display name."""
    return _LABELS.get(metric, metric.capitalize())


def format_metric(metric: str, value: float | None, sign: str = "") -> str:
    """Formats a score with three decimals, a count without padding, and None as a dash."""
    if value is None:
        return "-"
    return f"{value:{sign}.4g}" if metric == "failures" else f"{value:{sign}.3f}"


def format_scope(summary: Summary) -> str:
    """Returns one line with the split, sequence count, protocol and mode."""
    count = f"{summary['sequences']} sequence{'' if summary['sequences'] == 1 else 's'}"
    if summary["partial"]:
        count = f"PARTIAL, {summary['sequences']} of {summary['expected_sequences']} sequences"
    return (
        f"split {summary['split']}; {count}; {summary['frames']:,} frames; "
        f"{PROTOCOLS[summary['protocol']].title}; mode {summary['mode']}"
    )


def make_score_table(summary: Summary) -> Table:
    """Returns a row per tracker: its scores, or its submission's path for a withheld split."""
    trackers = summary["trackers"].items()
    if "metrics" not in summary:
        return Table(["Tracker", "Upload"], [[name, t["submission"]] for name, t in trackers])
    metrics = summary["metrics"]
    rows = [[name, *(format_metric(m, tracker[m]) for m in metrics)] for name, tracker in trackers]
    return Table(["Tracker", *map(get_label, metrics)], rows)


def make_difference_table(summary: Summary, metrics: list[str]) -> Table:
    """Returns a row per pair of trackers. An asterisk marks an interval that excludes zero."""

    def format_cell(metric: str, delta: dict[str, Any]) -> str:
        difference, low, high = (format_metric(metric, value, "+") for value in delta.values())
        if delta["low"] is None:
            return difference
        is_significant = (
            delta["low"] * delta["high"] > 0 and summary["sequences"] >= _MIN_SEQUENCE_COUNT
        )
        return f"{difference} [{low}, {high}] {'*' if is_significant else ' '}"

    rows = [
        [f"{pair['first']} - {pair['second']}", *(format_cell(m, pair[m]) for m in metrics)]
        for pair in summary["differences"]
    ]
    return Table(["Difference", *map(get_label, metrics)], rows)


def describe_intervals(summary: Summary) -> str:
    """Returns the caption of the difference table."""
    advice = "A difference without * may be noise."
    if summary["sequences"] < _MIN_SEQUENCE_COUNT:
        advice = f"With under {_MIN_SEQUENCE_COUNT} sequences they are unreliable."
    return f"Brackets show 95% intervals from a paired bootstrap over sequences. {advice}"


def format_summary(summary: Summary) -> str:
    """Returns the heading, the scores, and the differences in the primary metrics."""
    parts = [
        f"{summary['dataset']}: {format_scope(summary)}",
        _format_table(make_score_table(summary)),
    ]
    if summary["differences"]:
        metrics = list(dict.fromkeys([summary["metrics"][0], *summary["headlines"]]))
        parts += [
            _format_table(make_difference_table(summary, metrics)),
            describe_intervals(summary),
        ]
    return "\n\n".join(parts + summary["notes"])


def _format_table(table: Table) -> str:
    options: dict[str, Any] = {"disable_numparse": True, "preserve_whitespace": True}
    return tabulate(
        table.rows, table.header, "plain", stralign="right", colalign=["left"], **options
    )
