"""Convert tracks to an annotation format, or MOTChallenge and CVAT files back to tracks.

Usage: siamjax convert BOXES --source=VIDEO --format=FORMAT --out=PATH [FLAGS]

BOXES is the output of `siamjax track`, a MOTChallenge or CVAT for video file, or any box file.
Except in csv, boxes are clipped to the frame, and lost frames are left out or marked outside.

Example: siamjax convert tracks.csv --source=clip.mp4 --format=cvat --out=clip.xml
"""

import contextlib
import dataclasses
import importlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags as absl_flags

import siamjax
from siamjax.cli import box_commands
from siamjax.errors import InputError
from siamjax.io import paths
from siamjax.registry import require_known

if TYPE_CHECKING:
    from siamjax.annotations.common import VideoInfo
    from siamjax.io.track_table import TrackTable
    from siamjax.io.video_reader import Video

_FORMATS = "mot", "cvat", "coco", "yolo", "label-studio", "csv"
_STRING_FLAGS = {
    "source": "The video or image directory that was tracked.",
    "format": f"One of {', '.join(_FORMATS)}.",
    "out": "The output file, or a new directory for yolo.",
    "label": "One class name for all targets, instead of their own names.",
    "masks": "For coco: the directory that `track --masks` wrote.",
    "images": "For coco: a new directory for the annotated frames.",
}
_BOOL_FLAGS = {
    "labels_only": "For yolo: do not write the frames.",
    "overwrite": "Replace an output file that convert did not write.",
}
_FORMAT_BY_FLAG = {"masks": "coco", "images": "coco", "labels_only": "yolo"}


def define_flags(flags: absl_flags.FlagValues) -> None:
    for name, text in _STRING_FLAGS.items():
        absl_flags.DEFINE_string(name, None, text, flag_values=flags)
    for name, text in _BOOL_FLAGS.items():
        absl_flags.DEFINE_bool(name, False, text, flag_values=flags)


def run(flags: absl_flags.FlagValues, args: list[str]) -> int:
    box_path = box_commands.parse_box_path(args)
    _check_flags(flags)

    from siamjax.annotations.common import write_images
    from siamjax.io.track_table import read_track_table

    writer = importlib.import_module(f"siamjax.annotations.{flags.format.replace('-', '_')}")
    table, output_path = read_track_table(box_path), Path(flags.out)
    if flags.label:
        table = dataclasses.replace(table, names=dict.fromkeys(table.names, flags.label))
    with siamjax.read_video(flags.source) as video, contextlib.ExitStack() as stack:
        info = _describe_video(video, keeps_file_names=not flags.images)
        box_commands.check_frame_range(box_path, table, info.frame_count)
        if flags.format != "csv":
            table = _clip_boxes(box_path, table, info)
        if flags.format == "yolo":
            directory = stack.enter_context(_stage_directory(output_path))
            writer.write_labels(directory, table, info)
            if not flags.labels_only:
                write_images(directory / "images", video, table.frames)
            return 0
        options = {"mask_directory": Path(flags.masks)} if flags.masks else {}
        inputs = [box_path, *video.files]
        stack.enter_context(
            box_commands.lock_files([(output_path, writer.SIGNATURE)], inputs, flags.overwrite)
        )
        if flags.images:
            directory = stack.enter_context(_stage_directory(Path(flags.images)))
            write_images(directory, video, table.frames)
        box_commands.write_chunks(output_path, writer.format_file(table, info, **options))
    return 0


def _check_flags(flags: absl_flags.FlagValues) -> None:
    for name in "source", "format", "out":
        if not flags[name].value:
            raise InputError(f"--{name} is missing; expected --source, --format and --out.")
    require_known("format", flags.format, _FORMATS)
    for name, expected in _FORMAT_BY_FLAG.items():
        if flags[name].value and flags.format != expected:
            raise InputError(f"Got --{name} with --format={flags.format}; expected {expected}.")
    if flags.label and not flags.label.isprintable():
        raise InputError(f"Got --label={flags.label!r}; expected printable characters.")


def _describe_video(video: "Video", keeps_file_names: bool) -> "VideoInfo":
    from siamjax.annotations.common import VideoInfo

    names, frame_count = tuple(path.name for path in video.files), len(video.timestamps)
    has_files = box_commands.is_image_source(video) and len(names) == frame_count
    image_names = names if has_files and keeps_file_names else ()
    height, width, _ = video.first.shape
    name = names[0] if names else "video.mp4"  # A URL may contain a password or a token.
    return VideoInfo(name, width, height, frame_count, video.fps, image_names)


def _clip_boxes(path: Path, table: "TrackTable", info: "VideoInfo") -> "TrackTable":
    table = table.clip_boxes(info.width, info.height)
    if not len(table.frames):
        raise InputError(
            f"{path} has no box inside the {info.width}x{info.height} frame of --source; "
            "expected the video that was tracked."
        )
    return table


@contextlib.contextmanager
def _stage_directory(destination: Path) -> Iterator[Path]:
    """Yields a directory whose entries move to the new `destination` if no exception occurs."""
    paths.check_new_directory(destination)
    with (
        paths.lock_output(destination, is_directory=True),
        paths.make_staging_directory(destination) as directory,
    ):
        yield directory
        for path in list(directory.iterdir()):
            path.rename(destination / path.name)
