"""The text of `--help` and `--version`."""

import inspect
import textwrap
from collections.abc import Mapping

from absl.flags import Flag, FlagValues

WIDTH = 100


def format_overview(summary: str | None, commands: Mapping[str, str]) -> str:
    """Returns the top-level help; `commands` maps each name to a one-line description."""
    return (
        f"{summary}\n\nUsage: siamjax COMMAND [ARGUMENTS] [FLAGS]\n\n"
        f"Commands:\n{_format_columns(commands)}\n\n"
        "`siamjax COMMAND --help` lists a command's flags."
    )


def format_command_help(docstring: str | None, flags: FlagValues) -> str:
    """Returns a command's help: `docstring`, then `flags` in definition order."""
    text = inspect.cleandoc(docstring or "")
    rows = {f"--{name}": _format_flag_help(flags[name]) for name in flags}
    return f"{text}\n\nFlags:\n{_format_columns(rows)}" if rows else text


def format_version() -> str:
    """Returns the program's name and installed version."""
    from importlib import metadata  # Imported here because it would slow down `--help`.

    return f"siamjax {metadata.version('siamjax')}"


def _format_flag_help(flag: Flag) -> str:
    text = flag.help.partition(";\n    repeat this option")[0]  # absl's suffix for multi-flags.
    if flag.default is False or flag.default in (None, "", []):
        return text
    return f"{text} [default: {flag.default}]"


def _format_columns(rows: Mapping[str, str]) -> str:
    indent = max(map(len, rows)) + 4
    return "\n".join(
        textwrap.fill(
            text, WIDTH, initial_indent=f"  {name}".ljust(indent), subsequent_indent=" " * indent
        )
        for name, text in rows.items()
    )
