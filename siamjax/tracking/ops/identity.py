"""The tracks of a target and its distractors: the state of `TrackIdentity`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from siamjax.geometry.boxes import iou, xywh_to_cxcywh, xywh_to_xyxy
from siamjax.geometry.framing import resize_box, scale_box
from siamjax.tracking.ops import motion, scene_matching
from siamjax.tracking.ops.motion import Track, compute_offset, translate_box
from siamjax.tracking.state import (
    NO_PROPOSAL,
    SAME_OBJECT_IOU,
    TrackState,
    select_tree,
)

MAX_DISTRACTORS = 8
_MAX_MISSES = 3  # Searches that cover a distractor without detecting it, before it is dropped.
_MAX_AGE = 30  # Frames without a detection after which it is dropped, if the target is visible.
MIN_OVERLAP = 0.1  # The IoU from which the network's box mixes two similar objects.
_VELOCITY_RETENTION = 0.85  # Per frame, of an object that is neither detected nor occluded.
_CROWD_SCALE = 1.3  # A distractor that touches the box scaled by this makes the target crowded.


class Peaks(NamedTuple):
    """The K = 2 * PEAK_COUNT objects of one search. The first is the decoder's choice."""

    boxes: jax.Array  # [K, 4]
    scores: jax.Array  # [K]; 0 for an unused row.
    similarities: jax.Array  # [K], to the target's patch.
    is_taken: jax.Array  # [K] bool, by a distractor.


class Appearance(NamedTuple):
    """The target when it was last clear of distractors and of the frame's edge."""

    patch: jax.Array
    size: jax.Array  # [2]
    max_score: jax.Array  # [], of all such searches.


class Identity(NamedTuple):
    """What is known of a target and the similar objects around it."""

    target: Track  # Corrected at the start of the next frame, when the box is final.
    distractors: Track  # [MAX_DISTRACTORS]
    remaining_misses: jax.Array  # [MAX_DISTRACTORS]; 0 for a free row.
    peaks: Peaks  # Of the frame's first search.
    erased_box: jax.Array  # [4], hidden from the next retry; zeros for none.
    appearance: Appearance
    snapshot: scene_matching.Snapshot
    has_jumped: jax.Array  # [] bool, whether the latest search moved the box to a disjoint one.
    is_leaving: jax.Array  # [] bool, whether the last visible box was crossing the frame's edge.


def predict_motion(state: TrackState, own: Identity) -> tuple[TrackState, Identity]:
    """Corrects the target's track with the previous frame's box, and advances all tracks."""
    overlaps = compute_overlaps(own, state.box)
    rate = _get_velocity_rate(state, overlaps.max())
    corrected = motion.correct_track(own.target, state.box, rate)
    track = select_tree(state.visible, corrected, own.target._replace(box=state.box))
    is_leaving = jnp.where(state.visible, _is_leaving(track, state.frame_size), own.is_leaving)

    interval = state.frame_interval
    target = motion.predict_track(track, interval, _get_retention(overlaps.max()))
    distractors = motion.predict_track(
        own.distractors, interval, jnp.where(own.distractors.age > 6, _get_retention(overlaps), 1)
    )
    shift = compute_offset(target.box, track.box)
    shift *= jnp.where(state.is_crowded, 1, motion.compute_predictability(track))
    center = xywh_to_cxcywh(state.box)[:2]
    shift = (center + shift).clip(0, state.frame_size) - center
    own = own._replace(
        target=target,
        distractors=distractors,
        peaks=own.peaks._replace(scores=jnp.zeros_like(own.peaks.scores)),
        erased_box=jnp.zeros(4),
        snapshot=own.snapshot._replace(age=own.snapshot.age + interval.astype(jnp.int32)),
        has_jumped=jnp.bool(False),
        is_leaving=is_leaving,
    )
    # A visible box stays until it is measured, so that a static target cannot drift.
    state = state.replace(
        box=translate_box(state.box, shift * (~state.visible | (interval > 1))),
        search_box=translate_box(state.search_box, shift),
        is_crowded=is_crowded(own, target.box),
    )
    return state, own


def compute_overlaps(own: Identity, box: jax.Array) -> jax.Array:
    """Returns the IoU of `box` [4] with each distractor; 0 for a free row."""
    return iou(own.distractors.box, box) * (own.remaining_misses > 0)


def _get_velocity_rate(state: TrackState, overlap: jax.Array) -> jax.Array:
    """A box between two overlapping objects is unreliable, so it changes the velocity less."""
    return state.settings["velocity_rate"] * (1 - overlap) ** 4


def _get_retention(overlap: jax.Array) -> jax.Array:
    """An object behind another keeps its velocity; one that is merely undetected slows down."""
    return jnp.where(overlap > MIN_OVERLAP, 1, _VELOCITY_RETENTION)


def _is_leaving(track: Track, frame_size: jax.Array) -> jax.Array:
    """Returns whether `track` is at an edge of the frame, and moving toward it."""
    corners, size = xywh_to_xyxy(track.box), jnp.tile(track.box[2:], 2)
    gaps = jnp.concatenate([corners[:2], frame_size - corners[2:]])
    speeds = jnp.concatenate([-track.velocity, track.velocity])
    return ((gaps < 0.1 * size + speeds) & (speeds > 0.02 * size)).any()


def is_crowded(own: Identity, box: jax.Array) -> jax.Array:
    """Returns whether a distractor touches `box` or may do so within a few frames."""
    tracks, box = own.distractors, scale_box(box, _CROWD_SCALE)
    later = translate_box(tracks.box, 4 * (tracks.velocity - own.target.velocity))
    touches = (iou(jnp.stack([tracks.box, later]), box) > 0).any(0)
    is_new = (tracks.detection_count == 0) & (tracks.age <= 1)
    return ((touches | is_new) & (own.remaining_misses > 0)).any()


def compute_likelihood(state: TrackState, track: Track, boxes: jax.Array) -> jax.Array:
    """Returns how well `boxes` continue `track`, with the target's settings."""
    return motion.compute_likelihood(track, boxes, state.settings["position_noise"])


def update_distractors(
    state: TrackState, own: Identity, matches: jax.Array, peaks: Peaks, search_region: jax.Array
) -> Identity:
    """Moves each distractor to its peak, and drops expired ones."""
    tracks, index = own.distractors, matches.argmax(1)
    boxes, scores = peaks.boxes[index], peaks.scores[index]
    is_detected = matches.any(1) & (scores > state.settings["distractor_threshold"] / 2)
    overlaps = iou(tracks.box, own.target.box)
    # A detection that scores low or includes the target has a usable position but not size.
    weight = (jnp.square(scores) * (overlaps < MIN_OVERLAP))[:, None]
    boxes = resize_box(boxes, weight * boxes[:, 2:] + (1 - weight) * tracks.box[:, 2:])
    corrected = motion.correct_track(tracks, boxes, _get_velocity_rate(state, overlaps))

    is_covered = (abs(compute_offset(tracks.box, search_region)) < 0.3 * search_region[2:]).all(-1)
    is_missed = is_covered & (tracks.age > 0) & ~(state.visible & (overlaps > MIN_OVERLAP))
    misses = jnp.where(is_detected, _MAX_MISSES, (own.remaining_misses - is_missed).clip(0))
    is_expired = state.visible & ~is_detected & (tracks.age > _MAX_AGE)
    return own._replace(
        distractors=jax.vmap(select_tree)(is_detected, corrected, tracks),
        remaining_misses=misses * ~is_expired,
    )


def add_distractor(own: Identity, box: jax.Array, condition: jax.Array) -> Identity:
    """If `condition`, stores `box` in a free row, or else replaces the oldest distractor."""
    is_used = own.remaining_misses > 0
    index = jnp.where(is_used, own.distractors.age, jnp.inf).argmax()
    is_known = is_used & (own.distractors.age == 0) & (iou(own.distractors.box, box) > 0.2)
    row = condition & ~is_known.any() & (jnp.arange(MAX_DISTRACTORS) == index)
    new = motion.create_track(jnp.broadcast_to(box, own.distractors.box.shape))
    return own._replace(
        distractors=jax.vmap(select_tree)(row, new, own.distractors),
        remaining_misses=jnp.where(row, _MAX_MISSES, own.remaining_misses),
    )


def mark_lost(state: TrackState, own: Identity) -> TrackState:
    """Returns `state` with the target at its predicted box, and not visible."""
    center = xywh_to_cxcywh(own.target.box)[:2]
    box = translate_box(own.target.box, center.clip(0, state.frame_size) - center)
    return state.replace(box=box, search_box=box, score=jnp.float32(0), visible=jnp.bool(False))


def get_proposals(state: TrackState, own: Identity) -> jax.Array:
    """Returns the rows of `Association.get_proposals`: the current box, then the peaks."""
    boxes = jnp.vstack([state.box, own.peaks.boxes])
    scores = jnp.append(state.score * state.visible, own.peaks.scores)
    scores *= scores >= state.settings["visible_threshold"]
    scores = scores.at[1:].multiply(~own.is_leaving | state.visible)
    affinity = scores * compute_likelihood(state, own.target, boxes)
    affinity = jnp.where(scores > 0, affinity.clip(1e-6), 0)
    return jnp.column_stack([boxes, affinity, jnp.append(0, own.peaks.is_taken)])


def apply_assignment(state: TrackState, own: Identity) -> tuple[TrackState, Identity]:
    """Moves the target to the proposal `state.assignment`."""
    box, score = (rows[state.assignment - 1] for rows in own.peaks[:2])
    box = resize_box(box, (box[2:] + own.target.box[2:]) / 2)
    moved = state.replace(box=box, search_box=box, score=score, visible=jnp.bool(True))
    moved = select_tree(state.assignment == NO_PROPOSAL, mark_lost(state, own), moved)
    is_changed = (state.assignment > 0) | (state.visible & (state.assignment == NO_PROPOSAL))

    # The new object is no distractor, whereas the previous one belongs to another target.
    is_target = is_changed & moved.visible & (iou(own.distractors.box, box) > SAME_OBJECT_IOU)
    own = own._replace(remaining_misses=own.remaining_misses * ~is_target)
    own = add_distractor(own, state.box, is_changed & state.visible)
    moved = moved.replace(is_crowded=jnp.bool(True), is_ambiguous=jnp.bool(False))
    return select_tree(is_changed, moved, state), own


def revert_false_jump(
    state: TrackState, own: Identity, pixels: jax.Array
) -> tuple[TrackState, Identity]:
    """Marks the target as lost if the snapshot shows its crop `pixels` as another object."""
    is_other, is_certain = scene_matching.detect_false_jump(
        own.snapshot, pixels, state, own.distractors.box, own.remaining_misses > 0
    )
    own = add_distractor(own, state.box, is_certain)._replace(has_jumped=jnp.bool(False))
    return select_tree(is_other, mark_lost(state, own), state), own
