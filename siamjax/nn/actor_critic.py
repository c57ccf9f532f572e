"""Actors, which predict a target's motion between two frames, and the critics that train them.

Both take the same region, cropped from the previous and the current frame. An action is [..., 3]
in -1..1: the x and y translation as a fraction of the actor's `reach`, and the scale change.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from siamjax.geometry.boxes import xywh_to_cxcywh
from siamjax.geometry.framing import resize_box, scale_box
from siamjax.nn.layers import Conv, Dense
from siamjax.nn.ops.convolution import max_pool
from siamjax.nn.ops.correlation import up_channel_correlation
from siamjax.registry import register

_MAX_SCALE_CHANGE = 0.05  # The relative scale change for an action of 1.
_SMALL_INITIALIZER = nn.initializers.normal(0.01)


class Move(NamedTuple):
    """An `action` [..., 3] and, if the actor scores a grid of moves, their `logits` [..., N, N]."""

    action: jax.Array
    logits: jax.Array | None = None


class Actor(nn.Module):
    """Base class of actors, as `PreLocate` and its learner use them. Boxes are `xywh` [..., 4].

    Attributes:
      size: the side of a crop, in pixels.
      span: the side of the cropped region, in units.
      reach: the maximum translation along an axis, in units.
      square: whether the unit is `sqrt(wh)` on both axes, or the box's own width and height.
    """

    size: int
    span: float
    reach: float
    square: bool

    def __call__(self, previous: jax.Array, current: jax.Array) -> Move:
        """Predicts the motion between two RGB crops [..., size, size, 3] in 0..255."""
        raise NotImplementedError

    @nn.nowrap
    def make_critic(self) -> nn.Module:
        """Returns the Q-network of `(previous, current, action)`; its "trunk" matches ours."""
        raise NotImplementedError

    @nn.nowrap
    def compute_unit(self, box: jax.Array) -> jax.Array:
        """Returns the frame pixels per unit, [..., 2]."""
        size = box[..., 2:]
        return jnp.sqrt(size * size[..., ::-1]) if self.square else size

    @nn.nowrap
    def get_region(self, box: jax.Array) -> jax.Array:
        """Returns the frame region of both crops."""
        return resize_box(box, self.span * self.compute_unit(box))

    @nn.nowrap
    def translate_box(self, box: jax.Array, action: jax.Array) -> jax.Array:
        """Translates `box` by `action`, keeping its size. A zero action is an exact identity."""
        return box.at[..., :2].add(action[..., :2] * self.reach * self.compute_unit(box))

    @nn.nowrap
    def apply_action(self, box: jax.Array, action: jax.Array) -> jax.Array:
        """Translates and scales `box` by `action`."""
        return scale_box(self.translate_box(box, action), 1 + _MAX_SCALE_CHANGE * action[..., 2:])

    @nn.nowrap
    def compute_expert_action(self, box: jax.Array, ground_truth: jax.Array) -> jax.Array:
        """Returns the action that maps `box` to `ground_truth`; it may lie outside -1..1."""
        offset = (xywh_to_cxcywh(ground_truth) - xywh_to_cxcywh(box))[..., :2]
        scale_change = ground_truth[..., 3:] / box[..., 3:] - 1
        translation = offset / (self.reach * self.compute_unit(box))
        return jnp.concatenate([translation, scale_change / _MAX_SCALE_CHANGE], -1)


def make_grid_moves(cells: int) -> np.ndarray:
    """Returns the `x, y` action of each cell of `Move.logits`, [cells, cells, 2]."""
    steps = np.linspace(-1, 1, cells, dtype=np.float32)
    return np.stack(np.meshgrid(steps, steps), axis=-1)


class _MatchingTrunk(nn.Module):
    """Correlates the center of the previous crop with the current crop: logits [..., N, N]."""

    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, previous: jax.Array, current: jax.Array) -> jax.Array:
        first, *rest = (
            Conv(width, 4 if i == 1 else 3, 2 if i <= 2 else 1, name=f"conv{i}")
            for i, width in enumerate(self.widths, 1)
        )

        def extract_features(crop: jax.Array) -> jax.Array:
            x = first((crop.astype(jnp.float32) - 128) / 64)
            for layer in rest:
                x = layer(nn.relu(x))
            # With unit-norm features an unchanged patch scores highest, whatever its contrast.
            x32 = x.astype(jnp.float32)
            return (x32 * jax.lax.rsqrt((x32**2).sum(-1, keepdims=True) + 1e-2)).astype(x.dtype)

        border = previous.shape[-2] * 7 // 20  # Keeps the central 30 %, for a 35 % reach.
        template = extract_features(previous[..., border:-border, border:-border, :])

        # Target and background may move differently, so each has its own similarity map.
        radius = np.abs(make_grid_moves(template.shape[-2])).max(-1, keepdims=True)
        zones = self.param("zones", lambda _: jnp.asarray(radius * np.array([-4.0, 2.0])))
        kernels = jax.nn.softmax(zones, (0, 1))[..., None] * template[..., None, :]
        search = extract_features(current)
        similarity = up_channel_correlation(kernels.astype(search.dtype), search)

        # The distance input lets the network learn a prior for short translations.
        distance = np.linalg.norm(make_grid_moves(similarity.shape[-2]), axis=-1, keepdims=True)
        margin = similarity - similarity.max((-3, -2), keepdims=True)
        distance_map = jnp.broadcast_to(np.sqrt(distance), similarity[..., :1].shape)
        inputs = 4 * jnp.concatenate([similarity, margin, distance_map], axis=-1)
        hidden = nn.relu(Dense(16, name="hidden")(inputs))
        return 10 * similarity.mean(-1) + Dense(1, _SMALL_INITIALIZER, name="out")(hidden)[..., 0]


@register("matching-actor")
class MatchingActor(Actor):
    """An actor that correlates the two crops and outputs the expected translation (soft argmax).

    Dense layers need millions of samples to learn translation equivariance, which a correlation has
    by construction. The scale change is always 0, because `PreLocate` ignores it.

    Attributes:
      widths: the channels of each convolution. The first two have a stride of 2.
      sharpness: the softmax's inverse temperature. At 1 the translation falls between a target and
        a distractor; higher values select the more probable one.
    """

    size: int = 160
    span: float = 6.0
    reach: float = 2.1
    square: bool = True
    widths: tuple[int, ...] = (32, 64, 96, 96, 64)
    sharpness: float = 2.0

    @nn.compact
    def __call__(self, previous: jax.Array, current: jax.Array) -> Move:
        logits = _MatchingTrunk(self.widths, name="trunk")(previous, current)
        probabilities = jax.nn.softmax(self.sharpness * logits, (-2, -1))
        shift = (probabilities[..., None] * make_grid_moves(logits.shape[-1])).sum((-3, -2))
        return Move(jnp.concatenate([shift, jnp.zeros_like(shift[..., :1])], axis=-1), logits)

    @nn.nowrap
    def make_critic(self) -> nn.Module:
        return MatchingCritic(self.widths, parent=None)


class MatchingCritic(nn.Module):
    """Estimates an action's value [...] from the predicted probability mass near it."""

    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, previous: jax.Array, current: jax.Array, action: jax.Array) -> jax.Array:
        logits = _MatchingTrunk(self.widths, name="trunk")(previous, current)
        offsets = make_grid_moves(logits.shape[-1]) - action[..., None, None, :2]
        variances = np.array([0.05, 0.1, 0.2, 0.5]) ** 2
        proximity = jnp.exp(-(offsets**2).sum(-1)[..., None] / (2 * variances))
        mass = (jax.nn.softmax(logits, (-2, -1))[..., None] * proximity).sum((-3, -2))
        hidden = nn.relu(Dense(16, name="hidden")(mass))
        return Dense(1, _SMALL_INITIALIZER, name="out")(hidden)[..., 0]


def _normalize_local_response(x: jax.Array) -> jax.Array:
    squares = jnp.pad(x.astype(jnp.float32) ** 2, [(0, 0)] * (x.ndim - 1) + [(2, 2)])
    return x / (2 + 1e-4 * sum(squares[..., i : i + x.shape[-1]] for i in range(5))) ** 0.75


class _TwoStreamTrunk(nn.Module):
    """VGG-M's first three layers on each crop, then two dense layers: features [..., 512]."""

    @nn.compact
    def __call__(self, previous: jax.Array, current: jax.Array) -> jax.Array:
        x = jnp.stack([previous, current], axis=-4).astype(jnp.float32) - 128
        x = max_pool(_normalize_local_response(nn.relu(Conv(96, 7, 2, name="conv1")(x))))
        x = max_pool(_normalize_local_response(nn.relu(Conv(256, 5, 2, name="conv2")(x))))
        x = nn.relu(Conv(512, 3, name="conv3")(x))
        x = nn.relu(Dense(512, _SMALL_INITIALIZER, name="stream")(x.reshape(*x.shape[:-3], -1)))
        return nn.relu(Dense(512, _SMALL_INITIALIZER, name="hidden")(x.reshape(*x.shape[:-2], -1)))


@register("two-stream-actor")
class TwoStreamActor(Actor):
    """The ACSiamRPN paper's actor, after ACT (Chen et al., 2018)."""

    size: int = 107
    span: float = 4.0
    reach: float = 1.0
    square: bool = False

    @nn.compact
    def __call__(self, previous: jax.Array, current: jax.Array) -> Move:
        features = _TwoStreamTrunk(name="trunk")(previous, current)
        return Move(jnp.tanh(Dense(3, _SMALL_INITIALIZER, name="out")(features)))

    @nn.nowrap
    def make_critic(self) -> nn.Module:
        return TwoStreamCritic(parent=None)


class TwoStreamCritic(nn.Module):
    """The paper's critic: the value [...] is linear in the features and in the action."""

    @nn.compact
    def __call__(self, previous: jax.Array, current: jax.Array, action: jax.Array) -> jax.Array:
        features = _TwoStreamTrunk(name="trunk")(previous, current)
        inputs = jnp.concatenate([features, action], axis=-1)
        return Dense(1, _SMALL_INITIALIZER, name="out")(inputs)[..., 0]
