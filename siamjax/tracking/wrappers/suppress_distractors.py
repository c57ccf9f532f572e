"""A wrapper that keeps a tracker from switching to a distractor when the target disappears."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from siamjax.geometry.boxes import iou
from siamjax.geometry.framing import resize_box
from siamjax.registry import register
from siamjax.tracking.ops import scene_matching
from siamjax.tracking.ops.motion import MAX_DRIFT, compute_distance
from siamjax.tracking.pipeline import Crops, CropSpec, Pipeline, Stage
from siamjax.tracking.state import Candidates, Params, TrackState, select_tree

_MAX_DISTRACTORS = 8
_MAX_MISSES = 3  # Searches that cover a distractor without detecting it, before it is dropped.
_MAX_AGE = 30  # Frames without a detection after which it is dropped, if the target is visible.
_SCORE_MARGIN = 0.2  # A score difference that exceeds noise.


class _Distractors(NamedTuple):
    boxes: jax.Array  # [_MAX_DISTRACTORS, 4]
    remaining_misses: jax.Array  # [_MAX_DISTRACTORS]; 0 for a free row.
    ages: jax.Array  # [_MAX_DISTRACTORS], frames since the last detection.
    snapshot: scene_matching.Snapshot
    previous_box: jax.Array  # [4], the target's box before the latest search.
    has_jumped: jax.Array  # [] bool, whether that search moved it to a disjoint box.


@register("suppress-distractors")
@dataclasses.dataclass(frozen=True)
class SuppressDistractors:
    """Rejects any object that was visible at the same time as the target.

    Distractors inside the search region are detected among the candidates, tracked and suppressed.
    For those outside it, a jump to an object that is in a snapshot of the scene is reverted.

    Attributes:
      distractor_threshold: the score above which a second object is recorded as a distractor.
      match_threshold: the similarity, at most 1, above which the snapshot contains the object.
    """

    distractor_threshold: float = 0.4
    match_threshold: float = 0.8

    def __call__(self, inner: Pipeline) -> Pipeline:
        def init_state(params: Params, state: TrackState, crops: Crops) -> _Distractors:
            zeros = jnp.zeros(_MAX_DISTRACTORS, jnp.int32)
            snapshot = scene_matching.make_empty_snapshot(
                state.box, age=scene_matching.SNAPSHOT_INTERVAL
            )
            boxes = jnp.tile(state.box, (_MAX_DISTRACTORS, 1))
            return _Distractors(boxes, zeros, zeros, snapshot, state.box, jnp.bool(False))

        pipeline, key = inner.add_state(init_state)
        target = CropSpec(scene_matching.PATCH_SIZE, lambda state: state.box)
        scene = CropSpec(
            scene_matching.SCENE_SIZE,
            lambda state: scene_matching.compute_scene_region(state.box, state.frame_size),
        )

        def update_state(
            params: Params, state: TrackState, candidates: Candidates, crops: Crops
        ) -> TrackState:
            own, elapsed = key.get_state(state), ~state.retry_requested * state.elapsed_frame_count
            snapshot = own.snapshot._replace(age=own.snapshot.age + elapsed)
            own = own._replace(ages=own.ages + elapsed, snapshot=snapshot)
            matches = _match_candidates(own, candidates.boxes, state)
            # A candidate that scores far above `mean_score` is the target, wherever it is.
            suppressed = matches.any(-1) & (candidates.scores < state.mean_score + _SCORE_MARGIN)
            allowed = candidates._replace(
                scores=jnp.where(suppressed, 0, candidates.scores),
                penalized_scores=jnp.where(suppressed, -jnp.inf, candidates.penalized_scores),
            )
            updated = inner.update_state(params, state, allowed, crops)

            region = inner.framing.compute_search_region(state.search_box)
            own = _update_distractors(own, matches, candidates, region, updated)
            # A second object is certainly a distractor only while the target is confident.
            other_scores = allowed.scores * (iou(candidates.boxes, updated.box) < 0.05)
            is_new = other_scores.max() > state.settings["distractor_threshold"]
            is_new &= updated.is_confident & state.visible
            own = _add_distractor(own, candidates.boxes[other_scores.argmax()], is_new)
            jumped = updated.visible & (iou(updated.box, state.box) < 0.05)
            return key.set_state(updated, own._replace(previous_box=state.box, has_jumped=jumped))

        def verify_jump(params: Params, state: TrackState, crops: Crops) -> TrackState:
            own, pixels = key.get_state(state), crops[target].pixels[0]
            return key.set_state(*_revert_false_jump(state, own, pixels))

        def store_snapshot(params: Params, state: TrackState, crops: Crops) -> TrackState:
            _, regions, pixels = crops[scene]
            snapshot = scene_matching.make_snapshot(pixels[0], regions[0], state.box)
            return key.set_state(state, key.get_state(state)._replace(snapshot=snapshot))

        def needs_snapshot(state: TrackState) -> jax.Array:
            return state.is_confident & (
                key.get_state(state).snapshot.age >= scene_matching.SNAPSHOT_INTERVAL
            )

        pipeline = dataclasses.replace(pipeline, update_state=update_state)
        return pipeline.add_settings(self).insert_stages(
            Stage((target,), verify_jump, lambda state: key.get_state(state).has_jumped),
            Stage((scene,), store_snapshot, needs_snapshot),
            position="after_retry",
        )


def _match_candidates(own: _Distractors, boxes: jax.Array, state: TrackState) -> jax.Array:
    """Returns [C, _MAX_DISTRACTORS]: is a box within a distractor's gate, and nearer to it?"""
    distance = compute_distance(boxes[:, None], own.boxes)
    # A tile search localizes objects at its borders poorly, so a lost target's gates are wider.
    gate = (0.5 + MAX_DRIFT * own.ages).clip(jnp.where(state.visible, 0.0, 1.0), 2.0)
    is_nearer = distance < compute_distance(boxes, state.box)[:, None]
    return (own.remaining_misses > 0) & (distance < gate) & is_nearer


def _update_distractors(
    own: _Distractors,
    matches: jax.Array,
    candidates: Candidates,
    search_region: jax.Array,
    state: TrackState,
) -> _Distractors:
    """Moves each distractor to its best matching candidate, and drops expired ones."""
    scores = candidates.scores[:, None] * matches
    is_detected = scores.max(0) > state.settings["distractor_threshold"] / 2
    is_covered = compute_distance(own.boxes, search_region) < 0.3
    # Drop distractors with IoU > 0.5 against state.box; their identity is ambiguous.
    is_dropped = state.visible & ((iou(own.boxes, state.box) > 0.5) | (own.ages > _MAX_AGE))
    # A low-scoring detection, as at a tile's border, has a reliable position but not size.
    boxes, rate = candidates.boxes[scores.argmax(0)], scores.max(0)[:, None] ** 2
    boxes = resize_box(boxes, rate * boxes[:, 2:] + (1 - rate) * own.boxes[:, 2:])
    misses = jnp.where(is_detected, _MAX_MISSES, (own.remaining_misses - is_covered).clip(0))
    return own._replace(
        boxes=jnp.where(is_detected[:, None], boxes, own.boxes),
        remaining_misses=misses * ~is_dropped,
        ages=own.ages * ~is_detected,
    )


def _add_distractor(own: _Distractors, box: jax.Array, condition: jax.Array) -> _Distractors:
    """If `condition`, stores `box` in a free row, or else replaces the oldest distractor."""
    index = jnp.where(own.remaining_misses > 0, own.ages, jnp.inf).argmax()
    row = condition & (jnp.arange(_MAX_DISTRACTORS) == index)
    return own._replace(
        boxes=jnp.where(row[:, None], box, own.boxes),
        remaining_misses=jnp.where(row, _MAX_MISSES, own.remaining_misses),
        ages=own.ages * ~row,
    )


def _revert_false_jump(
    state: TrackState, own: _Distractors, pixels: jax.Array
) -> tuple[TrackState, _Distractors]:
    """Marks the target as lost if the snapshot shows its crop `pixels` as another object."""
    is_other, is_certain = scene_matching.detect_false_jump(
        own.snapshot, pixels, state, own.boxes, own.remaining_misses > 0
    )
    box = own.previous_box
    lost = state.replace(box=box, search_box=box, score=jnp.float32(0), visible=jnp.bool(False))
    own = _add_distractor(own, state.box, is_certain)._replace(has_jumped=jnp.bool(False))
    return select_tree(is_other, lost, state), own
