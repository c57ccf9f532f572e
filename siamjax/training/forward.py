"""Runs a network on a batch of pairs as a tracker runs it: two templates, and a center window."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from siamjax.data.sampling.pairs import Pair
from siamjax.geometry.boxes import xywh_to_cxcywh
from siamjax.models import Network, SiamViT
from siamjax.nn import Prediction


def has_dynamic_template(network: Network) -> bool:
    """Returns whether `network` takes a second template."""
    return isinstance(network, SiamViT) and network.dynamic_template


def embed_pairs(network: Network, pairs: Pair, train: bool = False) -> Any:
    """Returns the bound `network`'s embedding of those templates of `pairs` that it takes."""
    if not has_dynamic_template(network) or pairs.dynamic_template is None:
        return network.embed(pairs.template, pairs.target_size, train)
    return network.embed_templates(
        pairs.template, pairs.target_size, pairs.dynamic_template, pairs.dynamic_size, train
    )


def predict_pairs(network: Network, pairs: Pair) -> Prediction:
    """Returns the bound `network`'s prediction for `pairs`, in inference mode."""
    return network.match(embed_pairs(network, pairs), pairs.search)


def crop_center_window(
    key: Array, pairs: Pair, fraction: float, stride: int
) -> tuple[Array, Array]:
    """Returns a window [B, W, W, 3] of each search crop, and the box [B, 4] relative to its center.

    A window is near its target. Its side is `fraction` of the crop's, rounded to whole rings of
    cells of `stride` pixels.
    """
    count, side = pairs.search.shape[:2]
    cells = side // stride
    margin = stride * min(round(cells * (1 - fraction) / 2), (cells - 1) // 2)
    spread_key, noise_key = jax.random.split(key)
    # A quarter of the windows are far off, so that a target that has left one scores low.
    spread = jnp.where(jax.random.bernoulli(spread_key, 0.25, (count, 1)), 0.2, 0.06)
    noise = side * spread * jax.random.normal(noise_key, (count, 2))
    shift = (xywh_to_cxcywh(pairs.box)[:, :2] + noise).round().clip(-margin, margin).astype(int)

    def crop_window(image: Array, corner: Array) -> Array:
        shape = side - 2 * margin, side - 2 * margin, 3
        return jax.lax.dynamic_slice(image, (corner[1], corner[0], 0), shape)

    return jax.vmap(crop_window)(pairs.search, margin + shift), pairs.box.at[:, :2].add(-shift)
