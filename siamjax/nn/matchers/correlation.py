"""The `Matcher` base class, and matchers based on cross-correlation."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from siamjax.nn.attention import NonLocal, SqueezeExcite
from siamjax.nn.layers import Conv, ConvNorm, Dense, batch_norm, trim_border
from siamjax.nn.ops.correlation import (
    correlation,
    depthwise_correlation,
    pixelwise_correlation,
    up_channel_correlation,
)
from siamjax.registry import register

Maps = tuple[jax.Array, ...]

FULL_SIZE = np.ones(2, np.float32)  # The `size` of a target that fills its template.


class Matcher(nn.Module):
    """Base class of matchers. Subclasses define `__call__`, and optionally `embed`."""

    def embed(self, template: jax.Array, train: bool = False, size: ArrayLike = FULL_SIZE) -> Any:
        """Computes the template embedding, which may be any pytree.

        Args:
          template: [..., h, w, C] features.
          train: whether to use batch statistics.
          size: [..., 2], the centered target's width and height, as fractions of the template's.
        """
        return template

    def __call__(self, embedding: Any, search: jax.Array, train: bool = False) -> Maps:
        """Returns maps [..., H', W', C'] with the center and stride of `search` [..., H, W, C].

        Heads read scores from the first map and boxes from the last.
        """
        raise NotImplementedError


@register("plain-correlation")
class PlainCorrelation(Matcher):
    """SiamFC's matcher: one map, and no parameters."""

    def __call__(self, embedding: jax.Array, search: jax.Array, train: bool = False) -> Maps:
        return (correlation(embedding, search)[..., None],)


@register("attended-correlation")
class AttendedCorrelation(Matcher):
    """Two maps: the plain correlation, and that of features after non-local and SE attention.

    Attributes:
      non_local: whether to attend over positions.
      channel: whether to weigh the channels.
      template_only: whether to skip attention on search features, which removes its per-frame cost.
    """

    non_local: bool = True
    channel: bool = True
    template_only: bool = False

    def setup(self) -> None:
        self.positions = NonLocal()
        self.channels = SqueezeExcite()

    def _attend(self, x: jax.Array) -> jax.Array:
        x = self.positions(x) if self.non_local else x
        return self.channels(x) if self.channel else x

    def embed(self, template: jax.Array, train: bool = False, size: ArrayLike = FULL_SIZE) -> Maps:
        return template, self._attend(template)

    def __call__(self, embedding: Maps, search: jax.Array, train: bool = False) -> Maps:
        search_maps = search, search if self.template_only else self._attend(search)
        pairs = zip(embedding, search_maps, strict=True)
        return tuple(correlation(*pair)[..., None] for pair in pairs)


@register("depthwise-correlation")
class DepthwiseCorrelation(Matcher):
    """SiamRPN++'s matcher: a map of `width` channels for scores and another for boxes.

    Attributes:
      width: the channels that are correlated.
      trim: the cells cropped from each side of the template features, for padded backbones.
      maps: 3 adds one for a mask, between the two; 1 is shared by scores and boxes.
    """

    width: int = 256
    trim: int = 0
    maps: int = 2

    def setup(self) -> None:
        self.template = [ConvNorm(self.width, 3) for _ in range(self.maps)]
        self.search = [ConvNorm(self.width, 3) for _ in range(self.maps)]

    def embed(self, template: jax.Array, train: bool = False, size: ArrayLike = FULL_SIZE) -> Maps:
        template = trim_border(template, self.trim)
        return tuple(nn.relu(adjust(template, train)) for adjust in self.template)

    def __call__(self, embedding: Maps, search: jax.Array, train: bool = False) -> Maps:
        return tuple(
            depthwise_correlation(kernel, nn.relu(adjust(search, train)))
            for kernel, adjust in zip(embedding, self.search, strict=True)
        )


@register("up-channel-correlation")
class UpChannelCorrelation(Matcher):
    """SiamRPN's own matcher: the template becomes a bank of kernels, one for each output.

    Attributes:
      outputs: the channels of each map.
      width: the channels that are correlated.
    """

    outputs: tuple[int, ...] = (10, 20)
    width: int = 256

    def setup(self) -> None:
        self.template = [Conv(count * self.width, 3) for count in self.outputs]
        self.search = [Conv(self.width, 3) for _ in self.outputs]

    def embed(self, template: jax.Array, train: bool = False, size: ArrayLike = FULL_SIZE) -> Maps:
        banks = (adjust(template) for adjust in self.template)
        return tuple(bank.reshape(*bank.shape[:-1], -1, self.width) for bank in banks)

    def __call__(self, embedding: Maps, search: jax.Array, train: bool = False) -> Maps:
        pairs = zip(embedding, self.search, strict=True)
        return tuple(up_channel_correlation(bank, adjust(search)) for bank, adjust in pairs)


@register("pixelwise-correlation")
class PixelwiseCorrelation(Matcher):
    """Alpha-Refine's matcher: each template cell gives a channel, so outlines stay sharp.

    Attributes:
      widths: the channels of the 1x1 layers that follow, before a gate.
    """

    widths: tuple[int, ...] = (128, 128, 64)

    @nn.compact
    def __call__(self, embedding: jax.Array, search: jax.Array, train: bool = False) -> Maps:
        x = pixelwise_correlation(embedding, search)
        for index, width in enumerate(self.widths):
            x = nn.relu(ConvNorm(width, 1, name=f"layer{index}")(x, train))
        return (SqueezeExcite(4, name="gate")(x),)


@register("asymmetric-convolution")
class AsymmetricConvolution(Matcher):
    """ACM (Han et al., 2021): a convolution over the template concatenated with each search window.

    It decomposes into a search term and a template term, a vector that includes the target's size.

    Attributes:
      width: the channels of the maps for scores and for boxes.
      size: the side of the search region's kernel.
    """

    width: int = 256
    size: int = 5

    @nn.compact
    def embed(self, template: jax.Array, train: bool = False, size: ArrayLike = FULL_SIZE) -> Any:
        template = nn.relu(ConvNorm(self.width, 3, name="template")(template, train))
        prior = jnp.asarray(size)
        for index in range(2):
            prior = nn.relu(Dense(32, name=f"prior{index}")(prior))
        term = Dense(2 * self.width, name="whole")(template.reshape(*template.shape[:-3], -1))
        return term + Dense(2 * self.width, name="prior2")(prior)

    @nn.compact
    def __call__(self, embedding: jax.Array, search: jax.Array, train: bool = False) -> Maps:
        search = nn.relu(ConvNorm(self.width, 3, name="search")(search, train))
        x = Conv(2 * self.width, self.size, use_bias=False, name="window")(search)
        x = nn.relu(batch_norm(x + embedding[..., None, None, :], train, "norm"))
        return tuple(jnp.split(x, 2, axis=-1))
