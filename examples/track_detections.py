"""Runs a detector on every tenth frame, tracks in between, and draws with supervision.

    pip install supervision
    python examples/track_detections.py clip.mp4 seen.mp4

The detector here finds moving objects before a fixed camera, so it needs no weights. Any function
from an RGB frame to `sv.Detections` can replace it.
"""

import argparse
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
import supervision as sv
from scipy.optimize import linear_sum_assignment

import siamjax
from siamjax.environment import configure_jax
from siamjax.io.video_writer import VideoWriter

if TYPE_CHECKING:
    from siamjax.tracking import Tracker

type Detector = Callable[[np.ndarray], sv.Detections]

MIN_IOU = 0.3  # For a detection to continue a track.
MAX_MISS_COUNT = 3  # A track ends after this many consecutive detector runs without a match.
MIN_AREA = 100  # Pixels.


def create_motion_detector(first_frame: np.ndarray) -> Detector:
    """Returns a detector of the regions that differ from a slowly updated background."""
    subtractor = cv2.createBackgroundSubtractorMOG2(detectShadows=False)
    subtractor.apply(first_frame)

    def detect_objects(frame: np.ndarray) -> sv.Detections:
        mask = subtractor.apply(frame, learningRate=0.02)
        mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((7, 7), np.uint8))
        regions = cv2.connectedComponentsWithStats(mask)[2][1:]  # x, y, w, h, area
        return sv.Detections(sv.xywh_to_xyxy(regions[regions[:, 4] >= MIN_AREA, :4]))

    return detect_objects


def track_detections(
    tracker: "Tracker", frames: Iterable[np.ndarray], detect_objects: Detector, interval: int = 10
) -> Iterator[tuple[np.ndarray, sv.Detections]]:
    """Yields each frame with its visible tracks, whose `tracker_id`s persist across detections."""
    stream, miss_counts = tracker.stream(box_format="xyxy"), dict[int, int]()
    for index, frame in enumerate(frames):
        result = stream.update(frame)
        boxes = dict(zip(result.ids[result.visible], result.boxes[result.visible], strict=True))
        if index % interval == 0:
            detections = detect_objects(frame).xyxy
            ious = sv.box_iou_batch(detections, result.boxes)
            pairs = zip(*linear_sum_assignment(ious, maximize=True), strict=True)
            matches = {i: int(result.ids[j]) for i, j in pairs if ious[i, j] >= MIN_IOU}
            miss_counts = {target: count + 1 for target, count in miss_counts.items()}
            for detection_index, box in enumerate(detections):
                if (target := matches.get(detection_index)) is None:
                    target = stream.add(frame, box)
                else:
                    stream.correct(target, frame, box)
                boxes[target], miss_counts[target] = box, 0
            for target in [t for t, count in miss_counts.items() if count == MAX_MISS_COUNT]:
                stream.remove(target)
                boxes.pop(target, None)
                del miss_counts[target]
        xyxy = np.array([*boxes.values()], float).reshape(-1, 4)
        yield frame, sv.Detections(xyxy, tracker_id=np.array([*boxes], int))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", help="a video file or a directory of images")
    parser.add_argument("output", type=Path, help="a new .mp4 or .webm file")
    parser.add_argument("--model", default="siamvit-nano")
    args = parser.parse_args()
    if args.output.exists():
        parser.error(f"{args.output} exists; expected a new file.")

    box_annotator = sv.BoxAnnotator(color_lookup=sv.ColorLookup.TRACK)
    label_annotator = sv.LabelAnnotator(color_lookup=sv.ColorLookup.TRACK)
    configure_jax()  # Caches the compiled model for later runs. It must precede JAX's import.
    tracker = siamjax.load(args.model)
    with (
        siamjax.read_video(args.source) as video,
        VideoWriter(args.output, video.first.shape, video.fps) as writer,
    ):
        for frame, tracks in track_detections(tracker, video, create_motion_detector(video.first)):
            canvas = cv2.cvtColor(frame, cv2.COLOR_RGB2BGR)  # supervision draws on BGR.
            canvas = box_annotator.annotate(canvas, tracks)
            canvas = label_annotator.annotate(canvas, tracks, [f"#{i}" for i in tracks.tracker_id])
            writer.write(cv2.cvtColor(canvas, cv2.COLOR_BGR2RGB), video.seconds)


if __name__ == "__main__":
    main()
