"""The `Prediction` type, and the heads of SiamFC, SiamRPN and SiamViT."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from siamjax.errors import InputError
from siamjax.geometry.boxes import cxcywh_to_xywh, xywh_to_cxcywh, xyxy_to_xywh
from siamjax.geometry.grids import compute_cell_points, make_anchors
from siamjax.nn.layers import Conv, ConvNorm, Dense
from siamjax.nn.matchers.correlation import Maps
from siamjax.registry import register


class Prediction(NamedTuple):
    """A network's output for one search crop.

    Attributes:
      logits: [..., H, W, A] float32, for A anchors or branches at each cell.
      boxes: [..., H, W, A, 4] `xywh` in crop pixels relative to the crop's center, or None if the
        head predicts only scores.
      features: [..., H, W, C], the head's input, used for feature distillation.
      details: any additional pytree that the head's loss or decoder needs.
    """

    logits: jax.Array
    boxes: jax.Array | None
    features: jax.Array
    details: Any = None


# Small output weights keep the initial boxes near their priors.
SMALL_INITIALIZER = nn.initializers.variance_scaling(0.02, "fan_in", "normal")


def average_levels(head: nn.Module, task: str, outputs: Sequence[jax.Array]) -> jax.Array:
    """Averages per-level `outputs` with weights that `head` learns for `task`."""
    if len(outputs) == 1:
        return outputs[0]
    weights = nn.softmax(head.param(f"{task}_weights", nn.initializers.ones, (len(outputs),)))
    return jnp.stack([w * output for w, output in zip(weights, outputs, strict=True)]).sum(0)


def distances_to_boxes(points: jax.Array | np.ndarray, distances: jax.Array) -> jax.Array:
    """Converts left, top, right, bottom `distances` from `points` to `xywh` boxes [..., 1, 4]."""
    corners = jnp.concatenate([points - distances[..., :2], points + distances[..., 2:]], axis=-1)
    return xyxy_to_xywh(corners)[..., None, :]


@register("score-head")
class ScoreHead(nn.Module):
    """SiamFC's head: scales each correlation map into logits.

    Attributes:
      scale: brings a sum of thousands of products into the range of a logit.
      calibrate: whether each map also learns a gain and a bias of its own.
      stride: crop pixels between cells.
    """

    scale: float = 1e-3
    calibrate: bool = False
    stride: int = 8

    @nn.compact
    def __call__(self, maps: Maps, train: bool = False) -> Prediction:
        features = jnp.concatenate(maps, axis=-1)
        if features.shape[-1] != len(maps):
            raise InputError(
                f"The score head got {features.shape[-1]} channels; "
                "expected a matcher that gives scores, such as plain or filter, on one level."
            )
        logits = self.scale * features
        if self.calibrate:
            logits *= self.param("gain", nn.initializers.ones, (len(maps),))
            logits += self.param("bias", nn.initializers.zeros, (len(maps),))
        return Prediction(logits, None, features)


@register("anchor-head")
class AnchorHead(nn.Module):
    """SiamRPN's head: a score and box offsets for each anchor (Li et al., 2018).

    Attributes:
      ratios: the anchors' heights over widths.
      stride: crop pixels between cells.
      width: the hidden layer's channels; 0 for none.
      levels: how many levels are concatenated in a map's channels. Each gets layers of its own,
        and their outputs are averaged by learned weights, as in SiamRPN++ (Li et al., 2019).
      anchor_cells: the side of the square anchor, in strides.
    """

    ratios: tuple[float, ...] = (0.33, 0.5, 1.0, 2.0, 3.0)
    stride: int = 8
    width: int = 256
    levels: int = 1
    anchor_cells: int = 8

    def get_anchors(self, cells: int) -> np.ndarray:
        """Returns the `xywh` anchors of a score map, [cells, cells, A, 4]."""
        return make_anchors(cells, self.stride, self.ratios, self.anchor_cells)

    @nn.compact
    def __call__(self, maps: Maps, train: bool = False) -> Prediction:
        count = len(self.ratios)

        def apply_level(name: str, x: jax.Array, outputs: int) -> jax.Array:
            if self.width:
                x = nn.relu(ConvNorm(self.width, 1, name=f"{name}_hidden")(x, train))
            return Conv(outputs * count, 1, kernel_init=SMALL_INITIALIZER, name=f"{name}_out")(x)

        def apply_tower(task: str, x: jax.Array, outputs: int) -> jax.Array:
            parts = enumerate(jnp.split(x, self.levels, axis=-1))
            levels = [apply_level(f"{task}{i or ''}", x, outputs) for i, x in parts]
            x = average_levels(self, task, levels)
            return x.reshape(*x.shape[:-1], outputs, count).swapaxes(-1, -2)

        classes, offsets = apply_tower("score", maps[0], 2), apply_tower("box", maps[-1], 4)
        prior = xywh_to_cxcywh(self.get_anchors(offsets.shape[-3]))
        centers = prior[..., :2] + offsets[..., :2] * prior[..., 2:]
        # The clip is far beyond any real box, and keeps an untrained network's output finite.
        sizes = jnp.exp(offsets[..., 2:].clip(-8, 8)) * prior[..., 2:]
        boxes = cxcywh_to_xywh(jnp.concatenate([centers, sizes], axis=-1))
        return Prediction(classes[..., 1] - classes[..., 0], boxes, maps[0])


@register("token-head")
class TokenHead(nn.Module):
    """SiamViT's head: each cell predicts distances to a box's sides, and that box's IoU.

    Attributes:
      stride: crop pixels between cells.
      reach: the longest distance to a side, in crop pixels.
      width: the hidden layers' channels; 0 for those of the input.
      mask_cells: the mask logits along one side of a cell; 0 for no mask. The mask is
        `Prediction.details`, [..., H * mask_cells, W * mask_cells] over the whole crop. Under `jit`
        it costs nothing unless it is used.
      mask_zoom: how many times smaller than the search region the crop for a mask is. More cells
        then cover the target. The mask layers must have been trained at that scale.
    """

    stride: int = 16
    reach: int = 160
    width: int = 0
    mask_cells: int = 0
    mask_zoom: float = 1.0

    @nn.compact
    def __call__(self, maps: Maps, train: bool = False) -> Prediction:
        def apply_tower(name: str, x: jax.Array, outputs: int) -> jax.Array:
            for i in range(2):
                x = nn.relu(Dense(self.width or x.shape[-1], name=f"{name}{i}")(x))
            # The bias initializes scores low and box sides at about a quarter of `reach`.
            initializers = nn.initializers.normal(0.005), nn.initializers.constant(-2.0)
            return Dense(outputs, *initializers, name=f"{name}2")(x)

        logits = apply_tower("score", maps[0], 1)
        distances = self.reach * nn.sigmoid(apply_tower("box", maps[-1], 4))
        points = compute_cell_points(logits.shape[-2], self.stride)
        mask = None
        if self.mask_cells:
            *batch, rows, columns, _ = logits.shape
            mask = apply_tower("mask", maps[0], self.mask_cells**2).astype(jnp.float32)
            mask = mask.reshape(*batch, rows, columns, self.mask_cells, -1).swapaxes(-3, -2)
            mask = mask.reshape(*batch, rows * self.mask_cells, -1)
        return Prediction(logits, distances_to_boxes(points, distances), maps[0], mask)
