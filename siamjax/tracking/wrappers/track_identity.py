"""A wrapper that keeps a target's identity by tracking its motion and that of its distractors."""

import dataclasses

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier

from siamjax.geometry.boxes import iou
from siamjax.geometry.framing import resize_box
from siamjax.registry import register
from siamjax.tracking.ops import identity, motion, patch_search, scene_matching
from siamjax.tracking.ops.identity import Appearance, Identity, Peaks
from siamjax.tracking.ops.motion import compute_length, compute_offset
from siamjax.tracking.ops.peaks import PEAK_COUNT, assign_peaks, find_peaks
from siamjax.tracking.pipeline import Association, Crop, Crops, CropSpec, Pipeline, Stage
from siamjax.tracking.state import (
    MIN_AFFINITY,
    SAME_OBJECT_IOU,
    UNCONTESTED,
    Candidates,
    Params,
    TrackState,
    select_tree,
)

_SCORE_MARGIN = 0.2  # A score difference that exceeds noise.
_MIN_REENTRY_MARGIN = 0.03
_MIN_PEAK_SCORE = 0.1


@register("track-identity")
@dataclasses.dataclass(frozen=True)
class TrackIdentity:
    """Tracks the motion of the target and of similar objects, and keeps their identities apart.

    Each search is centered on the predicted position. Its peaks are divided between the target and
    the distractors by their motion, and a target without a peak continues at its velocity. A
    distractor is any object that was visible at the same time as the target: in a search region, or
    in a snapshot of the scene. In a stream, targets also compete for their peaks.

    Attributes:
      distractor_threshold: the score above which a second object is recorded as a distractor.
      match_threshold: the similarity, at most 1, above which pixels show the same kind of object.
      rematch_threshold: the similarity above which pixels may show the target or a distractor.
      position_noise: the standard deviation of a detected center, in box sides.
      velocity_rate: the fraction of a prediction's error that is added to the velocity.
      ambiguity_threshold: the target is reported as not visible while its assignment is less than
        this many times as likely as another.
      occlusion_threshold: the IoU with a distractor above which a target without a peak is hidden.
      similarity_scale: the difference in similarity that is worth a factor of e in likelihood.
      reentry_timeout: the frames outside the frame after which a target must match its pixels or
        its best score to be accepted again.
    """

    distractor_threshold: float = 0.4
    match_threshold: float = 0.8
    rematch_threshold: float = 0.7
    position_noise: float = 0.15
    velocity_rate: float = 0.5
    ambiguity_threshold: float = 1.5
    occlusion_threshold: float = 0.25
    similarity_scale: float = 0.07
    reentry_timeout: float = 100.0

    def __call__(self, inner: Pipeline) -> Pipeline:
        context = CropSpec(
            patch_search.CROP_SIZE, lambda state: patch_search.compute_region(state.search_box)
        )

        def init_state(params: Params, state: TrackState, crops: Crops) -> Identity:
            patch = patch_search.sample_patch(patch_search.make_image(crops[context]), state.box)
            zeros = jnp.zeros(2 * PEAK_COUNT)
            return Identity(
                target=motion.create_track(state.box),
                distractors=motion.create_track(jnp.tile(state.box, (identity.MAX_DISTRACTORS, 1))),
                remaining_misses=jnp.zeros(identity.MAX_DISTRACTORS, jnp.int32),
                peaks=Peaks(jnp.tile(state.box, (len(zeros), 1)), zeros, zeros, zeros > 0),
                erased_box=jnp.zeros(4),
                appearance=Appearance(patch, state.box[2:], state.mean_score),
                snapshot=scene_matching.make_empty_snapshot(
                    state.box, age=scene_matching.SNAPSHOT_INTERVAL
                ),
                has_jumped=jnp.bool(False),
                is_leaving=jnp.bool(False),
            )

        pipeline, key = inner.add_state(init_state, context)
        target = CropSpec(scene_matching.PATCH_SIZE, lambda state: state.box)
        scene = CropSpec(
            scene_matching.SCENE_SIZE,
            lambda state: scene_matching.compute_scene_region(state.box, state.frame_size),
        )

        def predict_motion(params: Params, state: TrackState, crops: Crops) -> TrackState:
            return key.set_state(*identity.predict_motion(state, key.get_state(state)))

        def predict_candidates(params: Params, state: TrackState, crop: Crop) -> Candidates:
            own = key.get_state(state)
            erased = _erase_box(crop, own.erased_box * state.retry_requested)
            return inner.predict_candidates(params, state, erased)

        def update_state(
            params: Params, state: TrackState, candidates: Candidates, crops: Crops
        ) -> TrackState:
            own, image = key.get_state(state), patch_search.make_image(crops[context])
            # The barriers keep XLA from compiling these again inside each of their consumers.
            peaks = optimization_barrier(_find_peaks(state, own, candidates, image))
            matches, is_occluded, is_ambiguous = optimization_barrier(
                _match_peaks(state, own, peaks)
            )
            peaks = peaks._replace(is_taken=matches.any(0))
            allowed = _suppress_candidates(candidates, peaks, is_occluded)
            # To the inner pipeline, a repeated search is the frame's first.
            is_retry = state.retry_requested & ~own.erased_box.any()
            updated = state.replace(retry_requested=is_retry)
            updated = inner.update_state(params, updated, allowed, crops)
            # A box that the inner pipeline froze is on unchanged pixels, so it is the target's.
            is_frozen = updated.visible & (updated.box == state.box).all()
            updated = updated.replace(is_ambiguous=is_ambiguous & ~is_frozen)
            updated = _check_update(state, updated, own, peaks)
            repeats, search_box = _plan_repeat(state, own, peaks, is_occluded)
            repeats &= ~is_frozen

            region = inner.framing.compute_search_region(state.search_box)
            own = identity.update_distractors(updated, own, matches, peaks, region)
            # A second object is certainly a distractor only while the target is confident.
            scores = peaks.scores * ~peaks.is_taken * (iou(peaks.boxes, updated.box) < 0.2)
            is_similar = peaks.similarities > state.settings["match_threshold"]
            scores *= is_similar | (jnp.arange(len(scores)) < PEAK_COUNT)
            is_new = scores.max() > state.settings["distractor_threshold"]
            is_new &= updated.is_confident & state.visible & ~repeats
            # So is a first peak that loses to a better match.
            is_new |= repeats & ~peaks.is_taken[0] & (peaks.scores[0] > 0)
            new_box = peaks.boxes[jnp.where(repeats, 0, scores.argmax())]
            own = identity.add_distractor(own, new_box, is_new)

            updated = updated.replace(is_crowded=identity.is_crowded(own, updated.box))
            is_clear = updated.is_identified & ~updated.is_crowded & ~repeats & ~own.is_leaving
            is_far = (iou(updated.box, jnp.stack([state.box, own.target.box])) < 0.05).all()
            appearance = Appearance(
                patch_search.sample_patch(image, updated.box),
                updated.box[2:],
                jnp.maximum(own.appearance.max_score, updated.score),
            )
            own = own._replace(
                peaks=select_tree(state.retry_requested, own.peaks, peaks),
                erased_box=peaks.boxes[0] * repeats,
                appearance=select_tree(is_clear, appearance, own.appearance),
                has_jumped=updated.visible & is_far,
            )
            repeated = state.replace(search_box=search_box, retry_requested=repeats)
            return key.set_state(select_tree(repeats, repeated, updated), own)

        def needs_verification(state: TrackState) -> jax.Array:
            return state.visible & key.get_state(state).has_jumped

        def verify_jump(params: Params, state: TrackState, crops: Crops) -> TrackState:
            own, pixels = key.get_state(state), crops[target].pixels[0]
            return key.set_state(*identity.revert_false_jump(state, own, pixels))

        def apply_assignment(params: Params, state: TrackState, crops: Crops) -> TrackState:
            return key.set_state(*identity.apply_assignment(state, key.get_state(state)))

        def store_snapshot(params: Params, state: TrackState, crops: Crops) -> TrackState:
            _, regions, pixels = crops[scene]
            snapshot = scene_matching.make_snapshot(pixels[0], regions[0], state.box)
            return key.set_state(state, key.get_state(state)._replace(snapshot=snapshot))

        def needs_snapshot(state: TrackState) -> jax.Array:
            return state.is_confident & (
                key.get_state(state).snapshot.age >= scene_matching.SNAPSHOT_INTERVAL
            )

        association = Association(
            lambda state: identity.get_proposals(state, key.get_state(state)),
            Stage((), apply_assignment, lambda state: state.assignment != UNCONTESTED),
        )
        return (
            dataclasses.replace(
                pipeline,
                predict_candidates=predict_candidates,
                update_state=update_state,
                update_crop_specs=(*inner.update_crop_specs, context),
                association=association,
            )
            .add_retries(1)
            .add_settings(self)
            .insert_stages(Stage((), predict_motion), position="first")
            .insert_stages(
                Stage((target,), verify_jump, needs_verification),
                association.stage,
                Stage((scene,), store_snapshot, needs_snapshot),
                position="after_retry",
            )
        )


def _erase_box(crop: Crop, box: jax.Array) -> Crop:
    """Returns `crop` with the pixels of `box` [4] replaced by the crop's mean color."""
    steps = (jnp.arange(crop.spec.size) + 0.5) / crop.spec.size
    points = crop.regions[:, :2, None] + crop.regions[:, 2:, None] * steps - box[:2, None]
    x, y = ((points > 0) & (points < box[2:, None])).swapaxes(0, 1)
    color = crop.pixels[:, ::8, ::8].mean((1, 2), keepdims=True).astype(crop.pixels.dtype)
    is_inside = y[:, :, None, None] & x[:, None, :, None]
    return crop._replace(pixels=jnp.where(is_inside, color, crop.pixels))


def _find_peaks(
    state: TrackState, own: Identity, candidates: Candidates, image: patch_search.Image
) -> Peaks:
    """Returns the network's peaks, then the other objects that match the target's pixels."""
    boxes, scores = find_peaks(candidates.boxes, candidates.scores, candidates.best_index)
    scores *= scores > _MIN_PEAK_SCORE
    tested, similarity = patch_search.match_patch(own.appearance.patch, image)
    matches, match_similarities = find_peaks(tested, similarity, similarity.argmax())
    is_near = iou(resize_box(boxes, tested[0, 2:])[:, None], tested) > 0.6
    is_new = (iou(matches[:, None], boxes) * (scores > 0)).max(1) < SAME_OBJECT_IOU
    is_new &= match_similarities > state.settings["rematch_threshold"]
    return Peaks(
        boxes=jnp.vstack([boxes, matches]),
        scores=jnp.append(scores, is_new * match_similarities * state.mean_score),
        similarities=jnp.append((is_near * similarity).max(1), match_similarities),
        is_taken=jnp.zeros(2 * PEAK_COUNT, bool),
    )


def _match_peaks(
    state: TrackState, own: Identity, peaks: Peaks
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Assigns peaks to distractors.

    Returns:
      [D, K] bool, each distractor's peak; whether a distractor covers the target's predicted
      box and leaves it no peak; and whether the target's peak could as well be a distractor's.
    """
    boxes, scores = peaks.boxes, peaks.scores
    tracks = jax.tree.map(lambda leaf: leaf[:, None], own.distractors)
    is_possible = compute_length(compute_offset(boxes, tracks.box)) < motion.get_gate(tracks)
    # A peak that scores far above `mean_score` is the target, wherever it is.
    is_possible &= (scores > 0) & (scores < state.mean_score + _SCORE_MARGIN)
    is_possible &= own.remaining_misses[:, None] > 0
    others = is_possible * (
        scores * identity.compute_likelihood(state, tracks, boxes) + MIN_AFFINITY
    )
    affinity = scores * identity.compute_likelihood(state, own.target, boxes)
    matches, margin = assign_peaks(affinity, others)

    is_free = ~matches.any(0)
    is_occluded = ~is_free[0] & (
        iou(boxes[0], own.target.box) > state.settings["occlusion_threshold"]
    )
    is_occluded &= (affinity * is_free).max() < _MIN_PEAK_SCORE
    is_contested = (others * is_free).max() > MIN_AFFINITY
    is_ambiguous = is_contested & (margin < jnp.log(state.settings["ambiguity_threshold"]))
    return matches, is_occluded, is_ambiguous


def _suppress_candidates(
    candidates: Candidates, peaks: Peaks, is_occluded: jax.Array
) -> Candidates:
    """Zeroes the candidates of the peaks that distractors took, or all if `is_occluded`."""
    overlaps = iou(candidates.boxes[:, None], peaks.boxes) * peaks.is_taken
    is_suppressed = (overlaps.max(1) >= SAME_OBJECT_IOU) | is_occluded
    return candidates._replace(
        scores=jnp.where(is_suppressed, 0, candidates.scores),
        penalized_scores=jnp.where(is_suppressed, -jnp.inf, candidates.penalized_scores),
    )


def _check_update(
    state: TrackState, updated: TrackState, own: Identity, peaks: Peaks
) -> TrackState:
    """Keeps the size of a target that overlaps a distractor, and rejects a doubtful re-entry."""
    box = resize_box(updated.box, state.box[2:])
    is_merged = identity.compute_overlaps(own, updated.box).max() > identity.MIN_OVERLAP
    updated = select_tree(
        is_merged & updated.visible, updated.replace(box=box, search_box=box), updated
    )

    # The longer the target has been outside the frame, the likelier is another object.
    margin = _SCORE_MARGIN * (1 - own.target.age / state.settings["reentry_timeout"])
    is_recognized = updated.score >= own.appearance.max_score - margin.clip(_MIN_REENTRY_MARGIN)
    is_recognized |= peaks.similarities[0] > state.settings["match_threshold"]
    is_recognized &= (abs(jnp.log(updated.box[2:] / own.appearance.size)) < jnp.log(2)).all()
    is_rejected = own.is_leaving & ~state.visible & updated.visible & ~is_recognized
    return select_tree(is_rejected, identity.mark_lost(updated, own), updated)


def _plan_repeat(
    state: TrackState, own: Identity, peaks: Peaks, is_occluded: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Returns whether to search again with the first peak erased, and that search's box.

    The network proposes little else than its first peak. That may be a distractor, or another
    object may fit the target's pixels and motion far better.
    """
    likelihood = identity.compute_likelihood(state, own.target, peaks.boxes) + MIN_AFFINITY
    evidence = peaks.similarities / state.settings["similarity_scale"] + jnp.log(likelihood)
    is_option = (peaks.similarities > state.settings["rematch_threshold"]) & (peaks.scores > 0)
    is_option &= ~peaks.is_taken & (iou(peaks.boxes, peaks.boxes[0]) < 0.2)
    index = jnp.where(is_option, evidence, -jnp.inf).argmax()
    is_better = state.visible & is_option[index] & (evidence[index] > evidence[0] + 1)
    repeats = (is_better | (peaks.is_taken[0] & ~is_occluded)) & ~state.retry_requested
    box = resize_box(peaks.boxes[index], state.search_box[2:])
    return repeats, jnp.where(is_better, box, state.search_box)
