"""Short synthetic videos with known boxes, generated on the device from the pool.

A track's frames play in order, on their own or another background, with camera and object motion,
a distractor and an occluder. `Episode.render_crops` renders only the regions that are requested.

Lengths are in target sides, `sqrt(wh)`, unless stated in pixels.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from siamjax.data.sampling import augmentation
from siamjax.data.sampling.augmentation import RandomBuffer, composite, materialize
from siamjax.data.sampling.pool import Pool, PoolImage
from siamjax.errors import InputError
from siamjax.geometry.boxes import cxcywh_to_xywh, iou, xywh_to_cxcywh
from siamjax.registry import register

_TARGET_SIDE = 64.0  # In pixels, on the first frame.
_PADDING_VALUE = 114.0  # The pixel value outside the frame.
_ABSENCE_THRESHOLD = 0.8  # The occluded or out-of-frame fraction at which a target is absent.


class _Sprite(NamedTuple):
    """A source image and its target's pose in the frame. Every field has a leading time axis."""

    source: PoolImage
    box: Array  # [4] `xywh` in frame pixels
    angle: Array  # Only the target rotates: axis-aligned sampling is faster.
    visible: Array


class Episode(NamedTuple):
    """One video of T frames; `vmap` adds a batch axis to each field.

    Attributes:
      boxes: [T, 4] `xywh` of the target in pixels, including frames where it is absent.
      present: bool [T], whether the target is visible.
      frame_size: [2] width and height.
      padding_color: [3], the color outside the frame.
    """

    boxes: Array
    present: Array
    frame_size: Array
    padding_color: Array
    sprites: tuple[_Sprite, ...]  # Back to front: background, target, distractor, occluder.
    pasted: Array
    key: Array

    def render_crops(self, pool: Pool, time: ArrayLike, regions: Array, size: int) -> Array:
        """Renders uint8 crops [K, size, size, 3] of `regions` [K, 4] in frame `time`."""
        return jax.vmap(lambda region: self._render(pool, time, region, size))(regions)

    def _render(self, pool: Pool, time: ArrayLike, region: Array, size: int) -> Array:
        episode_rng = RandomBuffer(self.key, 16)
        frame_rng = RandomBuffer(jax.random.fold_in(self.key, time), 64)
        background, target, *others = materialize(jax.tree.map(lambda a: a[time], self.sprites))
        center, extent = materialize(jnp.split(xywh_to_cxcywh(region), 2))
        axes = materialize(augmentation.make_pixel_grid(size, center, extent))
        x, y = axes[0], axes[1][:, None]

        def compute_alpha(sprite: _Sprite, planes: Array) -> Array:
            box = xywh_to_cxcywh(sprite.box).at[:2].add(-center) / jnp.tile(extent, 2)
            rounded = augmentation.make_soft_box_mask(size, box, episode_rng.uniform(2, 6))
            return sprite.visible * jnp.where(sprite.source.masked, planes[3], rounded)

        # Reflection padding extends the background without discontinuities.
        axis_pairs = zip(_map_to_source(background, x, y), background.source.size, strict=True)
        reflected = materialize([0.5 + _reflect(axis, side - 1) for axis, side in axis_pairs])
        image = pool.sample_planes(background.source, *reflected)[:3]

        strength = episode_rng.uniform(0, 0.06)
        dx, dy = augmentation.sample_elastic_warp(frame_rng, axes, _TARGET_SIDE, strength)
        points = _map_to_source(target, x + dx, y + dy, rotate=True)
        planes = pool.sample_planes(target.source, *points)
        alpha = jnp.where(self.pasted, compute_alpha(target, planes), planes[4])
        image = composite(planes, alpha, image)
        for other in others:
            planes = pool.sample_planes(other.source, *_map_to_source(other, x, y))
            image = composite(planes, compute_alpha(other, planes), image)

        # Illumination varies less between video frames than between the crops of a pair.
        grayscale, inverted = episode_rng.bernoulli(0.15), jnp.bool(False)
        image = jnp.where(grayscale, sum(image) / 3, image)
        jittered = augmentation.jitter_color(frame_rng, image, grayscale, inverted)
        image = composite(jittered, episode_rng.uniform(0, 0.8) ** 2, image)
        blur = episode_rng.bernoulli(0.3) * episode_rng.uniform(0.5, 2) * size / extent.mean()
        image = augmentation.degrade_image(frame_rng, image, blur)
        inside = (x >= 0) & (x < self.frame_size[0]) & (y >= 0) & (y < self.frame_size[1])
        image = jnp.where(inside, image, self.padding_color[:, None, None]).clip(0, 255)
        return materialize(jnp.moveaxis(image.round().astype(jnp.uint8), 0, -1))


def _map_to_source(
    sprite: _Sprite, x: Array, y: Array, rotate: bool = False
) -> tuple[Array, Array]:
    """Maps the broadcastable frame coordinates `x` and `y` into the sprite's source image."""
    frame_box, source_box = xywh_to_cxcywh(sprite.box), xywh_to_cxcywh(sprite.source.box)
    zoom = source_box[2:] / frame_box[2:]
    cos, sin, zoom = materialize((jnp.cos(sprite.angle), jnp.sin(sprite.angle), zoom))
    x, y = x - frame_box[0], y - frame_box[1]
    if rotate:
        x, y = cos * x - sin * y, sin * x + cos * y
    return materialize((source_box[0] + x * zoom[0], source_box[1] + y * zoom[1]))


def _reflect(position: Array, limit: Array) -> Array:
    """Reflects `position` into [0, `limit`], as a triangle wave."""
    return limit - jnp.abs(position % jnp.maximum(2 * limit, 1e-6) - limit)


@register("episodes")
@dataclasses.dataclass(frozen=True)
class EpisodeSampling:
    """Episode generation.

    Attributes:
      frames: the episode length, including the initialization frame.
      slowest, fastest: the log-uniform range of the per-frame speed of the camera, the target and
        the distractor. `fastest=0` disables motion.
      jump_probability: the per-frame probability of a camera jump of about one target side.
      pasted_videos, pasted_stills: the fractions that are composited onto another background.
      distractors: the fraction of episodes with a similar object near the target.
      occlusion: the fraction of episodes with an occluder.
    """

    frames: int = 24
    slowest: float = 0.01
    fastest: float = 0.25
    jump_probability: float = 0.015
    pasted_videos: float = 0.2
    pasted_stills: float = 0.8
    distractors: float = 0.5
    occlusion: float = 0.4

    def __post_init__(self) -> None:
        if self.frames < 2 or self.slowest <= 0 or self.fastest < 0:
            raise InputError(
                f"frames={self.frames}, slowest={self.slowest} and fastest={self.fastest}; "
                "expected frames >= 2, slowest > 0 and fastest >= 0."
            )

    def __call__(self, key: Array, pool: Pool) -> Episode:
        """Samples one episode."""
        rng = RandomBuffer(key, 64 + 16 * self.frames)
        track = pool.draw_track(rng.split_key())
        length, times = pool.get_frame_count(track), jnp.arange(self.frames)
        playback_times = rng.uniform(0, 2 * length) + times * rng.uniform(0, 1.5)
        frames = _reflect(playback_times, length - 1).round().astype(jnp.int32)
        sources = jax.vmap(pool.get_image, (None, 0))(track, frames)
        pasted = rng.bernoulli(jnp.where(length > 1, self.pasted_videos, self.pasted_stills))

        # The frame is small and the start is uniform, so some targets leave the frame.
        frame_size = rng.uniform(6, 16, 2)
        has_jump = rng.uniform(0, 1, self.frames)[:, None] < self.jump_probability
        jumps = (1.2 * has_jump * self._sample_normals(rng, 2)).at[0].set(0).cumsum(0)
        camera = rng.uniform(0.7, frame_size - 0.7, 2) + self._sample_path(rng) + jumps
        centers = camera + self._sample_path(rng)
        target = self._make_sprite(rng, sources, centers, 1.0, True)

        scene = pool.draw_background(rng.split_key())
        side = scene.size.min() * rng.uniform(0.12, 0.35)
        corner = rng.uniform(0, scene.size - side, 2)
        patch = scene._replace(box=jnp.append(corner, jnp.stack([side, side])), masked=jnp.bool(0))
        patch = self._repeat_image(patch)
        background = self._make_sprite(rng, patch, camera + 9, 1.0, True, change=0)

        # Real distractors can be more similar than any two tracks, so some are the target itself.
        other = jnp.where(rng.bernoulli(0.15), track, pool.draw_distractor(rng.split_key(), track))
        path = camera + _sample_offset(rng, target.box[0, 2:], 1, 2.2) + self._sample_path(rng)
        visible = rng.bernoulli(self.distractors)
        images = self._repeat_image(pool.get_image(other, 0))
        distractor = self._make_sprite(rng, images, path, rng.uniform(0.75, 1.25), visible)

        scale = rng.uniform(0.6, 1.8)
        start = _sample_offset(rng, target.box[0, 2:], 0.6 + scale / 2, 1.2 + scale / 2)
        progress = times[:, None] / rng.uniform(0.7, 0.7 * self.frames + 1)
        path = centers + start + (0.3 * rng.normal(2) - start) * progress
        occluder = self._make_sprite(rng, patch, path, scale, rng.bernoulli(self.occlusion))

        frame = jnp.pad(frame_size * _TARGET_SIDE, (2, 0))
        hidden = [s.visible * _compute_coverage(target.box, s.box) for s in (distractor, occluder)]
        hidden.append(1 - _compute_coverage(target.box, frame))
        present = (jnp.stack(hidden) < _ABSENCE_THRESHOLD).all(0)
        sprites = background, target, distractor, occluder
        padding_color = jnp.full(3, _PADDING_VALUE)
        return materialize(
            Episode(target.box, present, frame[2:], padding_color, sprites, pasted, rng.split_key())
        )

    def _sample_normals(self, rng: RandomBuffer, width: int) -> Array:
        return rng.normal(width * self.frames).reshape(self.frames, width)

    def _sample_path(self, rng: RandomBuffer) -> Array:
        """Samples a path [T, 2] from the origin, with a constant plus a random velocity."""
        min_ratio = self.slowest / max(self.fastest, self.slowest)
        speed = self.fastest * min_ratio ** rng.uniform(0, 1)
        velocities = speed * (rng.normal(2) + self._sample_normals(rng, 2)) / 2**0.5
        return (velocities * jnp.array([1, 0.7])).at[0].set(0).cumsum(0)

    def _repeat_image(self, source: PoolImage) -> PoolImage:
        return jax.tree.map(lambda a: jnp.broadcast_to(a, (self.frames, *a.shape)), source)

    def _make_sprite(
        self,
        rng: RandomBuffer,
        sources: PoolImage,
        centers: Array,
        side: ArrayLike,
        visible: ArrayLike,
        change: float = 1.0,
    ) -> _Sprite:
        """Positions `sources` at `centers` [T, 2], with constant growth, stretch and rotation."""
        # Longer episodes have more total change but less change per frame.
        elapsed = change * rng.uniform(0, 1) * jnp.arange(self.frames) / self.frames**0.5
        growth, stretch, angle = (rng.normal(3) * jnp.array([0.12, 0.08, 0.15]))[:, None] * elapsed
        shape = sources.box[:, 2:] / jnp.sqrt(sources.box[:, 2:].prod(-1, keepdims=True))
        sizes = side * shape * jnp.exp(jnp.stack([growth + stretch, growth - stretch], axis=-1))
        boxes = cxcywh_to_xywh(jnp.concatenate([centers, sizes], axis=-1)) * _TARGET_SIDE
        return _Sprite(sources, boxes, angle, jnp.full(self.frames, visible))


def _sample_offset(rng: RandomBuffer, size: Array, low: ArrayLike, high: ArrayLike) -> Array:
    """Samples an offset [2] in a random direction, in multiples of the box `size` [2]."""
    return rng.sample_direction() * jnp.maximum(size / _TARGET_SIDE, 0.8) * rng.uniform(low, high)


def _compute_coverage(boxes: Array, others: Array) -> Array:
    """Returns the fraction [T] of each of `boxes` [T, 4] that `others` overlaps."""
    overlap, area = iou(boxes, others), boxes[..., 2:].prod(-1)
    return overlap / (1 + overlap) * (area + others[..., 2:].prod(-1)) / area
