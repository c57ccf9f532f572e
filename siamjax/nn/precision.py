"""Mixed precision: each layer multiplies in the dtype of its kernel.

Modules therefore have no dtype field. Pass float32 variables for exact results, or
`cast_kernels(variables, jnp.bfloat16)` for fast ones.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[attr-defined]

from siamjax.nn.backend import on_cpu
from siamjax.registry import require_known

# Narrower layers output boxes and scores: they are cheap, and bfloat16 rounding would shift a box.
_MIN_CAST_WIDTH = 32


def resolve_dtype(precision: str) -> DTypeLike:
    """Maps `precision` to a dtype; "auto" is bfloat16 only with native hardware support."""
    require_known("precision", precision, ("auto", "bfloat16", "float32"))
    if precision != "auto":
        return jnp.dtype(precision)
    if on_cpu():
        is_native = __cpu_features__.get("AVX512BF16", False)
    else:
        # NVIDIA supports it from compute capability 8. All TPUs do, and report no capability.
        capability = getattr(jax.devices()[0], "compute_capability", "")
        is_native = not capability.startswith(("5.", "6.", "7."))
    return jnp.dtype(jnp.bfloat16 if is_native else jnp.float32)


def cast_kernels(variables: Any, dtype: DTypeLike) -> Any:
    """Casts the kernels in `variables` that have at least 32 output channels to `dtype`."""

    def cast(path: Any, value: jax.Array) -> jax.Array:
        is_wide = path[-1].key == "kernel" and value.shape[-1] >= _MIN_CAST_WIDTH
        return value.astype(dtype) if is_wide else value

    return jax.tree.map_with_path(cast, variables)


def get_lax_precision(dtype: DTypeLike) -> jax.lax.Precision | None:
    """Keeps float32 products in float32; accelerators would otherwise round their operands."""
    return jax.lax.Precision.HIGHEST if dtype == jnp.float32 else None


def einsum(subscripts: str, a: jax.Array, b: jax.Array) -> jax.Array:
    """`jnp.einsum` in `b`'s dtype, with float32 sums.

    On a CPU the result stays float32, because XLA's fast bfloat16 kernel is only used for a
    float32 result. An accelerator rounds them, which halves the memory traffic of training.
    """
    return jnp.einsum(
        subscripts,
        a.astype(b.dtype),
        b,
        precision=get_lax_precision(b.dtype),
        preferred_element_type=jnp.float32 if on_cpu() else b.dtype,
    )


def matmul(x: jax.Array, matrix: jax.Array) -> jax.Array:
    """Multiplies `x` [..., I] by `matrix` [I, O] as one 2-D product, which XLA runs fastest."""
    multiply = _rounded_matmul if needs_custom_gradient(matrix) else _flat_matmul
    return multiply(x.reshape(-1, x.shape[-1]), matrix).reshape(*x.shape[:-1], -1)


def needs_custom_gradient(kernel: jax.Array) -> bool:
    """Whether to use a custom VJP, because autodiff's bypasses the CPU's bfloat16 kernels."""
    return on_cpu() and kernel.dtype == jnp.bfloat16


def _flat_matmul(x: jax.Array, matrix: jax.Array) -> jax.Array:
    return einsum("ni,io->no", x, matrix)


@jax.custom_gradient
def _rounded_matmul(x: jax.Array, matrix: jax.Array) -> Any:
    rounded = x.astype(matrix.dtype)

    def backward(cotangent: jax.Array) -> tuple[jax.Array, jax.Array]:
        matrix_cotangent = _transpose_copy(_flat_matmul(_transpose_copy(cotangent), rounded))
        return _flat_matmul(cotangent, _transpose_copy(matrix)).astype(x.dtype), matrix_cotangent

    return _flat_matmul(rounded, matrix), backward


def _transpose_copy(matrix: jax.Array) -> jax.Array:
    """Copies `matrix.T` as bfloat16; a transpose fused into a product selects a slow kernel."""
    matrix = jax.lax.optimization_barrier(matrix.astype(jnp.bfloat16))
    # Without `ravel`, XLA would change the layout and not copy.
    return jax.lax.optimization_barrier(matrix.T.ravel()).reshape(matrix.shape[::-1])
