"""Tests of the output of `siamjax models`."""

import json

from siamjax.cli.main import main
from siamjax.training.recipes.survey import SURVEY
from siamjax.weights import manifest
from siamjax.weights.importing.families import FAMILIES


def list_section_names(output, heading):
    (section,) = (text for text in output.split("\n\n") if text.lstrip().startswith(heading))
    return [line.split()[0] for line in section.splitlines()[1:]]


def test_models_lists_shipped_models_families_and_survey_recipes(capsys):
    assert main(["models"]) == 0
    output = capsys.readouterr().out
    assert list_section_names(output, "model ") == manifest.list_model_names()
    assert list_section_names(output, "From published weights") == list(FAMILIES)
    assert list_section_names(output, "Recipes only") == [name for name in SURVEY if name != "mix"]


def test_models_prints_card_of_directory(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "007").mkdir()
    card = {"summary": "A test.", "parameters": 1234567, "auc": 0.5, "cpu_fps": "unknown"}
    (tmp_path / "007" / "model.json").write_text(json.dumps({"format": 2, "card": card}))
    assert main(["models", "007"]) == 0
    _, row, *rest = capsys.readouterr().out.splitlines()
    assert row.split() == ["007", "1,234,567", "-", "0.500", "-", "-"]
    assert rest == ["", "007", "  A test."]
