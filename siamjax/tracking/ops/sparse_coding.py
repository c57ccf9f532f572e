"""Classification of patches as target or background by sparse reconstruction error."""

import jax
import jax.numpy as jnp

from siamjax.nn.precision import matmul


def solve_lasso(
    dictionary: jax.Array, signals: jax.Array, penalty: float, step_count: int
) -> jax.Array:
    """Returns codes `a` [..., K] that minimize `|v - a D|² + penalty |a|₁`, by FISTA.

    See Beck and Teboulle (2009).

    Args:
      dictionary: `D` [K, P], one atom per row.
      signals: `v` [..., P].
      penalty: the weight of the L1 norm.
      step_count: fixed, so that the cost is known and all signals share each matrix product.
    """
    gram = matmul(dictionary, dictionary.T)
    rate = 1 / _compute_eigenvalue_bound(gram)
    decay, bias = jnp.eye(len(gram)) - rate * gram, rate * matmul(signals, dictionary.T)
    threshold = rate * penalty / 2

    def step(index: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        codes, extrapolated = carry
        descended = matmul(extrapolated, decay) + bias
        shrunk = descended - descended.clip(-threshold, threshold)
        return shrunk, shrunk + index / (index + 3) * (shrunk - codes)

    return jax.lax.fori_loop(0, step_count, step, (jnp.zeros_like(bias),) * 2)[0]


def _compute_eigenvalue_bound(gram: jax.Array) -> jax.Array:
    """Returns the 8-norm of the eigenvalues, a tight upper bound on the largest."""
    scale = jnp.trace(gram) + 1e-6
    squared = matmul(gram / scale, gram / scale)
    return scale * (matmul(squared, squared) ** 2).sum() ** (1 / 8) + 1e-6


def score_patches(
    positives: jax.Array, negatives: jax.Array, patches: jax.Array, penalty: float, step_count: int
) -> jax.Array:
    """Returns [...], the reconstruction error from `negatives` minus that from `positives`.

    `patches` [..., P] are coded over `positives` [K, P] and `negatives` [L, P] together.
    """
    codes = solve_lasso(jnp.concatenate([positives, negatives]), patches, penalty, step_count)

    def compute_error(codes: jax.Array, atoms: jax.Array) -> jax.Array:
        return ((patches - matmul(codes, atoms)) ** 2).sum(-1)

    positive_codes, negative_codes = jnp.split(codes, [len(positives)], axis=-1)
    return compute_error(negative_codes, negatives) - compute_error(positive_codes, positives)
