"""Measure each target's position, velocity, acceleration and path length.

Usage: siamjax analyze BOXES --source=VIDEO [FLAGS]

BOXES is the output of `siamjax track`, a MOTChallenge or CVAT for video file, or any box file.
Writes a row per visible box. Times are the video's timestamps, and y points down.

Example: siamjax analyze tracks.csv --source=clip.mp4 --scale=0.45m/374px --plot=motion.png
"""

import math
import re
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags as absl_flags

import siamjax
from siamjax.cli import box_commands
from siamjax.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from siamjax.io.track_table import TrackTable
    from siamjax.io.video_reader import Video

_CSV_SIGNATURE = rb"\Aframe,target,seconds,center_x,center_y,[a-z_,]*,distance(,name)?\n"
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_SCALE = re.compile(rf"({_NUMBER})\s*([^\W\d_]+)\s*/\s*({_NUMBER})?\s*(?i:px|pixels?)")
_STRING_FLAGS = {
    "source": "The video or image directory that was tracked.",
    "scale": "A known length and its size in the image, such as 0.45m/374px. [default: pixels]",
    "out": "The CSV file for the rows, instead of standard output.",
    "plot": "A .png or .svg file for a plot of the paths and speeds.",
}


def define_flags(flags: absl_flags.FlagValues) -> None:
    for name, text in _STRING_FLAGS.items():
        absl_flags.DEFINE_string(name, None, text, flag_values=flags)
    absl_flags.DEFINE_float(
        "fps", None, "The capture rate, which replaces the timestamps.", flag_values=flags
    )
    absl_flags.DEFINE_integer(
        "window", 7, "The odd number of frames in each smoothing fit.", flag_values=flags
    )
    absl_flags.DEFINE_bool(
        "overwrite", False, "Replace output files that analyze did not write.", flag_values=flags
    )


def run(flags: absl_flags.FlagValues, args: list[str]) -> int:
    box_path = box_commands.parse_box_path(args)
    _check_flags(flags)
    scale, unit = (1.0, "px") if flags.scale is None else parse_scale(flags.scale)

    from siamjax.analysis.motion import compute_motion, format_motion
    from siamjax.io.track_table import read_track_table

    table = read_track_table(box_path)
    table = table.select_rows(table.visible)
    inputs, background, pixel_size = [box_path], None, (scale, scale)
    if flags.source:
        with siamjax.read_video(flags.source) as video:
            seconds = _get_seconds(box_path, table, video, flags.fps)
            inputs, background = [box_path, *video.files], video.first
            if flags.scale:
                pixel_size = scale * video.pixel_aspect, scale
    else:
        seconds = table.frames / flags.fps

    csv_path = Path(flags.out) if flags.out else None
    outputs = [(csv_path, _CSV_SIGNATURE)] if csv_path else []
    if flags.plot:
        from siamjax.analysis import plot  # Matplotlib takes half a second to import.

        outputs.append((Path(flags.plot), plot.SIGNATURE))
    with box_commands.lock_files(outputs, inputs, flags.overwrite):
        motion = compute_motion(table, seconds, flags.window, pixel_size)
        if flags.plot:
            file_format = flags.plot[-3:].lower()
            image = plot.draw_motion(table, motion, unit, pixel_size, background, file_format)
            box_commands.write_chunks(Path(flags.plot), [image])
        decimal_count = max(3 - math.floor(math.log10(scale)), 0)  # A thousandth of a pixel.
        box_commands.write_chunks(csv_path, format_motion(table, motion, decimal_count))
    return 0


def parse_scale(text: str) -> tuple[float, str]:
    """Returns a pixel's length and its unit from text such as `0.45m/374px` or `2um/px`."""
    if match := _SCALE.fullmatch(text.strip()):
        length, unit, pixel_count = match.groups("1")
        if float(pixel_count) and 1e-12 <= (scale := float(length) / float(pixel_count)) <= 1e6:
            return scale, unit
    raise InputError(
        f"Got --scale={text}; expected a positive length, its unit and its size in pixels, "
        "such as 0.45m/374px."
    )


def _check_flags(flags: absl_flags.FlagValues) -> None:
    if not flags.source and flags.fps is None:
        raise InputError("The frames have no times; expected --source=VIDEO or --fps.")
    if flags.fps is not None and not 1e-6 <= flags.fps <= 1e6:
        raise InputError(f"Got --fps={flags.fps:g}; expected a rate from 0.000001 to 1000000.")
    if flags.window not in range(3, 1002, 2):
        raise InputError(f"Got --window={flags.window}; expected an odd number from 3 to 1001.")
    if flags.plot and Path(flags.plot).suffix.lower() not in (".png", ".svg"):
        raise InputError(f"Got --plot={flags.plot}; expected a .png or .svg file.")


def _get_seconds(
    path: Path, table: "TrackTable", video: "Video", fps: float | None
) -> "np.ndarray":
    """Returns the time of each row of `table`, [N]."""
    import numpy as np

    box_commands.check_frame_range(path, table, len(video.timestamps))
    if fps:
        return table.frames / fps
    if box_commands.is_image_source(video):
        raise InputError("--source has images, which have no timestamps; expected --fps too.")
    # An annotation may cover a frame that a damaged file lacks.
    known = np.flatnonzero(np.isfinite(video.timestamps))
    return np.interp(table.frames, known, video.timestamps[known])
