"""Score any tracker's result files. The dataset's annotations are enough; it needs no frames.

Usage: siamjax score DATASET RESULTS... [FLAGS]

Each RESULTS is a tracker's result directory, or a directory of such directories. Prints a table,
and with --out writes report.json and report.html.

Example: siamjax score OTB100 results/MDNet results/SiamRPN++ --mode=pysot --out=report
"""

from typing import TYPE_CHECKING

from absl import flags as absl_flags

from siamjax.cli import process
from siamjax.errors import InputError

if TYPE_CHECKING:
    from siamjax.data.sequence import Dataset
    from siamjax.evaluation import Report

_MAX_LOGGED_PROBLEMS = 20
_BENCHMARK_FLAGS = {
    "split": "The split, such as otb2013, uav20l or test; by default the main evaluation split.",
    "protocol": "ope, tre, sre, reset, anchor or longterm; by default the benchmark's own.",
    "mode": "The toolkit whose conventions to follow: siamjax, otb, lasot, got10k, pysot, "
    "pytracking or trackingnet, and under VOT's protocols pysot or vot; by default the "
    "benchmark's official rule.",
    "attributes": "A JSON file that maps each sequence's name to a list of its attributes.",
}


def define_flags(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_string("out", None, "The directory for the report.", flag_values=flags)
    define_benchmark_flags(flags)


def run(flags: absl_flags.FlagValues, args: list[str]) -> int:
    if len(args) < 2:
        raise InputError(f"Got {args or 'no paths'}; expected a dataset, then result directories.")

    from siamjax.evaluation import score

    dataset = read_selected_dataset(flags, args[0])
    options = {"protocol": flags.protocol, "mode": flags.mode, "overwrite": flags.overwrite}
    return print_report(score(dataset, args[1:], flags.out, **options))


def define_benchmark_flags(flags: absl_flags.FlagValues) -> None:
    """Defines the flags that `score` and `evaluate` share."""
    for name, text in _BENCHMARK_FLAGS.items():
        absl_flags.DEFINE_string(name, None, text, flag_values=flags)
    absl_flags.DEFINE_list("sequences", [], "Comma-separated sequence names.", flag_values=flags)
    absl_flags.DEFINE_bool(
        "overwrite", False, "Replace files in --out that siamjax did not write.", flag_values=flags
    )


def read_selected_dataset(flags: absl_flags.FlagValues, path: str) -> "Dataset":
    """Reads the split and sequences that `flags` select from the dataset at `path`."""
    from siamjax.data.layouts import read_dataset

    return read_dataset(
        path, flags.split, only=flags.sequences, attributes=flags.attributes, keep_going=True
    )


def print_report(report: "Report") -> int:
    """Prints a report, logs the excluded sequences, and returns the exit status."""
    print(report.table(), flush=True)
    problems = list(report.problems.items())
    for name, reason in problems[:_MAX_LOGGED_PROBLEMS]:
        process.log_message(f"{name} is excluded: {reason}")
    if other_names := [name for name, _ in problems[_MAX_LOGGED_PROBLEMS:]]:
        process.log_message(f"Also excluded: {', '.join(other_names)}.")
    return 2 if problems else 0
