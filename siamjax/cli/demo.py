"""Render a five-second scene, track three targets in it, and write a video and an image.

Usage: siamjax demo [FLAGS]
"""

import shlex
from pathlib import Path

from absl import flags as absl_flags

import siamjax
from siamjax.cli import common


def define_flags(flags: absl_flags.FlagValues) -> None:
    common.define_model_flag(flags)
    absl_flags.DEFINE_string("out", "runs/demo", "The output directory.", flag_values=flags)
    absl_flags.DEFINE_bool(
        "overwrite", False, "Replace output files that siamjax did not write.", flag_values=flags
    )


def run(flags: absl_flags.FlagValues, args: list[str]) -> int:
    common.reject_arguments("demo", args)

    from siamjax.cli.demo_runner import FILE_NAMES, run_demo

    stream = common.create_stream(siamjax.load(flags.model), 3)
    targets, mean_iou = run_demo(stream, Path(flags.out), flags.overwrite)
    scene_path, csv_path, video_path, image_path = (Path(flags.out, name) for name in FILE_NAMES)
    boxes = [f"--box={target}" for target in targets]
    command = shlex.join(["siamjax", "track", str(scene_path), *boxes, f"--model={flags.model}"])
    print(
        f"{flags.model} tracked {len(boxes)} targets with a mean IoU of {mean_iou:.2f}.\n\n"
        f"  video  {video_path}\n"
        f"  image  {image_path}\n"
        f"  rows   {csv_path}\n\n"
        f"To reproduce the rows:\n\n  {command}"
    )
    return 0
