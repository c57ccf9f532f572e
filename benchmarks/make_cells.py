"""Generates clips outside the shipped models' training distribution, for testing fine-tuning.

    python benchmarks/make_cells.py cells

`cells/train` and `cells/test` imitate microscope video: noisy, low-contrast, rotating cells with
tails. The box bounds one cell's body. The two splits use different seeds.
"""

from pathlib import Path

import cv2
import numpy as np
from absl import app

WIDTH, HEIGHT, FRAME_COUNT, CELL_COUNT = 256, 192, 50, 4


def write_clip(output_directory, seed):
    rng = np.random.default_rng(seed)
    centers = rng.uniform((40, 40), (WIDTH - 40, HEIGHT - 40), (CELL_COUNT, 2))
    headings, turn_rates = rng.uniform(0, 2 * np.pi, CELL_COUNT), rng.normal(0, 0.08, CELL_COUNT)
    radii, intensities = (
        rng.uniform((10, 5), (18, 9), (CELL_COUNT, 2)),
        rng.uniform(135, 165, CELL_COUNT),
    )
    background = cv2.resize(
        rng.normal(120, 8, (8, 10)), (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC
    )
    output_directory.mkdir(parents=True)
    boxes = []
    for index in range(FRAME_COUNT):
        headings += turn_rates + rng.normal(0, 0.05, CELL_COUNT)
        directions = np.stack([np.cos(headings), np.sin(headings)], axis=1)
        centers = (centers + 2.5 * directions).clip(20, (WIDTH - 20, HEIGHT - 20))
        frame = background.copy()
        for cell in reversed(range(CELL_COUNT)):  # The target, cell 0, is drawn last.
            center, tail = centers[cell], centers[cell] - 2.2 * radii[cell, 0] * directions[cell]
            cv2.line(frame, *np.round([center, tail]).astype(int).tolist(), intensities[cell], 3)
            body_mask = np.zeros((HEIGHT, WIDTH), np.uint8)
            cv2.ellipse(body_mask, (center, 2 * radii[cell], np.degrees(headings[cell])), 1, -1)
            frame[body_mask > 0] = intensities[cell]
        boxes.append(np.add(cv2.boundingRect(body_mask), (1, 1, 0, 0)))
        frame = cv2.GaussianBlur(frame, (0, 0), 1.2) + rng.normal(0, 12, frame.shape)
        cv2.imwrite(str(output_directory / f"{index:04}.png"), frame.clip(0, 255).astype(np.uint8))
    np.savetxt(output_directory / "groundtruth_rect.txt", boxes, "%d", ",")


def main(argv):
    for seed in range(32):
        write_clip(Path(argv[1], "train" if seed < 20 else "test", f"cell{seed}"), seed)


if __name__ == "__main__":
    app.run(main)
