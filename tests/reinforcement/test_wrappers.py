import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from siamjax import InputError
from siamjax.geometry.boxes import iou
from siamjax.nn import Actor
from siamjax.nn.actor_critic import Move
from siamjax.nn.policy import REDETECT, TRACK, UPDATE
from siamjax.tracking import (
    PreLocate,
    Redetect,
    SelectAction,
    Slots,
    ThresholdSelector,
    UpdateTemplate,
)
from siamjax.tracking.wrappers.redetect import compute_distance_penalty, prune_particles
from siamjax.tracking.wrappers.select_action import compute_peak_to_energy, compute_peak_to_sidelobe

BOX = np.array([100.0, 80, 30, 24])
SELECT_ACTION = SelectAction(
    ThresholdSelector("peak", update_threshold=9.0, redetect_threshold=4.0)
)


def collect_states(tracker, frames, **settings):
    """Returns the state after each frame, including the first."""
    states = [jax.jit(tracker.init)(tracker.params, frames[0], BOX)]
    states[0] = states[0].replace(settings=states[0].settings | jax.tree.map(jnp.float32, settings))
    for frame in frames[1:]:
        states.append(tracker.step(tracker.params, states[-1], frame)[0])
    return states


@pytest.fixture(scope="module")
def processed_crops():
    """Receives one item for each crop that `policy_tracker`'s network processes."""
    return []


@pytest.fixture(scope="module")
def policy_tracker(pixel_tracker, processed_crops):
    def record_crops(inner):
        def predict_candidates(params, state, crop):
            jax.debug.callback(
                lambda pixels: processed_crops.extend(pixels), crop.pixels[:, 0, 0, 0]
            )
            return inner.predict_candidates(params, state, crop)

        return dataclasses.replace(inner, predict_candidates=predict_candidates)

    return pixel_tracker.wrapped(
        record_crops, SELECT_ACTION, Redetect(), UpdateTemplate(0.25, 0.5, 1.0)
    )


def test_score_map_measures_match_definitions():
    score_map = np.random.default_rng(0).normal(size=(33, 33)).astype(np.float32)
    score_map[3, 20] = 12
    outside = np.ones((33, 33), bool)
    outside[:9, 15:26] = False
    psr = (12 - score_map[outside].mean()) / score_map[outside].std()
    apce = (12 - score_map.min()) ** 2 / np.mean((score_map - score_map.min()) ** 2)
    assert jax.jit(compute_peak_to_sidelobe)(score_map) == pytest.approx(psr, 1e-4)
    assert jax.jit(compute_peak_to_energy)(score_map) == pytest.approx(apce, 1e-4)


def test_threshold_selector_rejects_unknown_measure():
    with pytest.raises(InputError, match="'sharpness' is not a known score map measure"):
        ThresholdSelector("sharpness", 1.0, 0.0)


def test_update_template_requires_update_action(policy_tracker, make_frame):
    start, later = make_frame(100, 80), make_frame(100, 80, 0.95)
    for frame, action in [(make_frame(100, 80, 0.75), TRACK), (make_frame(), REDETECT)]:
        first, state = collect_states(policy_tracker, [start, frame], particle_spread=0)
        assert (state.extras["action"], state.visible) == (action, action == TRACK)
        np.testing.assert_array_equal(state.template_embedding, first.template_embedding)

    first, state = collect_states(policy_tracker, [start, later])
    assert (state.extras["action"], state.visible) == (UPDATE, True)
    # The running mean takes a quarter of the latest, and half of the embedding is that mean.
    latest = jax.jit(policy_tracker.init)(
        policy_tracker.params, later, state.box
    ).template_embedding
    np.testing.assert_allclose(
        state.template_embedding, 0.875 * first.template_embedding + 0.125 * latest, atol=3e-4
    )
    assert np.abs(state.template_embedding - first.template_embedding).max() > 3e-3


def test_update_template_compounds_rate_over_interval(policy_tracker, make_frame):
    frames = [make_frame(100, 80), *[make_frame(100, 80, 0.95)] * 3]
    first, one, two, three = collect_states(
        policy_tracker, frames, update_every=2, initial_template_weight=0
    )
    np.testing.assert_array_equal(one.template_embedding, first.template_embedding)
    np.testing.assert_array_equal(three.template_embedding, two.template_embedding)
    latest = jax.jit(policy_tracker.init)(
        policy_tracker.params, frames[1], two.box
    ).template_embedding
    np.testing.assert_allclose(
        two.template_embedding, 0.5625 * first.template_embedding + 0.4375 * latest, atol=1e-3
    )


@pytest.mark.parametrize("corner", [(165, 85), (95, 135), (40, 50)])
def test_redetect_finds_target_outside_search_region(policy_tracker, make_frame, corner):
    frames, truth = [make_frame(100, 80), *[make_frame(*corner)] * 3], np.array([*corner, 30, 24])
    result, disabled = (
        collect_states(policy_tracker, frames)[-1],
        collect_states(policy_tracker, frames[:2], particle_spread=0)[-1],
    )
    assert result.visible and iou(np.asarray(result.box), truth) > 0.7
    assert not disabled.visible and iou(np.asarray(disabled.box), truth) < 0.1


def test_redetect_keeps_first_result_on_failure(policy_tracker, make_frame):
    frames = [make_frame(100, 80), make_frame()]
    searched, disabled = (
        collect_states(policy_tracker, frames)[-1],
        collect_states(policy_tracker, frames, particle_spread=0)[-1],
    )
    assert not searched.visible
    for field in ("box", "search_box", "score", "template_embedding"):
        np.testing.assert_array_equal(getattr(searched, field), getattr(disabled, field))


def test_redetect_runs_only_for_lost_slots(policy_tracker, make_frame, processed_crops):
    slots = Slots(policy_tracker, 4, jax.devices()[:1])
    for index in range(4):
        slots.start(index, make_frame(100, 80), BOX)

    def count_crops(frames):
        processed_crops.clear()
        visible = slots.step(dict(enumerate(frames))).visible
        jax.effects_barrier()
        return len(processed_crops), visible.tolist()

    assert count_crops([make_frame(102, 81)] * 4) == (4 * 3, [True] * 4)
    searched = 4 * 3 + Redetect().survivors + 1
    frames = [make_frame(104, 82)] * 3 + [make_frame()]
    assert count_crops(frames) == (searched, [True, True, True, False])


def test_prune_particles_drops_adjacent_particles():
    boxes = jnp.array([[0.0, 0, 4, 4], [3, 0, 4, 4], [0, 3, 4, 4], [9, 9, 4, 4]])
    kept = prune_particles(boxes, jnp.array([4.0, 3, 2, 1]), 3, min_distance=jnp.array([5.0, 2]))
    np.testing.assert_array_equal(kept, boxes[np.array([0, 2, 3])])


def test_distance_penalty_is_clipped_cosine():
    boxes = jnp.array([[0.0, 0, 6, 4], [18, 24, 6, 4], [180, 0, 6, 4]])
    np.testing.assert_allclose(compute_distance_penalty(boxes, boxes[0]), [1, 0.5, 0], atol=1e-6)


class CentroidActor(Actor):
    """Predicts the displacement of the bright pixels' centroid."""

    def __call__(self, previous, current):
        def compute_centroid(pixels):
            cells = (jnp.arange(self.size) + 0.5) / self.size * self.span
            bright = pixels.max(-1) > 150
            return jnp.stack([bright.sum(0) @ cells, bright.sum(1) @ cells]) / bright.sum()

        return Move(
            jnp.append((compute_centroid(current) - compute_centroid(previous)) / self.reach, 0.3)
        )


@pytest.fixture(scope="module")
def actor_tracker(pixel_tracker):
    tracker = pixel_tracker.wrapped(PreLocate(CentroidActor(96, span=8.0, reach=3.0, square=False)))
    return dataclasses.replace(tracker, params=pixel_tracker.params | {"actor": {}})


def test_pre_locate_tracks_large_jumps(pixel_tracker, actor_tracker, make_frame):
    corners = [(100, 80), (160, 70), (215, 115), (150, 140)]
    frames = [make_frame(*corner) for corner in corners]
    for state, corner in zip(collect_states(actor_tracker, frames), corners, strict=True):
        assert iou(np.asarray(state.box), np.array([*corner, 30, 24])) > 0.7
    assert (
        iou(np.asarray(collect_states(pixel_tracker, frames)[1].box), np.array([160, 70, 30, 24]))
        < 0.1
    )


def test_pre_locate_zero_action_matches_inner_tracker(pixel_tracker, actor_tracker, make_frame):
    frames = [make_frame(100 + 7 * time, 80 - 3 * time) for time in range(6)]
    for actual, expected in zip(
        collect_states(actor_tracker, frames, action_scale=0),
        collect_states(pixel_tracker, frames),
        strict=True,
    ):
        np.testing.assert_array_equal(actual.box, expected.box)
        np.testing.assert_array_equal(actual.score, expected.score)


def test_pre_locate_keeps_lost_target_search_box(actor_tracker, make_frame):
    (state,) = collect_states(actor_tracker, [make_frame(100, 80)])
    searching = state.replace(visible=jnp.bool(False), search_box=jnp.array([240.0, 20, 30, 24]))
    result = actor_tracker.step(actor_tracker.params, searching, make_frame(240, 20))[1]
    assert iou(np.asarray(result.box), np.array([240, 20, 30, 24])) > 0.7
