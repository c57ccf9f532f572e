"""Matchers in which search cells attend to template cells."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from siamjax.geometry.grids import compute_coverage
from siamjax.nn.attention import attend
from siamjax.nn.layers import ConvNorm, Dense, flatten_tokens
from siamjax.nn.matchers.correlation import FULL_SIZE, Maps, Matcher
from siamjax.registry import register

Tokens = tuple[jax.Array, np.ndarray]  # [..., T, C] contents, and [T, C] positions.


@register("graph-attention")
class GraphAttention(Matcher):
    """SiamGAT's matcher (Guo et al., 2021): each search cell attends to the target's cells.

    Attributes:
      width: the channels of the keys, of the values and of the map.
    """

    width: int = 256

    def setup(self) -> None:
        self.key, self.query = Dense(self.width), Dense(self.width)
        self.value, self.merge = ConvNorm(self.width, 1), ConvNorm(self.width, 1)

    def embed(self, template: jax.Array, train: bool = False, size: ArrayLike = FULL_SIZE) -> Maps:
        template *= compute_coverage(template.shape[-2], jnp.asarray(size)).astype(template.dtype)
        keys = flatten_tokens(self.key(template))
        return keys, flatten_tokens(nn.relu(self.value(template, train)))

    def __call__(self, embedding: Maps, search: jax.Array, train: bool = False) -> Maps:
        values = nn.relu(self.value(search, train))
        gathered = attend(flatten_tokens(self.query(search)), *embedding).reshape(values.shape)
        return (nn.relu(self.merge(jnp.concatenate([gathered, values], axis=-1), train)),)


def make_sine_positions(cells: int, width: int) -> np.ndarray:
    """Returns DETR's encoding [cells², width]: sines and cosines of the row, then of the column."""
    phases = 2 * np.pi * np.arange(1, cells + 1) / cells
    angles = phases[:, None] / 10_000 ** (np.arange(width // 4) * 4 / width)
    encoding = np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(cells, -1)
    rows, columns = np.broadcast_arrays(encoding[:, None], encoding[None])
    return np.concatenate([rows, columns], axis=-1).reshape(-1, width).astype(np.float32)


def _make_tokens(x: jax.Array) -> Tokens:
    return flatten_tokens(x), make_sine_positions(*x.shape[-2:])


class PostNormLayer(nn.Module):
    """Attention from `tokens` to `others`, then an MLP of `hidden` channels unless that is 0.

    Positions are added to queries and keys only.
    """

    heads: int
    hidden: int = 0

    @nn.compact
    def __call__(self, tokens: Tokens, others: Tokens) -> Tokens:
        (x, position), (y, other_position) = tokens, others
        width = x.shape[-1]

        def split_heads(name: str, x: jax.Array) -> jax.Array:
            x = Dense(width, name=name)(x)
            return x.reshape(*x.shape[:-1], self.heads, -1).swapaxes(-3, -2)

        queries, keys = split_heads("query", x + position), split_heads("key", y + other_position)
        attended = attend(queries, keys, split_heads("value", y))
        attended = Dense(width, name="proj")(attended.swapaxes(-3, -2).reshape(x.shape))
        x = nn.LayerNorm(name="norm1")(x + attended)
        if self.hidden:
            hidden = nn.relu(Dense(self.hidden, name="fc1")(x))
            x = nn.LayerNorm(name="norm2")(x + Dense(width, name="fc2")(hidden))
        return x, position


@register("cross-attention")
class CrossAttention(Matcher):
    """TransT's matcher (Chen et al., 2021): each image attends to itself, then to the other.

    The features' channels must be a multiple of 4 and of `heads`.

    Attributes:
      depth: the fusion layers.
      heads: the attention heads.
      hidden: the channels of each MLP.
    """

    depth: int = 4
    heads: int = 8
    hidden: int = 2048

    @nn.compact
    def __call__(self, embedding: jax.Array, search: jax.Array, train: bool = False) -> Maps:
        def apply_layer(name: str, tokens: Tokens, others: Tokens) -> Tokens:
            hidden = 0 if tokens is others else self.hidden
            return PostNormLayer(self.heads, hidden, name=name)(tokens, others)

        z, x = _make_tokens(embedding), _make_tokens(search)
        for i in range(self.depth):
            z, x = apply_layer(f"template_self{i}", z, z), apply_layer(f"search_self{i}", x, x)
            z, x = apply_layer(f"template_cross{i}", z, x), apply_layer(f"search_cross{i}", x, z)
        return (apply_layer("last", x, z)[0].reshape(search.shape),)


@register("encoder-decoder")
class EncoderDecoder(Matcher):
    """STARK's matcher (Yan et al., 2021): an encoder over both images, read by one query.

    Each search cell is scaled by its similarity to that query. The features' channels must be a
    multiple of 4 and of `heads`.

    Attributes:
      depth: the layers of the encoder, and of the decoder.
      heads: the attention heads.
      hidden: the channels of each MLP.
    """

    depth: int = 6
    heads: int = 8
    hidden: int = 2048

    @nn.compact
    def __call__(self, embedding: jax.Array, search: jax.Array, train: bool = False) -> Maps:
        (z, z_position), (x, x_position) = _make_tokens(embedding), _make_tokens(search)
        width = search.shape[-1]
        joint = jnp.concatenate([z, x], axis=-2), np.concatenate([z_position, x_position])
        for i in range(self.depth):
            joint = PostNormLayer(self.heads, self.hidden, name=f"encoder{i}")(joint, joint)
        # Self-attention over a single query is trivial, so the decoder omits it.
        learned = self.param("query", nn.initializers.normal(1.0), (1, width))
        query = jnp.broadcast_to(learned, (*x.shape[:-2], 1, width)), np.zeros_like(x_position[:1])
        for i in range(self.depth):
            query = PostNormLayer(self.heads, self.hidden, name=f"decoder{i}")(query, joint)
        cells = joint[0][..., len(z_position) :, :]
        similarity = (cells * query[0]).sum(-1, keepdims=True) / width**0.5
        return ((cells * similarity).reshape(search.shape),)
