"""Convert another program's PyTorch checkpoint to a model directory, without PyTorch.

Usage: siamjax import FILE --like=NAME --out=DIR

FILE is a .pth, in zip or legacy form, or a .safetensors; no code in it is run. Each of its keys
must match a layer of the family NAME. DIR must be new or empty, and then works as --model=DIR.

Example: siamjax import nanotrackv3.pth --like=nanotrack-v3 --out=nano
"""

from absl import flags as absl_flags

from siamjax.errors import InputError
from siamjax.registry import require_known
from siamjax.weights.importable import IMPORTABLE


def define_flags(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_string(
        "like", None, f"The tracker that saved FILE: {', '.join(IMPORTABLE)}.", flag_values=flags
    )
    absl_flags.DEFINE_string("out", None, "The model directory to write.", flag_values=flags)


def run(flags: absl_flags.FlagValues, args: list[str]) -> int:
    if len(args) != 1:
        raise InputError(f"Got {len(args)} files to import; expected one .pth or .safetensors.")
    if not flags.like:
        raise InputError(f"--like is missing; expected one of {', '.join(IMPORTABLE)}.")
    require_known("family", flags.like, IMPORTABLE)
    if not flags.out:
        raise InputError("--out is missing; expected --out=DIR.")

    from siamjax.weights.importing.converter import import_model

    print(import_model(args[0], flags.like, flags.out))
    return 0
