"""Writes the rows, video and masks of `track` frame by frame."""

import contextlib
import csv
import dataclasses
import io
import sys
from collections.abc import Generator, Iterable, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from siamjax.cli.row_files import check_unedited, open_row_file
from siamjax.cli.target_parser import format_numbers
from siamjax.cli.track_runner import TrackedFrame
from siamjax.errors import InputError
from siamjax.io import paths
from siamjax.io.box_files import TRACK_COLUMNS, escape_formula
from siamjax.io.drawing import TrackPainter, TrackRow
from siamjax.io.images import IMAGE_SUFFIXES
from siamjax.io.video_reader import VIDEO_SUFFIXES, Video
from siamjax.io.video_writer import VIDEO_SIGNATURE, VideoWriter

_TRAIL_SECONDS = 2


@dataclasses.dataclass(frozen=True)
class TrackOutputs:
    """The output paths of a run.

    Attributes:
        csv_path: the rows, or None for standard output.
        video_path: the `.mp4` or `.webm` file with the boxes drawn.
        mask_directory: receives each mask as `TARGET/FRAME.png`.
    """

    csv_path: Path | None = None
    video_path: Path | None = None
    mask_directory: Path | None = None

    @contextlib.contextmanager
    def lock_paths(self, inputs: Iterable[Path], overwrite: bool) -> Iterator[None]:
        """Validates and locks every output. Raises InputError without modifying any file."""
        paths.check_outputs([path for path in (self.csv_path, self.video_path) if path], inputs)
        if self.csv_path and self.csv_path.suffix.lower() in VIDEO_SUFFIXES | IMAGE_SUFFIXES:
            raise InputError(f"--out={self.csv_path} names a media file; expected a CSV file.")
        with contextlib.ExitStack() as stack:
            if self.csv_path:
                stack.enter_context(paths.lock_output(self.csv_path))
                check_unedited(self.csv_path, overwrite)
            if self.video_path:
                stack.enter_context(paths.lock_output(self.video_path))
                paths.check_replaceable(self.video_path, VIDEO_SIGNATURE, overwrite)
            if self.mask_directory:
                paths.check_new_directory(self.mask_directory)
                stack.enter_context(paths.lock_output(self.mask_directory, is_directory=True))
            yield


def write_tracks(
    steps: Iterable[TrackedFrame],
    video: Video,
    names: Sequence[str],
    outputs: TrackOutputs,
    draw: bool = False,
) -> Generator[TrackedFrame]:
    """Yields each of `steps`, the tracked frames of `video`, after writing it to `outputs`.

    Args:
        names: each target's name, or "".
        draw: yield frames with their rows drawn, as it also does for a video output.
    """
    painter = TrackPainter(dict(enumerate(names)), round(_TRAIL_SECONDS * video.fps))
    name_cells = [[escape_formula(name)] if any(names) else [] for name in names]
    start_seconds = video.seconds
    with contextlib.ExitStack() as stack:
        csv_file, writer = sys.stdout, None
        if outputs.video_path:
            writer = VideoWriter(
                outputs.video_path, video.first.shape, video.fps, video.pixel_aspect
            )
            stack.enter_context(writer)
        if outputs.csv_path:
            csv_file = stack.enter_context(open_row_file(outputs.csv_path))
        elif any(names) and isinstance(csv_file, io.TextIOWrapper):
            csv_file.reconfigure(encoding="utf-8")  # The locale's encoding may lack a character.
        csv_file.write(",".join(TRACK_COLUMNS + ("name",) * any(names)) + "\n")
        for frame, rows in steps:
            csv_file.write(_format_rows(rows, name_cells))
            csv_file.flush()
            if writer or draw:
                frame = painter.draw_frame(frame, rows)
            if writer:
                writer.write(frame, video.seconds - start_seconds)
            if outputs.mask_directory:
                write_masks(outputs.mask_directory, rows)
            yield frame, rows


def write_masks(directory: Path, rows: Iterable[TrackRow]) -> None:
    """Writes the mask of each row that has one as `TARGET/FRAME.png`."""
    for row in rows:
        if row.mask is not None:
            path = directory / str(row.target_index) / f"{row.frame_index:06}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(cv2.imencode(".png", row.mask * np.uint8(255))[1].tobytes())


def _format_rows(rows: Iterable[TrackRow], name_cells: Sequence[list[str]]) -> str:
    """Returns one string for a frame's rows, so that an interrupt cannot split them."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in rows:
        values = [row.frame_index, row.target_index, *row.box, row.score, row.visible]
        writer.writerow(format_numbers(values).split(",") + name_cells[row.target_index])
    return text.getvalue()
