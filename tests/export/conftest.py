import functools
import re

import pytest

from siamjax.weights.export import export


@pytest.fixture(scope="session")
def export_model(tmp_path_factory):
    """Exports a model once per session, and returns the output directory."""

    @functools.cache
    def make(model, format="onnx"):
        return export(model, tmp_path_factory.mktemp("export"), format)[0].parent

    return make


@pytest.fixture
def run_page_code(monkeypatch):
    """Executes the code blocks of an export's README, and returns the names that they define."""

    def run(directory):
        blocks = re.findall(
            r"^```python\n(.*?)^```", (directory / "README.md").read_text("utf-8"), re.S | re.M
        )
        monkeypatch.chdir(directory)
        names = {}
        exec("\n".join(blocks), names)
        return names

    return run
