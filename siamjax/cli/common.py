"""Flags and terminal output shared by several commands."""

import sys
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING

from absl import flags as absl_flags

from siamjax.cli import process
from siamjax.errors import InputError
from siamjax.weights.manifest import DEFAULT_MODEL

if TYPE_CHECKING:
    from siamjax.tracking import Stream, Tracker

_COMPILE_NOTICE_DELAY_SECONDS = 4.0  # Longer than a start from the compilation cache.


def define_model_flag(flags: absl_flags.FlagValues) -> None:
    """Defines `--model` for a command that runs one model."""
    absl_flags.DEFINE_string(
        "model",
        DEFAULT_MODEL,
        "A name from `siamjax models`, or a model directory.",
        flag_values=flags,
    )


def reject_arguments(command: str, args: list[str]) -> None:
    """Raises `InputError` if `command`, which takes only flags, has positional `args`."""
    if args:
        raise InputError(f"Got {args[0]!r}, but {command} takes no arguments; see its --help.")


def create_stream(tracker: "Tracker", target_count: int) -> "Stream":
    """Returns `tracker.stream(target_count)`, and notifies a terminal if compilation is slow."""
    message = f"Compiling {tracker.name} for this machine; later runs start sooner."
    timer = threading.Timer(_COMPILE_NOTICE_DELAY_SECONDS, process.log_message, [message])
    if sys.stderr.isatty():
        timer.start()
    try:
        return tracker.stream(target_count)
    finally:
        timer.cancel()


def show_progress[T](frames: Iterable[T], total: int | None, hidden: bool = False) -> Iterable[T]:
    """Wraps `frames` in a progress bar on standard error, if that is a terminal."""
    from tqdm import tqdm

    return tqdm(frames, total=total, unit=" frames", disable=hidden or None, dynamic_ncols=True)
