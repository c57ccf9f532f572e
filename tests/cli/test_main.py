import importlib
import os
import signal
import subprocess
import sys
import warnings

import pytest

import siamjax
from siamjax.cli import models
from siamjax.cli.main import COMMANDS, main
from siamjax.weights import manifest


def test_main_lists_every_command(capsys):
    assert main([]) == 0
    listed = [line.split()[0] for line in capsys.readouterr().out.splitlines() if line[:2] == "  "]
    assert listed == list(COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_starts_with_command_docstring(name, capsys):
    assert main([name, "--help"]) == 0
    summary = importlib.import_module(f"siamjax.cli.{name}").__doc__.splitlines()[0]
    assert capsys.readouterr().out.startswith(summary)


def test_help_imports_no_slow_modules():
    program = (
        "import sys; from siamjax.cli.main import COMMANDS, main\n"
        "for name in COMMANDS: main([name, '--help'])\n"
        "sys.exit(' '.join({'av', 'cv2', 'flax', 'jax'} & set(sys.modules)) or 0)"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("trak", "'trak' is not a known command; did you mean 'track'?"),
        ("clip.mp4", "'clip.mp4' is not a known command; expected "),
        ("track --vidoe=a.mp4", "'--vidoe' is not a known flag of track; did you mean '--video'?"),
        ("track --out", "Missing value for flag --out."),
        ("models --all", "'--all' is not a known flag of models; expected "),
        ("models siamvit-huge", "There is no model 'siamvit-huge'"),
        pytest.param("track --box=1,2,3,4 " + "x" * 999, "'xxx", id="long name"),
        ("demo now", "Got 'now', but demo takes no arguments"),
    ],
)
def test_main_reports_input_error_in_one_line_with_status_2(arguments, expected, capsys):
    assert main(arguments.split()) == 2
    stdout, stderr = capsys.readouterr()
    assert (stdout, stderr.count("\n")) == ("", 1)
    assert stderr.startswith(f"siamjax: {expected}")


def test_main_logs_warnings_and_system_errors_without_traceback(monkeypatch, capsys):
    def run(*_):
        warnings.warn("Error writing persistent compilation cache entry for 'step'", stacklevel=1)
        warnings.warn("Frame 3 is missing.", stacklevel=1)
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(models, "run", run)
    assert main(["models"]) == 1
    assert capsys.readouterr().err == (
        "siamjax: Frame 3 is missing.\nsiamjax: No space left on device.\n"
    )


def test_main_reports_invalid_path_with_status_2(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(models, "run", lambda *_: tmp_path.write_text(""))
    assert main(["models"]) == 2
    assert capsys.readouterr().err == f"siamjax: Cannot use {str(tmp_path)!r}: Is a directory.\n"


def test_main_exits_silently_on_broken_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "siamjax", "models"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGHUP"])
def test_main_treats_termination_signal_as_interrupt(signal_name, monkeypatch, capsys):
    number = getattr(signal, signal_name)
    monkeypatch.setattr(models, "run", lambda *_: signal.raise_signal(number))
    original_handler = signal.signal(number, ignore_signal := lambda *_: None)
    try:
        assert main(["models"]) == 130
        assert signal.getsignal(number) is ignore_signal
    finally:
        signal.signal(number, original_handler)
    assert capsys.readouterr().err == "siamjax: Interrupted.\n"


def test_main_keeps_sighup_ignored_under_nohup(monkeypatch):
    monkeypatch.setattr(models, "run", lambda *_: signal.raise_signal(signal.SIGHUP) or 0)
    original_handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        assert main(["models"]) == 0
    finally:
        signal.signal(signal.SIGHUP, original_handler)


@pytest.mark.parametrize("command", [[], ["analyze"], ["convert"]])
def test_main_redacts_misplaced_url(command, capsys):
    assert main([*command, "rtsp://user:secret@camera.invalid/live"]) == 2
    assert "'rtsp://***@camera.invalid/live'" in capsys.readouterr().err


def test_package_dir_lists_public_names():
    assert [name for name in dir(siamjax) if name[0] != "_"] == ["InputError", "load", "read_video"]


def test_models_lists_each_card(capsys):
    assert main(["models"]) == 0
    out = capsys.readouterr().out
    assert f"{manifest.DEFAULT_MODEL} (default)" in out
    rows = {line.split()[0]: line for line in out.split("\n\n")[0].splitlines()[1:]}
    assert list(rows) == manifest.list_model_names()
    for name, row in rows.items():
        card = manifest.read_card(name)
        assert f"{card['auc']:.3f}" in row
        assert " ".join(card["training_data"].split()) in " ".join(out.split())


def test_models_shows_dash_for_missing_card_field(tmp_path, capsys):
    (tmp_path / "model.json").write_text('{"format": 1, "card": {"parameters": 1234}}')
    assert main(["models", str(tmp_path)]) == 0
    assert capsys.readouterr().out.splitlines()[1].split()[1:] == ["1,234", "-", "-", "-", "-"]
