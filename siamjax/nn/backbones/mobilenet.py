"""The MobileNet variants of published trackers. Both take unnormalized pixels in 0..255."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax

from siamjax.nn.attention import SqueezeExcite
from siamjax.nn.layers import Backbone, ConvNorm, materialize
from siamjax.registry import register


class InvertedResidual(nn.Module):
    """Expansion, depthwise convolution, optional gate and projection (Sandler et al., 2018).

    Attributes:
      hidden: the depthwise convolution's channels; 0 omits the expansion.
      gate: the hidden width of a squeeze-and-excitation gate; 0 for none.
    """

    width: int
    hidden: int
    size: int
    stride: int
    padding: int
    activation: Callable[[jax.Array], jax.Array]
    dilation: int = 1
    gate: int = 0

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        y = self.activation(ConvNorm(self.hidden, 1, name="expand")(x, train)) if self.hidden else x
        shape = y.shape[-1], self.size, self.stride, y.shape[-1]
        y = ConvNorm(*shape, padding=self.padding, dilation=self.dilation, name="filter")(y, train)
        y = materialize(y, train) if self.gate else y
        gate = SqueezeExcite(hidden=self.gate, gate=nn.hard_sigmoid, name="gate")
        steps: list[Any] = [gate, self.activation] if self.gate else [self.activation]
        # In the published weights, only the block with no expansion gates after its activation.
        for step in steps if self.hidden else reversed(steps):
            y = step(y)
        y = ConvNorm(self.width, 1, name="project")(y, train)
        return x + y if x.shape == y.shape else y


# Each group's expansion, channels at width 1, blocks, stride, and first and later dilation.
_V2_GROUPS = (
    (1, 16, 1, 1, 1, 1),
    (6, 24, 2, 2, 1, 1),
    (6, 32, 3, 2, 1, 1),
    (6, 64, 4, 1, 1, 2),
    (6, 96, 3, 1, 2, 2),
    (6, 160, 3, 1, 2, 4),
    (6, 320, 1, 1, 4, 4),
)


@register("mobilenet-v2")
class MobileNetV2(Backbone):
    """MobileNetV2, dilated to stride 8 as in SiamRPN++. Its `stages` are groups 1, 3, 5 and 7.

    Attributes:
      multiplier: scales every layer's channels.
    """

    multiplier: float = 1.4

    @nn.compact
    def stages(self, image: jax.Array, train: bool = False) -> tuple[jax.Array, ...]:
        x = nn.relu6(ConvNorm(int(32 * self.multiplier), 3, 2, name="stem")(image, train))
        maps = []
        for group, (expansion, width, count, stride, first, later) in enumerate(_V2_GROUPS, 1):
            for index in range(count):
                step, dilation = (1, later) if index else (stride, first)
                shape = int(width * self.multiplier), expansion * x.shape[-1], 3, step
                padding, name = dilation * (step == 1), f"stage{group}_{index}"
                x = InvertedResidual(*shape, padding, nn.relu6, dilation, name=name)(x, train)
            maps.append(x)
        return tuple(maps[::2])


# Each block's channels, hidden channels, kernel side, stride and gate width.
_V3_BLOCKS = (
    (16, 0, 3, 2, 8),
    (24, 72, 3, 2, 0),
    (24, 88, 3, 1, 0),
    (40, 96, 5, 2, 24),
    (40, 240, 5, 1, 64),
    (40, 240, 5, 1, 64),
    (48, 120, 5, 1, 32),
    (48, 144, 5, 1, 40),
    (96, 288, 5, 1, 72),
)


@register("mobilenet-v3")
class MobileNetV3(Backbone):
    """MobileNetV3-small (Howard et al., 2019), truncated at stride 16 as in NanoTrack.

    Attributes:
      depth: the block count: 9 in NanoTrack v3 and 8 in v2.
    """

    depth: int = 9

    @nn.compact
    def stages(self, image: jax.Array, train: bool = False) -> tuple[jax.Array, ...]:
        maps = [nn.hard_swish(ConvNorm(16, 3, 2, padding=1, name="stem")(image, train))]
        for number, (width, hidden, size, stride, gate) in enumerate(_V3_BLOCKS[: self.depth], 1):
            activation = nn.relu if size == 3 else nn.hard_swish
            shape = width, hidden, size, stride, size // 2
            block = InvertedResidual(*shape, activation, gate=gate, name=f"block{number}")
            maps.append(block(maps[-1], train))
        return tuple(maps)
