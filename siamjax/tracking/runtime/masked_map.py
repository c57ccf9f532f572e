"""A `vmap` that computes only the selected rows of a batch."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from siamjax.tracking.state import select_tree


def masked_map(
    function: Callable[..., Any], mask: jax.Array, batch_size: int, states: Any, *others: Any
) -> Any:
    """`vmap(function)(states, *others)` where `mask` [N] is true, `batch_size` rows at a time."""
    row_count = len(mask)
    if batch_size == row_count:
        return jax.vmap(lambda selected, *row: select_tree(selected, function(*row), row[0]))(
            mask, states, *others
        )
    # The padding indices are out of bounds, so their results are dropped.
    (indices,) = jnp.nonzero(mask, size=row_count + batch_size, fill_value=row_count)

    def get_changes(*row: Any) -> Any:
        # Unchanged leaves, above all the template embedding, need not be written back.
        return jax.tree.map(lambda a, b: None if a is b else a, function(*row), row[0])

    def run_batch(index: jax.Array, states: Any) -> Any:
        rows = jax.lax.dynamic_slice_in_dim(indices, index * batch_size, batch_size)
        # For one row, `vmap` would only double the tracing time.
        rows, run = (rows[0], get_changes) if batch_size == 1 else (rows, jax.vmap(get_changes))
        changes = run(*jax.tree.map(lambda leaf: leaf.at[rows].get(mode="clip"), (states, *others)))
        return jax.tree.map(
            lambda leaf, new: leaf if new is None else leaf.at[rows].set(new, mode="drop"),
            states,
            changes,
        )

    return jax.lax.fori_loop(0, -(-mask.sum() // batch_size), run_batch, states)
