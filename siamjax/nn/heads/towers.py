"""Convolution stacks that precede the output layers of a `PointHead`."""

import math

import flax.linen as nn
import jax

from siamjax.nn.layers import Conv, ConvNorm
from siamjax.registry import register


@register("conv-tower")
class ConvTower(nn.Module):
    """Convolutions, each with its normalization and a ReLU. The defaults are SiamBAN's.

    Attributes:
      width: the channels of each layer.
      depth: the number of layers.
      size: the side of each kernel.
      padded: whether the map keeps its size.
      group_norm: whether to normalize over 32 groups of channels, instead of over the batch.
    """

    width: int = 256
    depth: int = 1
    size: int = 1
    padded: bool = True
    group_norm: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        padding = self.padded * self.size // 2
        for index in range(self.depth):
            name = f"layer{index}"
            if self.group_norm:
                x = Conv(self.width, self.size, padding=padding, name=name)(x)
                groups = math.gcd(32, self.width)
                x = nn.GroupNorm(groups, reduction_axes=(-3, -2, -1), name=f"norm{index}")(x)
            else:
                x = ConvNorm(self.width, self.size, padding=padding, name=name)(x, train)
            x = nn.relu(x)
        return x


@register("separable-tower")
class SeparableTower(nn.Module):
    """Layers of a 3x3 filter on each channel and a 1x1 projection, for `PointHead`.

    Attributes:
      width: the channels of each layer.
      depth: the number of layers.
      linear: whether the ReLU6 follows the filter, as in v3, instead of the projection.
    """

    width: int = 96
    depth: int = 6
    linear: bool = True

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        for index in range(self.depth):
            shape, name = (x.shape[-1], 3, 1, x.shape[-1], False), f"filter{index}"
            project = ConvNorm(self.width, 1, name=f"project{index}")
            if self.linear:
                x = project(nn.relu6(ConvNorm(*shape, padding=1, name=name)(x, train)), train)
            else:
                x = nn.relu6(project(Conv(*shape, padding=1, name=name)(x), train))
        return x
