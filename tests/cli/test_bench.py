from xml.etree import ElementTree

import pytest

from siamjax.cli.main import main
from siamjax.evaluation import timing
from siamjax.weights import manifest


def test_bench_prints_row_and_plots_each_model(capsys, tmp_path):
    args = "--model=siamvit-tiny", "--frames=5", "--size=160X120", f"--plot={tmp_path / 'a.svg'}"
    assert main(["bench", *args]) == 0
    assert "siamvit-tiny" in ElementTree.parse(tmp_path / "a.svg").getroot().itertext()
    name, milliseconds, rate, auc = capsys.readouterr().out.splitlines()[-1].split()
    assert (name, float(auc)) == ("siamvit-tiny", manifest.read_card(name)["auc"])
    assert float(rate) == pytest.approx(1000 / float(milliseconds), rel=0.02, abs=1)


@pytest.mark.parametrize(
    "flag", ["--size=big", "--size=99999x99999", "--model=nothing", "--plot=clip.mp4"]
)
def test_bench_rejects_invalid_flags(flag, capsys):
    assert main(["bench", flag]) == 2
    assert capsys.readouterr().err.count("\n") == 1


def test_measure_frame_seconds_passes_each_frame_once_in_order():
    received = {"a": [], "b": []}
    starters = {name: lambda frame, boxes, log=log: log.append for name, log in received.items()}
    timing.measure_frame_seconds(starters, [timing.Clip(list(range(47)), None)])
    assert received["a"] == received["b"] == list(range(1, 47))
    received["b"].clear()
    timing.measure_frame_seconds(starters, [timing.Clip(list(range(47)), None)], limits={"b": 23})
    assert received["b"] == list(range(1, 25))
