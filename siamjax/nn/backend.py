"""Backend-specific implementation choices. They affect results only through rounding."""

import contextlib
import contextvars
from collections.abc import Iterator

import jax

_portable = contextvars.ContextVar("portable", default=False)


def on_cpu() -> bool:
    """Whether to trace the implementations that are optimized for XLA's CPU backend."""
    return not _portable.get() and jax.default_backend() == "cpu"


@contextlib.contextmanager
def portable() -> Iterator[None]:
    """Makes this thread trace standard convolutions and products, for use in other runtimes.

    JAX caches traces regardless of this context, so trace a new function object inside it.
    """
    token = _portable.set(True)
    try:
        yield
    finally:
        _portable.reset(token)


def compiler_options() -> dict[str, int | str]:
    """Returns options for the outermost `jax.jit` of a network. They affect only speed."""
    if not on_cpu():
        return {}
    return {
        # XLA defaults to 256-bit vectors, which slows a transformer by 20 %.
        "xla_cpu_prefer_vector_width": 512,
        # This pass removes optimization barriers before fusion; pair sampling is then 7x slower.
        "xla_disable_hlo_passes": "cse_barrier_expander",
    }
