import csv
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
from scipy.signal import savgol_filter

from siamjax.cli.analyze import parse_scale
from siamjax.cli.main import main
from siamjax.io.video_writer import VideoWriter

COLUMNS = (
    "frame,target,seconds,center_x,center_y,velocity_x,velocity_y,speed,acceleration_x,"
    "acceleration_y,distance"
)


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_tracks(*paths, lost_frames=()):
    """Each path has a center per frame, or None for no row. The boxes are 10x6."""
    rows = [
        f"{frame},{target},{center[0] - 5},{center[1] - 3},10,6,1,{frame not in lost_frames:d}\n"
        for target, path in enumerate(paths)
        for frame, center in enumerate(path)
        if center is not None
    ]
    Path("tracks.csv").write_text("frame,target,x,y,w,h,score,visible\n" + "".join(rows))


def write_video(seconds, pixel_aspect=1.0):
    with VideoWriter(Path("clip.mp4"), (48, 64, 3), 25, pixel_aspect) as writer:
        for time in seconds:
            writer.write(np.full((48, 64, 3), 128, np.uint8), time)


def run_analyze(*flags):
    assert main(["analyze", "tracks.csv", "--out=motion.csv", *flags]) == 0
    assert Path("motion.csv").read_text().split()[0] == COLUMNS
    return np.genfromtxt("motion.csv", delimiter=",", names=True)


def test_analyze_recovers_projectile_at_variable_frame_rate():
    seconds = np.cumsum([0, *np.random.default_rng(0).choice([0.02, 0.04, 0.1], 39)])
    write_video(seconds)
    x, y = 0.2 + 1.5 * seconds, 6 - 10 * seconds + 4.9 * seconds**2
    write_tracks(np.stack([x, y], axis=1) * 200)
    rows = run_analyze("--source=clip.mp4", "--scale=0.5m/100px")
    velocity_y = 9.8 * seconds - 10
    expected = {"seconds": seconds, "center_x": x, "center_y": y, "velocity_x": 1.5}
    expected |= {"velocity_y": velocity_y, "speed": np.hypot(1.5, velocity_y)}
    for name, values in (expected | {"acceleration_x": 0, "acceleration_y": 9.8}).items():
        np.testing.assert_allclose(rows[name], values, atol=1e-4, err_msg=name)
    integral = (velocity_y * np.hypot(1.5, velocity_y) + 2.25 * np.arcsinh(velocity_y / 1.5)) / 19.6
    np.testing.assert_allclose(rows["distance"], integral - integral[0], atol=0.01)


@pytest.mark.parametrize("window", [3, 7, 21])
def test_analyze_matches_savitzky_golay_filter(window):
    centers = np.random.default_rng(window).normal(100, 5, (2, 5000, 2))
    write_tracks(*centers)
    rows = run_analyze("--fps=10", f"--window={window}")
    assert rows["target"][:4].tolist() == [0, 1, 0, 1]
    smooth, velocity, acceleration = (
        savgol_filter(centers[1], window, 2, order, 0.1, axis=0) for order in range(3)
    )
    rows = rows[rows["target"] == 1]
    np.testing.assert_allclose(rows["velocity_x"], velocity[:, 0], atol=1e-3)
    np.testing.assert_allclose(rows["acceleration_y"], acceleration[:, 1], atol=1e-3)
    assert rows["distance"][-1] == pytest.approx(np.hypot(*np.diff(smooth, axis=0).T).sum())


@pytest.mark.parametrize("has_lost_rows", [True, False])
def test_analyze_does_not_cross_lost_frames(has_lost_rows):
    xs, lost_frames = [0, 1, 2, 3, 999, 500, 502, 999, 70], (4, 7)
    path = [(x, 9) if has_lost_rows or x != 999 else None for x in xs]
    write_tracks(path, lost_frames=lost_frames)
    rows = run_analyze("--fps=2")
    assert rows["frame"].tolist() == [0, 1, 2, 3, 5, 6, 8]
    np.testing.assert_array_equal(rows["velocity_x"], [2, 2, 2, 2, 4, 4, np.nan])
    np.testing.assert_array_equal(rows["acceleration_x"], [0] * 4 + [np.nan] * 3)
    assert rows["distance"].tolist() == [0, 1, 2, 3, 3, 5, 5]


def test_analyze_scales_non_square_pixels():
    write_video([0, 0.04, 0.08], pixel_aspect=2.0)
    write_tracks([(10, 10), (11, 11), (12, 12)])
    row = run_analyze("--source=clip.mp4", "--scale=1mm/px")[0]
    assert (row["velocity_x"], row["velocity_y"]) == (50, 25)


def test_analyze_keeps_names_as_text(capsys):
    name = r'=$\a$, "b" <c>'
    with Path("tracks.csv").open("w", newline="") as file:
        header = ["frame", "target", *"xywh", "score", "visible", "name"]
        csv.writer(file).writerows([header, [0, 4, 5, 5, 5, 5, 1, 1, name]])
    assert main(["analyze", "tracks.csv", "--fps=1", "--plot=motion.svg"]) == 0
    assert next(csv.DictReader(capsys.readouterr().out.splitlines()))["name"] == f"'{name}"
    assert f"4 {name}" in ElementTree.parse("motion.svg").getroot().itertext()


def test_analyze_plots_each_segment_separately():
    write_tracks([(x, x) for x in range(9)], lost_frames=[4])
    run_analyze("--fps=1", "--plot=motion.svg")
    paths = ElementTree.parse("motion.svg").findall(".//{*}path[@clip-path]")
    lines = [path.get("d") for path in paths if "#1f77b4" in path.get("style")]
    assert [line.count("M") for line in lines] == [2, 2]


@pytest.mark.parametrize("flag", ["--out=a.csv", "--plot=a.png", "--plot=a.svg"])
def test_analyze_replaces_only_its_own_output(flag):
    write_tracks([(10, 10), (11, 11)])
    command, path = ["analyze", "tracks.csv", "--fps=1", flag], Path(flag.partition("=")[2])
    assert main(command) == main(command) == 0
    path.write_text("notes")
    assert (main(command), path.read_text()) == (2, "notes")


@pytest.mark.parametrize(
    ("text", "expected"), [("0.5m/250px", (0.002, "m")), (" 2e1 µm / pixel", (20, "µm"))]
)
def test_parse_scale_returns_pixel_length(text, expected):
    assert parse_scale(text) == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        *((["--fps=1", f"--scale={s}"], s) for s in ["0.45", "1m/0px", "0m/3px", "1,5m/3px"]),
        ([], "--source=VIDEO or --fps"),
        (["--fps=nan"], "--fps=nan"),
        (["--fps=1", "--window=4"], "odd number"),
        (["--fps=1", "--plot=a.gif"], ".png or .svg"),
        (["--source=."], "expected --fps too"),
    ],
)
def test_analyze_rejects_invalid_flags(flags, message, capsys):
    write_tracks([(10, 10)])
    cv2.imwrite("0.png", np.zeros((8, 8), np.uint8))
    assert main(["analyze", "tracks.csv", *flags]) == 2
    assert message in capsys.readouterr().err
