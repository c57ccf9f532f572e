"""MOTChallenge and CVAT files as box files, as datasets, and as results."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest

from siamjax.cli.main import main
from siamjax.data.layouts import read_dataset
from siamjax.errors import InputError
from siamjax.io.box_files import escape_formula, read_tracks, unescape_formula
from siamjax.io.video_writer import VideoWriter

NAN = [np.nan] * 4
MOT = "1,1,11,21,30,10,1,1,1\n2,1,13,21,30,10,1,1,0.5\n2,4,6,7,8,9,1,1,1\n3,4,6,7,8,9,1,1,1\n"


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_file(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, "utf-8")
    return Path(name)


def format_box(frame, left, outside=0, rotation=0):
    return (
        f'<box frame="{frame}" keyframe="1" outside="{outside}" occluded="0" xtl="{left}" ytl="20" '
        f'xbr="{left + 30}" ybr="30" rotation="{rotation}"><attribute name="a">b</attribute></box>'
    )


def format_cvat(*boxes, meta="<stop_frame>6</stop_frame>"):
    track = f'<track id="3" label="a &lt;b&gt;">{"".join(boxes)}</track>'
    return f"<annotations><meta><job>{meta}</job></meta>{track}</annotations>"


@pytest.mark.parametrize("name", ["=1+1", "-a", "+", "@b", "'=c", "''-d", "'e", "f", ""])
def test_escape_formula_round_trips(name):
    assert not escape_formula(name).startswith(tuple("=+-@"))
    assert unescape_formula(escape_formula(name)) == name


@pytest.mark.parametrize(
    "text",
    [
        MOT,
        MOT.replace(",", ", "),
        MOT.replace(",", ";").replace(".", ","),
        MOT.replace("\n", ",-1\n"),
        MOT.replace(",1,1,", ",0,-1,-1,"),  # A tracker that writes no confidence.
        MOT + "3,1,1,1,5,5,0,1,1\n4,4,1,1,5,5,1,1,0\n",  # Ignored, and fully occluded.
    ],
)
def test_read_tracks_converts_mot_to_count_from_zero(text):
    tracks = read_tracks(write_file("gt.txt", text))
    assert list(tracks) == ["0", "3"]
    expected = [[10, 20, 30, 10], [12, 20, 30, 10], NAN, NAN]
    np.testing.assert_array_equal(tracks["0"].to_dense(0, 4), expected)
    np.testing.assert_array_equal(tracks["3"].to_dense(0, 4), [NAN, *[[5, 6, 8, 9]] * 2, NAN])


def test_read_tracks_interpolates_cvat_keyframes():
    text = format_cvat(format_box(0, 10), format_box(2, 20), format_box(3, 20, 1), format_box(5, 0))
    (target, track), *_ = read_tracks(write_file("a.xml", text)).items()
    assert (target, track.name) == ("3", "a <b>")
    np.testing.assert_array_equal(track.to_dense(0)[:, 0], [10, 15, 20, np.nan, np.nan, 0, 0])


def test_read_tracks_follows_cvat_frame_step_and_rotation():
    meta = "<stop_frame>6</stop_frame><frame_filter>step=3</frame_filter>"
    track = read_tracks(write_file("a.xml", format_cvat(format_box(0, 10, 0, 90), meta=meta)))["3"]
    assert track.frames.tolist() == [0, 3, 6]
    np.testing.assert_allclose(track.boxes, [[20, 10, 10, 30]] * 3)


def test_read_tracks_warns_of_other_cvat_shapes():
    with pytest.warns(UserWarning, match="Skipped 1 <polygon>"):
        read_tracks(write_file("a.xml", format_cvat(format_box(0, 1), "<polygon/>")))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "0,1,2,3,4,5,1,1,1\n", "frames from 1"),
        ("a.txt", "1,-1,2,3,4,5,1,-1,-1,-1\n", "id=-1"),
        ("a.txt", "1,10,10,20,10,20,20,10,20\n", "has 9 values"),
        ("a.txt", MOT + "4,1,2,3\n", "line 5, has 4 values"),
        ("a.txt", "1,1,#REF!,3,4,5,1,1,1\n", "line 1, has '#REF!'"),
        ("a.zip", "", "its annotations.xml"),
        ("a.xml", "<annotations>", "not valid XML"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY b "c">]><annotations/>', "DOCTYPE"),
        ("a.xml", '<annotations><image><box xtl="1"/></image></annotations>', "CVAT for video"),
        ("a.xml", format_cvat('<box frame="1"/>'), "no attribute 'xtl'"),
        ("a.xml", format_cvat(format_box("one", 1)), "'one'"),
        ("a.xml", format_cvat(format_box(1, 1), format_box(1, 2)), "distinct integer frames"),
        ("a.xml", format_cvat(format_box(10**9, 1)), "frames from 0 to"),
        ("a.xml", format_cvat('</track><track id="4" label="a" task_id="2">'), "second task"),
    ],
)
def test_read_tracks_rejects_invalid_annotations(name, text, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_tracks(write_file(name, text))


@pytest.mark.parametrize("root", ["data", "data/walk"])
def test_read_dataset_reads_mot_directory(root):
    write_file("data/walk/gt/gt.txt", MOT)
    write_file("data/walk/gt/labels.txt", "person\n")
    Path("data/walk/img1").mkdir()
    for index in range(5):
        cv2.imwrite(f"data/walk/img1/{index + 1:06}.png", np.full((8, 8), 100 + index, np.uint8))
    first, second = read_dataset(root).sequences
    assert (first.name, second.name) == ("walk-0", "walk-3")
    np.testing.assert_array_equal(first.boxes, [[10, 20, 30, 10], [12, 20, 30, 10], NAN])
    assert [path.stem for path in second.list_files()] == ["000001", "000002", "000003"]


def test_score_and_dataset_accept_annotations_shorter_than_video(make_frame):
    write_file("data/clip.xml", format_cvat(format_box(0, 10), format_box(4, 10, outside=1)))
    write_file("data/card.xml", "<NonRealTimeMeta/>")
    with VideoWriter(Path("data/clip.mp4"), (200, 320, 3), 30) as writer:
        for _ in range(8):
            writer.write(make_frame(10, 20))
    (sequence,) = read_dataset("data").sequences
    assert sequence.valid.tolist() == [True] * 4 + [False]
    assert len(list(sequence.frames())) == 5

    write_file("results/plain/clip.txt", "11,21,30,10\n" * 8)
    write_file("results/mot/clip.txt", "1,1,11,21,30,10,1,1,1\n2,1,11,21,30,10,1,1,1\n")
    assert main(["score", "data", "results", "--out=report"]) == 0
    scores = json.loads(Path("report/report.json").read_text())["trackers"]
    assert (scores["plain"]["precision"], scores["mot"]["precision"]) == (1, 0.5)
