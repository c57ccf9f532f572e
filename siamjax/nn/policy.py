"""The decision policy: a small network that maps a score map to action logits."""

from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from siamjax.nn.layers import Conv, Dense
from siamjax.nn.ops.convolution import max_pool
from siamjax.nn.precision import einsum
from siamjax.registry import register, require_known

UPDATE, TRACK, REDETECT = range(3)
ACTIONS = ("update", "track", "re-detect")

_MAP_SIZE = 33  # The side of the paper's score map, in cells.
_LOGIT_RANGE = 8.0  # Scales a map of logits to about unit magnitude.


def resize_response(response: jax.Array, size: int = _MAP_SIZE) -> jax.Array:
    """Resizes [..., N, N] to [..., size, size], bilinearly and with aligned corners."""
    cells = response.shape[-1]
    distance = np.linspace(0, cells - 1, size)[:, None] - np.arange(cells)
    weights = jnp.asarray((1 - np.abs(distance)).clip(min=0), jnp.float32)
    return einsum("...yj,xj->...yx", einsum("...ij,yi->...yj", response, weights), weights)


def compute_peak_offsets(response: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns row [..., H, 1] and column [..., 1, W] offsets from the peak of [..., H, W]."""
    height, width = response.shape[-2:]
    peak = response.reshape(*response.shape[:-2], -1).argmax(-1)[..., None, None]
    return jnp.arange(height)[:, None] - peak // width, jnp.arange(width) - peak % width


def compute_margin_map(response: jax.Array, falloff: float = 0.1) -> jax.Array:
    """Returns the confidence margin of `response` [..., H, W], which is 0 at the peak `c*`.

    `q(c) = (h(c*) - h(c)) / (1 - exp(-falloff |c - c*|² / 2))`, with distances in cells. Far from
    the peak it measures the margin over a distractor, and near it the peak's sharpness.
    """
    rows, columns = compute_peak_offsets(response)
    # The peak itself is 0/0; a distance of one cell there keeps value and gradient finite.
    squared = jnp.maximum(rows**2 + columns**2, 1)
    return (response.max((-2, -1), keepdims=True) - response) / -jnp.expm1(-falloff * squared / 2)


@register("policy")
class Policy(nn.Module):
    """Maps a score map [..., N, N] of any size to logits [..., 3] over `ACTIONS`.

    Attributes:
      state: the network's input: the "margin" map or the raw "response".
      falloff: the parameter of `compute_margin_map`.
    """

    state: Literal["margin", "response"] = "margin"
    falloff: float = 0.1

    @nn.compact
    def __call__(self, response: jax.Array) -> jax.Array:
        require_known("policy state", self.state, ("margin", "response"))
        x = resize_response(response)
        if self.state == "margin":
            x = compute_margin_map(x, self.falloff)
        x = nn.relu(max_pool(Conv(6, 6, name="conv1")(x[..., None] / _LOGIT_RANGE), 2, 2))
        x = nn.relu(Conv(6, 5, name="conv2")(x))
        x = nn.relu(Dense(128, name="hidden")(x.reshape(*x.shape[:-3], -1)))
        # Near-uniform initial probabilities make training explore every action.
        return Dense(len(ACTIONS), nn.initializers.normal(0.01), name="out")(x)
