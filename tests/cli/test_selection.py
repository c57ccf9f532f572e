"""`--select` and `--show`, driven by a real pointer and keyboard on a virtual screen."""

import os
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest

pytest.importorskip("tkinter")
pytestmark = pytest.mark.skipif(
    not (shutil.which("Xvfb") and shutil.which("xdotool")), reason="needs Xvfb and xdotool"
)

# Tk stays connected to its screen until Python exits, so each window gets a process.
SELECT_PROGRAM = (
    "import sys, siamjax; from siamjax.cli.selection import select_keyframes\n"
    "print(*select_keyframes(siamjax.read_video(sys.argv[1])))"
)


@pytest.fixture(scope="module")
def display_environment():
    """The environment variables for a 1000x800 screen with no window manager."""
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1000x800x24", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield {**os.environ, "DISPLAY": f":{server.stdout.readline().strip()}"}
        server.terminate()


def write_frames(directory, width, height, count=1):
    frame = np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8)
    cv2.imwrite(str(directory / "0.bmp"), cv2.resize(frame, (width, height)))
    for index in range(1, count):
        (directory / f"{index}.bmp").symlink_to("0.bmp")
    return directory


def format_drag(x0, y0, x1, y1):
    return f"mousemove {x0} {y0} mousedown 1 mousemove {x1} {y1} mouseup 1 "


def run_with_gestures(display_environment, arguments, gestures):
    """Runs Python and sends `gestures` to its window; returns its status, stdout and stderr."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, *arguments], env=display_environment, **pipes
    ) as program:
        try:
            for command in ("search --sync --onlyvisible --name siamjax", f"sleep 0.3 {gestures}"):
                subprocess.run(
                    ["xdotool", *command.split()], env=display_environment, check=True, timeout=60
                )
            out, err = program.communicate(timeout=60)
        finally:
            program.kill()
    return program.returncode, out, err


def test_track_select_appends_dragged_boxes(display_environment, tmp_path):
    write_frames(tmp_path, 200, 120, 2)
    command = ["-m", "siamjax", "track", tmp_path, "--model=siamvit-tiny", "--box=1,2,30,40"]
    # A small frame is scaled by 2.
    status, out, err = run_with_gestures(
        display_environment, [*command, "--select"], format_drag(40, 60, 141, 120) + "key Return"
    )
    assert (status, err) == (0, "siamjax: Selected --box=20,30,50.5,30\n")
    rows = out.splitlines()[1:]
    assert rows[:2] == ["0,0,1,2,30,40,1,1", "0,1,20,30,50.5,30,1,1"]
    assert [row[:4] for row in rows[2:]] == ["1,0,", "1,1,"]


def test_track_select_corrects_earlier_result_with_one_drag(display_environment, tmp_path):
    rows = tmp_path / "rows.csv"
    rows.write_text("frame,target,x,y,w,h,score,visible\n0,0,5,6,30,40,1,1\n1,0,7,8,30,40,0.5,1\n")
    command = ["-m", "siamjax", "track", write_frames(tmp_path, 200, 120, 14), f"--out={rows}"]
    gestures = "mousemove 5 5 key shift+Right key Right sleep 0.5 " + format_drag(200, 60, 280, 140)
    status, _, err = run_with_gestures(
        display_environment,
        [*command, "--model=siamvit-tiny", "--select"],
        gestures + "key Right sleep 0.5 key Delete key Return",
    )
    assert status == 0
    assert err == "siamjax: Selected --box=0=5,6,30,40@0 --box=0=100,30,40,40@11 --box=0=end@12\n"
    lines = rows.read_text().splitlines()[1:]
    assert (len(lines), lines[11]) == (13, "11,0,100,30,40,40,1,1,0")


def test_track_show_plays_in_real_time_until_escape(display_environment, tmp_path):
    command = ["-m", "siamjax", "track", write_frames(tmp_path, 200, 120, 900), "--show"]
    status, out, err = run_with_gestures(
        display_environment,
        [*command, "--model=siamvit-tiny", "--box=50,20,30,40"],
        "mousemove 5 5 sleep 1 key Escape",
    )
    assert (status, err) == (0, "")
    assert 2 < out.count("\n") < 300


def test_select_keyframes_names_and_chooses_targets(display_environment, tmp_path):
    gestures = [
        format_drag(10, 10, 90, 90),
        "mousemove 230 275 click 1 key b key Return ",  # The field for the name.
        format_drag(200, 10, 290, 90) + "key Right sleep 0.5 ",
        format_drag(210, 20, 300, 100) + "key Left sleep 0.5 ",
        "mousemove 50 50 click 1 ",  # Chooses the first target.
        format_drag(20, 20, 100, 100) + "key Return",
    ]
    arguments = ["-c", SELECT_PROGRAM, write_frames(tmp_path, 200, 120, 2)]
    _, out, _ = run_with_gestures(display_environment, arguments, "".join(gestures))
    assert out == "0=10,10,40,40 b=100,5,45,40 b=105,10,45,40@1\n"


def test_select_keyframes_scales_large_frame_and_ignores_clicks(display_environment, tmp_path):
    gestures = [
        "key Return ",  # Ignored without a box.
        format_drag(300, 200, 100, 50),  # From the bottom-right corner.
        format_drag(400, 300, 400, 300),  # A click.
        format_drag(10, 10, 90, 90) + "key BackSpace ",
        format_drag(800, 400, 990, 790),  # Beyond the frame's edge.
        "mousemove 5 5 key Return",
    ]
    _, out, _ = run_with_gestures(
        display_environment,
        ["-c", SELECT_PROGRAM, write_frames(tmp_path, 3400, 2000)],
        "".join(gestures),
    )
    assert out == "400,200,800,600 3200,1600,200,400\n"


def test_select_keyframes_cancels_on_escape(display_environment, tmp_path):
    _, _, err = run_with_gestures(
        display_environment,
        ["-c", SELECT_PROGRAM, write_frames(tmp_path, 200, 100)],
        format_drag(9, 9, 50, 50) + "key Escape",
    )
    assert "InputError: The selection was canceled" in err


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a screen")
def test_select_keyframes_requires_display(monkeypatch, tmp_path):
    monkeypatch.delenv("DISPLAY", raising=False)
    done = subprocess.run(
        [sys.executable, "-c", SELECT_PROGRAM, write_frames(tmp_path, 9, 9)],
        capture_output=True,
        text=True,
    )
    assert "InputError: --select cannot open a display" in done.stderr
