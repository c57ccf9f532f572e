"""Residual backbones: the standard ResNet, pysot's, and SiamDW's, which crops away its padding."""

from typing import Any

import flax.linen as nn
import jax

from siamjax.nn.layers import Backbone, ConvNorm, materialize, pad, standardize_image, trim_border
from siamjax.nn.ops.convolution import max_pool
from siamjax.registry import register


class ResidualBlock(nn.Module):
    """Two 3x3 convolutions, or a bottleneck of three that ends four times as wide; no last ReLU.

    Attributes:
      padding: of the 3x3 kernels, in steps of `dilation`.
      shortcut: the side of the shortcut's kernel, where the block changes the shape.
    """

    width: int
    bottleneck: bool
    stride: int = 1
    dilation: int = 1
    padding: int = 1
    shortcut: int = 1

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        def apply_layer(name: str, x: jax.Array, width: int, size: int, stride: int) -> jax.Array:
            padding = size // 2 * self.padding * self.dilation
            conv = ConvNorm(width, size, stride, padding=padding, dilation=self.dilation, name=name)
            return conv(x, train)

        if self.bottleneck:
            shapes = [(self.width, 1, 1), (self.width, 3, self.stride), (4 * self.width, 1, 1)]
        else:
            shapes = [(self.width, 3, self.stride), (self.width, 3, 1)]
        y = x
        for number, shape in enumerate(shapes, start=1):
            y = apply_layer(f"layer{number}", y if number == 1 else nn.relu(y), *shape)
        if self.stride > 1 or x.shape[-1] != y.shape[-1]:
            x = apply_layer("shortcut", x, y.shape[-1], self.shortcut, self.stride)
        return x + y


@register("resnet")
class ResNet(Backbone):
    """ResNet (He et al., 2016), whose `stages` are the stem and then each group of blocks.

    The defaults are ResNet-18's. ResNet-34 is `ResNet((3, 4, 6, 3))`, and ResNet-50 is that with
    `bottleneck=True`. timm's weights fit at any `max_stride`.

    Attributes:
      blocks: the blocks of each stage. A shorter tuple truncates the network.
      bottleneck: whether blocks have three layers instead of two.
      max_stride: stages that would exceed this stride are dilated instead.
      width: the channels of the stem, which each later stage doubles.
    """

    blocks: tuple[int, ...] = (2, 2, 2, 2)
    bottleneck: bool = False
    max_stride: int = 32
    width: int = 64

    def apply_stem(self, image: jax.Array, train: bool) -> jax.Array:
        return ConvNorm(self.width, 7, 2, padding=3, name="stem")(standardize_image(image), train)

    def get_block_settings(self, stage: int, index: int) -> dict[str, Any]:
        """Returns the `ResidualBlock` fields of block `index` in `stage`."""
        dilation = max(4 * 2**stage // self.max_stride, 1)
        downsamples = stage > 0 and index == 0 and dilation == 1
        return {"stride": 1 + downsamples, "dilation": dilation}

    @nn.compact
    def stages(self, image: jax.Array, train: bool = False) -> tuple[jax.Array, ...]:
        maps = [nn.relu(self.apply_stem(image, train))]
        x = max_pool(pad(maps[0], 1))  # After a ReLU, zero padding equals -inf padding.
        for stage, count in enumerate(self.blocks):
            for index in range(count):
                name, settings = f"stage{stage + 1}_{index}", self.get_block_settings(stage, index)
                block = ResidualBlock(self.width * 2**stage, self.bottleneck, name=name, **settings)
                x = materialize(nn.relu(block(x, train)), train)
            maps.append(x)
        return tuple(maps)


@register("pysot-resnet")
class PysotResNet(ResNet):
    """The ResNet-50 of pysot's and SiamBAN's weights: unpadded strides and 3x3 shortcuts."""

    blocks: tuple[int, ...] = (3, 4, 6, 3)
    bottleneck: bool = True
    max_stride: int = 8

    def apply_stem(self, image: jax.Array, train: bool) -> jax.Array:
        return ConvNorm(self.width, 7, 2, name="stem")(image, train)

    def get_block_settings(self, stage: int, index: int) -> dict[str, Any]:
        settings = super().get_block_settings(stage, index)
        if stage > 0 and index == 0:
            dilation = max(settings["dilation"] // 2, 1)
            settings |= {"dilation": dilation, "padding": settings["stride"] == 1, "shortcut": 3}
        return settings


@register("ciresnet")
class CIResNet(Backbone):
    """SiamDW's CIResNet-22 (Zhang and Peng, 2019): each block crops the cells affected by padding.

    Like AlexNet, it is translation-equivariant. 127 pixels give 5 cells, and 255 give 21.

    Attributes:
      blocks: the blocks of each stage.
      width: the channels of the stem, which each later stage doubles.
    """

    blocks: tuple[int, ...] = (3, 4)
    width: int = 64

    @nn.compact
    def stages(self, image: jax.Array, train: bool = False) -> tuple[jax.Array, ...]:
        x = ConvNorm(self.width, 7, 2, padding=3, name="stem")(standardize_image(image), train)
        x, maps = max_pool(trim_border(x, 2), 2), []
        for stage, count in enumerate(self.blocks):
            for index in range(count):
                block = ResidualBlock(self.width * 2**stage, True, name=f"stage{stage + 1}_{index}")
                x = trim_border(block(nn.relu(x), train), 1)
                x = max_pool(x, 2) if stage > 0 and index == 0 else x
            maps.append(x)
        return tuple(maps)
