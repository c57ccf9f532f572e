"""Compares the pairs per second of `siamjax train` and of siamfc-pytorch's training loop.

    python benchmarks/training.py --siamfc_pytorch=CHECKOUT --batch=8 --steps=400

Both train SiamFC by the paper's recipe on the same generated JPEG sequences. The first quarter of
the steps, with start-up and compilation, is not counted.
"""

import contextlib
import dataclasses
import io
import os
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from absl import app, flags, logging

from siamjax.data.scene import play_scene
from siamjax.training import loop, metric_logger
from siamjax.training.recipes.catalog import RECIPES

SIAMFC = flags.DEFINE_string("siamfc_pytorch", None, "A checkout of siamfc-pytorch.", required=True)
BATCH = flags.DEFINE_integer("batch", 8, "Pairs per step.")
STEPS = flags.DEFINE_integer("steps", 40, "Steps of each loop.")


def write_sequences(root):
    """Writes 60 sequences that share hard-linked frames, and returns their files and boxes."""
    frames, boxes = zip(*play_scene(100), strict=True)
    sequences = []
    for target in range(60):
        directory, track = root / f"sequence{target}", np.array(boxes)[:, target % 3]
        directory.mkdir()
        files = [str(directory / f"{index:04}.jpg") for index in range(len(frames))]
        for index, (file, frame) in enumerate(zip(files, frames, strict=True)):
            if target:
                os.link(sequences[0][0][index], file)
            else:
                cv2.imwrite(file, frame)
        np.savetxt(directory / "groundtruth_rect.txt", track, "%d", ",")
        sequences.append((files, track))
    return sequences


def measure_pair_rate(owner, method, run):
    """Calls `run`, and returns pairs per second from the return times of `owner.method`."""
    times, original = [], getattr(owner, method)

    def record_time(*args, **kwargs):
        result = original(*args, **kwargs)
        times.append(time.perf_counter())
        return result

    setattr(owner, method, record_time)
    with contextlib.redirect_stdout(io.StringIO()):
        run()
    times = times[len(times) // 4 :]
    return BATCH.value * (len(times) - 1) / (times[-1] - times[0])


def main(argv):
    sys.path.append(SIAMFC.value)
    from siamfc import TrackerSiamFC

    with (
        tempfile.TemporaryDirectory() as data_directory,
        tempfile.TemporaryDirectory() as output_directory,
    ):
        sequences, pair_count = write_sequences(Path(data_directory)), BATCH.value * STEPS.value
        # The peer runs first: its loader forks, which is unsafe once JAX has started threads.
        peer = TrackerSiamFC(epoch_num=1, batch_size=BATCH.value, num_workers=os.cpu_count())
        epoch = [sequences[index % len(sequences)] for index in range(pair_count)]
        peer_rate = measure_pair_rate(
            peer, "train_step", lambda: peer.train_over(epoch, save_dir=output_directory)
        )

        recipe = dataclasses.replace(RECIPES["siamfc-paper"], batch=BATCH.value, steps=STEPS.value)
        options = loop.TrainingOptions(checkpoint_every=STEPS.value)
        siamjax_rate = measure_pair_rate(
            metric_logger.MetricLogger,
            "log_step",
            lambda: loop.train(
                recipe, [data_directory], Path(output_directory, "siamjax"), options
            ),
        )
    ratio = siamjax_rate / peer_rate
    print(f"siamjax {siamjax_rate:,.1f} pairs/s, siamfc-pytorch {peer_rate:,.1f}: {ratio:.2f}x")


if __name__ == "__main__":
    logging.set_verbosity(logging.WARNING)
    app.run(main)
