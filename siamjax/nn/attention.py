"""Attention over positions and over channels."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from siamjax.nn.layers import Dense, flatten_tokens
from siamjax.nn.precision import einsum


def attend(
    queries: jax.Array, keys: jax.Array, values: jax.Array, counts: ArrayLike | None = None
) -> jax.Array:
    """Scaled dot-product attention: [..., Q, C], [..., K, C] and [..., K, D] give [..., Q, D].

    `counts` [K] is each key's multiplicity: its attention weight is multiplied by it.
    """
    logits = einsum("...qc,...kc->...qk", queries * queries.shape[-1] ** -0.5, keys)
    logits = logits.astype(jnp.float32)
    if counts is not None:
        logits += jnp.log(counts)
    return einsum("...qk,...kd->...qd", jax.nn.softmax(logits), values)


class NonLocal(nn.Module):
    """Residual self-attention over the cells of [..., H, W, C] (Wang et al., 2018).

    It is the embedded Gaussian form with C / 2 channels, initialized to the identity.
    """

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        channels = x.shape[-1]
        tokens = flatten_tokens(x)
        projections = (Dense(channels // 2, name=name)(tokens) for name in ("theta", "phi", "g"))
        attended = attend(*projections)
        return x + Dense(channels, nn.initializers.zeros, name="out")(attended).reshape(x.shape)


class SqueezeExcite(nn.Module):
    """Scales the channels of [..., H, W, C] by a gate on their spatial means (Hu et al., 2018).

    Attributes:
      reduction: C divided by the hidden layer's width.
      hidden: the hidden layer's width; overrides `reduction` unless 0.
      gate: the output activation. The default spans 0..2, so the initial gain is near 1.
    """

    reduction: int = 16
    hidden: int = 0
    gate: Callable[[jax.Array], jax.Array] = lambda x: 2 * nn.sigmoid(x)

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        channels = x.shape[-1]
        width = self.hidden or max(channels // self.reduction, 1)
        hidden = nn.relu(Dense(width, name="fc1")(x.mean((-3, -2))))
        gate = self.gate(Dense(channels, nn.initializers.normal(0.01), name="fc2")(hidden))
        return x * gate[..., None, None, :].astype(x.dtype)
