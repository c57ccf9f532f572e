"""The input and output handling of `convert` and `analyze`, which both read one box file."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from siamjax.errors import InputError
from siamjax.io import paths
from siamjax.io.urls import get_url_scheme, redact_url

if TYPE_CHECKING:
    from siamjax.io.track_table import TrackTable
    from siamjax.io.video_reader import Video


def parse_box_path(args: list[str]) -> Path:
    """Returns the command's single positional argument."""
    if len(args) != 1:
        raise InputError(f"Got {len(args)} arguments; expected one box file, such as tracks.csv.")
    if get_url_scheme(args[0]):
        raise InputError(f"Got {redact_url(args[0])!r}; expected a box file, such as tracks.csv.")
    return Path(args[0])


def is_image_source(video: "Video") -> bool:
    """Returns whether `video` consists of image files, which have no frame rate."""
    from siamjax.io.images import IMAGE_SUFFIXES

    return any(path.suffix.lower() in IMAGE_SUFFIXES for path in video.files[:1])


def check_frame_range(path: Path, table: "TrackTable", frame_count: int) -> None:
    """Raises InputError if the box file at `path` has a frame that the source lacks."""
    if (last_frame := table.frames.max()) >= frame_count:
        raise InputError(
            f"{path} has a box on frame {last_frame}, but --source has {frame_count} frames; "
            "expected the video that was tracked."
        )


@contextlib.contextmanager
def lock_files(
    outputs: list[tuple[Path, bytes]], inputs: Iterable[Path], overwrite: bool
) -> Iterator[None]:
    """Validates and locks output files, each given with the signature of its format."""
    from siamjax.cli.row_files import matches_digest

    paths.check_outputs([path for path, _ in outputs], inputs)
    with contextlib.ExitStack() as stack:
        for path, signature in outputs:
            stack.enter_context(paths.lock_output(path))
            paths.check_replaceable(path, signature, overwrite)
            # An empty file is the one that the lock has just created.
            is_protected = not overwrite and path.is_file() and path.stat().st_size
            if is_protected and matches_digest(path) is False:
                raise InputError(
                    f"{str(path)!r} has been edited; expected another path, or --overwrite."
                )
        yield


def write_chunks(path: Path | None, chunks: Iterable[bytes]) -> None:
    """Writes to standard output, a pipe or a device, or replaces a file once it is complete."""
    from siamjax.cli.row_files import record_digest

    if path is None:
        sys.stdout.buffer.writelines(chunks)
    elif path.exists() and not path.is_file():
        with path.open("wb") as file:
            file.writelines(chunks)
    else:
        paths.write_atomically(Path(os.path.realpath(path)), chunks)
        record_digest(path)
