"""Measures how often two identical objects keep their identities when they cross.

    python benchmarks/crossings.py --model=siamvit-small --count=10

Each generated video is tracked three ways: the front object alone, the rear object alone, and both
in one stream. An identity is kept if the last box is visible and has an IoU above 0.5.
"""

import dataclasses

import cv2
import numpy as np
from absl import app, flags, logging
from reporting import format_table

import siamjax
from siamjax.geometry.boxes import iou

MODEL = flags.DEFINE_string("model", "siamvit-small", "The siamjax model to measure.")
IDENTITY = flags.DEFINE_bool("identity", False, "Whether to enable identity tracking.")
COUNT = flags.DEFINE_integer("count", 10, "The videos of each kind.")
SEED = flags.DEFINE_integer("seed", 0, "The seed of the first video.")

KINDS = ["head-on", "overtaking", "diagonal", "pause"]
FRAME_SIZE = np.array([480, 480])


def generate_paths(kind, rng):
    """Returns [T, 2, 4]: the rear and the front box, which meet near the frame's center."""
    size, heading = rng.uniform(28, 48, 2), rng.uniform(0, 2 * np.pi)
    side = np.sqrt(size.prod())
    turn = {"overtaking": 0, "diagonal": rng.uniform(1, 2.1)}.get(kind, np.pi)
    speeds = side * rng.uniform(0.06, 0.16, 2)
    if kind == "overtaking":
        speeds = side * rng.permutation([rng.uniform(0.02, 0.05), rng.uniform(0.13, 0.18)])
    angles = heading + np.array([0, turn])
    velocities = speeds[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    half_count = int(2.5 * side / np.linalg.norm(velocities[0] - velocities[1]))
    times = np.arange(-half_count, half_count + 1)
    if kind == "pause":  # Both stop for 5 to 14 frames while they overlap.
        stop = half_count + rng.integers(-2, 3)
        times = np.insert(times, stop, [times[stop]] * rng.integers(5, 15))
    centers = FRAME_SIZE / 2 + side * rng.uniform(-0.15, 0.15, (2, 2))
    corners = centers + times[:, None, None] * velocities - size / 2
    return np.concatenate([corners, np.broadcast_to(size, corners.shape)], -1)


def render_video(paths, rng):
    """Returns noisy frames with one textured sprite, round or square, at every box of `paths`."""

    def make_texture(cell_count, size, low, high):
        cells = rng.uniform(low, high, (cell_count, cell_count, 3)).astype(np.float32)
        return cv2.resize(cells, size, interpolation=cv2.INTER_CUBIC).clip(0, 255)

    size = FRAME_SIZE.tolist()
    background, sprite = make_texture(20, size, 70, 150), make_texture(4, (48, 48), -60, 320)
    alpha = cv2.circle(np.zeros((48, 48), np.float32), (24, 24), int(rng.choice([24, 48])), 1, -1)
    sprite = np.dstack([sprite * alpha[..., None], alpha])
    noise = rng.normal(0, 2, (2 * size[1], size[0], 3)).astype(np.float32)
    frames = []
    for boxes in paths:
        frame = background + noise[rng.integers(size[1]) :][: size[1]]
        for x, y, w, h in boxes:
            layer = cv2.warpAffine(sprite, np.array([[w / 48, 0, x], [0, h / 48, y]]), size)
            frame = layer[..., :3] + frame * (1 - layer[..., 3:])
        frames.append(cv2.convertScaleAbs(frame))
    return frames


def track_objects(tracker, frames, paths):
    """Returns [N] bool: whether each of `paths` [T, N, 4], in one stream, keeps its identity."""
    stream = tracker.stream()
    stream.add(frames[0], paths[0])
    *_, last = (stream.update(frame) for frame in frames[1:])
    return last.visible & (iou(last.boxes, paths[-1]) > 0.5)


def main(argv):
    tracker, rows = siamjax.load(MODEL.value), []
    if IDENTITY.value:
        tracker = dataclasses.replace(tracker, config=tracker.config.enable_identity_tracking())
    for kind_index, kind in enumerate(KINDS):
        kept_counts = np.zeros(3, int)
        for seed in range(SEED.value, SEED.value + COUNT.value):
            rng = np.random.default_rng([kind_index, seed])
            paths = generate_paths(kind, rng)
            frames = render_video(paths, rng)
            selections = [1], [0], [0, 1]
            kept_counts += [track_objects(tracker, frames, paths[:, s]).all() for s in selections]
        rows.append([kind, *(f"{count} of {COUNT.value}" for count in kept_counts)])
    print(format_table(rows, ["Crossing", "Front alone", "Rear alone", "Together"]))


if __name__ == "__main__":
    logging.set_verbosity(logging.WARNING)
    app.run(main)
