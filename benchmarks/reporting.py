"""Output formatting shared by the benchmarks."""

import functools

from tabulate import tabulate

# Takes rows of strings and a list of headers, and returns a Markdown table.
format_table = functools.partial(tabulate, tablefmt="github", disable_numparse=True)


def format_auc_differences(summary: dict) -> dict[tuple[str, str], str]:
    """Maps each ordered pair of a report's trackers to their AUC difference and its interval."""
    differences = {}
    for pair in summary["differences"]:
        difference, low, high = (pair["auc"][key] or 0.0 for key in ("difference", "low", "high"))
        differences[pair["first"], pair["second"]] = difference, low, high
        differences[pair["second"], pair["first"]] = -difference, -high, -low
    return {
        pair: "{:+.3f} ({:+.3f} to {:+.3f})".format(*values) for pair, values in differences.items()
    }
