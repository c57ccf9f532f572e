"""Encodes the synthetic scene as a video, then tracks it as `siamjax track` does."""

import contextlib
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np

from siamjax.cli.common import show_progress
from siamjax.cli.target_parser import Keyframe
from siamjax.cli.track_runner import track_forward
from siamjax.cli.track_writer import TrackOutputs, write_tracks
from siamjax.data import scene
from siamjax.geometry.boxes import iou
from siamjax.io import paths
from siamjax.io.video_reader import read_video
from siamjax.io.video_writer import VIDEO_SIGNATURE, VideoWriter
from siamjax.tracking import Stream

FRAME_COUNT = 150
FILE_NAMES = "demo-scene.mp4", "demo-tracks.csv", "demo.mp4", "demo.png"


def run_demo(
    stream: Stream, output_directory: Path, overwrite: bool
) -> tuple[list[Keyframe], float]:
    """Writes `FILE_NAMES`, and returns the first boxes and the mean IoU with the ground truth."""
    scene_path, csv_path, video_path, image_path = files = [
        output_directory / name for name in FILE_NAMES
    ]
    outputs = TrackOutputs(csv_path, video_path)
    with paths.lock_output(output_directory, is_directory=True), outputs.lock_paths([], overwrite):
        paths.check_outputs(files)
        for path in scene_path, image_path:
            paths.check_replaceable(path, VIDEO_SIGNATURE, overwrite)
        ground_truth = _write_scene(scene_path)
        keyframes = [Keyframe(tuple(box)) for box in ground_truth[0].tolist()]
        tile_indices, tiles, boxes = np.linspace(0, FRAME_COUNT - 1, 4).round(), [], []
        with read_video(scene_path) as video:
            tracked = track_forward(stream, video, [[keyframe] for keyframe in keyframes])
            steps = write_tracks(tracked, video, [""] * len(keyframes), outputs)
            with contextlib.closing(steps):
                for annotated, rows in show_progress(steps, FRAME_COUNT):
                    boxes.append([row.box for row in rows])
                    if video.index in tile_indices:
                        tiles.append(annotated)
        _write_png(image_path, np.vstack([np.hstack(tiles[:2]), np.hstack(tiles[2:])]))
    # The first frame is excluded because its boxes are the input.
    return keyframes, float(iou(np.array(boxes), ground_truth)[1:].mean())


def _write_scene(path: Path) -> np.ndarray:
    """Encodes the scene and returns its ground-truth `xywh` boxes [FRAME_COUNT, 3, 4]."""
    ground_truth = []
    with VideoWriter(path, scene.SHAPE, scene.FPS) as writer:
        for frame, boxes in scene.play_scene(FRAME_COUNT):
            writer.write(frame)
            ground_truth.append(boxes)
    return np.array(ground_truth)


def _write_png(path: Path, image: np.ndarray) -> None:
    """Writes an RGB image with the signature in a text chunk, which follows the 33-byte header."""
    png = cv2.imencode(".png", image[..., ::-1])[1].tobytes()
    chunk = b"tEXtComment\0" + VIDEO_SIGNATURE
    chunk = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    paths.write_atomically(path, png[:33] + chunk + png[33:])
