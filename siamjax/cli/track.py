"""Track targets through a video file, an image directory, a camera, a URL or standard input (-).

Usage: siamjax track SOURCE --box=[NAME=]X,Y,W,H[@WHEN] ... [FLAGS]
       siamjax track SOURCE --select [FLAGS]

Writes the rows `frame,target,x,y,w,h,score,visible` frame by frame. Frames and targets are numbered
from 0, targets in the order given. WHEN is a frame (120) or a time (2.5s, 1:10). Ctrl-C stops
tracking and keeps the output so far.

Example: siamjax track clip.mp4 --box=198,214,34,81 --out=tracks.csv --video=seen.mp4
"""

from pathlib import Path

from absl import flags as absl_flags

from siamjax.cli import common
from siamjax.cli.target_parser import parse_keyframe, read_keyframes
from siamjax.errors import InputError
from siamjax.io.positions import parse_position
from siamjax.io.urls import redact_url
from siamjax.weights import manifest

_RANGE_FLAGS = {
    "start": "The first frame to track, or its time.",
    "end": "The last frame to track, or its time.",
}
_OUTPUT_FLAGS = {
    "out": "The CSV file for the rows, instead of standard output.",
    "video": "An .mp4 or .webm file for the video with the boxes, names and trails drawn.",
    "masks": "A new directory for each target's mask on each frame.",
}


def define_flags(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_multi_string(
        "box",
        [],
        "A target's left, top, width and height in pixels, on the first frame or at @WHEN. Repeat "
        "it for more targets. The same NAME again corrects that target, and NAME=end@WHEN ends it.",
        flag_values=flags,
    )
    absl_flags.DEFINE_string(
        "boxes", None, "A file of --box values, one per line.", flag_values=flags
    )
    absl_flags.DEFINE_bool(
        "select",
        False,
        "Drag boxes with the mouse on any frame, over the earlier results in --out.",
        flag_values=flags,
    )
    for name, help_text in _RANGE_FLAGS.items():
        absl_flags.DEFINE_string(name, None, help_text, flag_values=flags)
    absl_flags.DEFINE_bool(
        "backward", False, "Also track each target back from its first box.", flag_values=flags
    )
    absl_flags.DEFINE_bool(
        "live",
        None,
        "Drop frames to keep up with the source. The default for cameras and streaming URLs.",
        flag_values=flags,
    )
    common.define_model_flag(flags)
    for name, help_text in _OUTPUT_FLAGS.items():
        absl_flags.DEFINE_string(name, None, help_text, flag_values=flags)
    absl_flags.DEFINE_bool(
        "show", False, "Play the result in a window while tracking.", flag_values=flags
    )
    absl_flags.DEFINE_bool(
        "overwrite",
        False,
        "Replace output files that siamjax did not write, or that were edited.",
        flag_values=flags,
    )


def run(flags: absl_flags.FlagValues, args: list[str]) -> int:
    source = _parse_source(args)
    keyframes = [parse_keyframe(text) for text in flags.box]
    box_files = [] if flags.boxes is None else [Path(flags.boxes)]
    keyframes = [keyframe for path in box_files for keyframe in read_keyframes(path)] + keyframes
    if not keyframes and not flags.select:
        raise InputError("There is no target; expected --box=x,y,w,h, or --select to drag one.")
    start = 0 if flags.start is None else parse_position(flags.start)
    end = None if flags.end is None else parse_position(flags.end)
    model_directory = manifest.find_model_directory(flags.model)

    from siamjax.cli.track_job import TrackJob
    from siamjax.cli.track_writer import TrackOutputs

    names = (flags[name].value for name in _OUTPUT_FLAGS)
    outputs = TrackOutputs(*(None if name is None else Path(name) for name in names))
    job = TrackJob(
        source,
        model_directory,
        outputs,
        start,
        end,
        flags.select,
        flags.backward,
        flags.live,
        flags.show,
    )
    job.run(keyframes, [*box_files, *model_directory.rglob("*")], flags.overwrite)
    return 0


def _parse_source(args: list[str]) -> str | int:
    if len(args) != 1:
        printable = (repr(redact_url(argument)) for argument in args)
        received = f"Got {', '.join(printable)}" if args else "There is no source"
        hint = " (quote a box that has spaces)" if args else ""
        raise InputError(f"{received}; expected one video, image directory, URL or camera{hint}.")
    (name,) = args
    # An existing path takes precedence, because datasets have directories with numeric names.
    return int(name) if name.isdecimal() and not Path(name).exists() else name
