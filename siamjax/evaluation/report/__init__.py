"""The output of scoring: a table for the terminal, `report.json` and `report.html`."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from siamjax.evaluation.report.failures import Failure
from siamjax.evaluation.report.tables import format_summary
from siamjax.io import paths

# Regular expressions that identify siamjax's own reports, of any version.
_SIGNATURES = {
    "report.json": rb'\A\{\s+"dataset": ".*",\s+"layout": "\w+",\s+"split": ',
    "report.html": rb": siamjax report</title>",
}


@dataclass(frozen=True)
class Report:
    """Scores, with the conditions under which they were computed.

    Attributes:
        summary: the content of `report.json`; `summary["trackers"][NAME]["auc"]` is a score.
        failures: frames from the lowest-scoring sequences, if the dataset has frames.
    """

    summary: dict[str, Any] = field(repr=False)
    failures: list[Failure] = field(default_factory=list, repr=False)

    @property
    def problems(self) -> dict[str, str]:
        """The error message of each excluded sequence, by name."""
        return self.summary["problems"]

    def table(self) -> str:
        """Returns the scores and their differences as aligned text."""
        return format_summary(self.summary)

    def save(self, directory: Path) -> None:
        """Writes `report.json` and `report.html`."""
        from siamjax.evaluation.report.page import render_page  # Only this needs htpy.

        html = render_page(self.summary, self.failures).encode(errors="replace")
        paths.write_atomically(
            directory / "report.json", json.dumps(self.summary, indent=1).encode()
        )
        paths.write_atomically(directory / "report.html", html)


@contextlib.contextmanager
def lock_report_directory(directory: Path, overwrite: bool) -> Iterator[None]:
    """Locks `directory`, and checks before any long computation that a report can be saved."""
    with paths.lock_output(directory, is_directory=True):
        paths.check_outputs([directory / name for name in _SIGNATURES])
        for name, signature in _SIGNATURES.items():
            paths.check_replaceable(directory / name, signature, overwrite)
        yield
