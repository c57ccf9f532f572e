"""Compares the frame rate of `evaluate` with that of streaming the same clips sequentially.

    python benchmarks/evaluation.py CLIPS --models=siamvit-tiny,siamfc

Both include decoding and exclude compilation. `evaluate` also writes result files and a report.
"""

import tempfile
import time

from absl import app, flags, logging

import siamjax
from siamjax.evaluation import evaluate, read_dataset
from siamjax.tracking.runtime.slots import Slots, get_default_slot_count

MODELS = flags.DEFINE_list("models", ["siamvit-tiny"], "The siamjax models to time.")
STREAM = flags.DEFINE_bool("stream", True, "Whether to time the stream too.")


def measure_evaluate(tracker, dataset):
    """Returns the seconds that `evaluate` takes, and the AUC."""
    Slots(tracker, get_default_slot_count())  # Compiles before timing starts.
    with tempfile.TemporaryDirectory() as output_directory:
        start_time = time.perf_counter()
        report = evaluate(dataset, [tracker], output_directory, mode="siamjax")
        return time.perf_counter() - start_time, report.summary["trackers"][tracker.name]["auc"]


def measure_stream(tracker, dataset):
    """Returns the seconds that streaming every sequence takes."""
    tracker.stream()  # Compiles before timing starts.
    start_time = time.perf_counter()
    for sequence in dataset.sequences:
        stream, frames = tracker.stream(), sequence.frames()
        stream.add(next(frames), sequence.boxes[0])
        for frame in frames:
            stream.update(frame)
    return time.perf_counter() - start_time


def main(argv):
    dataset = read_dataset(argv[1])
    frame_count = sum(map(len, dataset.sequences))
    for name in MODELS.value:
        tracker = siamjax.load(name)
        seconds, auc = measure_evaluate(tracker, dataset)
        print(f"{name:20} AUC {auc:.3f}, evaluate {frame_count / seconds:7,.0f} frames/s", end="")
        print(
            f", stream {frame_count / measure_stream(tracker, dataset):,.0f}"
            if STREAM.value
            else ""
        )


if __name__ == "__main__":
    logging.set_verbosity(logging.WARNING)
    app.run(main)
