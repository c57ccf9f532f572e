"""List the shipped models, or the given names and directories, as their model cards describe them.

Usage: siamjax models [MODEL ...]

Without arguments it also lists the importable families and the recipes without weights.
"""

import textwrap
from collections.abc import Mapping
from typing import Any

from absl import flags as absl_flags
from tabulate import tabulate

from siamjax.cli.usage import WIDTH
from siamjax.weights import manifest
from siamjax.weights.importable import IMPORTABLE
from siamjax.weights.untrained import UNTRAINED

# A card's key, with its heading and its format.
_COLUMNS = {
    "parameters": ("parameters", ",.0f"),
    "megabytes": ("MB", ".1f"),
    "auc": ("AUC", ".3f"),
    "precision": ("precision", ".3f"),
    "cpu_fps": ("CPU fps", ".0f"),
}
_PARAGRAPHS = {
    "summary": "",
    "training": "Training: ",
    "training_data": "Training data: ",
    "licence": "License: ",
}
_UNSHIPPED = {
    "From published weights that you download (siamjax import FILE --like=NAME):": IMPORTABLE,
    "Recipes only, with no weights (siamjax train --recipe=NAME):": UNTRAINED,
}


def define_flags(flags: absl_flags.FlagValues) -> None:
    """This command has no flags."""


def run(flags: absl_flags.FlagValues, args: list[str]) -> int:
    cards = {
        f"{name} (default)" if name == manifest.DEFAULT_MODEL else name: manifest.read_card(name)
        for name in args or manifest.list_model_names()
    }
    print(_format_table(cards))
    for name, card in cards.items():
        print(f"\n{name}")
        for key, heading in _PARAGRAPHS.items():
            if key in card:
                line = f"{heading}{card[key]}"
                print(textwrap.indent(textwrap.fill(line, WIDTH - 2, break_on_hyphens=False), "  "))
    for heading, summaries in () if args else _UNSHIPPED.items():
        print(f"\n{heading}")
        print(textwrap.indent(tabulate(summaries.items(), tablefmt="plain"), "  "))
    return 0


def _format_table(cards: Mapping[str, Mapping[str, Any]]) -> str:
    headers = ["model", *(heading for heading, _ in _COLUMNS.values())]
    rows = [
        [name, *(_format_number(card.get(key), spec) for key, (_, spec) in _COLUMNS.items())]
        for name, card in cards.items()
    ]
    alignment = ["left"] + ["right"] * len(_COLUMNS)
    return tabulate(rows, headers, "plain", disable_numparse=True, colalign=alignment)


def _format_number(value: Any, spec: str) -> str:
    return format(value, spec) if isinstance(value, int | float) else "-"
