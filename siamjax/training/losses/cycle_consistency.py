"""Unsupervised learning by tracking forward and then backward (Wang et al., 2019)."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from siamjax.data.sampling.pairs import Pair
from siamjax.models import Network
from siamjax.nn import Prediction
from siamjax.registry import register
from siamjax.training.losses.dense import compute_weighted_mean


@register("forward-backward-loss")
@dataclasses.dataclass(frozen=True)
class ForwardBackwardLoss:
    """UDT's loss: a filter solved at the forward prediction must find the template's center.

    It reads no boxes, and requires a `CorrelationFilter` and crops of equal size. Its quality is
    the fraction of cycles that end within two cells of their start.

    Attributes:
      dropped: the fraction of pairs with the highest error that is ignored as possibly occluded.
    """

    dropped: float = 0.1

    def __call__(
        self, network: Network, prediction: Prediction, pairs: Pair
    ) -> tuple[Array, Array]:
        matcher, cells = network.matcher, prediction.features.shape[1]
        first, second = (network.backbone(image, True) for image in (pairs.template, pairs.search))
        displacement = _find_peak(prediction.features)
        (backward,) = matcher(matcher.solve_filter(second, displacement), first)
        label = matcher.make_label(cells, jnp.full(2, cells // 2))
        errors = jnp.square(backward - label).sum((1, 2, 3))

        # Any filter matches its own image, so pairs are weighted by their motion.
        motion = 1 + jnp.linalg.norm(displacement, axis=-1)
        kept = errors <= jnp.quantile(jax.lax.stop_gradient(errors), 1 - self.dropped)
        quality = (jnp.abs(_find_peak(backward)).max(-1) <= 2).mean()
        return compute_weighted_mean(errors, kept * motion), quality


def _find_peak(response: Array) -> Array:
    """Returns the argmax `x, y` [B, 2] of `response` [B, H, H, 1], in cells from its center."""
    cells = response.shape[1]
    row, column = jnp.divmod(response.reshape(len(response), -1).argmax(1), cells)
    return jnp.stack([column, row], axis=-1) - cells // 2
