"""Run models on a dataset, many sequences at a time, and score them.

Usage: siamjax evaluate DATASET [--model=NAME ...] [FLAGS]

Writes each model's results to OUT/MODEL, and OUT/report.json and OUT/report.html. The same
command resumes an interrupted run. Results of other weights or settings are never reused, and
move to OUT/MODEL/earlier.

Example: siamjax evaluate OTB100 --model=siamfc --model=siamrpn --out=runs
"""

from absl import flags as absl_flags

import siamjax
from siamjax.cli import score
from siamjax.errors import InputError
from siamjax.weights import manifest


def define_flags(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_multi_string(
        "model",
        [],
        "A name from `siamjax models`, or a model directory. Repeat it to compare models. "
        f"[default: {manifest.DEFAULT_MODEL}]",
        flag_values=flags,
    )
    absl_flags.DEFINE_string(
        "out", "runs", "The directory for the results and the report.", flag_values=flags
    )
    score.define_benchmark_flags(flags)
    absl_flags.DEFINE_multi_string(
        "sweep",
        [],
        "SETTING=NUMBER,NUMBER,... Repeat it for a grid; each combination is scored as a tracker.",
        flag_values=flags,
    )
    absl_flags.DEFINE_integer(
        "slots", None, "The number of concurrent runs; fewer use less memory.", flag_values=flags
    )


def run(flags: absl_flags.FlagValues, args: list[str]) -> int:
    if len(args) != 1:
        raise InputError(f"Got {args or 'no dataset'}; expected the path of one dataset.")
    models = dict.fromkeys(
        manifest.find_model_directory(name) for name in flags.model or [manifest.DEFAULT_MODEL]
    )

    from siamjax.evaluation import evaluate
    from siamjax.evaluation.sweep import parse_sweep

    sweep = parse_sweep(flags.sweep)
    report = evaluate(
        score.read_selected_dataset(flags, args[0]),
        [siamjax.load(model) for model in models],
        flags.out,
        protocol=flags.protocol,
        mode=flags.mode,
        sweep=sweep,
        slots=flags.slots,
        progress=True,
        overwrite=flags.overwrite,
    )
    return score.print_report(report)
