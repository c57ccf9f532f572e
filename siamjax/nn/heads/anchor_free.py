"""Heads without anchors: a box from each cell, or one box from two heat maps."""

import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from siamjax.geometry.boxes import xyxy_to_xywh
from siamjax.geometry.grids import compute_cell_points
from siamjax.nn.heads.dense import SMALL_INITIALIZER, Prediction, average_levels, distances_to_boxes
from siamjax.nn.heads.towers import ConvTower
from siamjax.nn.layers import ConvNorm, Dense
from siamjax.nn.matchers.correlation import Maps
from siamjax.registry import register, require_known


class BranchLogits(NamedTuple):
    """The logits [..., H, W, 1] that a `PointHead` combines into its score."""

    first: jax.Array
    second: jax.Array | None


@register("point-head")
class PointHead(nn.Module):
    """Each cell predicts a score and its distances to the four sides of a box.

    With other settings it is the head of SiamBAN, SiamCAR, SiamFC++, Ocean or NanoTrack.

    Attributes:
      tower: the layers before the outputs. Each task and level gets a copy.
      second: the second score branch. "centredness" multiplies the score by the cell's centerness
        in its box. "overlap" blends in the box's IoU, predicted from a 3x3 grid of points in the
        box. "none" omits the branch.
      stride: crop pixels between cells.
      levels: how many levels are concatenated in a map's channels; their outputs are averaged by
        learned weights.
      offset: crop pixels from the crop's center to the map's, on both axes.
    """

    tower: nn.Module = ConvTower()
    second: str = "none"
    stride: int = 8
    levels: int = 1
    offset: float = 0.0

    @nn.compact
    def __call__(self, maps: Maps, train: bool = False) -> Prediction:
        require_known("PointHead.second", self.second, ("none", "centredness", "overlap"))

        def apply_towers(task: str, x: jax.Array) -> list[jax.Array]:
            parts = enumerate(jnp.split(x, self.levels, axis=-1))
            return [self.tower.copy(name=f"{task}_tower{i}")(x, train) for i, x in parts]

        def apply_outputs(task: str, levels: list[jax.Array], count: int, bias: float = 0) -> Maps:
            initializers = SMALL_INITIALIZER, nn.initializers.constant(bias)
            layers = (
                Dense(count, *initializers, name=f"{task}_out{i}") for i in range(self.levels)
            )
            return tuple(layer(x) for layer, x in zip(layers, levels, strict=True))

        score_features, box_features = apply_towers("score", maps[0]), apply_towers("box", maps[-1])
        classes = average_levels(self, "score", apply_outputs("score", score_features, 2))
        first = classes[..., 1:] - classes[..., :1]
        # The bias gives a typical initial box size. The clip keeps an untrained network finite.
        raw = apply_outputs("box", box_features, 4, math.log(3 * self.stride))
        gains = self.param("gains", nn.initializers.ones, (self.levels,))
        distances = [jnp.exp((gain * x).clip(-8, 8)) for gain, x in zip(gains, raw, strict=True)]
        points = compute_cell_points(first.shape[-2], self.stride) + self.offset
        boxes = distances_to_boxes(points, average_levels(self, "box", distances))

        if self.second == "none":
            return Prediction(first, boxes, maps[0], BranchLogits(first, None))
        if self.second == "centredness":
            second = average_levels(self, "second", apply_outputs("second", score_features, 1))
            score = nn.sigmoid(first) * nn.sigmoid(second)
        else:
            samples = average_levels(self, "second", apply_outputs("second", score_features, 9))
            second = _sample_boxes(
                samples, jax.lax.stop_gradient(boxes[..., 0, :]), points[0, :, 0]
            )
            score = 0.93 * nn.sigmoid(first) + 0.07 * nn.sigmoid(second)
        logits = jax.scipy.special.logit(score.clip(1e-6, 1 - 1e-6))
        return Prediction(logits, boxes, maps[0], BranchLogits(first, second))


def _sample_boxes(logits: jax.Array, boxes: jax.Array, coordinates: np.ndarray) -> jax.Array:
    """Sums channel k of `logits` [..., H, W, 9] at point k of each box: [..., H, W, 1].

    This is Ocean's 3x3 kernel spread over the box. Multiplying first leaves nine channels to
    sample, and two small products sample them. `coordinates` [W] are the cells' coordinates.
    """
    points = boxes[..., :2, None] + boxes[..., 2:, None] * np.array([1, 3, 5]) / 6
    stride = coordinates[1] - coordinates[0]
    weights = (1 - jnp.abs(points[..., None] - coordinates) / stride).clip(0)
    x_weights, y_weights = jnp.unstack(weights, axis=-3)
    logits = logits.reshape(*logits.shape[:-1], 3, 3)
    return jnp.einsum("...yxia,...abij,...yxjb->...yx", y_weights, logits, x_weights)[..., None]


@register("corner-head")
class CornerHead(nn.Module):
    """One box, whose two corners are the means of two heat maps, as in STARK and Alpha-Refine.

    Its prediction has one cell. The score is the box's IoU, predicted from the corner features.

    Attributes:
      width: the channels of each tower's first layer, which each later layer halves.
      depth: the layers of a tower.
      stride: crop pixels between cells.
    """

    width: int = 256
    depth: int = 4
    stride: int = 16

    @nn.compact
    def __call__(self, maps: Maps, train: bool = False) -> Prediction:
        points = compute_cell_points(maps[-1].shape[-2], self.stride)

        def predict_corner(name: str) -> tuple[jax.Array, jax.Array]:
            x = maps[-1]
            for index in range(self.depth):
                layer = ConvNorm(self.width >> index, 3, padding=1, name=f"{name}{index}")
                x = nn.relu(layer(x, train))
            heatmap = nn.softmax(Dense(1, name=f"{name}_out")(x), axis=(-3, -2))
            # `stop_gradient` keeps the score loss from moving the corners.
            pooled = jnp.concatenate([(heatmap * x).sum((-3, -2)), heatmap.max((-3, -2))], axis=-1)
            return (heatmap * points).sum((-3, -2)), jax.lax.stop_gradient(pooled)

        corners, pooled = zip(predict_corner("near"), predict_corner("far"), strict=True)
        hidden = nn.relu(Dense(self.width, name="score0")(jnp.concatenate(pooled, axis=-1)))
        logits = Dense(1, SMALL_INITIALIZER, name="score1")(hidden)
        box = xyxy_to_xywh(jnp.concatenate(corners, axis=-1))
        return Prediction(logits[..., None, None, :], box[..., None, None, None, :], maps[0])
