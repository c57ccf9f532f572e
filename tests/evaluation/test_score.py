"""`siamjax score`, from files to the report."""

import json
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from zipfile import ZipFile

import pytest

from siamjax.cli.main import main
from siamjax.io.paths import lock_output

HIT, MISS = "11,21,40,10\n", "91,61,40,10\n"
TRACK_HEADER = "frame,target,x,y,w,h,score,visible"


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_files(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def run_score(*args, status=0):
    assert main(["score", "data", *args, "--out=out"]) == status
    return json.loads(Path("out/report.json").read_text())


def test_score_reads_each_toolkits_file_names():
    row_counts = {"Jogging/groundtruth_rect.1": 2, "Human4/groundtruth_rect.2": 2}
    write_files({f"data/{name}.txt": HIT * rows for name, rows in row_counts.items()})
    write_files({"data/Tiger1/groundtruth_rect.txt": MISS * 5 + HIT * 349})
    write_files({"data/Board/groundtruth_rect.txt": HIT * 2 + "0,0,0,0"})
    write_files(
        {"all/a/Jogging.1.txt": HIT * 2, "all/a/Human4.txt": HIT * 2, "all/a/Board.txt": HIT * 3}
    )
    write_files(
        {"all/b/jogging_1.txt": HIT * 2, "all/b/Human4_2.txt": HIT * 2, "all/b/Board.txt": HIT * 2}
    )
    write_files({"all/a/Tiger1.txt": MISS * 5 + HIT * 349, "all/b/Tiger1.txt": HIT * 349})
    summary = run_score("all", "--mode=siamjax")
    assert [tracker["op"] for tracker in summary["trackers"].values()] == [1, 1]
    assert (summary["split"], summary["sequences"], summary["partial"]) == ("otb100", 4, True)


def test_score_compares_trackers_on_common_sequences(capsys):
    write_files({f"data/{name}.txt": HIT * 2 for name in "abc"})
    write_files({"x/run/a.txt": HIT + MISS, "x/run/b.txt": HIT * 3, "x/run/c.txt": HIT * 2})
    write_files({"y/run/a.txt": HIT * 2, "y/run/b.txt": HIT * 2})
    summary = run_score("x/run", "y/run", status=2)
    assert {name: t["op"] for name, t in summary["trackers"].items()} == {"y-run": 1, "x-run": 0.5}
    assert summary["differences"][0]["op"] == {"difference": 0.5, "low": None, "high": None}
    output = capsys.readouterr()
    assert "PARTIAL, 1 of 3 sequences" in output.out and "mode siamjax" in output.out
    assert "b.txt has 3 rows; expected 2" in output.err and "has no c.txt" in output.err
    assert run_score("y/run", "--sequences=a")["partial"]


@pytest.mark.parametrize(("count", "is_significant"), [(3, False), (10, True)])
def test_score_marks_significance_from_ten_sequences(capsys, count, is_significant):
    for name in range(count):
        write_files({f"data/{name}.txt": HIT * 2, f"poor/{name}.txt": HIT + MISS})
    run_score("data", "poor")
    assert ("+0.500 [+0.500, +0.500] *" in capsys.readouterr().out) == is_significant


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["data"], "expected a dataset, then"),
        (["data", "absent"], "'absent' is not a directory"),
        (["data", "other"], "nor a result for any other"),
        (["data", "data", "--sequences=z"], "no sequence 'z'"),
        (["data", "data", "--protocol=anchor"], "has no anchors"),
        (["data", "data", "--out=data/a.txt"], "data/a.txt"),
    ],
)
def test_score_rejects_invalid_arguments(capsys, args, message):
    write_files({"data/a.txt": HIT, "other/z.txt": HIT})
    assert main(["score", *args]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def format_track_rows(frames, target=0, box="10,20,40,10", visible=1):
    return "".join(f"{frame},{target},{box},0.9,{visible},note\n" for frame in frames)


@pytest.mark.parametrize(
    ("ground_truth", "result"),
    [
        (HIT * 4, format_track_rows(range(4))),
        ("nan\n" * 2 + HIT * 2, format_track_rows([2, 3])),
        (HIT * 2 + "nan\n" * 2, format_track_rows([0, 1])),
        (format_track_rows([0, 3]), HIT + MISS * 2 + HIT),
        (format_track_rows([0, 1]) + format_track_rows([2], 0, "90,5,9,9", 0), HIT * 3),
    ],
)
def test_score_aligns_track_output_by_frame(ground_truth, result):
    files = {"data/a.csv": ground_truth, "t/a.csv": result}
    write_files({name: f"{TRACK_HEADER},note\n" * ("note" in t) + t for name, t in files.items()})
    assert run_score("t")["trackers"]["t"]["auc"] == pytest.approx(20 / 21)


def test_score_pairs_targets_by_target_column():
    first, second = format_track_rows([0, 1]), format_track_rows([0, 1], 1, "90,60,40,10")
    write_files({"data/a.csv": f"{TRACK_HEADER},note\n{first}{second}"})
    write_files({"all/joint/a.csv": f"{TRACK_HEADER},note\n{second}{first}"})
    write_files({"all/separate/a-0.txt": HIT * 2, "all/separate/a-1.txt": MISS * 2})
    summary = run_score("all")
    assert [tracker["ao"] for tracker in summary["trackers"].values()] == [1, 1]
    assert summary["sequences"] == 2


@pytest.mark.parametrize("name", ["report.json", "report.html"])
def test_score_replaces_foreign_report_only_with_overwrite(name):
    write_files({"data/a.txt": HIT, f"out/{name}": "foreign"})
    assert main(["score", "data", "data", "--out=out"]) == 2
    assert [path.read_text() for path in Path("out").iterdir()] == ["foreign"]
    assert run_score("data", "--overwrite") == run_score("data")


def test_score_writes_nothing_when_rejected_or_locked(capsys):
    write_files({"data/a.txt": HIT, "t/a.txt": HIT * 2})
    assert main(["score", "data", "t", "--out=out/nested"]) == 2
    with lock_output(Path("out"), is_directory=True):
        assert main(["score", "data", "data", "--out=out"]) == 2
    assert "Another run" in capsys.readouterr().err and not Path("out").exists()


def test_report_contains_only_paths_as_typed(tmp_path):
    write_files({"data/a.txt": HIT, "data/b.txt": HIT, "t/a.txt": HIT})
    assert run_score("t", status=2)["problems"] == {"b": "t has no b.txt."}
    assert all(str(tmp_path) not in path.read_text() for path in Path("out").iterdir())


def test_report_page_is_self_contained_and_escapes_names(write_sequence):
    name = '<img src=x>&"'
    write_sequence(name, 12)
    write_files(
        {f"<script>/{name}.txt": MISS * 12, "data/attributes.json": json.dumps({name: ["<i>"]})}
    )
    run_score("<script>")
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(Path("out/report.html").read_text())
    tag_names = [tag for tag, _ in tags]
    assert not {"script", "img", "i", "link"}.intersection(tag_names)
    assert {name, "<script>", "<i> (1)", "frame 9"} <= set(texts)
    assert tag_names.count("polyline") == 3
    assert [a["href"][:15] for _, a in tags if "href" in a] == ["data:image/jpeg"] * 3


def test_score_writes_submissions_in_server_layouts():
    name = "GOT-10k_Test_000001"
    write_files({f"data/{name}/groundtruth.txt": HIT, f"t/{name}/{name}_time.txt": "1,2\n3,4\n"})
    write_files({f"t/{name}/{name}_001.txt": HIT * 2, f"t/{name}/{name}_002.txt": HIT + MISS})
    with ZipFile(run_score("t")["trackers"]["t"]["submission"]) as archive:
        files = {member: archive.read(member).decode() for member in archive.namelist()}
    assert list(files) == [f"{name}/{name}_{end}.txt" for end in ("001", "002", "time")]
    assert files[f"{name}/{name}_002.txt"].endswith("\n91.000,61.000,40.000,10.000\n")
    assert files[f"{name}/{name}_time.txt"] == "1.000000,2.000000\n3.000000,4.000000\n"

    run_score("t")  # Its own archive is replaceable.
    write_files({"data/TEST/anno/-v_0.txt": HIT, "t/-v_0.txt": HIT + MISS})
    with ZipFile(run_score("t")["trackers"]["t"]["submission"]) as archive:
        assert archive.namelist() == ["-v_0.txt"]
        assert archive.read("-v_0.txt") == b"11.00,21.00,40.00,10.00\n91.00,61.00,40.00,10.00\n"


def test_score_does_not_import_jax():
    write_files({"data/a.txt": HIT})
    code = (
        "import sys; from siamjax.cli.main import main; "
        "sys.exit(main(['score', 'data', 'data', '--out=out']) or 'jax' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0
