"""A wrapper that re-detects a lost target among particles ranked by sparse coding."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from siamjax.geometry.boxes import xywh_to_cxcywh
from siamjax.geometry.crops import crop
from siamjax.geometry.framing import resize_box, scale_box
from siamjax.nn.backend import on_cpu
from siamjax.registry import register
from siamjax.tracking.ops.sparse_coding import score_patches
from siamjax.tracking.pipeline import Crop, Crops, CropSpec, Pipeline, Stage
from siamjax.tracking.state import Candidates, Params, TrackState, select_tree

_PATCH_SIZE = 20  # The side of a dictionary atom or a particle's patch, in pixels.
# Spans are in template regions, of about two targets each. Both crops have equal resolution.
_NEAR_SPAN, _NEAR_SIZE = 3, 128
_FAR_SPAN, _FAR_SIZE = 6, 256


class _GrayCrop(NamedTuple):
    """A grayscale crop, from which hundreds of patches are sampled on the device."""

    pixels: jax.Array  # [S, S, 1]
    region: jax.Array  # [4]

    def sample_patches(self, boxes: jax.Array) -> jax.Array:
        """Returns [..., _PATCH_SIZE²], the pixels of `boxes` [..., 4], zero-mean and unit-norm."""
        pixel_size = jnp.tile(self.region[2:] / len(self.pixels), 2)
        in_crop = boxes.at[..., :2].add(-self.region[:2]) / pixel_size
        patches = crop(self.pixels, in_crop, _PATCH_SIZE, self.pixels.mean())
        patches = patches.reshape(*boxes.shape[:-1], -1)
        # Without centering, all patches are nearly parallel and the lasso converges slowly.
        patches -= patches.mean(-1, keepdims=True)
        return patches / (jnp.linalg.norm(patches, axis=-1, keepdims=True) + 1e-3)


class _Appearance(NamedTuple):
    positives: jax.Array  # [K, _PATCH_SIZE²]; the first is never replaced.
    oldest_index: jax.Array  # [], the next positive to be replaced.
    image: _GrayCrop  # Of the last update. Negatives are sampled from it only when needed.
    box: jax.Array  # [4], the target in `image`.


class _RedetectState(NamedTuple):
    appearance: _Appearance
    origin: jax.Array  # [4], the previous frame's box, at the target's last visible size.
    survivors: jax.Array  # [S, 4], the particles left after pruning.
    candidate: jax.Array  # [4], the network's best box around them.


@register("redetect")
@dataclasses.dataclass(frozen=True)
class Redetect:
    """Searches around a target that is not visible, after Wang, Zhou and Li's re-detection.

    Particles are sampled and pruned by sparse coding, and the network searches around each
    survivor. The inner pipeline then verifies the best candidate; unless it reports that as
    visible, the frame's first result is kept. None of this runs while the target is visible.

    Attributes:
      particles: the number of sampled positions.
      survivors: the number of particles that the network searches, with one crop each.
      positives: the number of target patches in the dictionary.
      negatives: the number of background patches in the dictionary.
      sparsity: the lasso's penalty.
      lasso_steps: the lasso's iterations. Ranking needs few; more particles gain more.
      particle_spread: the particles' standard deviation, in template regions; 0 disables it all.
      accept_margin: the fraction of the gap from the first result's score to 1 that a candidate
        must close. The best of several false candidates often slightly outscores a hard true one.
    """

    particles: int = 768
    survivors: int = 5
    positives: int = 50
    negatives: int = 200
    sparsity: float = 0.2
    lasso_steps: int = 20
    particle_spread: float = 1.0
    accept_margin: float = 0.7

    def __call__(self, inner: Pipeline) -> Pipeline:
        framing, search_size = inner.framing, inner.framing.search_size
        near = CropSpec(
            _NEAR_SIZE,
            lambda state: scale_box(framing.compute_template_region(state.search_box), _NEAR_SPAN),
        )

        def init_state(params: Params, state: TrackState, crops: Crops) -> _RedetectState:
            image, box = _convert_to_gray(crops[near]), state.box
            jitter = jax.random.normal(state.key, (self.positives, 2)).at[0].set(0)
            positives = image.sample_patches(_shift_box(box, jitter * box[2:] / _PATCH_SIZE))
            appearance = _Appearance(positives, jnp.int32(1), image, box)
            return _RedetectState(appearance, box, jnp.tile(box, (self.survivors, 1)), box)

        pipeline, key = inner.add_state(init_state, near)

        def get_far_region(state: TrackState) -> jax.Array:
            span = _FAR_SPAN * jnp.maximum(state.settings["particle_spread"], 1)
            return scale_box(framing.compute_template_region(key.get_state(state).origin), span)

        far = CropSpec(_FAR_SIZE, get_far_region)
        at_survivors = CropSpec(
            search_size, lambda state: framing.compute_search_region(key.get_state(state).survivors)
        )
        at_candidate = CropSpec(
            search_size, lambda state: framing.compute_search_region(key.get_state(state).candidate)
        )

        def update_state(
            params: Params, state: TrackState, candidates: Candidates, crops: Crops
        ) -> TrackState:
            own, image = key.get_state(state), _convert_to_gray(crops[near])
            origin = jnp.where(state.visible, state.box, resize_box(state.box, own.origin[2:]))
            state = inner.update_state(params, state, candidates, crops)
            index = own.appearance.oldest_index
            positives = own.appearance.positives.at[index].set(image.sample_patches(state.box))
            latest = _Appearance(positives, index % (self.positives - 1) + 1, image, state.box)
            appearance = select_tree(state.can_update_template, latest, own.appearance)
            return key.set_state(state, own._replace(appearance=appearance, origin=origin))

        def sample_survivors(params: Params, state: TrackState, crops: Crops) -> TrackState:
            own, (next_key, sample_key) = key.get_state(state), jax.random.split(state.key)
            extent = framing.compute_template_extent(own.origin[2:])
            boxes, scores = self._sample_particles(sample_key, state, own, crops[far], extent)
            survivors = prune_particles(boxes, scores, self.survivors, extent / 2)
            return key.set_state(state.replace(key=next_key), own._replace(survivors=survivors))

        def score_survivors(params: Params, state: TrackState, crops: Crops) -> TrackState:
            # The target may be anywhere in a particle's search region, so there is no window.
            own, settings = key.get_state(state), state.settings | {"window_influence": 0.0}

            def search_particle(particle: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
                box, region, pixels = particle
                moved = state.replace(search_box=box, settings=settings)
                single_crop = Crop(at_survivors, region[None], pixels[None])
                candidates = inner.predict_candidates(params, moved, single_crop)
                best = candidates.best_index
                return resize_box(candidates.boxes[best], box[2:]), candidates.scores[best]

            particles = own.survivors, crops[at_survivors].regions, crops[at_survivors].pixels
            # Only one crop's activations fit in a CPU's cache.
            batch_size = None if on_cpu() else 0
            boxes, scores = jax.lax.map(search_particle, particles, batch_size=batch_size)
            candidate = boxes[(scores * compute_distance_penalty(boxes, own.origin)).argmax()]
            return key.set_state(state, own._replace(candidate=candidate))

        def verify_candidate(params: Params, state: TrackState, crops: Crops) -> TrackState:
            # A centered search gives the kind of score map that the inner pipeline expects.
            moved = state.replace(search_box=key.get_state(state).candidate)
            candidates = inner.predict_candidates(params, moved, crops[at_candidate])
            updated = inner.update_state(params, moved, candidates, crops)
            margin = state.settings["accept_margin"] * (1 - state.score)
            is_accepted = updated.visible & (updated.score - state.score > margin)
            return select_tree(is_accepted, updated, state)

        def is_lost(state: TrackState) -> jax.Array:
            return ~state.visible & (state.settings["particle_spread"] > 0)

        pipeline = dataclasses.replace(
            pipeline, update_state=update_state, update_crop_specs=(*inner.update_crop_specs, near)
        )
        return pipeline.add_settings(self, static=["sparsity"]).insert_stages(
            Stage((far,), sample_survivors, is_lost),
            Stage((at_survivors,), score_survivors, is_lost),
            Stage((at_candidate, *inner.update_crop_specs), verify_candidate, is_lost),
            position="after_retry",
        )

    def _sample_particles(
        self, key: jax.Array, state: TrackState, own: _RedetectState, far: Crop, extent: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Returns particle boxes [N, 4] around `own.origin`, and their sparse-coding scores [N]."""
        positives, _, image, box = own.appearance
        negative_key, particle_key = jax.random.split(key)

        offsets = jax.random.truncated_normal(negative_key, -2, 2, (self.negatives, 2))
        # A smaller offset would make the patch a positive.
        offsets = jnp.sign(offsets) * jnp.maximum(jnp.abs(offsets), 0.25)
        negatives = image.sample_patches(_shift_box(box, offsets * box[2:]))

        spread = state.settings["particle_spread"] * extent
        offsets = jax.random.truncated_normal(particle_key, -2.7, 2.7, (self.particles, 2))
        center = xywh_to_cxcywh(own.origin)[:2]
        boxes = _shift_box(own.origin, (offsets * spread).clip(-center, state.frame_size - center))
        patches = _convert_to_gray(far).sample_patches(boxes)
        return boxes, score_patches(positives, negatives, patches, self.sparsity, self.lasso_steps)


def _convert_to_gray(crop: Crop) -> _GrayCrop:
    return _GrayCrop(crop.pixels[0].astype(jnp.float32).mean(-1, keepdims=True), crop.regions[0])


def _shift_box(box: jax.Array, offsets: jax.Array) -> jax.Array:
    """Returns [N, 4], copies of `box` [4] moved by `offsets` [N, 2]."""
    return box + jnp.pad(offsets, [(0, 0), (0, 2)])


def prune_particles(
    boxes: jax.Array, scores: jax.Array, count: int, min_distance: jax.Array
) -> jax.Array:
    """Returns the best `count` of `boxes` [N, 4], each `min_distance` [2] from any better one.

    One search covers all adjacent particles, so only the best of them needs one.
    """

    def pop_best(scores: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        best = boxes[scores.argmax()]
        is_adjacent = (jnp.abs(boxes - best)[:, :2] < min_distance).all(-1)
        return jnp.where(is_adjacent, -jnp.inf, scores), best

    return jax.lax.scan(pop_best, scores, length=count)[1]


def compute_distance_penalty(boxes: jax.Array, origin: jax.Array) -> jax.Array:
    """Returns [...], from 1 for `boxes` [..., 4] at `origin` [4] to 0 at 4.5 times its `w + h`."""
    distance = jnp.linalg.norm((xywh_to_cxcywh(boxes) - xywh_to_cxcywh(origin))[..., :2], axis=-1)
    return jnp.cos(jnp.minimum(jnp.pi / 9 * distance / origin[2:].sum(), jnp.pi / 2))
