"""Measures identity and steadiness on six real scenes.

    python benchmarks/scenes.py SCENES --model=siamvit-small

SCENES has NAME.mp4, NAME.flags with the `--box` flags of `siamjax track`, and for some scenes
NAME.csv with the reference centers: `frame,target,x,y`.
"""

import dataclasses
import re
from pathlib import Path

import numpy as np
from absl import app, flags, logging
from reporting import format_table

import siamjax
from siamjax.geometry.boxes import iou, xywh_to_cxcywh

NAMES = ["cups", "fish", "toss", "juggle", "cars", "squat"]
MODEL = flags.DEFINE_string("model", "siamvit-small", "The siamjax model to measure.")
IDENTITY = flags.DEFINE_bool("identity", False, "Whether to enable identity tracking.")
SCENES = flags.DEFINE_list("scenes", NAMES, "The scenes to run.")


def track_scene(tracker, path):
    """Returns boxes [T, N, 4], scores [T, N] and visible [T, N]; zeros before the targets start."""
    starts = re.findall(r"--box=([\d.,]+)@?(\d*)", path.with_suffix(".flags").read_text())
    first_boxes = np.array([box.split(",") for box, _ in starts], float)
    count, start_index = len(starts), int(starts[0][1] or 0)
    stream, rows = tracker.stream(count), []
    for index, frame in enumerate(siamjax.read_video(path)):
        if index > start_index:
            rows.append(stream.update(frame)[1:])
            continue
        is_start = index == start_index
        if is_start:
            stream.add(frame, first_boxes)
        rows.append((first_boxes * is_start, np.full(count, is_start), np.full(count, is_start)))
    return tuple(np.stack(column) for column in zip(*rows, strict=True))


def measure_scene(path, boxes, visible):
    """Yields the rows of a scene: measure, value and goal."""
    if path.stem == "cups":
        overlaps = np.triu(iou(boxes[:, :, None], boxes[:, None]), 1)
        is_shared = (overlaps > 0.7) & visible[:, :, None] & visible[:, None]
        yield "frames with two visible boxes on one cup", is_shared.any((1, 2)).sum(), "at most 3"
        is_separate = visible.all(1) & (overlaps.max((1, 2)) < 0.3)
        yield "frames 160, 235, 270 with three boxes", is_separate[[160, 235, 270]].sum(), "3"
        return
    if path.stem == "cars":
        yield "visible frames after 115", visible[116:].sum(), "at most 5"
        return

    reference = np.loadtxt(path.with_suffix(".csv"), delimiter=",", skiprows=1)
    indices, expected = tuple(reference[:, :2].astype(int).T), reference[:, 2:]
    centers = xywh_to_cxcywh(boxes[indices])[:, :2]
    if path.stem == "squat":
        velocity, expected_velocity = np.diff(centers[:, 1]), np.diff(expected[:, 1])
        error = np.sqrt(np.square(velocity - expected_velocity).mean())
        yield "RMS error of vertical velocity, px a frame", f"{error:.2f}", "at most 1.2"
        excess = abs(velocity).max() / abs(expected_velocity).max() - 1
        yield "error of peak speed", f"{excess:+.0%}", "within 10%"
        return
    tolerance, goal = {"fish": (20, 400), "toss": (10, 1), "juggle": (40, 5)}[path.stem]
    is_wrong = np.linalg.norm(centers - expected, axis=1) > tolerance
    measure = f"rows over {tolerance} px off, of {len(is_wrong)}"
    wrong_visible_count = (is_wrong & visible[indices]).sum()
    yield measure, is_wrong.sum(), f"at most {goal}" * (path.stem == "toss")
    yield "of those, visible", wrong_visible_count, f"at most {goal}"


def main(argv):
    tracker, rows = siamjax.load(MODEL.value), []
    if IDENTITY.value:
        tracker = dataclasses.replace(tracker, config=tracker.config.enable_identity_tracking())
    for name in SCENES.value:
        path = Path(argv[1], f"{name}.mp4")
        boxes, _, visible = track_scene(tracker, path)
        rows += [[name, *map(str, row)] for row in measure_scene(path, boxes, visible)]
    print(format_table(rows, ["Scene", "Measure", MODEL.value, "Goal"]))


if __name__ == "__main__":
    logging.set_verbosity(logging.WARNING)
    app.run(main)
