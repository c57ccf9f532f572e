"""A vision transformer whose tokens can also attend to the keys and values of another image."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from siamjax.nn.attention import attend
from siamjax.nn.backend import on_cpu
from siamjax.nn.layers import IMAGENET_MEAN, IMAGENET_STD, Dense, flatten_tokens, trim_border
from siamjax.registry import register


class Block(nn.Module):
    """Pre-norm attention and MLP over tokens [..., T, C]; see `ViT` for the attributes."""

    heads: int
    mlp_ratio: int
    layer_scale: bool
    drop_path: float

    @nn.compact
    def __call__(
        self,
        x: jax.Array,
        memory: jax.Array | None = None,
        counts: ArrayLike | None = None,
        train: bool = False,
    ) -> tuple[jax.Array, jax.Array]:
        """Returns the new tokens, and their keys and values [..., 2, heads, T, C / heads].

        `counts` [T] is each token's multiplicity in attention.
        """
        width = x.shape[-1]

        def scale_branch(name: str, y: jax.Array) -> jax.Array:
            if self.layer_scale:
                y *= self.param(name, nn.initializers.ones, (width,))
            return nn.Dropout(self.drop_path, (-2, -1), deterministic=not train)(y)

        qkv = Dense(3 * width, name="qkv")(nn.LayerNorm(name="norm1")(x))
        qkv = jnp.moveaxis(qkv.reshape(*x.shape[:-1], 3, self.heads, -1), -4, -2)
        keys_values = qkv[..., 1:, :, :, :]
        joint = keys_values if memory is None else jnp.concatenate([memory, keys_values], axis=-2)
        if counts is not None:
            counts = jnp.pad(counts, (joint.shape[-2] - x.shape[-2], 0), constant_values=1)
        keys, values = jnp.unstack(joint, axis=-4)
        attended = attend(qkv[..., 0, :, :, :], keys, values, counts)
        attended = attended.swapaxes(-3, -2).reshape(x.shape)
        x += scale_branch("scale1", Dense(width, name="proj")(attended))

        hidden = Dense(self.mlp_ratio * width, name="fc1")(nn.LayerNorm(name="norm2")(x))
        x += scale_branch("scale2", Dense(width, name="fc2")(nn.gelu(hidden)))
        return x, keys_values


@register("vit")
class ViT(nn.Module):
    """A ViT without a class token (Dosovitskiy et al., 2021). The defaults are ViT-Tiny's.

    Attributes:
      patch: the side of a token, in pixels.
      width: the channels of a token.
      depth: the number of blocks.
      heads: the attention heads of a block.
      mlp_ratio: the width of a block's hidden layer, in token widths.
      layer_scale: whether each branch has a learned gain per channel, as in DINOv2.
      drop_path: the stochastic depth rate of the last block; it increases linearly from 0.
      trim_after: when matching against a memory, the outermost ring of tokens is dropped after
        this many blocks; 0 for never. It rarely contains the target's center, and on a 10x10 grid
        it is a third of the computation.
      reweight_border: whether a center crop's border tokens count in attention for those that it
        lacks. A network that was trained on center crops needs no such correction.
    """

    patch: int = 16
    width: int = 192
    depth: int = 12
    heads: int = 3
    mlp_ratio: int = 4
    layer_scale: bool = False
    drop_path: float = 0.0
    trim_after: int = 0
    reweight_border: bool = True

    @nn.compact
    def __call__(
        self,
        image: jax.Array,
        position: jax.Array,
        memory: tuple[jax.Array, ...] | None = None,
        train: bool = False,
    ) -> tuple[jax.Array, tuple[jax.Array, ...]]:
        """Encodes an image.

        Args:
          image: [..., G * patch, G * patch, 3] RGB in 0..255.
          position: [..., G, G, width], added to the patches. The caller owns it, because one
            backbone serves crops of two sizes. An image that is smaller, by whole rings of
            patches, is treated as the center of a full-size image.
          memory: the second result of an earlier call, for these tokens to attend to as well.
          train: whether to drop paths, by the "dropout" random stream.

        Returns:
          The features [..., G, G, width], without a trimmed ring, and each block's keys and values.
        """
        batch, cells = image.shape[:-3], image.shape[-2] // self.patch
        patches = image.reshape(*batch, cells, self.patch, cells, 3 * self.patch).swapaxes(-3, -2)
        mean, std = (np.tile(value, self.patch**2) for value in (IMAGENET_MEAN, IMAGENET_STD))
        patches = (patches.reshape(*batch, cells, cells, -1) - mean) / std
        full_cells = position.shape[-2]
        x = Dense(self.width, name="patch_embed")(patches)
        x += trim_border(position, (full_cells - cells) // 2)

        cache = []
        for i, rate in enumerate(np.linspace(0, self.drop_path, self.depth).tolist()):
            name, shape = f"block{i}", (self.heads, self.mlp_ratio, self.layer_scale)
            counts = (
                _compute_token_counts(x.shape[-2], full_cells) if self.reweight_border else None
            )
            inputs = flatten_tokens(x), None if memory is None else memory[i], counts
            if train or self.is_initializing() or self.is_mutable_collection("intermediates"):
                tokens, keys_values = Block(*shape, rate, name=name)(*inputs, train)
            else:
                params: Any = self.get_variable("params", name)
                tokens, keys_values = _apply_block(shape, on_cpu(), params, *inputs)
            x = tokens.reshape(x.shape)
            cache.append(keys_values)
            if memory is not None and i + 1 == self.trim_after:
                full_cells -= 2
                x = trim_border(x, int(cells > full_cells))
        return nn.LayerNorm(name="norm")(x), tuple(cache)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _apply_block(shape: tuple[int, int, bool], is_cpu: bool, params: Any, *inputs: Any) -> Any:
    """Applies a block with a shared trace; tracing each block took a third of the startup time.

    `is_cpu` is only a cache key, because the trace depends on the backend.
    """
    return Block(*shape, 0.0, parent=None).apply({"params": params}, *inputs)


def _compute_token_counts(cells: int, full_cells: int) -> np.ndarray | None:
    """Returns multiplicities [cells²] by which border tokens replace a full grid's missing ones.

    Softmax normalizes over the tokens present. With fewer background tokens than in training, the
    target would receive too much attention, and boxes would be less accurate.
    """
    if cells == full_cells:
        return None
    inner = np.ones((cells - 2, cells - 2))
    return np.pad(inner, 1, constant_values=(full_cells**2 - inner.size) / (4 * cells - 4)).ravel()
