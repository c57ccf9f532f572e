import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import siamjax
from siamjax.geometry.boxes import iou, xyxy_to_xywh
from siamjax.io.video_writer import VideoWriter

EXAMPLE_PATH = Path(__file__).parents[1] / "examples" / "track_detections.py"


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(EXAMPLE_PATH)


def test_track_detections_adds_corrects_and_removes_tracks(example, pixel_tracker, render_frames):
    first = [[30 + 2 * t, 40, 40, 30] if 1 <= t < 12 else None for t in range(30)]
    second = [[250 - 2 * t, 150, 30, 44] if t >= 7 else None for t in range(30)]
    frames = render_frames(first, second)
    detector = example["create_motion_detector"](frames[0])
    tracks = [t for _, t in example["track_detections"](pixel_tracker, frames, detector, 5)]
    assert [len(each) for each in tracks[:5]] == [0] * 5
    assert [each.tracker_id.tolist() for each in tracks[25:]] == [[1]] * 5
    for target, path, indices in (0, first, range(5, 12)), (1, second, range(10, 30)):
        for index in indices:
            (box,) = xyxy_to_xywh(tracks[index].xyxy[tracks[index].tracker_id == target])
            assert iou(box, np.array(path[index], float)) > 0.7


def test_track_detections_follows_corrected_box(example, pixel_tracker, make_frame):
    boxes = iter([[100, 80, 130, 104], [94, 74, 136, 110]])

    def detect_objects(frame):
        return example["sv"].Detections(np.array([next(boxes)]))

    frames = [make_frame(100, 80)] * 4
    *_, (_, tracks) = example["track_detections"](pixel_tracker, frames, detect_objects, 2)
    assert tracks.tracker_id.tolist() == [0]
    np.testing.assert_allclose(tracks.xyxy, [[94, 74, 136, 110]], atol=1.5)


def test_track_detections_draws_video(example, pixel_tracker, make_frame, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with VideoWriter(Path("clip.mp4"), (200, 320, 3), 30) as writer:
        for frame in [make_frame()] * 5 + [make_frame(100, 80)] * 7:
            writer.write(frame)
    monkeypatch.setattr(siamjax, "load", lambda _: pixel_tracker, raising=False)
    monkeypatch.setattr(sys, "argv", ["example", "clip.mp4", "seen.mp4"])
    example["main"]()
    before, after = (np.array([*siamjax.read_video(n)], int) for n in ("clip.mp4", "seen.mp4"))
    changed_counts = (abs(after - before).max(-1) > 60).sum((1, 2))
    assert (changed_counts > 100).tolist() == [False] * 10 + [True] * 2
