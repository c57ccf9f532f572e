"""Times `siamjax` commands as subprocesses, including start-up and file I/O.

python benchmarks/commands.py SCRATCH --tables=start,track,long,rows
"""

import itertools
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from absl import app, flags
from reporting import format_table

from siamjax.data.scene import FPS
from siamjax.evaluation.timing import generate_clip
from siamjax.io.video_writer import VideoWriter

TABLES = flags.DEFINE_list("tables", ["start", "track", "long", "rows"], "The tables to print.")
MODEL = flags.DEFINE_string("model", "siamvit-tiny", "The model of the track table.")
NANOTRACK = flags.DEFINE_string("nanotrack", "", "The path of nanotrackv3.pth, to time `import`.")

FRAME_SIZES = {"QVGA": (320, 240), "VGA": (640, 480), "1080p": (1920, 1080), "4K": (3840, 2160)}
FRAME_COUNT = 100


class Measurement(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_megabytes: float
    line_times: list[float]  # Seconds from the start to each line of standard output.


def measure_command(scratch_directory: Path, *arguments: object) -> Measurement:
    """Runs `siamjax` in an empty directory, with its cache in `scratch_directory/cache`."""
    working_directory = scratch_directory / "cwd"
    shutil.rmtree(working_directory, ignore_errors=True)
    working_directory.mkdir()
    environment = {
        name: value for name, value in os.environ.items() if "COMPILATION_CACHE" not in name
    }
    environment["XDG_CACHE_HOME"] = str(scratch_directory / "cache")
    command = [sys.executable, "-m", "siamjax", *map(str, arguments)]
    start_time = time.perf_counter()
    with subprocess.Popen(
        command, cwd=working_directory, env=environment, stdout=subprocess.PIPE
    ) as process:
        line_times = [time.perf_counter() - start_time for _ in process.stdout]
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    seconds, cpu_seconds = time.perf_counter() - start_time, usage.ru_utime + usage.ru_stime
    return Measurement(seconds, cpu_seconds, usage.ru_maxrss / 1024, line_times)


def prepare_clip(
    scratch_directory: Path, size_name: str, frame_count: int = FRAME_COUNT, target_count: int = 1
) -> list[object]:
    """Writes the demo scene, looped forward and backward, and returns the arguments of `track`."""
    path, size = scratch_directory / f"{size_name}-{frame_count}.mp4", FRAME_SIZES[size_name]
    if not path.exists():
        frames = generate_clip(FRAME_COUNT, FRAME_SIZES["VGA"], 1).frames
        with VideoWriter(path, size[::-1], FPS) as writer:
            for frame in itertools.islice(itertools.cycle(frames + frames[::-1]), frame_count):
                writer.write(cv2.resize(frame, size))
    boxes = generate_clip(1, size, target_count).boxes
    return [path, *("--box={:g},{:g},{:g},{:g}".format(*box) for box in boxes)]


def measure_startup(scratch_directory: Path) -> str:
    """Returns a table of each command's time with an empty and a populated compilation cache."""
    dataset, clip = scratch_directory / "data", prepare_clip(scratch_directory, "VGA")
    (dataset / "results").mkdir(parents=True, exist_ok=True)
    shutil.copy(clip[0], dataset / "clip.mp4")
    # Only the first box affects the time.
    boxes = generate_clip(1, FRAME_SIZES["VGA"], 1).boxes.repeat(FRAME_COUNT, axis=0)
    for directory in dataset, dataset / "results":
        np.savetxt(directory / "clip.txt", boxes, "%g", ",")
    many_targets = prepare_clip(scratch_directory, "VGA", target_count=100)
    tiny, recipe = "--model=siamvit-tiny", "--recipe=fine-tune-tiny"
    commands = {
        "--help": ["--help"],
        "models": ["models"],
        "track": ["track", *clip],
        f"track {tiny}": ["track", *clip, tiny],
        f"track {tiny}, 100 targets": ["track", *many_targets, tiny],
        "track --model=siamfc": ["track", *clip, "--model=siamfc"],
        "demo": ["demo"],
        f"bench {tiny}": ["bench", tiny],
        f"evaluate {tiny}": ["evaluate", dataset, tiny, "--out=out"],
        "score": ["score", dataset, dataset / "results", "--out=out"],
        f"train {recipe}": ["train", recipe, f"--data={dataset}", "--workdir=out"],
        "export": ["export", "--out=out"],
    }
    if NANOTRACK.value:
        checkpoint = Path(NANOTRACK.value).resolve()
        commands["import"] = ["import", checkpoint, "--like=nanotrack-v3", "--out=out"]
    rows = []
    for name, arguments in commands.items():
        shutil.rmtree(scratch_directory / "cache", ignore_errors=True)
        cold, warm = (measure_command(scratch_directory, *arguments) for _ in range(2))
        seconds = f"{cold.seconds:.1f}", f"{warm.seconds:.1f}"
        rows.append([f"`{name}`", *seconds, f"{warm.peak_megabytes:.0f}"])
        print(rows[-1], file=sys.stderr)
    return format_table(rows, ["Command", "Cold, s", "Warm, s", "Peak MB, warm"])


def measure_track(scratch_directory: Path) -> str:
    """Returns a table of the time per frame of `track`, by frame size and target count."""

    def measure_cell(size_name: str, target_count: int) -> str:
        clip = prepare_clip(scratch_directory, size_name, target_count=target_count)
        arguments, milliseconds = ["track", *clip, f"--model={MODEL.value}"], []
        for extra_flags in [], ["--video=annotated.mp4"]:
            times = measure_command(scratch_directory, *arguments, *extra_flags).line_times
            # Excludes the header and the rows of frames 0 and 1.
            milliseconds.append(1000 * (times[-1] - times[2 * target_count]) / (FRAME_COUNT - 2))
        return "{:.1f} / {:.1f}".format(*milliseconds)

    counts = 1, 10, 100
    rows = [[name, *(measure_cell(name, count) for count in counts)] for name in FRAME_SIZES]
    headers = ["ms per frame, without / with `--video`", *(f"{count} targets" for count in counts)]
    return format_table(rows, headers)


def measure_long_video(scratch_directory: Path) -> str:
    """Returns a table that shows whether frame time or memory grows during a long video."""

    def measure_run(frame_count: int, *extra_flags: str) -> list[str]:
        clip = prepare_clip(scratch_directory, "QVGA", frame_count)
        run = measure_command(
            scratch_directory, "track", *clip, "--model=siamvit-nano", *extra_flags
        )
        tenths = np.array_split(np.diff(run.line_times[2:]), 10)
        milliseconds = (f"{1000 * tenth.mean():.2f}" for tenth in (tenths[0], tenths[-1]))
        label = " ".join([f"{frame_count:,}", *extra_flags])
        return [label, f"{run.seconds:.1f}", *milliseconds, f"{run.peak_megabytes:.0f}"]

    measure_run(FRAME_COUNT)  # Populates the compilation cache.
    rows = [measure_run(100), measure_run(100_000), measure_run(100_000, "--video=annotated.mp4")]
    headers = ["Frames", "Seconds", "ms per frame, first tenth", "Last tenth", "Peak MB"]
    return format_table(rows, headers)


def measure_million_rows(scratch_directory: Path) -> str:
    """Times `convert` and `analyze` on 100 named targets in 10,000 frames, 2 % of them lost."""
    video_path, csv_path = (
        prepare_clip(scratch_directory, "QVGA", 10_000)[0],
        scratch_directory / "rows.csv",
    )
    rng, targets = np.random.default_rng(0), np.arange(100)
    with csv_path.open("w") as file:
        file.write("frame,target,x,y,w,h,score,visible,name\n")
        for frame in range(10_000):
            corners = 110 + 100 * np.sin(frame / np.stack([targets + 50, targets + 70]))
            visible = (frame + 7 * targets) % 500 >= 10
            columns = [frame] * 100, targets, *corners, *rng.uniform(20, 21, (2, 100))
            rows = np.column_stack([*columns, rng.random(100), visible, targets])
            np.savetxt(file, rows, "%d,%d,%.3f,%.3f,%.3f,%.3f,%.3f,%d,fish %d")
    mot_path, cvat_path = scratch_directory / "gt.txt", scratch_directory / "rows.xml"
    commands = {
        "convert to mot": ["convert", csv_path, "--format=mot", f"--out={mot_path}"],
        "convert to cvat": ["convert", csv_path, "--format=cvat", f"--out={cvat_path}"],
        "convert to coco": ["convert", csv_path, "--format=coco"],
        "convert to label-studio": ["convert", csv_path, "--format=label-studio"],
        "convert to yolo, labels only": ["convert", csv_path, "--format=yolo", "--labels_only"],
        "convert to yolo": ["convert", csv_path, "--format=yolo"],
        "convert from mot": ["convert", mot_path, "--format=csv"],
        "convert from cvat": ["convert", cvat_path, "--format=csv"],
        "analyze": ["analyze", csv_path],
        "analyze with a plot": ["analyze", csv_path, "--plot=motion.png"],
    }
    table = []
    for name, (command, *arguments) in commands.items():
        common_flags = f"--source={video_path}", "--out=out"
        result = measure_command(scratch_directory, command, *common_flags, *arguments)
        table.append(
            [name, *(f"{value:.1f}" for value in result[:2]), f"{result.peak_megabytes:.0f}"]
        )
    return format_table(table, ["A million rows", "Seconds", "CPU seconds", "Peak MB"])


def main(argv):
    scratch_directory = Path(argv[1]).resolve()
    scratch_directory.mkdir(exist_ok=True)
    functions = {
        "start": measure_startup,
        "track": measure_track,
        "long": measure_long_video,
        "rows": measure_million_rows,
    }
    for name in TABLES.value:
        print(functions[name](scratch_directory), end="\n\n", flush=True)


if __name__ == "__main__":
    app.run(main)
