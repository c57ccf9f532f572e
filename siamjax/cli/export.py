"""Write a model's template and search graphs for another runtime, as ONNX or StableHLO.

Usage: siamjax export --out=DIR [--model=NAME] [--format=onnx|stablehlo]

DIR also receives a README.md on inputs, outputs, cropping and decoding, and the same values in
export.json. An earlier export in DIR is replaced; no other file is. Needs the export extra.

Example: siamjax export --model=siamvit-tiny --out=tiny-onnx
"""

from absl import flags as absl_flags

from siamjax.cli import common
from siamjax.errors import InputError


def define_flags(flags: absl_flags.FlagValues) -> None:
    common.define_model_flag(flags)
    absl_flags.DEFINE_enum(
        "format", "onnx", ["onnx", "stablehlo"], "The file format of the graphs.", flag_values=flags
    )
    absl_flags.DEFINE_string("out", None, "The output directory.", flag_values=flags)


def run(flags: absl_flags.FlagValues, args: list[str]) -> int:
    common.reject_arguments("export", args)
    if not flags.out:
        raise InputError("--out is missing; expected --out=DIR.")

    from siamjax.weights.export import export

    for path in export(flags.model, flags.out, flags.format):
        print(path)
    return 0
