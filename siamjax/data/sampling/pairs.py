"""Training pairs, sampled from the pool, cropped and augmented inside the compiled step."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from siamjax.data.sampling import augmentation
from siamjax.data.sampling.augmentation import (
    RandomBuffer,
    composite,
    materialize,
    simulate_thermal,
)
from siamjax.data.sampling.field_checks import require_range
from siamjax.data.sampling.outlines import DEFAULT_OUTLINE
from siamjax.data.sampling.pool import Pool, PoolImage
from siamjax.geometry.boxes import cxcywh_to_xywh, xywh_to_cxcywh
from siamjax.geometry.framing import Framing
from siamjax.registry import register


class Pair(NamedTuple):
    """One training example; `vmap` adds a batch axis to each field.

    Attributes:
      template: float32 [Z, Z, 3], RGB in 0..255.
      target_size: [2], the target's width and height divided by the template side.
      search: [X, X, 3].
      box: [4] `xywh` of the target, in search crop pixels relative to the crop center.
      present: False for a negative pair, whose `box` contains another object.
      mask: [X, X], the fraction of each search pixel that the target covers.
      masked: whether the dataset provides that mask.
      dynamic_template: [Z, Z, 3], a second template, from a frame near the search crop's and
        cropped by an inaccurate box. None unless requested.
      dynamic_size: [2], the size of that inaccurate box, like `target_size`.
    """

    template: Array
    target_size: Array
    search: Array
    box: Array
    present: Array
    mask: Array | None = None
    masked: Array | None = None
    dynamic_template: Array | None = None
    dynamic_size: Array | None = None


class _Crop(NamedTuple):
    pixels: Array  # [5, S, S], from `Pool.sample_planes`.
    box: Array  # [4] `cxcywh` in crop sides, relative to the center.
    scale: Array  # The random factor in the size of the region.


class _Jitter(NamedTuple):
    scale: float
    shift: float
    mirror: Array | float = 1.0  # -1 to mirror.
    shape: Array | float = 0.0  # Log scale, added to the width, subtracted from the height.
    warp: Array | float | None = None
    position: Array | float = 0.0  # Of the target, before the random shift.
    context: Array | float = 1.0  # Multiplies the size of the region.
    angle: Array | None = None  # In radians; if given, the box is that of the rotated outline.


@register("pairs")
@dataclasses.dataclass(frozen=True)
class PairSampling:
    """Pair sampling and augmentation. The defaults suit a few thousand still images.

    Attributes:
      max_gap: the maximum number of frames between the template and the search crop.
      shift: the maximum offset of the target from the center, in search crop sides.
      scale: the standard deviation of the log size of the search region.
      negatives: the fraction of pairs whose search crop shows another object.
      warp: the strength of mirroring, stretching, rotation and elastic warping; 0 disables them.
      collage: whether objects are composited onto other backgrounds, with distractors.
      occlusion: the fraction of collages in which the target is partly occluded.
      parts: the fraction of still images whose target is only a part of the object.
      photometric: whether color, blur and noise are randomized.
      grayscale: the fraction of those pairs that are converted to grayscale.
      invert: the fraction of grayscale pairs that are inverted, to resemble thermal video.
      rotation: the fraction of masked targets that are rotated through any angle, and the
        fraction that also rotate widely between the template and the search crop.
      extra_context: the fraction of pairs with up to 2.2 times the context, which small targets
        get when they are tracked.
      low_resolution: the fraction of pairs that are blurred like a target of a few pixels.
      low_contrast: the fraction of pairs with 0.25 to 0.7 times the contrast.
      thermal: the fraction of pairs that are gray, with random gamma and warm or cold objects.
      channel_swap: the fraction of pairs whose color channels are permuted.
      dynamic_noise: the standard deviation of the log size of a dynamic template's region. Its
        errors in position and aspect ratio are proportional.
      wrong_dynamic: the fraction of dynamic templates that show another object.
    """

    max_gap: int = 100
    shift: float = 0.3
    scale: float = 0.25
    negatives: float = 0.12
    warp: float = 1.0
    collage: bool = True
    occlusion: float = 0.12
    parts: float = 0.1
    photometric: bool = True
    grayscale: float = 0.2
    invert: float = 0.2
    rotation: float = 0.0
    extra_context: float = 0.0
    low_resolution: float = 0.0
    low_contrast: float = 0.0
    thermal: float = 0.0
    channel_swap: float = 0.0
    dynamic_noise: float = 0.13
    wrong_dynamic: float = 0.06

    def __post_init__(self) -> None:
        require_range(self, "shift scale negatives occlusion parts grayscale invert rotation", 0, 1)
        require_range(self, "extra_context low_resolution low_contrast thermal channel_swap", 0, 1)
        require_range(self, "dynamic_noise wrong_dynamic", 0, 1)

    def __call__(self, key: Array, pool: Pool, framing: Framing, dynamic: bool = False) -> Pair:
        """Samples one pair, with a dynamic template if `dynamic`."""
        # An augmentation that is 0 by default draws nothing while it is 0: a draw would shift all
        # later ones, and a stored run would resume with other samples.
        rng = RandomBuffer(key)
        track = pool.draw_track(rng.split_key())
        # An object with the same label is a hard negative.
        hard, easy = pool.draw_distractor(rng.split_key(), track), pool.draw_track(rng.split_key())
        is_negative = rng.bernoulli(self.negatives)
        other = jnp.where(is_negative, jnp.where(rng.bernoulli(0.3), hard, easy), track)
        frames = pool.draw_frames(rng.split_key(), track, self.max_gap)
        first = pool.get_image(track, frames[0])
        search_frame = jnp.where(other == track, frames[1], 0)
        second = pool.get_image(other, search_frame)
        is_still = pool.get_frame_count(track) == 1

        part = is_still & rng.bernoulli(self.parts)
        fraction = jnp.where(part, rng.uniform(0.35, 0.8, 2), 1)
        inset = rng.uniform(0, 1 - fraction, 2)
        first, second = (_select_part(source, inset, fraction) for source in (first, second))
        masked = first.masked & second.masked

        mirror = jnp.where(rng.bernoulli(0.5 * bool(self.warp)), -1.0, 1.0)
        search_mirror = jnp.where(rng.bernoulli(0.15 * bool(self.warp)) & ~part, -mirror, mirror)
        # Both crops of a still image are identical, so it needs stronger warping than a video.
        warp = self.warp * jnp.where(is_still, 1, 0.35)
        # Elongated objects are rare in the annotations, so some targets are stretched.
        shape = self.warp * rng.bernoulli(0.08) * rng.uniform(-0.7, 0.7)
        context: Array | float = 1.0
        if self.extra_context:
            context = jnp.exp(rng.bernoulli(self.extra_context) * rng.uniform(0, 0.8))
        angle = search_angle = None
        if self.rotation:  # Without a mask, the box of a rotated object is unknown.
            probability = self.rotation * (masked & ~part)
            angle = rng.bernoulli(probability) * rng.uniform(-jnp.pi, jnp.pi)
            search_angle = angle + rng.bernoulli(probability) * 1.2 * rng.normal()
        jitter = _Jitter(0.025, 0.008, mirror, shape, context=context, angle=angle)
        templates = [_sample_crop(rng, pool, first, framing, framing.template_size, jitter)]
        jitter = _Jitter(
            self.scale, self.shift, search_mirror, shape, warp, context=context, angle=search_angle
        )
        search = _sample_crop(rng, pool, second, framing, framing.search_size, jitter)
        if dynamic:
            # On a quarter of the negative pairs, the tracker has drifted to the other object.
            has_drifted = is_negative & rng.bernoulli(0.25)
            is_wrong = ~has_drifted & rng.bernoulli(self.wrong_dynamic)
            source_track = jnp.where(is_wrong, hard, jnp.where(has_drifted, other, track))
            index = _sample_adjacent_frame(rng, pool.get_frame_count(source_track), search_frame)
            source = _select_part(pool.get_image(source_track, index), inset, fraction)
            jitter = jitter._replace(scale=self.dynamic_noise, shift=0.55 * self.dynamic_noise)
            templates += [_sample_crop(rng, pool, source, framing, framing.template_size, jitter)]

        images, mask = [crop.pixels[:3] for crop in (*templates, search)], search.pixels[3]
        distractor_mask: Array | float = 0.0
        if self.collage:
            segmented = masked & rng.bernoulli(jnp.where(is_still, 0.7, 0.25))
            padded = rng.bernoulli(0.6)
            distractor_track = pool.draw_distractor(rng.split_key(), other)
            images = [
                _paste_template(rng, pool, crop, segmented, padded, is_still) for crop in templates
            ]
            scene, unoccluded, distractor_mask = self._paste_search(
                rng, pool, framing, search, segmented, padded, distractor_track, track, context
            )
            images, mask = [*images, scene], mask * unoccluded
        if self.photometric:
            # The distractor is warm too, so that heat does not identify the target.
            objects = [*(crop.pixels[3] for crop in templates), mask + distractor_mask]
            images = self._augment_colors(rng, images, [masked * each for each in objects])
        z, *updates, x = (jnp.moveaxis(image, 0, -1) for image in materialize(images))
        box = cxcywh_to_xywh(search.box) * framing.search_size
        present = pool.is_same_object(track, other)
        pair = Pair(z, templates[0].box[2:], x, box, present, mask, second.masked & ~part)
        if not dynamic:
            return pair
        # A tracker knows only its own box, which always has the nominal size in the template.
        aspect_error = jnp.exp(0.7 * self.dynamic_noise * rng.normal() * jnp.array([1, -1]))
        size = templates[1].box[2:] * templates[1].scale * aspect_error
        # Until its first update, the dynamic template is the initial one.
        is_initial = ~is_wrong & ~has_drifted & rng.bernoulli(jnp.where(is_still, 0.5, 0.3))
        return pair._replace(
            dynamic_template=jnp.where(is_initial, z, updates[0]),
            dynamic_size=jnp.where(is_initial, pair.target_size, size),
        )

    def _paste_search(
        self,
        rng: RandomBuffer,
        pool: Pool,
        framing: Framing,
        search: _Crop,
        segmented: Array,
        padded: Array,
        distractor_track: Array,
        target: Array,
        context: Array | float,
    ) -> tuple[Array, Array, Array]:
        """Composites the search crop, a distractor and an occluder over a random background.

        Also returns [X, X] the unoccluded fraction of each pixel, and the distractor's opacity.
        """
        side, center, size = framing.search_size, search.box[:2], search.box[2:]
        source = pool.get_image(distractor_track, 0)

        def sample_nearby(other_size: Array, low: float, high: float) -> Array:
            offset = rng.sample_direction() * (size + other_size) / 2
            return center + offset * rng.uniform(low, high)

        position = sample_nearby(size, 0.55, 1.6).clip(-0.4, 0.4)
        jitter = _Jitter(0.2, 0, warp=self.warp, position=position, context=context)
        distractor = _sample_crop(rng, pool, source, framing, side, jitter)
        outline = augmentation.make_soft_box_mask(side, distractor.box, rng.uniform(2, 5))
        separated = (2 * jnp.abs(position - center) / (size + distractor.box[2:])).max() > 0.35
        visible = separated & rng.bernoulli(0.5) & ~pool.is_same_object(distractor_track, target)
        alpha = visible * jnp.where(source.masked, distractor.pixels[3], outline)
        behind = segmented & rng.bernoulli(0.5)

        background = _sample_background(rng, pool, side)
        image = composite(distractor.pixels, alpha * behind, background)
        image = composite(search.pixels, _compute_alpha(search, segmented, padded), image)
        image = composite(distractor.pixels, alpha * ~behind, image)

        occluder_size = size * rng.uniform(0.5, 1.6, 2)
        occluder = jnp.concatenate([sample_nearby(occluder_size, 0.55, 0.9), occluder_size])
        opacity = rng.bernoulli(self.occlusion)
        opacity *= augmentation.make_soft_box_mask(side, occluder, rng.uniform(2, 8))
        image = composite(background[:, ::-1], opacity, image)
        visible_alpha = (1 - opacity) * alpha * (1 - behind * search.pixels[3])
        return image, (1 - opacity) * (1 - alpha * ~behind), visible_alpha

    def _augment_colors(
        self, rng: RandomBuffer, images: list[Array], object_masks: list[Array]
    ) -> list[Array]:
        """Shares the camera's properties between the crops, but not the lighting.

        The search crop is last. `object_masks` are the regions that are warm in a thermal image.
        """
        grayscale = rng.bernoulli(self.grayscale)
        invert = grayscale & rng.bernoulli(self.invert)
        blur = rng.bernoulli(0.3) * rng.uniform(0.5, 2)
        if self.low_resolution:
            sigma = images[-1].shape[-1] * rng.uniform(0.01, 0.019)
            blur = jnp.where(rng.bernoulli(self.low_resolution), sigma, blur)
        if self.channel_swap:
            orders = jnp.where(rng.bernoulli(0.5), jnp.array([2, 1, 0]), jnp.array([2, 0, 1]))
            order = jnp.where(rng.bernoulli(self.channel_swap), orders, jnp.arange(3))
            images = [materialize(image[order]) for image in images]
        if self.thermal:
            is_thermal, gamma = rng.bernoulli(self.thermal), jnp.exp(0.45 * rng.normal())
            heat = rng.bernoulli(0.6) * rng.uniform(-40, 110)
            grayscale, invert = grayscale | is_thermal, invert | is_thermal & rng.bernoulli(0.5)
            images = [
                materialize(jnp.where(is_thermal, simulate_thermal(x, gamma, heat * mask), x))
                for x, mask in zip(images, object_masks, strict=True)
            ]
        if self.low_contrast:
            contrast = jnp.where(rng.bernoulli(self.low_contrast), rng.uniform(0.25, 0.7), 1)
            images = [110 + (image - 110) * contrast for image in images]
        sigmas = [blur, *(blur * rng.uniform(0.5, 1.3) for _ in images[1:])]
        outputs = []
        for image, sigma in zip(images, sigmas, strict=True):
            jittered = augmentation.jitter_color(rng, image, grayscale, invert)
            outputs.append(augmentation.degrade_image(rng, jittered, sigma).clip(0, 255))
        return outputs


def _select_part(source: PoolImage, inset: Array, fraction: Array) -> PoolImage:
    corner, size = source.box[:2], source.box[2:]
    return source._replace(
        box=jnp.concatenate([corner + inset * size, fraction * size]),
        outline=jnp.where((fraction < 1).any(), DEFAULT_OUTLINE, source.outline),
    )


def _sample_adjacent_frame(rng: RandomBuffer, frame_count: Array, index: Array) -> Array:
    """Returns `index` + 1 or - 1, whichever is below `frame_count` and not negative; else 0."""
    is_later = (index == 0) | (index + 1 < frame_count) & rng.bernoulli(0.5)
    return jnp.where(is_later, index + 1, index - 1).clip(0, frame_count - 1)


def _sample_crop(
    rng: RandomBuffer, pool: Pool, source: PoolImage, framing: Framing, side: int, jitter: _Jitter
) -> _Crop:
    """Samples a randomly transformed crop of `side` pixels around the target of `source`."""
    scale, shift, mirror, shape, warp, position, context, base_angle = jitter
    strength = 0.0 if warp is None else warp
    stretch = jnp.exp((shape + 0.2 * strength * rng.uniform(-1, 1)) * jnp.array([1, -1]))
    angle = 0.11 * strength * rng.normal() * jnp.where(rng.bernoulli(0.08), 4, 1)
    angle += 0 if base_angle is None else base_angle
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    box = xywh_to_cxcywh(source.box)
    if base_angle is None:
        # The bounding box of a rotated ellipse: most objects do not fill their box's corners.
        size = jnp.hypot(cos * box[2:] * stretch, sin * (box[2:] * stretch)[::-1])
        center = jnp.zeros(2)
    else:
        x, y = (source.outline * box[2:] * stretch).T
        points = jnp.stack([cos * x + sin * y, cos * y - sin * x])
        size, center = jnp.ptp(points, axis=1), (points.min(1) + points.max(1)) / 2
    factor = jnp.exp(scale * rng.normal().clip(-2.2, 2.2))
    extent = framing.compute_template_extent(size) * side / framing.template_size * factor * context
    # Most inter-frame motion is small, so a third of the shifts are scaled down.
    offset = position + rng.uniform(-shift, shift, 2) * jnp.where(rng.bernoulli(0.35), 0.35, 1)

    span = extent * jnp.array([mirror, 1])
    axes, cos, sin, stretch = materialize(
        (augmentation.make_pixel_grid(side, center - offset * span, span), cos, sin, stretch)
    )
    x, y = axes[0], axes[1][:, None]
    if warp is not None:
        bend = augmentation.sample_elastic_warp(rng, axes, jnp.sqrt(size.prod()), 0.035 * warp)
        x, y = x + bend[0], y + bend[1]
    if warp is not None or base_angle is not None:
        x, y = cos * x - sin * y, sin * x + cos * y
    pixels = pool.sample_planes(source, box[0] + x / stretch[0], box[1] + y / stretch[1])
    return _Crop(pixels, jnp.concatenate([offset, size / extent]), factor)


def _sample_background(rng: RandomBuffer, pool: Pool, side: int) -> Array:
    scene = pool.draw_background(rng.split_key())
    extent = scene.size.min() * rng.uniform(0.6, 1)
    center = rng.uniform(extent / 2, scene.size - extent / 2, 2)
    x, y = augmentation.make_pixel_grid(side, center, jnp.full(2, extent))
    return pool.sample_planes(scene, x, y[:, None])[:3]


def _compute_alpha(crop: _Crop, segmented: Array, padded: Array) -> Array:
    """Returns the opacity of `crop`: its object mask, its image coverage, or 1."""
    return jnp.where(segmented, crop.pixels[3], jnp.where(padded, crop.pixels[4], 1))


def _paste_template(
    rng: RandomBuffer, pool: Pool, crop: _Crop, segmented: Array, padded: Array, is_still: Array
) -> Array:
    """Replaces the template's background, which would identify the target in a still image."""
    side = crop.pixels.shape[-1]
    loose = crop.box.at[2:].multiply(rng.uniform(1.15, 1.5))
    vignette = augmentation.make_soft_box_mask(side, loose, rng.uniform(4, 8))
    vignette = jnp.where(is_still & ~segmented & rng.bernoulli(0.5), vignette, 1)
    alpha = _compute_alpha(crop, segmented, padded) * vignette
    return composite(crop.pixels, alpha, _sample_background(rng, pool, side))
