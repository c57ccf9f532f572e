"""Validation, locking and atomic writing of output files."""

import contextlib
import itertools
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from siamjax.errors import InputError

_SIGNATURE_BYTE_COUNT = 4096


def check_outputs(outputs: Sequence[Path], inputs: Iterable[Path] = ()) -> None:
    """Raises InputError unless each output is writable and distinct from all other paths.

    Paths are compared by inode, so symbolic links and hard links are detected.
    """
    for path in outputs:
        _check_writable(path)
    for first, second in itertools.combinations(outputs, 2):
        if _get_file_id(first) == _get_file_id(second):
            raise InputError(
                f"{str(first)!r} and {str(second)!r} are the same file; expected distinct outputs."
            )
    existing = {_get_file_id(path): path for path in outputs if path.exists()}
    for source in inputs if existing else ():
        if output := existing.get(_get_file_id(source)):
            raise InputError(
                f"Writing {str(output)!r} would overwrite the input {str(source)!r}; "
                "expected another path."
            )


def check_replaceable(path: Path, signature: bytes, overwrite: bool = False) -> None:
    """Raises InputError if `path` is a non-empty file that siamjax did not write.

    Args:
        path: the output file.
        signature: a regular expression found in the first 4096 bytes of siamjax's own output.
        overwrite: the value of `--overwrite`, which permits replacing any file.
    """
    if overwrite or not path.is_file():
        return
    with path.open("rb") as file:
        prefix = file.read(_SIGNATURE_BYTE_COUNT)
    if prefix and not re.search(signature, prefix):
        raise InputError(
            f"{str(path)!r} exists and was not written by this siamjax command; "
            "expected another path, or --overwrite to replace it."
        )


def check_new_directory(directory: Path) -> None:
    """Raises InputError unless `directory` is absent or empty."""
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(f"{str(directory)!r} is in use; expected a new or empty directory.")


def find_existing_ancestor(path: Path) -> Path:
    """Returns `path` if it exists, else its nearest existing parent."""
    return next(ancestor for ancestor in (path, *path.parents) if os.path.lexists(ancestor))


def make_directory(path: Path) -> None:
    """Creates a directory and its parents, if absent."""
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot create the directory {str(path)!r}: {error.strerror}.") from None


@contextlib.contextmanager
def lock_output(path: Path, is_directory: bool = False) -> Iterator[None]:
    """Holds an exclusive lock on an output file or directory, without modifying its contents.

    An absent `path` is created, and removed on exit if still empty. The kernel releases the lock
    when the process dies. Devices, pipes and file systems without `flock` are not locked.

    Raises:
        InputError: another run holds the lock.
    """
    if sys.platform == "win32" or (path.exists() and not (path.is_file() or path.is_dir())):
        yield
        return
    import fcntl

    target = Path(os.path.realpath(path))
    created = [ancestor for ancestor in (target, *target.parents) if not ancestor.exists()]
    if is_directory:
        make_directory(path)
    descriptor = os.open(path, os.O_RDONLY if is_directory else os.O_WRONLY | os.O_CREAT, 0o666)
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"Another run is writing {str(path)!r}; expected a separate output for each run."
            ) from None
        except OSError:
            pass
        stack.callback(_remove_empty_paths, created)
        yield


@contextlib.contextmanager
def make_staging_directory(destination: Path) -> Iterator[Path]:
    """Yields a temporary directory whose entries can be renamed atomically to `destination`."""
    parent = find_existing_ancestor(destination)
    with tempfile.TemporaryDirectory(prefix=".siamjax-", dir=parent) as directory:
        yield Path(directory)


def write_atomically(path: Path, content: bytes | Iterable[bytes]) -> None:
    """Writes all of `content` or leaves `path` unchanged. A link is replaced, not followed."""
    make_directory(path.parent)
    with make_staging_directory(path.parent) as directory:
        with (directory / path.name).open("wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
        (directory / path.name).replace(path)


def _remove_empty_paths(paths: Iterable[Path]) -> None:
    with contextlib.suppress(OSError):  # rmdir fails at the first non-empty directory.
        for path in paths:
            if path.is_dir():
                path.rmdir()
            elif not path.stat().st_size:
                path.unlink()


def _check_writable(path: Path) -> None:
    target = Path(os.path.realpath(path))
    if path.is_dir():
        reason = "it is a directory; expected a file path"
    elif not path.exists() and not target.parent.is_dir():
        reason = f"the directory {str(target.parent)!r} does not exist"
    elif not os.access(path if path.exists() else target.parent, os.W_OK):
        reason = "the path is read-only"
    else:
        return
    raise InputError(f"Cannot write {str(path)!r}: {reason}.")


def _get_file_id(path: Path) -> tuple[int, int] | str:
    if not path.exists():
        return os.path.realpath(path)
    status = path.stat()
    return status.st_dev, status.st_ino
