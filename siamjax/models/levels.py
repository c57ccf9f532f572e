"""Networks that use several of a backbone's stages: for matching or for segmentation."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from siamjax.models.networks import Siamese
from siamjax.nn import ConvNorm, MaskDecoder, Prediction
from siamjax.nn.layers import trim_border
from siamjax.nn.matchers.correlation import Maps
from siamjax.registry import register


@register("multi-level")
class MultiLevel(Siamese):
    """As in SiamRPN++ (Li et al., 2019), each of the last stages has a neck and its own matcher.

    The levels are concatenated along the channel axis of each map that the head receives.

    >>> MultiLevel(ResNet(max_stride=8), DepthwiseCorrelation(), AnchorHead(levels=3), levels=3)

    Attributes:
      levels: how many stages are matched. They must share one stride.
      width: the channels after each neck, which is a 1x1 convolution.
      trim: the cells cropped from each side of the template features, for padded backbones.
    """

    levels: int = 1
    width: int = 256
    trim: int = 4

    def setup(self) -> None:
        self.necks = [ConvNorm(self.width, 1) for _ in range(self.levels)]
        self.matchers = [self.matcher.clone(name=None) for _ in range(self.levels)]

    def _apply_necks(self, stages: Maps, train: bool) -> list[jax.Array]:
        pairs = zip(self.necks, stages[-self.levels :], strict=True)
        return [neck(stage, train) for neck, stage in pairs]

    def embed(self, template: jax.Array, target_size: jax.Array, train: bool = False) -> Any:
        levels = self._apply_necks(self.backbone.stages(template, train), train)
        cells = levels[0].shape[-2]
        size = target_size * cells / (cells - 2 * self.trim)
        pairs = zip(self.matchers, levels, strict=True)
        return tuple(matcher.embed(trim_border(x, self.trim), train, size) for matcher, x in pairs)

    def _match_levels(self, embedding: Any, stages: Maps, train: bool) -> Maps:
        triples = zip(self.matchers, embedding, self._apply_necks(stages, train), strict=True)
        levels = [matcher(template, search, train) for matcher, template, search in triples]
        return tuple(jnp.concatenate(task, axis=-1) for task in zip(*levels, strict=True))

    def match(self, embedding: Any, search: jax.Array, train: bool = False) -> Prediction:
        stages = self.backbone.stages(search, train)
        return self.head(self._match_levels(embedding, stages, train), train)


@register("siammask")
class SiamMask(MultiLevel):
    """A network that can also `segment` the target at any cell of a prediction.

    Attributes:
      masks: the decoder of the matcher's middle map and a ResNet's stem and first two stages.
    """

    masks: nn.Module = MaskDecoder()

    def match(self, embedding: Any, search: jax.Array, train: bool = False) -> Prediction:
        stages = self.backbone.stages(search, train)
        maps = self._match_levels(embedding, stages, train)
        prediction = self.head(maps, train)._replace(details=(maps[len(maps) // 2], stages[2::-1]))
        if self.is_initializing():
            self.segment(prediction, jnp.zeros((*search.shape[:-3], 2), int))
        return prediction

    def segment(self, prediction: Prediction, cell: jax.Array) -> jax.Array:
        """Returns mask logits [..., 127, 127] around `cell` [..., 2], a column and a row."""
        return self.masks(*prediction.details, cell)
