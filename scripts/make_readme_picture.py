"""Writes docs/tracking.jpg, the last frame of a `siamjax track --video` run with the default model.

Usage: python scripts/make_readme_picture.py worker-zone-detection.mp4

The clip is from https://github.com/intel-iot-devkit/sample-videos, under CC BY 4.0.
"""

import sys
import tempfile
from pathlib import Path

import cv2

import siamjax
from siamjax.cli.main import main

PICTURE_PATH = Path(__file__).resolve().parents[1] / "docs" / "tracking.jpg"
START_INDEX, END_INDEX = 2220, 2400
BOX_FLAGS = "--box=left=277,314,250,670", "--box=right=617,274,203,604"


def write_picture(clip: str) -> None:
    with tempfile.TemporaryDirectory() as directory:
        video_path, csv_path = Path(directory, "seen.mp4"), Path(directory, "tracks.csv")
        flags = [f"--start={START_INDEX}", f"--end={END_INDEX}", *BOX_FLAGS]
        if status := main(["track", clip, *flags, f"--video={video_path}", f"--out={csv_path}"]):
            sys.exit(status)
        with siamjax.read_video(video_path, start=END_INDEX - START_INDEX) as video:
            frame = video.first[60:820]  # Omits the empty floor.
    picture = cv2.resize(frame, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    cv2.imwrite(str(PICTURE_PATH), picture[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 85])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    write_picture(sys.argv[1])
