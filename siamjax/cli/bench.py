"""Measure each model's tracking speed on this machine, excluding video decoding.

Usage: siamjax bench [--model=NAME ...] [FLAGS]

The video is the demo's scene, so no files are needed. It is easier than most real video, so the
SiamViTs skip more of its frames. The AUC is the one on each model's card.
"""

import re
from pathlib import Path

from absl import flags as absl_flags

import siamjax
from siamjax.cli import common
from siamjax.errors import InputError
from siamjax.io.paths import check_outputs, check_replaceable, write_atomically
from siamjax.weights import manifest

_MAX_PIXELS = 1_000_000_000  # All frames are held in memory: 3 GB at this limit.


def define_flags(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_multi_string(
        "model",
        [],
        "A model name or directory; repeatable. [default: all that need no download]",
        flag_values=flags,
    )
    absl_flags.DEFINE_string("size", "640x360", "The frames' WIDTHxHEIGHT.", flag_values=flags)
    absl_flags.DEFINE_integer("targets", 1, "The target count.", 1, 1000, flag_values=flags)
    absl_flags.DEFINE_integer("frames", 100, "The frame count.", 3, 10_000, flag_values=flags)
    absl_flags.DEFINE_enum(
        "precision", "auto", ["auto", "bfloat16", "float32"], "Matmul precision.", flag_values=flags
    )
    absl_flags.DEFINE_string(
        "plot", None, "An .svg file for a plot of AUC against frame time.", flag_values=flags
    )
    absl_flags.DEFINE_bool("overwrite", False, "Replace any file at --plot.", flag_values=flags)


def run(flags: absl_flags.FlagValues, args: list[str]) -> int:
    common.reject_arguments("bench", args)
    size = re.fullmatch(r"\s*(\d+)\s*[x,]\s*(\d+)\s*", flags.size.lower())
    width, height = map(int, size.groups()) if size else (0, 0)
    if min(width, height) < 64 or width * height * flags.frames > _MAX_PIXELS:
        raise InputError(
            f"Got --size={flags.size} and --frames={flags.frames}; expected WIDTHxHEIGHT with "
            f"sides of at least 64, and at most {_MAX_PIXELS:,} pixels in total."
        )
    directories = {
        name: manifest.find_model_directory(name)
        for name in flags.model or manifest.list_offline_model_names()
    }
    card_aucs = {
        name: manifest.read_card(directory).get("auc") for name, directory in directories.items()
    }
    aucs = {
        name: auc for name, auc in card_aucs.items() if isinstance(auc, float) and 0 <= auc <= 1
    }
    if plot_path := flags.plot and Path(flags.plot):
        check_outputs([plot_path])
        check_replaceable(plot_path, rb"\A<svg [^>]*><title>Success AUC</title>", flags.overwrite)
        if plot_path.suffix.lower() != ".svg" or not aucs:
            raise InputError(
                f"--plot is {flags.plot!r}; expected an .svg file, and a model with a known AUC."
            )

    import jax
    from tabulate import tabulate

    from siamjax.evaluation import frontier, timing

    starters = {
        name: timing.make_stream_starter(siamjax.load(directory, flags.precision))
        for name, directory in directories.items()
    }
    clip = timing.generate_clip(flags.frames, (width, height), flags.targets)
    print(f"{jax.devices()[0].device_kind}, {width}x{height}, {flags.targets} target(s)")
    seconds = timing.measure_frame_seconds(starters, [clip])
    rows = [(name, 1000 * s, 1 / s, aucs.get(name)) for name, s in seconds.items()]
    header, formats = ("model", "ms/frame", "frames/s", "AUC"), ("", ".2f", ".0f", ".3f")
    print(tabulate(rows, header, "plain", floatfmt=formats, missingval="-"))
    if plot_path:
        points = [frontier.Point(name, 1000 * seconds[name], auc) for name, auc in aucs.items()]
        write_atomically(plot_path, frontier.draw_frontier(points).encode())
    return 0
