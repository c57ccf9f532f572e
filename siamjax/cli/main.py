"""The `siamjax` program: selects a command, parses its flags, and reports errors.

A command is a module of this package. Its docstring is its help text, and it has two functions:

    define_flags(flags: absl.flags.FlagValues) -> None
    run(flags: absl.flags.FlagValues, args: list[str]) -> int

`args` are the positional arguments, and the return value is the exit status. A command imports JAX
and OpenCV inside `run`, so that `--help` and flag errors return immediately. A command whose flags
depend on other flags also has `define_more_flags(flags, argv)`.
"""

import errno
import importlib
import os
import sys
from collections.abc import Sequence

from absl import flags as absl_flags

import siamjax
from siamjax.cli import process, usage
from siamjax.environment import configure_jax
from siamjax.errors import InputError
from siamjax.io.urls import redact_url
from siamjax.registry import require_known

COMMANDS = {
    "track": "Track targets in a video, an image directory or a camera stream.",
    "convert": "Convert tracks to MOTChallenge, CVAT, COCO, YOLO or Label Studio, or back.",
    "analyze": "Measure and plot the targets' velocity, acceleration and path length.",
    "demo": "Generate a synthetic video and track it; needs no input files.",
    "models": "List the shipped models, importable checkpoints and recipes.",
    "evaluate": "Run models on a dataset and score them.",
    "score": "Score any tracker's result files.",
    "train": "Train a model from a recipe.",
    "import": "Convert a PyTorch checkpoint to a model.",
    "export": "Write a model as ONNX or StableHLO graphs.",
    "bench": "Measure the trackers' speed on this machine.",
}
_HELP_FLAGS = {"--help", "-help", "-h"}
# These indicate an invalid path argument, so they are reported as input errors.
_INVALID_PATH_ERRNOS = {
    errno.EACCES,
    errno.EEXIST,
    errno.EISDIR,
    errno.ELOOP,
    errno.ENAMETOOLONG,
    errno.ENOENT,
    errno.ENOTDIR,
    errno.EROFS,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs `siamjax` on `argv`, which excludes the program's name, and returns the exit status.

    The status is 2 for invalid input, 1 for a system error such as a full disk, 130 after an
    interrupt and 141 after a broken pipe.
    """
    try:
        with process.log_warnings(), process.interrupt_on_termination():
            status = _run_command(list(sys.argv[1:] if argv is None else argv))
            sys.stdout.flush()  # Raises BrokenPipeError here instead of at interpreter exit.
            return status
    except InputError as error:
        process.log_message(str(error))
        return 2
    except KeyboardInterrupt:
        process.log_message("Interrupted.")
        return 130
    except BrokenPipeError:
        # The reader, such as `head`, has exited. Redirect stdout, which Python flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        prefix = f"Cannot use {str(error.filename)!r}: " if error.filename else ""
        process.log_message(f"{prefix}{error.strerror or error}.")
        return 2 if error.errno in _INVALID_PATH_ERRNOS else 1


def _run_command(argv: list[str]) -> int:
    if argv[:1] == ["help"]:
        argv = [*argv[1:], "--help"]
    if not argv or argv[0] in _HELP_FLAGS:
        print(usage.format_overview(siamjax.__doc__, COMMANDS))
        return 0
    name, *argv = argv
    if name == "--version":
        print(usage.format_version())
        return 0
    require_known("command", redact_url(name), COMMANDS)  # The user may have omitted `track`.

    command = importlib.import_module(f"siamjax.cli.{name}")
    flags = absl_flags.FlagValues()
    command.define_flags(flags)
    configure_jax()
    if hasattr(command, "define_more_flags"):
        command.define_more_flags(flags, argv)
    if _HELP_FLAGS.intersection(argv):
        print(usage.format_command_help(command.__doc__, flags))
        return 0
    return command.run(flags, _parse_flags(name, flags, argv))


def _parse_flags(command_name: str, flags: absl_flags.FlagValues, argv: list[str]) -> list[str]:
    """Sets `flags` from `argv`, and returns the positional arguments."""
    try:
        return flags([command_name, *argv])[1:]
    except absl_flags.Error as error:
        if isinstance(error, absl_flags.UnrecognizedFlagError):
            known_flags = [f"--{name}" for name in [*flags, "help"]]
            require_known(f"flag of {command_name}", f"--{error.flagname}", known_flags)
        message = " ".join(str(error).split()).rstrip(".")
        raise InputError(f"{message[0].upper()}{message[1:]}.") from None
