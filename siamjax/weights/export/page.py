"""Renders an export's README: inputs, outputs, cropping and decoding, with the model's values."""

import json
import string
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

NAME = "README.md"

_SECTIONS = Path(__file__).with_name("pages")
_CARD_FIELDS = ("summary", "training_data", "licence")
# These decoders select a box as another does; their additional outputs are not exported.
_DECODES_AS = {"mask-regression": "box-regression"}
_DESCRIPTIONS = {
    "template": "The template crop: RGB, channels last, not normalized.",
    "target_size": "The target's width and height over those of the template region.",
    "embedding": "An input of the search graph, passed unchanged and by name.",
    "previous_embedding": "The current embedding, by the same numbers.",
    "search": "The search crop: RGB, channels last, not normalized.",
    "logits": "For each row, column, and anchor or branch: the logit of the target's presence.",
    "boxes": "For each logit, `x, y, w, h` in crop pixels, with the origin at the crop's center.",
    "mask": "For each row and column of a finer grid: the logit of its belonging to the target.",
}


def render_page(metadata: Mapping[str, Any], card: Mapping[str, Any]) -> str:
    """Returns the README for the contents of `export.json` and a model card."""
    framing, decoder = metadata["framing"], metadata["decoder"]
    card_fields = {"name": metadata["model"]} | {k: card[k] for k in _CARD_FIELDS if k in card}
    # Only numbers go into the page's code, because a model directory is untrusted input.
    settings = framing | decoder | metadata.get("dynamic_template", {}) | metadata
    numbers = {key: value for key, value in settings.items() if isinstance(value, int | float)}
    decoding = _DECODES_AS.get(decoder["kind"], decoder["kind"])
    is_included = {
        "dynamic-template": "update" in metadata["graphs"],
        "mask": "mask" in metadata["graphs"]["search"]["outputs"],
    }
    text = _render_section(
        "page",
        **numbers,
        about="\n".join(_render_verbatim(f"{key}: {value}") for key, value in card_fields.items()),
        graphs="\n\n".join(map(_render_table, metadata["graphs"].values())),
        running=_render_section(f"running-{metadata['format']}"),
        context=_render_part("context", framing["context"], numbers),
        decoding=_render_part("decoding", decoding, numbers),
        optional_sections="".join(
            _render_section(name, **numbers, format=metadata["format"]) + "\n\n"
            for name in is_included
            if is_included[name]
        ),
        wrappers=_render_verbatim(", ".join(metadata["omitted_wrappers"]) or "none"),
    )
    return f"{text}\n"


def _render_section(name: str, /, **values: Any) -> str:
    text = (_SECTIONS / f"{name}.md").read_text("utf-8")
    return string.Template(text).substitute(values).rstrip()


def _render_part(topic: str, kind: Any, numbers: Mapping[str, float]) -> str:
    """Renders the section for `kind`. A third-party kind has no template and is only named."""
    if f"{topic}-{kind}" in {path.stem for path in _SECTIONS.iterdir()}:
        return _render_section(f"{topic}-{kind}", **numbers)
    return _render_section("third-party", topic=topic, kind=_render_verbatim(json.dumps(kind)))


def _render_table(graph: Mapping[str, Any]) -> str:
    lines = [
        f"### `{graph['file']}`\n",
        "| | Name | Type | Shape | Description |",
        "|---" * 5 + "|",
    ]
    for direction in ("inputs", "outputs"):
        for name, array in graph[direction].items():
            description = _DESCRIPTIONS[name.rstrip("_0123456789")]
            cells = direction[:-1], f"`{name}`", array["dtype"], f"`{array['shape']}`", description
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _render_verbatim(text: str) -> str:
    """Renders an indented code block, in which Markdown and HTML are not interpreted."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    return textwrap.fill(printable, 100, initial_indent=" " * 4, subsequent_indent=" " * 6)
