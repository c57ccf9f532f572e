"""The unpadded backbones: AlexNet for SiamFC and SiamRPN, and two layers for a filter."""

import flax.linen as nn
import jax

from siamjax.nn.layers import Backbone, Conv, ConvNorm, standardize_image
from siamjax.nn.ops.convolution import max_pool
from siamjax.registry import register


@register("alexnet")
class AlexNet(Backbone):
    """Five convolutions at stride 8: RGB [..., 127, 127, 3] in 0..255 gives [..., 6, 6, 256].

    The defaults are SiamFC's (Bertinetto et al., 2016). SiamRPN's variant is
    `AlexNet(groups=1, final_norm=True, epsilon=1e-5)`.

    Attributes:
      widths: the channels of each layer.
      groups: the groups of layers 2, 4 and 5.
      final_norm: whether batch normalization follows the last layer too.
      epsilon: the epsilon of batch normalization.
    """

    widths: tuple[int, ...] = (96, 256, 384, 384, 256)
    groups: int = 2
    final_norm: bool = False
    epsilon: float = 1e-6

    @nn.compact
    def stages(self, image: jax.Array, train: bool = False) -> tuple[jax.Array, ...]:
        def apply_layer(index: int, x: jax.Array, size: int, stride: int, groups: int) -> jax.Array:
            width, name = self.widths[index - 1], f"layer{index}"
            return ConvNorm(width, size, stride, groups, True, self.epsilon, name=name)(x, train)

        # ReLU commutes with max pooling, and costs a quarter as much after it.
        x = nn.relu(max_pool(apply_layer(1, image, 11, 2, 1)))
        x = nn.relu(max_pool(apply_layer(2, x, 5, 1, self.groups)))
        x = nn.relu(apply_layer(3, x, 3, 1, 1))
        x = nn.relu(apply_layer(4, x, 3, 1, self.groups))
        if self.final_norm:
            return (apply_layer(5, x, 3, 1, self.groups),)
        return (Conv(self.widths[4], 3, groups=self.groups, name="layer5")(x),)


@register("shallow-net")
class ShallowNet(Backbone):
    """Two convolutions, sufficient for a correlation filter. Each output cell has unit RMS.

    The defaults are CFNet's. UDT's is `ShallowNet((32, 32), (3, 3), pooled=False)`.

    Attributes:
      widths: the channels of each layer.
      sizes: the side of each kernel.
      pooled: whether the first layer has stride 2 and max pooling, for a stride of 4 in all.
    """

    widths: tuple[int, ...] = (96, 32)
    sizes: tuple[int, ...] = (11, 5)
    pooled: bool = True

    @nn.compact
    def stages(self, image: jax.Array, train: bool = False) -> tuple[jax.Array, ...]:
        first = ConvNorm(self.widths[0], self.sizes[0], 1 + self.pooled, name="layer1")
        x = first(standardize_image(image), train)
        x = nn.relu(max_pool(x) if self.pooled else x)
        x = Conv(self.widths[1], self.sizes[1], name="layer2")(x)
        return (nn.RMSNorm(epsilon=1e-2, use_scale=False)(x),)
