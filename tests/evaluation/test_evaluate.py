"""`evaluate` and the adapters, with a real tracker."""

import dataclasses
import json
import os
import subprocess
import sys
from zipfile import ZipFile

import jax
import numpy as np
import pytest

import siamjax
from siamjax.cli.main import main
from siamjax.errors import InputError
from siamjax.evaluation import evaluate, read_dataset
from siamjax.evaluation.adapters.got10k import Got10kTracker

MODEL = "siamvit-tiny"
SLOT_COUNT = 4  # As many as a stream has on a CPU, so that these tests share one compilation.


@pytest.fixture(scope="module")
def tracker():
    return siamjax.load(MODEL)


@pytest.fixture
def run_evaluate(tracker, tmp_path):
    def run(tracker=tracker, **options):
        dataset = read_dataset(tmp_path / "data", keep_going=True)
        return evaluate(dataset, [tracker], tmp_path / "out", slots=SLOT_COUNT, **options)

    return run


def track_with_stream(tracker, sequence):
    frames, stream = sequence.frames(), tracker.stream()
    stream.add(next(frames), sequence.boxes[0])
    return np.array([sequence.boxes[0], *(stream.update(frame).boxes[0] for frame in frames)])


def read_result(path):
    return np.loadtxt(path, delimiter=",") - (1, 1, 0, 0)


def test_evaluate_matches_stream_on_real_clips(tracker, shared_directory, tmp_path):
    dataset = read_dataset(shared_directory / "data" / "otb-dev", only=["Skiing", "Bird2"])
    evaluate(dataset, [tracker], tmp_path, slots=SLOT_COUNT)
    for sequence in dataset.sequences:
        batched = read_result(tmp_path / MODEL / f"{sequence.name}.txt")
        np.testing.assert_allclose(
            batched[:20], track_with_stream(tracker, sequence)[:20], atol=0.01
        )


def test_evaluate_reports_invalid_sequences_and_continues(write_sequence, tmp_path, capsys):
    write_sequence("good", 6)
    (write_sequence("corrupt", 6) / "3.png").write_bytes(b"invalid")
    (write_sequence("short", 6) / "3.png").unlink()
    (write_sequence("outside", 1) / "gt.txt").write_text("500,500,9,9")
    args = [tmp_path / "data", f"--model={MODEL}", f"--out={tmp_path}", f"--slots={SLOT_COUNT}"]
    assert main(["evaluate", *map(str, args)]) == 2
    summary = json.loads((tmp_path / "report.json").read_text())
    assert summary["trackers"][MODEL]["op"] == 1
    assert (summary["sequences"], summary["expected_sequences"]) == (1, 4)
    excluded_names = sorted(line.split()[1] for line in capsys.readouterr().err.splitlines())
    assert excluded_names == ["corrupt", "outside", "short"]


def test_evaluate_recomputes_only_missing_or_changed_results(
    run_evaluate, write_sequence, tmp_path
):
    directories = {
        name: write_sequence(name, 4) for name in ("unchanged", "deleted", "edited", "new_frame")
    }
    first = run_evaluate().summary
    results = {name: tmp_path / "out" / MODEL / f"{name}.txt" for name in directories}
    for path in results.values():
        os.utime(path, ns=(0, 0))
    results["deleted"].unlink()
    results["edited"].write_text("1,2,3,4\n")
    os.utime(directories["new_frame"] / "2.png", ns=(0, 0))
    assert run_evaluate().summary == first
    assert [name for name, path in results.items() if not path.stat().st_mtime_ns] == ["unchanged"]


def test_evaluate_archives_results_of_other_weights(
    run_evaluate, tracker, write_sequence, tmp_path
):
    write_sequence("a", 4)
    run_evaluate()
    directory = tmp_path / "out" / MODEL
    before = (directory / "a.txt").read_text()
    run_evaluate(
        dataclasses.replace(tracker, params=jax.tree.map(lambda x: x * 0.9, tracker.params))
    )
    assert (directory / "earlier" / "1" / "a.txt").read_text() == before
    assert (directory / "a.txt").read_text() != before


def test_evaluate_rejects_untracked_result_file(run_evaluate, write_sequence, tmp_path):
    write_sequence("a", 2)
    (tmp_path / "out" / MODEL).mkdir(parents=True)
    (untracked_path := tmp_path / "out" / MODEL / "a.txt").write_text("manual labels")
    with pytest.raises(InputError, match="--overwrite"):
        run_evaluate()
    assert untracked_path.read_text() == "manual labels"
    assert run_evaluate(overwrite=True).summary["trackers"][MODEL]["op"] == 1


def test_evaluate_changes_no_file_when_every_sequence_fails(run_evaluate, write_sequence, tmp_path):
    def read_outputs():
        return {path: path.read_bytes() for path in tmp_path.glob("out/**/*.*")}

    directory = write_sequence("a", 3)
    run_evaluate()
    expected = read_outputs()
    (directory / "1.png").write_bytes(b"invalid")
    with pytest.raises(InputError, match=r"1\.png"):
        run_evaluate()
    assert read_outputs() == expected


def test_evaluate_tracks_each_target_from_its_first_row(run_evaluate, write_sequence):
    rows = "".join(f"{i},{i // 3},{20 + 2 * i},{30 + i},30,20,1,1\n" for i in range(6))
    (write_sequence("a", 6) / "gt.txt").write_text(f"frame,target,x,y,w,h,score,visible\n{rows}")
    scores = run_evaluate().summary["trackers"][MODEL]["sequences"]
    assert {name: metrics["op"] for name, metrics in scores.items()} == {"a-0": 1, "a-1": 1}


def test_evaluate_rejects_tracker_name_with_slash(run_evaluate, tracker, write_sequence):
    write_sequence("a", 2)
    with pytest.raises(InputError, match="not a valid file name"):
        run_evaluate(dataclasses.replace(tracker, name="../elsewhere"))


def test_evaluate_applies_settings_per_sweep_point(run_evaluate, tracker, write_sequence, tmp_path):
    write_sequence("a", 6)
    default = tracker.settings["size_rate"]
    assert len(run_evaluate(sweep={"size_rate": [0, default]}).summary["differences"]) == 1
    fixed_size, default_size = (
        read_result(tmp_path / "out" / f"{MODEL}@size_rate={v:g}/a.txt") for v in (0, default)
    )
    np.testing.assert_allclose(fixed_size[:, 2:], [[30, 20]] * 6, atol=1e-3)
    (sequence,) = read_dataset(tmp_path / "data").sequences
    np.testing.assert_allclose(default_size, track_with_stream(tracker, sequence), atol=0.01)
    with pytest.raises(InputError, match="did you mean 'size_rate'"):
        run_evaluate(sweep={"size_rat": [0]})


@pytest.mark.parametrize(
    ("protocol", "files", "example", "metric"),
    [
        ("tre", 20, "tre/a/a_20.txt", "op"),
        ("sre", 12, "sre/a/a_scale_8.txt", "op"),
        ("reset", 1, "baseline/a/a_001.txt", "accuracy"),
        ("anchor", 2, "baseline/a/a_00000011.txt", "robustness"),
        ("longterm", 2, "longterm/a/a_001_confidence.value", "f_score"),
    ],
)
def test_evaluate_supports_every_protocol(
    run_evaluate, write_sequence, tmp_path, protocol, files, example, metric
):
    directory = write_sequence("a", 12)
    if protocol == "anchor":
        (directory / "gt.txt").rename(directory / "groundtruth.txt")
        (directory / "anchor.value").write_text("1\n" + "0\n" * 10 + "-1\n")
    assert run_evaluate(protocol=protocol).summary["trackers"][MODEL][metric] > 0.7
    path = tmp_path / "out" / MODEL / example
    assert path.exists() and len(list(path.parent.iterdir())) == files


def test_evaluate_writes_submission_for_withheld_split(run_evaluate, write_sequence):
    name = "GOT-10k_Test_000001"
    (write_sequence(name, 3) / "groundtruth.txt").write_text("20,30,30,20")
    with ZipFile(run_evaluate().summary["trackers"][MODEL]["submission"]) as archive:
        boxes = np.loadtxt(archive.open(f"{name}/{name}_001.txt"), delimiter=",")
        seconds = np.loadtxt(archive.open(f"{name}/{name}_time.txt"))
    np.testing.assert_allclose(
        boxes, [[20, 30, 30, 20], [22, 31, 30, 20], [24, 32, 30, 20]], atol=4
    )
    assert seconds.shape == (3,) and (seconds > 0).all()


def test_got10k_adapter_matches_stream(tracker, write_sequence):
    (sequence,) = read_dataset(write_sequence("a", 5)).sequences
    adapter, origin = Got10kTracker(tracker, origin=1), np.array([1, 1, 0, 0])
    for _ in range(2):  # The toolkit uses one object for every sequence.
        boxes, _ = adapter.track(sequence.list_files(), sequence.boxes[0] + origin)
        np.testing.assert_allclose(boxes - origin, track_with_stream(tracker, sequence), atol=0.01)


@pytest.mark.slow
def test_trax_adapter_matches_stream(tracker, write_sequence, tmp_path):
    trax = pytest.importorskip("trax")
    from trax.client import Client

    (sequence,) = read_dataset(write_sequence("a", 5)).sequences
    first, *rest = ({"color": trax.FileImage.create(str(path))} for path in sequence.list_files())
    command = [sys.executable, "-m", "siamjax.evaluation.adapters.trax", MODEL]
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment) as server:
        client = Client((server.stdin.fileno(), server.stdout.fileno()), log=lambda text: None)
        client.initialize(first, [(trax.Rectangle.create(*sequence.boxes[0]), {})], {})
        boxes = [client.frame(image, {}, [])[0][0][0].bounds() for image in rest]
        client.quit()
    np.testing.assert_allclose(boxes, track_with_stream(tracker, sequence)[1:], atol=0.01)
    assert any(tmp_path.glob("siamjax/jax/*-cache"))


@pytest.mark.slow
def test_evaluate_matches_stream_on_multiple_devices(tracker, write_sequence, tmp_path):
    for length in range(3, 8):
        write_sequence(f"clip{length}", length)
    command = [sys.executable, "-m", "siamjax", "evaluate", "data", f"--model={MODEL}", "--slots=3"]
    subprocess.check_call(command, cwd=tmp_path, env=os.environ | {"JAX_NUM_CPU_DEVICES": "2"})
    for sequence in read_dataset(tmp_path / "data").sequences:
        batched = read_result(tmp_path / "runs" / MODEL / f"{sequence.name}.txt")
        np.testing.assert_allclose(batched, track_with_stream(tracker, sequence), atol=0.05)
