import contextlib
import csv
import io
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

import siamjax
from siamjax.cli import demo_runner
from siamjax.cli.main import main
from siamjax.data import scene
from siamjax.geometry.boxes import iou
from siamjax.io import video_reader
from siamjax.io.box_files import read_tracks
from siamjax.io.paths import lock_output
from siamjax.io.video_writer import VideoWriter

FRAME_COUNT = 24
MODEL_FLAG = "--model=siamvit-tiny"
BOX_FLAG = "--box=56,211,48,48"
CSV_HEADER = "frame,target,x,y,w,h,score,visible\n"
LAUNCHER = Path(__file__).parents[2] / "launch" / "track.py"


@pytest.fixture(scope="module")
def scene_files(tmp_path_factory):
    """A directory with `clip.mp4` and `frames/`, and its boxes [FRAME_COUNT, 3, 4]."""
    directory = tmp_path_factory.mktemp("scene_files")
    (directory / "frames").mkdir()
    frames, ground_truth = zip(*scene.play_scene(FRAME_COUNT), strict=True)
    with VideoWriter(directory / "clip.mp4", scene.SHAPE, 12) as writer:
        for index, frame in enumerate(frames):
            writer.write(frame)
            cv2.imwrite(str(directory / "frames" / f"{index}.jpg"), frame[..., ::-1])
    return directory, np.array(ground_truth)


@pytest.fixture
def ground_truth(scene_files, tmp_path, monkeypatch):
    """The ground-truth boxes, with a copy of the scene directory as the working directory."""
    shutil.copytree(scene_files[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return scene_files[1]


def read_rows(text):
    assert text.startswith(CSV_HEADER)
    return np.loadtxt(io.StringIO(text), delimiter=",", skiprows=1, ndmin=2)


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def write_remuxed(source, destination, dropped_indices=()):
    with av.open(source) as input_file, av.open(destination, "w") as output_file:
        stream = output_file.add_stream_from_template(input_file.streams.video[0])
        for index, packet in enumerate(input_file.demux()):
            if packet.size and index not in dropped_indices:
                packet.stream = stream
                output_file.mux(packet)


def count_frames(path):
    with av.open(path) as file:
        return sum(1 for _ in file.decode(video=0))


@pytest.mark.parametrize("source", ["clip.mp4", "frames"])
def test_track_numbers_targets_in_flag_order(ground_truth, source, capsys):
    starts = [7, 0, FRAME_COUNT - 1]
    boxes = [f"--box={ground_truth[start, n]}@{start}" for n, start in enumerate(starts)]
    assert main(["track", source, *boxes, MODEL_FLAG]) == 0
    out, err = capsys.readouterr()
    assert err == ""
    rows = read_rows(out)
    frames, targets = rows[:, :2].astype(int).T
    expected = [(f, n) for f in range(FRAME_COUNT) for n, start in enumerate(starts) if f >= start]
    assert list(zip(frames, targets, strict=True)) == expected
    assert iou(rows[:, 2:6], ground_truth[frames, targets]).min() > 0.7
    assert ((rows[:, 6] > 0) & (rows[:, 6] <= 1) & (rows[:, 7] == 1)).all()
    for target, start in enumerate(starts):
        assert rows[targets == target][0, 2:].tolist() == [*ground_truth[start, target], 1, 1]


def test_track_writes_stream_results_to_csv_and_video(ground_truth, capsys):
    assert (
        main(["track", "clip.mp4", BOX_FLAG, MODEL_FLAG, "--out=rows.csv", "--video=seen.mp4"]) == 0
    )
    assert capsys.readouterr() == ("", "")
    rows = read_rows(Path("rows.csv").read_text())
    video, stream = siamjax.read_video("clip.mp4"), siamjax.load("siamvit-tiny").stream()
    stream.add(next(video), ground_truth[0, 0])
    np.testing.assert_allclose(rows[1:, 2:6], [stream.update(f).boxes[0] for f in video], atol=1e-3)

    annotated = siamjax.read_video("seen.mp4")
    assert (annotated.fps, annotated.length) == (12, FRAME_COUNT)
    for frame, (x, y, w, h) in zip(annotated, rows[:, 2:6].round().astype(int), strict=True):
        red, _, blue = frame[y : y + h, x - 1].mean(axis=0)
        assert red > blue + 80, f"no yellow line left of {x, y, w, h}"


def test_track_corrects_ends_and_restarts_named_target(ground_truth, capsys):
    boxes = [
        f"--box=a={ground_truth[12, 2]}@1s",  # A correction, onto another object.
        f"--box={ground_truth[0, 1]}",
        f"--box=a={ground_truth[0, 0]}",
        "--box=a=end@16",
        f"--box=a={ground_truth[20, 0]}@20",
    ]
    assert main(["track", "clip.mp4", *boxes, MODEL_FLAG, "--out=rows.csv"]) == 0
    named, unnamed = read_tracks(Path("rows.csv")).values()
    assert (named.name, unnamed.name, len(unnamed.frames)) == ("a", "", FRAME_COUNT)
    assert named.frames.tolist() == [*range(17), *range(20, FRAME_COUNT)]
    objects = [0] * 12 + [2] * 5 + [0] * 4
    assert iou(named.boxes, ground_truth[named.frames, objects]).min() > 0.7
    assert [*named.boxes[12], named.scores[12]] == [*ground_truth[12, 2], 1]

    Path("boxes.txt").write_text("\n".join(boxes))
    assert main(["track", "clip.mp4", "--boxes=boxes.txt", MODEL_FLAG]) == 0
    assert capsys.readouterr().out == Path("rows.csv").read_text()


def test_track_keeps_names_as_text(ground_truth):
    names = ['a, "b"', "=1+1", "<é>", "'-1"]
    boxes = [f"--box={name}={20 + 90 * index},9,40,40" for index, name in enumerate(names)]
    arguments = ["clip.mp4", *boxes, "--end=0", MODEL_FLAG, "--out=rows.csv", "--video=seen.mp4"]
    assert main(["track", *arguments]) == 0
    rows = csv.DictReader(Path("rows.csv").read_text("utf-8").splitlines())
    assert [row["name"] for row in rows] == ['a, "b"', "'=1+1", "<é>", "''-1"]
    assert [track.name for track in read_tracks(Path("rows.csv")).values()] == names


@pytest.mark.parametrize("source", ["clip.mp4", "frames"])
def test_track_range_equals_part_of_full_run(ground_truth, source, capsys):
    box = f"--box={ground_truth[18, 0]}"
    assert main(["track", source, f"{box}@18", MODEL_FLAG]) == 0
    expected = capsys.readouterr().out.splitlines()[:5]
    start = "--start=1.5s" if source == "clip.mp4" else "--start=0.6s"
    assert main(["track", source, box, start, "--end=21", MODEL_FLAG, "--video=seen.mp4"]) == 0
    assert capsys.readouterr().out.splitlines() == expected
    with av.open("seen.mp4") as file:
        assert (file.start_time, file.streams.video[0].frames) == (0, 4)


def test_track_backward_prepends_rows_in_frame_order(ground_truth, capsys, monkeypatch):
    monkeypatch.setattr(video_reader, "MAX_BACKWARD_BYTES", 5 * 640 * 360 * 3)
    arguments = [
        "track",
        "clip.mp4",
        f"--box={ground_truth[20, 0]}@20",
        f"--box={ground_truth[9, 1]}@9",
        "--start=2",
        MODEL_FLAG,
    ]
    assert main(arguments) == 0
    forward = capsys.readouterr().out.splitlines()
    assert main([*arguments, "--backward"]) == 0
    out = capsys.readouterr().out
    rows = read_rows(out)
    frames, targets = rows[:, :2].astype(int).T
    assert rows[:, :2].tolist() == [[f, n] for f in range(2, FRAME_COUNT) for n in range(2)]
    assert iou(rows[:, 2:6], ground_truth[frames, targets]).min() > 0.7
    assert set(forward) < set(out.splitlines())


def test_track_lists_frames_to_review(ground_truth, capsys):
    for index in range(18, FRAME_COUNT):
        cv2.imwrite(f"frames/{index}.jpg", np.full((360, 640), 128, np.uint8))
    assert main(["track", "frames", "--box=ball=56,211,48,48", MODEL_FLAG, "--out=rows.csv"]) == 0
    expected = "siamjax: Review target 0 (ball), not visible on frames 18-23.\n"
    assert capsys.readouterr().err == expected


def test_track_reads_standard_input_without_dropping_frames(ground_truth, capsys):
    write_remuxed("clip.mp4", "clip.mkv")
    flags = [f"--box={ground_truth[6, 0]}@0.5s", "--start=2", "--end=1.5s", MODEL_FLAG]
    assert main(["track", "clip.mkv", *flags]) == 0
    command = [sys.executable, LAUNCHER, "-", *flags]
    run = subprocess.run(command, input=Path("clip.mkv").read_bytes(), capture_output=True)
    assert (run.stdout.decode(), run.stderr) == (capsys.readouterr().out, b"")
    assert read_rows(run.stdout.decode())[:, 0].tolist() == list(range(6, 19))


def test_track_prefers_numeric_directory_to_camera(ground_truth, capsys):
    Path("frames").rename("0")
    assert main(["track", "0", BOX_FLAG, MODEL_FLAG]) == 0
    assert len(read_rows(capsys.readouterr().out)) == FRAME_COUNT


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (BOX_FLAG, "There is no source"),
        ("clip.mp4 --box 1 2 3 4", "quote a box that has spaces"),
        ("clip.mp4", "There is no target"),
        (f"absent.mp4 {BOX_FLAG}", "'absent.mp4' does not exist"),
        (f"notes.txt {BOX_FLAG}", "is not a video"),
        ("clip.mp4 --box=1,2,3", "Cannot parse the box '1,2,3'"),
        ("clip.mp4 --box=1,2,0,4", "is empty"),
        ("clip.mp4 --box=1,nan,3,4", "is not finite"),
        (f"clip.mp4 {BOX_FLAG} --box=10,400,30,40@5", "outside the 640x360 frame"),
        (f"clip.mp4 {BOX_FLAG} {BOX_FLAG}@{FRAME_COUNT}", "starts after the last frame"),
        (
            f"frames {BOX_FLAG} {BOX_FLAG}@{FRAME_COUNT}",
            f"expected a frame from 0 to {FRAME_COUNT - 1}",
        ),
        (f"clip.mp4 {BOX_FLAG} --model=siamvit-huge", "There is no model 'siamvit-huge'"),
        (f"clip.mp4 {BOX_FLAG} --model=damaged", "damaged"),
        (
            f"clip.mp4 {BOX_FLAG} --model=damaged --out=damaged/model.json",
            "would overwrite the input",
        ),
        (f"clip.mp4 {BOX_FLAG} --video=./frames/../clip.mp4", "would overwrite the input"),
        (f"clip.mp4 {BOX_FLAG} --video=soft.mp4", "would overwrite the input"),
        (f"clip.mp4 {BOX_FLAG} --out=hard.csv", "would overwrite the input"),
        (f"frames {BOX_FLAG} --out=frames/3.jpg", "would overwrite the input"),
        (f"clip.mp4 {BOX_FLAG} --out=new.mp4 --video=frames/../new.mp4", "are the same file"),
        (f"frames {BOX_FLAG} --out=clip.mp4", "names a media file"),
        (f"clip.mp4 {BOX_FLAG} --video=seen.gif", "expected .mp4 or .webm"),
        (f"clip.mp4 {BOX_FLAG} --video=absent/seen.mp4", "does not exist"),
        (f"clip.mp4 {BOX_FLAG} --out=frames", "it is a directory"),
        (f"clip.mp4 {BOX_FLAG} --out=notes.txt", "--overwrite"),
        (f"clip.mp4 {BOX_FLAG} --out=new.csv --video=labels.mp4", "--overwrite"),
        ("wide.png --box=1,1,5,5", "33000"),
        ("clip.mp4 --select", "--select"),
        (f"clip.mp4 {BOX_FLAG} --show", "--show"),
        (f"clip.mp4 {BOX_FLAG} --start=2.5", "Cannot parse the position '2.5'"),
        (f"clip.mp4 {BOX_FLAG} --start=1:10", "70s is after the last frame"),
        (f"clip.mp4 {BOX_FLAG} --start=1s --end=11", "--end=11 is before frame 12"),
        (f"clip.mp4 {BOX_FLAG}@3 --start=4", "expected a frame from --start, 4"),
        (f"clip.mp4 {BOX_FLAG}@1s --end=4", "expected a frame up to --end, 4"),
        (f"clip.mp4 {BOX_FLAG}@2s", "starts after the last frame"),
        ("clip.mp4 --box=a=1,2,3,4@12 --box=a=1,2,3,5@1s", "are both on frame 12"),
        ("clip.mp4 --box=a=1,2,3,4 --box=b=end@5", "precedes every box of 'b'"),
        ("clip.mp4 --boxes=notes.txt", "notes.txt, line 1"),
        ("clip.mp4 --boxes=rows.csv", "would overwrite the input"),
        (f"clip.mp4 {BOX_FLAG} --live --backward", "--backward expects a file"),
        (f"clip.mp4 rtsp://user:secret@127.0.0.1/a {BOX_FLAG}", "'rtsp://***@127.0.0.1/a'"),
    ],
)
def test_track_rejects_invalid_input_without_modifying_files(
    ground_truth, arguments, message, capfd, monkeypatch
):
    monkeypatch.setitem(sys.modules, "tkinter", None)
    Path("damaged").mkdir()
    for name in ("labels.mp4", "notes.txt", "damaged/model.json"):
        Path(name).write_text("earlier work\n" * 400)
    Path("rows.csv").write_text(f"{CSV_HEADER}0,0,1,2,3,4,1,1\n")
    shutil.copy("clip.mp4", "seen.mp4")
    cv2.imwrite("wide.png", np.zeros((8, 33_000), np.uint8))
    Path("soft.mp4").symlink_to("clip.mp4")
    Path("hard.csv").hardlink_to("clip.mp4")
    before = read_all_files()
    assert (
        main(["track", MODEL_FLAG, "--out=rows.csv", "--video=seen.mp4", *arguments.split()]) == 2
    )
    out, err = capfd.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert message in err
    assert read_all_files() == before


def test_track_keeps_rows_of_truncated_video(ground_truth, capfd):
    write_remuxed("clip.mp4", "clip.mkv")
    os.truncate("clip.mkv", Path("clip.mkv").stat().st_size * 2 // 3)
    assert main(["track", "clip.mkv", BOX_FLAG, MODEL_FLAG, "--video=seen.mp4"]) == 0
    out, err = capfd.readouterr()
    count = len(read_rows(out))
    assert 1 < count == count_frames("seen.mp4") < FRAME_COUNT
    assert err.endswith(f"ended early, after frame {count - 1}.\n")
    assert err.count("\n") == 1


def test_track_numbers_rows_across_missing_frames(ground_truth, capsys):
    write_remuxed("clip.mp4", "clip.mkv", dropped_indices=[10, 11])
    assert main(["track", "clip.mkv", BOX_FLAG, MODEL_FLAG]) == 0
    out, err = capsys.readouterr()
    assert read_rows(out)[:, 0].tolist() == [*range(10), *range(12, FRAME_COUNT)]
    assert "is missing 2 frames (10 to 11)" in err
    assert main(["track", "clip.mkv", f"{BOX_FLAG}@11", MODEL_FLAG, "--out=rows.csv"]) == 2
    assert "starts on a missing frame" in capsys.readouterr().err
    assert not Path("rows.csv").exists()


def test_track_follows_target_in_thermal_frames(ground_truth, capsys):
    Path("thermal").mkdir()
    for index in range(FRAME_COUNT):
        frame = 29_300 + 2 * cv2.imread(f"frames/{index}.jpg", 0).astype(np.uint16)
        frame[3, 5] = 65_535
        cv2.imwrite(f"thermal/{index / 25}.png", frame)
    assert main(["track", "thermal", BOX_FLAG, MODEL_FLAG]) == 0
    assert iou(read_rows(capsys.readouterr().out)[:, 2:6], ground_truth[:, 0]).min() > 0.7


def test_track_keeps_pixel_aspect_in_video(ground_truth):
    with VideoWriter(Path("anamorphic.mp4"), scene.SHAPE, 25, pixel_aspect=4 / 3) as writer:
        writer.write(cv2.imread("frames/0.jpg"))
    assert main(["track", "anamorphic.mp4", BOX_FLAG, MODEL_FLAG, "--video=seen.mp4"]) == 0
    with av.open("seen.mp4") as file:
        assert float(file.streams.video[0].sample_aspect_ratio) == pytest.approx(4 / 3)


def test_track_replaces_foreign_file_only_with_overwrite_and_lock(ground_truth, capsys):
    path = Path("clip.txt")
    path.write_text("1,2,3,4\n")
    arguments = ["track", "clip.mp4", BOX_FLAG, MODEL_FLAG, "--out=clip.txt"]
    with lock_output(path):
        assert main([*arguments, "--overwrite"]) == 2
    assert "Another run is writing 'clip.txt'" in capsys.readouterr().err
    assert path.read_text() == "1,2,3,4\n"
    assert [main(arguments), main([*arguments, "--overwrite"]), main(arguments)] == [2, 0, 0]
    assert len(read_rows(path.read_text())) == FRAME_COUNT


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("rows.csv", b"0,0,56,", b"0,0,57,"),
        ("copy.csv", b",1\n", b",1\r\n"),
        ("copy.csv", b"0,0,56,", b"0,0,56.0,"),
        ("copy.csv", b",1,1\n", b",1,1,checked\n"),
    ],
)
def test_track_keeps_edited_rows_without_overwrite(ground_truth, name, old, new, capsys):
    arguments = ["track", "frames/0.jpg", BOX_FLAG, MODEL_FLAG]
    assert main([*arguments, "--out=rows.csv"]) == 0
    edited = Path("rows.csv").read_bytes().replace(old, new)
    Path(name).write_bytes(edited)
    assert main([*arguments, f"--out={name}"]) == 2
    assert "was changed after siamjax wrote it" in capsys.readouterr().err
    assert Path(name).read_bytes() == edited
    assert main([*arguments, f"--out={name}", "--overwrite"]) == 0


def test_track_keeps_rows_before_damaged_image(ground_truth, capsys):
    Path("frames/5.jpg").write_text("damaged")
    assert (
        main(["track", "frames", BOX_FLAG, MODEL_FLAG, "--out=rows.csv", "--video=seen.mp4"]) == 2
    )
    assert "5.jpg' is damaged" in capsys.readouterr().err
    assert len(read_rows(Path("rows.csv").read_text())) == count_frames("seen.mp4") == 5


def test_track_shows_progress_on_terminal(ground_truth):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    with contextlib.redirect_stderr(Terminal()) as terminal:
        assert main(["track", "clip.mp4", BOX_FLAG, MODEL_FLAG, "--out=rows.csv"]) == 0
    assert f"{FRAME_COUNT}/{FRAME_COUNT}" in terminal.getvalue()


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGKILL"])
def test_track_leaves_complete_rows_and_playable_video_after_signal(ground_truth, signal_name):
    for index in range(FRAME_COUNT, 5000):
        Path(f"frames/{index}.jpg").symlink_to(f"{index % FRAME_COUNT}.jpg")
    rows = Path("rows.csv")
    arguments = ["frames", BOX_FLAG, MODEL_FLAG, f"--out={rows}", "--video=seen.mp4"]
    # A shell starts background jobs with signals ignored, and their children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    with subprocess.Popen(
        [sys.executable, LAUNCHER, *arguments], stderr=subprocess.PIPE
    ) as program:
        while program.poll() is None and not (rows.exists() and rows.read_text().count("\n") > 20):
            time.sleep(0.02)
        program.send_signal(signal.Signals[signal_name])
        stderr = program.communicate(timeout=60)[1]
    is_killed = signal_name == "SIGKILL"
    assert program.returncode == (-9 if is_killed else 130)
    assert is_killed or stderr == b"siamjax: Interrupted.\n"
    frames = read_rows(rows.read_text())[:, 0].tolist()
    assert frames == list(range(len(frames)))
    max_lost_count = 10 if is_killed else 1  # A fragment has 6 frames.
    assert len(frames) - max_lost_count <= count_frames("seen.mp4") <= len(frames) < 5000


def test_demo_tracks_scene_and_prints_equivalent_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(demo_runner, "FRAME_COUNT", 12)
    for _ in range(2):  # The second run replaces the first one's files.
        assert main(["demo", MODEL_FLAG, "--out=my demo"]) == 0
    report = capsys.readouterr().out
    written = Path("my demo/demo-tracks.csv").read_text()
    expected_boxes = np.concatenate([boxes for _, boxes in scene.play_scene(12)])
    mean_iou = iou(read_rows(written)[3:, 2:6], expected_boxes[3:]).mean()
    assert mean_iou > 0.85
    assert f"mean IoU of {mean_iou:.2f}" in report
    assert count_frames("my demo/demo.mp4") == 12
    assert cv2.imread("my demo/demo.png").shape == (720, 1280, 3)

    assert main(shlex.split(report.splitlines()[-1])[1:]) == 0
    assert capsys.readouterr().out == written
