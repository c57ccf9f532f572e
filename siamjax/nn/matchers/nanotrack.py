"""NanoTrack's gated pixel-wise correlation matcher."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from siamjax.nn.attention import SqueezeExcite
from siamjax.nn.layers import Conv, ConvNorm, pad, trim_border
from siamjax.nn.matchers.correlation import FULL_SIZE, Maps, Matcher
from siamjax.nn.ops.correlation import depthwise_correlation, pixelwise_correlation
from siamjax.registry import register

_TASKS = ("score", "box")


@register("nano-correlation")
class NanoCorrelation(Matcher):
    """A gated pixel-wise correlation for scores, and another for boxes.

    Attributes:
      depthwise: whether each is merged with a depthwise correlation of the template's center, as
        in v3. The maps are then one cell smaller than the search region's.
    """

    depthwise: bool = True

    def _project(self, side: str, x: jax.Array, train: bool) -> dict[str, jax.Array]:
        kinds = ("pixelwise", "depthwise")[: 1 + self.depthwise]
        return {
            name: ConvNorm(x.shape[-1], 1, use_bias=True, name=f"{name}_{side}")(x, train)
            for name in (f"{task}_{kind}" for task in _TASKS for kind in kinds)
        }

    @nn.compact
    def embed(self, template: jax.Array, train: bool = False, size: ArrayLike = FULL_SIZE) -> Any:
        return self._project("template", template, train)

    @nn.compact
    def __call__(self, embedding: Any, search: jax.Array, train: bool = False) -> Maps:
        adjusted = self._project("search", search, train)

        def match_task(task: str) -> jax.Array:
            pixelwise, depthwise = f"{task}_pixelwise", f"{task}_depthwise"
            x = pixelwise_correlation(embedding[pixelwise], adjusted[pixelwise])
            x = SqueezeExcite(1, gate=nn.sigmoid, name=f"{task}_gate")(x)
            if not self.depthwise:
                return x
            cells = x.shape[-1]
            x = nn.relu6(ConvNorm(cells, 2, groups=cells, name=f"{task}_filter")(x, train))
            x = ConvNorm(cells, 1, use_bias=True, name=f"{task}_project")(x, train)
            center = trim_border(embedding[depthwise], embedding[depthwise].shape[-2] // 4)
            y = depthwise_correlation(center, pad(adjusted[depthwise], center.shape[-2] // 2 - 1))
            return Conv(search.shape[-1], 1, name=f"{task}_merge")(jnp.concatenate([x, y], -1))

        return tuple(map(match_task, _TASKS))
