"""Tests of the files and errors of `siamjax export`."""

import errno
import json
import shutil
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from siamjax.cli.main import main
from siamjax.weights import manifest
from siamjax.weights.export import destination, page

FILES = ["template.onnx", "search.onnx", "README.md", "export.json"]


def export_to(directory, *flags):
    return main(["export", "--model=siamvit-nano", f"--out={directory}", *flags])


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.fixture
def previous_export(export_model, tmp_path):
    return shutil.copytree(export_model("siamvit-nano"), tmp_path / "earlier")


def test_export_writes_and_prints_four_files(tmp_path, capsys):
    out = tmp_path / "new" / "nano"
    assert export_to(out) == 0
    assert capsys.readouterr().out.splitlines() == [str(out / name) for name in FILES]
    assert set(read_tree(tmp_path)) == {out.parent, out, *(out / name for name in FILES)}
    metadata = json.loads((out / "export.json").read_text())
    assert metadata["framing"]["search_size"] == 128
    assert (metadata["stride"], metadata["decoder"]["window_influence"]) == (16, 0.45)
    assert "search-tiles" in metadata["omitted_wrappers"]
    assert "    search-tiles, " in (out / "README.md").read_text()


@pytest.mark.parametrize("version", [1, 2])
def test_export_replaces_previous_export_only(previous_export, version):
    metadata = json.loads((previous_export / "export.json").read_text())
    assert metadata["siamjax_export"] == 2
    (previous_export / "export.json").write_text(json.dumps(metadata | {"siamjax_export": version}))
    (previous_export / "notes.txt").write_text("mine")
    assert export_to(previous_export, "--model=siamvit-tiny") == 0
    assert json.loads((previous_export / "export.json").read_text())["model"] == "siamvit-tiny"
    assert (previous_export / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("is_edited", [False, True])
def test_write_export_removes_stale_graph_unless_edited(is_edited, tmp_path):
    destination.write_export(
        tmp_path, {"search.onnx": b"1", "update.onnx": b"2"}, {"format": "onnx"}
    )
    if is_edited:
        (tmp_path / "update.onnx").write_bytes(b"mine")
    destination.write_export(tmp_path, {"search.onnx": b"3"}, {"format": "onnx"})
    assert (tmp_path / "update.onnx").exists() == is_edited


@pytest.mark.parametrize("name", FILES)
def test_export_rejects_foreign_file(name, previous_export, tmp_path, capsys):
    for directory in (tmp_path, previous_export):
        (directory / name).write_text("[1]")
        before = read_tree(tmp_path)
        assert export_to(directory) == 2
        assert f"would overwrite {str(directory / name)!r}" in capsys.readouterr().err
        assert read_tree(tmp_path) == before


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--format=stablehlo", "or an unedited stablehlo export."),
        ("--format=tflite", "--format=tflite"),
        ("--model=nothing", "There is no model 'nothing'"),
        ("--out=", "expected --out=DIR."),
        ("--out=earlier/README.md/inside", "README.md' is not a directory"),
        ("siamfc", "export takes no arguments"),
    ],
)
def test_export_rejects_invalid_flags(
    flag, message, previous_export, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    before = read_tree(tmp_path)
    assert export_to(previous_export, flag) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert read_tree(tmp_path) == before


@pytest.mark.parametrize(("format", "package"), [("onnx", "onnx"), ("stablehlo", "flatbuffers")])
def test_export_reports_missing_extra(format, package, tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    assert export_to(tmp_path, f"--format={format}") == 2
    assert f"{package}; expected siamjax installed with its export extra" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["earlier", "new/nano"])
def test_export_changes_nothing_on_full_disk(name, previous_export, tmp_path, monkeypatch):
    def write_bytes(path, content):
        path.write_text("half")
        if path.name == "search.onnx":
            raise OSError(errno.ENOSPC, "No space left on device")

    before = read_tree(tmp_path)
    monkeypatch.setattr(Path, "write_bytes", write_bytes)
    assert export_to(tmp_path / name) == 1
    assert read_tree(tmp_path) == before


def test_render_page_escapes_card_and_model_name(previous_export):
    def parse_markup(metadata, card):
        tokens = MarkdownIt().parse(page.render_page(metadata, card))
        return [(token.type, token.type == "code_block" or token.content) for token in tokens]

    metadata = json.loads((previous_export / "export.json").read_text())
    text = "<b>x</b> [a](b) $stride \udc80\r# Title\n\n```python\nprint()\n``` " * 9
    special_metadata = metadata | {"model": text, "omitted_wrappers": [text]}
    card = dict.fromkeys(manifest.read_card("siamvit-nano"), text)
    assert parse_markup(special_metadata, card) == parse_markup(metadata, {})
    assert b"<b>x</b> [a](b) $stride" in page.render_page(special_metadata, card).encode()


def test_render_page_names_third_party_decoder(previous_export):
    metadata = json.loads((previous_export / "export.json").read_text())
    metadata["decoder"]["kind"] = "my-decoder"
    assert '    "my-decoder"' in page.render_page(metadata, {})
