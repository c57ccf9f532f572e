"""Process-wide JAX configuration. Only entry points call it; importing siamjax changes nothing."""

import contextlib
import gc
import os
from pathlib import Path

MAX_CACHE_BYTES = 2**30


def configure_jax() -> None:
    """Enables the persistent compilation cache and on-demand GPU memory, and silences XLA's log.

    Call it before importing JAX, which reads these environment variables on import. A variable
    that the user has set keeps its value, and a cache directory of theirs is never pruned.
    """
    import platformdirs

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # JAX otherwise reserves 75 % of a GPU's memory, and a tracker needs a small part of that.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # JAX otherwise caches no function that compiles in less than a second.
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        # A home directory that is read-only or unknown only disables the cache.
        with contextlib.suppress(OSError, RuntimeError):
            cache_directory = platformdirs.user_cache_path("siamjax", appauthor=False) / "jax"
            # Mode 0o700, because JAX executes the machine code that it finds there.
            cache_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(cache_directory)
            prune_cache(cache_directory, MAX_CACHE_BYTES)
    # Tracing allocates millions of objects. At the default threshold, collection takes a quarter
    # of its time.
    gc.set_threshold(100_000)


def prune_cache(cache_directory: Path, max_bytes: int) -> None:
    """Deletes the least recently accessed entries until the rest fit in `max_bytes`.

    JAX's own limit, `jax_compilation_cache_max_size`, is not used: it rescans the directory on
    every write, and holds a lock for which every other process's reads wait. Deleting without a
    lock is safe, because JAX recompiles an entry that it cannot read.
    """
    entries = []
    for path in cache_directory.glob("*-cache"):
        with contextlib.suppress(FileNotFoundError):  # Another process may be pruning too.
            status = path.stat()
            entries.append((status.st_atime, status.st_size, path))
    total_bytes = 0
    for _, byte_count, path in sorted(entries, reverse=True):
        total_bytes += byte_count
        if total_bytes > max_bytes:
            path.unlink(missing_ok=True)
