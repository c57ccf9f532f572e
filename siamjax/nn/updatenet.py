"""UpdateNet (Zhang et al., 2019): a learned update of the template embedding."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from siamjax.nn.layers import Dense
from siamjax.registry import register


@register("update-net")
class UpdateNet(nn.Module):
    """Adds to the initial embedding a residual predicted from it, the current and the latest one.

    Embeddings are pytrees of one structure, and each leaf [..., C] has two layers of its own. The
    residual is initialized to zero.

    Attributes:
      width: the hidden layer's channels.
    """

    width: int = 96

    @nn.compact
    def __call__(self, initial: Any, current: Any, latest: Any) -> Any:
        def update_leaf(initial: jax.Array, *others: jax.Array) -> jax.Array:
            hidden = nn.relu(Dense(self.width)(jnp.concatenate([initial, *others], axis=-1)))
            residual = Dense(initial.shape[-1], nn.initializers.zeros)(hidden)
            return initial + residual.astype(initial.dtype)

        return jax.tree.map(update_leaf, initial, current, latest)
