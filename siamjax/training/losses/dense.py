"""Labels and losses of the dense heads, over a batch of pairs.

A loss returns its value and a "quality" metric in 0..1: the accuracy of the top-scoring candidate
on positive pairs. It receives the bound network, so it can call further methods.
"""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from optax import sigmoid_binary_cross_entropy as cross_entropy

from siamjax.data.sampling.pairs import Pair
from siamjax.geometry.boxes import giou, iou, xywh_to_cxcywh, xywh_to_xyxy
from siamjax.geometry.crops import crop
from siamjax.geometry.grids import compute_cell_points
from siamjax.models import Network
from siamjax.nn import Prediction
from siamjax.registry import register

Loss = Callable[[Network, Prediction, Pair], tuple[Array, Array]]


def compute_weighted_mean(values: Array, weights: Array) -> Array:
    """Returns the mean of `values` weighted by same-shape `weights`, or 0 if all are 0."""
    return (values * weights).sum() / jnp.maximum(weights.sum(), 1e-6)


def resample_center(maps: Array, side: int, fraction: float = 1.0) -> Array:
    """Resamples the central `fraction` of `maps` [B, H, H, C] to `side` cells."""
    scale = jnp.full(2, side / (fraction * maps.shape[1]))
    shift = (side - scale * maps.shape[1]) / 2
    shape = (len(maps), side, side, maps.shape[-1])
    precision = jax.lax.Precision.DEFAULT
    return jax.image.scale_and_translate(
        maps, shape, (1, 2), scale, shift, "linear", precision=precision
    )


def compute_cell_offsets(network: Network, prediction: Prediction, pairs: Pair) -> Array:
    """Returns [B, H, W, 1, 2]: each cell's per-axis distance to the target center, in pixels."""
    centers = compute_cell_points(prediction.logits.shape[1], network.stride)[:, :, None]
    return jnp.abs(centers - xywh_to_cxcywh(add_cell_axes(pairs.box))[..., :2])


def add_cell_axes(value: Array) -> Array:
    """Reshapes [B, ...] to [B, 1, 1, 1, ...], to broadcast against a prediction."""
    return value[:, None, None, None]


def compute_quality(logits: Array, values: Array, pairs: Pair) -> Array:
    """Returns the mean of `values` [B, H, W, A] at each positive pair's top-scoring candidate."""
    best = logits.reshape(len(logits), -1).argmax(1, keepdims=True)
    chosen = jnp.take_along_axis(values.reshape(len(values), -1), best, axis=1)
    return compute_weighted_mean(chosen[:, 0], pairs.present)


def compute_balanced_loss(logits: Array, positive: Array, negative: Array) -> Array:
    """Returns class-balanced cross-entropy, with negatives weighted by their scores."""
    hardness = 0.1 + jax.lax.stop_gradient(jax.nn.sigmoid(logits))
    positive_loss = compute_weighted_mean(cross_entropy(logits, 1.0), positive)
    negative_loss = compute_weighted_mean(cross_entropy(logits, 0.0), negative * hardness)
    return positive_loss / 2 + negative_loss / 2


@register("logistic-loss")
@dataclasses.dataclass(frozen=True)
class LogisticLoss:
    """SiamFC's loss, averaged over branches: cells near the target center are positive.

    Attributes:
      radius: the city-block distance within which a cell is positive, in crop pixels.
    """

    radius: float = 16.0

    def __call__(
        self, network: Network, prediction: Prediction, pairs: Pair
    ) -> tuple[Array, Array]:
        logits = prediction.logits
        # A centered target has cells at exactly the radius, which rounding must not drop.
        near = compute_cell_offsets(network, prediction, pairs).sum(-1) <= self.radius + 1e-3
        positive = near & add_cell_axes(pairs.present)
        quality = compute_quality(logits.sum(-1), positive, pairs)
        return self.compute_error(logits, positive), quality

    def compute_error(self, logits: Array, positive: Array) -> Array:
        """Returns the loss of `logits` [B, H, W, A], given the `positive` cells [B, H, W, 1]."""
        errors = cross_entropy(logits, positive.astype(jnp.float32)).mean(-1, keepdims=True)
        positive_loss = compute_weighted_mean(errors, positive)
        return (positive_loss + compute_weighted_mean(errors, ~positive)) / 2


@register("triplet-loss")
@dataclasses.dataclass(frozen=True)
class TripletLoss(LogisticLoss):
    """Dong and Shen's loss (2018): each positive cell should outscore each negative cell."""

    def compute_error(self, logits: Array, positive: Array) -> Array:
        logits, positive = (jax.lax.collapse(x, 1, 3) for x in (logits, positive))
        errors = jax.nn.softplus(logits[:, None] - logits[:, :, None]).mean(-1, keepdims=True)
        return compute_weighted_mean(errors, positive[:, :, None] & ~positive[:, None])


@register("anchor-loss")
@dataclasses.dataclass(frozen=True)
class AnchorLoss:
    """SiamRPN's loss, with negatives weighted by their scores instead of sampled.

    Attributes:
      positive_above: the IoU from which an anchor is positive. Where none reaches it, the best are.
      negative_below: the IoU under which an anchor is negative.
      box_weight: the weight of the L1 loss on the positives' offsets.
    """

    positive_above: float = 0.6
    negative_below: float = 0.3
    box_weight: float = 1.2

    def __call__(
        self, network: Network, prediction: Prediction, pairs: Pair
    ) -> tuple[Array, Array]:
        logits, truth = prediction.logits, add_cell_axes(pairs.box)
        priors = jnp.asarray(network.head.get_anchors(logits.shape[1]))
        overlap = iou(priors, truth) * add_cell_axes(pairs.present)
        threshold = jnp.minimum(self.positive_above, 0.92 * overlap.max((1, 2, 3), keepdims=True))
        chosen = (overlap >= threshold) & (overlap > self.negative_below)
        positive = chosen / jnp.maximum(chosen.sum((1, 2, 3), keepdims=True), 1)

        predicted, expected = xywh_to_cxcywh(prediction.boxes), xywh_to_cxcywh(truth)
        center_error = jnp.abs(predicted[..., :2] - expected[..., :2]) / priors[..., 2:]
        size_error = jnp.abs(jnp.log(predicted[..., 2:] / expected[..., 2:]))
        loss = compute_balanced_loss(logits, positive, overlap < self.negative_below)
        box_loss = compute_weighted_mean((center_error + size_error).sum(-1), positive)
        loss += self.box_weight * box_loss
        return loss, compute_quality(logits, iou(prediction.boxes, truth), pairs)


@register("mask-loss")
@dataclasses.dataclass(frozen=True)
class MaskLoss(AnchorLoss):
    """SiamMask's loss: the anchor loss, plus a mask loss at the cell nearest to the target.

    Attributes:
      mask_weight: the weight of the mean cross-entropy over pixels, on the pairs that have a mask.
    """

    mask_weight: float = 8.0

    def __call__(
        self, network: Network, prediction: Prediction, pairs: Pair
    ) -> tuple[Array, Array]:
        assert pairs.mask is not None and pairs.masked is not None
        loss, quality = super().__call__(network, prediction, pairs)
        middle, stride = (prediction.logits.shape[1] - 1) / 2, network.stride
        cell = (xywh_to_cxcywh(pairs.box)[:, :2] / stride + middle).round().clip(0, 2 * middle)
        logits = network.segment(prediction, cell.astype(int)).astype(jnp.float32)
        side = logits.shape[-1]
        corner = (cell - middle) * stride + (pairs.search.shape[1] - side) / 2
        regions = jnp.concatenate([corner, jnp.full_like(corner, side)], axis=-1)
        truth = jax.vmap(crop, (0, 0, None, None))(pairs.mask[..., None], regions, side, 0.0)
        errors = cross_entropy(logits, truth[..., 0]).mean((1, 2))
        mask_loss = compute_weighted_mean(errors, pairs.masked & pairs.present)
        return loss + self.mask_weight * mask_loss, quality


@register("overlap-loss")
@dataclasses.dataclass(frozen=True)
class OverlapLoss:
    """SiamViT's loss: cells near the center regress the box and predict its IoU; others, 0.

    Attributes:
      giou_weight: the weight of 1 - GIoU, against 1 for the L1 distance of the corners.
    """

    giou_weight: float = 2.0

    def __call__(
        self, network: Network, prediction: Prediction, pairs: Pair
    ) -> tuple[Array, Array]:
        logits, boxes, truth = prediction.logits, prediction.boxes, add_cell_axes(pairs.box)
        side = pairs.search.shape[1]
        positive = self.find_positives(network, prediction, pairs) & add_cell_axes(pairs.present)

        overlap = iou(boxes, truth)
        score_loss = cross_entropy(logits, jax.lax.stop_gradient(overlap) * positive)
        corners = jnp.abs(xywh_to_xyxy(boxes) - xywh_to_xyxy(truth)).sum(-1) / side
        box_loss = self.giou_weight * (1 - giou(boxes, truth)) + corners
        loss = (score_loss + box_loss * positive).sum() / jnp.maximum(positive.sum(), 1)
        return loss, compute_quality(logits, overlap, pairs)

    def find_positives(self, network: Network, prediction: Prediction, pairs: Pair) -> Array:
        """Returns the mask [B, H, W, 1] of the cells that regress the box."""
        near = jnp.minimum(0.4 * add_cell_axes(pairs.box)[..., 2:], 0.11 * pairs.search.shape[1])
        # Half a stride always includes the nearest cell, even for a small target.
        radius = jnp.maximum(near, 0.51 * network.stride)
        return (compute_cell_offsets(network, prediction, pairs) <= radius).all(-1)


@register("corner-loss")
@dataclasses.dataclass(frozen=True)
class CornerLoss(OverlapLoss):
    """STARK's loss, for a head with one box, which is always regressed and predicts its IoU."""

    def find_positives(self, network: Network, prediction: Prediction, pairs: Pair) -> Array:
        return jnp.ones(prediction.logits.shape, bool)
