"""The labels and losses of `PointHead`."""

import dataclasses

import jax
import jax.numpy as jnp
import optax
from jax import Array
from optax import sigmoid_binary_cross_entropy as cross_entropy

from siamjax.data.sampling.pairs import Pair
from siamjax.geometry.boxes import iou
from siamjax.models import Network
from siamjax.nn import Prediction
from siamjax.registry import register
from siamjax.training.losses import dense
from siamjax.training.losses.dense import add_cell_axes, compute_weighted_mean


@register("point-loss")
@dataclasses.dataclass(frozen=True)
class PointLoss:
    """The anchor-free loss, with SiamBAN's defaults. Radii are in target widths and heights.

    Attributes:
      positive_within: the radius of positive cells. The nearest cell is always positive.
      negative_beyond: the radius beyond which cells are negative.
      fit_within: the radius of the cells that regress the box.
      elliptic: whether those regions are ellipses instead of rectangles.
      focal: whether scores use the focal loss instead of balanced cross-entropy.
      logarithmic: whether the box loss is -ln IoU instead of 1 - IoU.
      box_weight: the weight of the box loss.
    """

    positive_within: float = 0.25
    negative_beyond: float = 0.5
    fit_within: float = 0.25
    elliptic: bool = True
    focal: bool = False
    logarithmic: bool = False
    box_weight: float = 1.0

    def __call__(
        self, network: Network, prediction: Prediction, pairs: Pair
    ) -> tuple[Array, Array]:
        (first, second), truth = prediction.details, add_cell_axes(pairs.box)
        offsets = dense.compute_cell_offsets(network, prediction, pairs) / truth[..., 2:]
        distance = jnp.linalg.norm(offsets, 2 if self.elliptic else jnp.inf, axis=-1)
        nearest = distance == distance.min((1, 2), keepdims=True)

        def select_cells(radius: float) -> Array:
            return ((distance <= radius) | nearest) & add_cell_axes(pairs.present)

        positive, regressed = select_cells(self.positive_within), select_cells(self.fit_within)
        negative = ~select_cells(self.negative_beyond)
        if self.focal:
            errors = optax.sigmoid_focal_loss(first, positive.astype(jnp.float32), alpha=0.25)
            loss = (errors * (positive | negative)).sum() / jnp.maximum(positive.sum(), 1)
        else:
            loss = dense.compute_balanced_loss(first, positive, negative)

        overlap, weights = iou(prediction.boxes, truth), regressed.astype(jnp.float32)
        if network.head.second == "centredness":
            centerness = jnp.sqrt(((0.5 - offsets) / (0.5 + offsets)).clip(0).prod(-1))
            loss += compute_weighted_mean(cross_entropy(second, centerness), regressed)
            weights *= centerness
        elif network.head.second == "overlap":
            expected = jax.lax.stop_gradient(overlap) * add_cell_axes(pairs.present)
            loss += compute_weighted_mean(cross_entropy(second, expected), 0.02 + regressed)
        box_loss = -jnp.log(overlap + 1e-3) if self.logarithmic else 1 - overlap
        loss += self.box_weight * compute_weighted_mean(box_loss, weights)
        return loss, dense.compute_quality(prediction.logits, overlap, pairs)
