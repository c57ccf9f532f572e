"""Measures how reliably a tracker reports an absent target, and how soon it re-detects it.

    python benchmarks/recovery.py CLIPS --models=siamvit-small,siamvit-tiny

Each test video is 20 frames of a clip, 30 frames of another clip, and the next 30 frames of the
first, shifted cyclically so that the target reappears in the opposite corner.
"""

import itertools

import cv2
import numpy as np
from absl import app, flags, logging

import siamjax
from siamjax.data.layouts import read_dataset
from siamjax.geometry.boxes import iou, xywh_to_cxcywh
from siamjax.tracking import Slots

MODELS = flags.DEFINE_list("models", ["siamvit-small"], "The siamjax models to measure.")

LEADING_FRAMES, ABSENT_FRAMES, TRAILING_FRAMES = 20, 30, 30


def insert_absence(frames, boxes, other_frames):
    """Returns the test video's frames, and its ground-truth boxes after the absence."""
    size = np.array(frames[0].shape[1::-1])
    trailing_boxes = boxes[LEADING_FRAMES : LEADING_FRAMES + TRAILING_FRAMES]
    # The shift keeps the target's whole trajectory inside the frame.
    low, high = trailing_boxes[:, :2].min(0), (trailing_boxes[:, :2] + trailing_boxes[:, 2:]).max(0)
    margin = np.minimum(0.1 * size, (size - high + low) / 2)
    is_top_left = xywh_to_cxcywh(boxes[LEADING_FRAMES - 1])[:2] < size / 2
    shift = np.where(is_top_left, size - margin - high, margin - low).astype(int)
    inserted = [cv2.resize(frame, size.tolist()) for frame in other_frames[:ABSENT_FRAMES]]
    shifted = [np.roll(frame, shift[::-1], (0, 1)) for frame in frames[LEADING_FRAMES:]]
    return frames[:LEADING_FRAMES] + inserted + shifted, trailing_boxes + np.pad(shift, (0, 2))


def main(argv):
    sequences = read_dataset(argv[1]).sequences
    heads = [
        list(itertools.islice(s.frames(), LEADING_FRAMES + TRAILING_FRAMES)) for s in sequences
    ]
    other_heads = heads[len(heads) // 2 :] + heads[: len(heads) // 2]
    videos = [
        insert_absence(head, sequence.boxes, other)
        for head, sequence, other in zip(heads, sequences, other_heads, strict=True)
    ]
    relative_sizes = np.array(
        [np.sqrt(expected[0, 2:].prod() / frames[0][..., 0].size) for frames, expected in videos]
    )
    for model in MODELS.value:
        slots = Slots(siamjax.load(model), len(videos))
        for index, sequence in enumerate(sequences):
            slots.start(index, heads[index][0], sequence.boxes[0])
        steps = itertools.islice(zip(*(frames for frames, _ in videos), strict=True), 1, None)
        results = [slots.step(dict(enumerate(frames))) for frames in steps]
        boxes, _, visible = (
            np.stack(column, 1)[: len(videos)] for column in zip(*results, strict=True)
        )

        recovered = (
            iou(boxes[:, -TRAILING_FRAMES:], np.stack([expected for _, expected in videos])) > 0.5
        )
        recovered &= visible[:, -TRAILING_FRAMES:]
        delays = np.where(recovered.any(1), recovered.argmax(1) + 1, np.inf)
        absent_rate = 1 - visible[:, -TRAILING_FRAMES - ABSENT_FRAMES : -TRAILING_FRAMES].mean()
        print(f"{model}: not visible on {absent_rate:.1%} of inserted frames, ", end="")
        print(f"re-detected within 10 frames in {(delays <= 10).sum()} of {len(videos)} clips")
        for low, high in itertools.pairwise([0, 0.08, 0.15, 1]):
            bin_delays = np.sort(delays[(relative_sizes >= low) & (relative_sizes < high)])
            print(f"  target {low:.0%} to {high:.0%} of the frame's side: {bin_delays}")


if __name__ == "__main__":
    logging.set_verbosity(logging.WARNING)
    app.run(main)
