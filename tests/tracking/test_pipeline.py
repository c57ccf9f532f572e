"""The contract: how wrappers compose, and what drivers can rely on."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from siamjax import InputError
from siamjax.geometry.boxes import iou
from siamjax.geometry.crops import crop
from siamjax.geometry.framing import Framing
from siamjax.models import Network
from siamjax.nn import Actor, Prediction
from siamjax.nn.actor_critic import Move
from siamjax.tracking import (
    CascadeSearch,
    FreezeStaticBox,
    LearnedUpdate,
    PreLocate,
    Redetect,
    RefineBox,
    RerankDistractors,
    SearchTiles,
    SelectAction,
    SkipInference,
    SuppressDistractors,
    ThresholdSelector,
    TrackIdentity,
    UpdateTemplate,
)

BOX = np.array([100.0, 90, 30, 24])


class ZeroActor(Actor):
    def __call__(self, previous, current):
        return Move(jnp.zeros(3))


class IdentityUpdater:
    def apply(self, params, initial, current, latest):
        return current


class EmptyBoxNetwork(Network):
    def embed(self, template, target_size, train=False):
        return target_size

    def match(self, embedding, search, train=False):
        return Prediction(jnp.zeros((1, 1, 1)), jnp.zeros((1, 1, 1, 4)), search)


WRAPPERS = {
    type(wrapper).__name__: wrapper
    for wrapper in (
        CascadeSearch(0.5),
        FreezeStaticBox(),
        LearnedUpdate(IdentityUpdater()),
        PreLocate(ZeroActor(32, span=4.0, reach=1.0, square=False)),
        Redetect(particles=16, survivors=2, positives=4, negatives=4, lasso_steps=2),
        RefineBox(EmptyBoxNetwork(), Framing(16, 16)),
        RerankDistractors(),
        SearchTiles(),
        SelectAction(ThresholdSelector("peak", 9.0, 4.0)),
        SkipInference(search_offset=0.02),
        SuppressDistractors(),
        TrackIdentity(),
        UpdateTemplate(),
    )
}
# As (inner, outer). docs/wrappers.md lists the same.
REJECTED_PAIRS = {
    *zip(WRAPPERS, WRAPPERS, strict=True),
    ("CascadeSearch", "SkipInference"),
    ("LearnedUpdate", "UpdateTemplate"),
    ("UpdateTemplate", "LearnedUpdate"),
    ("Redetect", "SearchTiles"),
    ("SuppressDistractors", "SearchTiles"),
    ("TrackIdentity", "SearchTiles"),
    ("TrackIdentity", "SuppressDistractors"),
    ("SuppressDistractors", "TrackIdentity"),
    ("Redetect", "SelectAction"),
    ("SearchTiles", "SelectAction"),
}


def wrap_tracker(tracker, *wrappers):
    params = tracker.params | {"actor": {}, "updater": {}, "refiner": {}}
    return dataclasses.replace(tracker.wrapped(*wrappers), params=params)


@pytest.mark.parametrize(("inner", "outer"), sorted(REJECTED_PAIRS))
def test_wrapped_rejects_unsupported_pair(pixel_tracker, inner, outer):
    with pytest.raises(InputError, match=rf"^{outer} (cannot wrap {inner}: \w|adds the setting)"):
        pixel_tracker.wrapped(WRAPPERS[inner], WRAPPERS[outer])


@pytest.mark.slow
@pytest.mark.parametrize("outer", WRAPPERS)
def test_wrapped_keeps_state_structure_for_every_other_pair(pixel_tracker, make_frame, outer):
    frame = make_frame(100, 90)
    for inner in (name for name in WRAPPERS if (name, outer) not in REJECTED_PAIRS):
        tracker = wrap_tracker(pixel_tracker, WRAPPERS[inner], WRAPPERS[outer])
        state = jax.eval_shape(tracker.init, tracker.params, frame, BOX)
        next_state, _ = jax.eval_shape(tracker.step, tracker.params, state, frame)
        before, after = (jax.tree.map(lambda x: (x.shape, x.dtype), s) for s in (state, next_state))
        assert before == after, inner


def test_cascade_search_gives_equal_results_inside_and_outside_other_wrappers(
    pixel_tracker, make_frame, run_tracker
):
    # A step, a jump beyond the center crop, an absence, and a return beyond it again.
    corners = [(100, 90), (103, 89), (133, 89), (), (), (155, 89)]
    frames = [make_frame(*corner) for corner in corners]
    cascade, others = CascadeSearch(0.5), (SearchTiles(), FreezeStaticBox())
    decoder = dataclasses.replace(pixel_tracker.config.decoder, window_influence=0.0)
    config = dataclasses.replace(pixel_tracker.config, decoder=decoder)
    base = dataclasses.replace(pixel_tracker, config=config)
    trackers = base.wrapped(cascade, *others), base.wrapped(*others, cascade)
    assert [t.pipeline.get_search("retry").max_iterations for t in trackers] == [4, 4]

    inside, outside = (run_tracker(tracker, frames, BOX) for tracker in trackers)
    for actual, expected in zip(inside, outside, strict=True):
        np.testing.assert_array_equal(actual, expected)
    boxes, _, visible = inside
    assert visible.tolist() == [True, True, False, False, True]
    assert iou(boxes[[1, -1]], np.array([[133, 89, 30, 24], [155, 89, 30, 24]])).min() > 0.6


def test_add_state_keeps_each_wrapper_state_separate(pixel_tracker, make_frame):
    keys = []

    def make_counter(increment):
        def wrap(inner):
            pipeline, key = inner.add_state(lambda params, state, crops: jnp.int32(0))
            keys.append(key)

            def update_state(params, state, candidates, crops):
                state = inner.update_state(params, state, candidates, crops)
                return key.set_state(state, key.get_state(state) + increment)

            return dataclasses.replace(pipeline, update_state=update_state)

        return wrap

    tracker, frame = pixel_tracker.wrapped(make_counter(1), make_counter(10)), make_frame(100, 90)
    state = tracker.init(tracker.params, frame, BOX)
    for _ in range(3):
        state, _ = tracker.step(tracker.params, state, frame)
    assert [key.get_state(state) for key in keys] == [3, 30]


def test_search_lets_driver_edit_candidates_before_update(pixel_tracker, make_frame):
    params, (stage,) = pixel_tracker.params, pixel_tracker.pipeline.frame_stages

    @jax.jit
    def step_with_offset(state, frame):
        (spec,) = stage.crop_specs
        pixels = crop(frame, spec.compute_regions(state), spec.size, state.padding_color)
        crops = stage.make_crops(state, [pixels])
        candidates = stage.apply.predict(params, state, crops)
        candidates = candidates._replace(boxes=candidates.boxes.at[:, 0].add(50))
        return stage.apply.update(params, state, candidates, crops).box

    box = step_with_offset(
        pixel_tracker.init(params, make_frame(100, 90), BOX), make_frame(104, 88)
    )
    np.testing.assert_allclose(box, [154, 88, 30, 24], atol=1.5)


def test_frame_stages_share_one_search_for_equal_crop_specs(pixel_tracker):
    initial, retry = pixel_tracker.wrapped(SearchTiles()).pipeline.frame_stages
    assert (initial.apply, initial.crop_specs) == (retry.apply, retry.crop_specs)


@pytest.mark.parametrize("first_gain", [1, 1 / 64], ids=["fade", "always dark"])
def test_freeze_static_box_detects_motion_at_low_contrast(
    pixel_tracker, count_searches, make_frame, first_gain
):
    tracker = pixel_tracker.wrapped(count_searches, FreezeStaticBox())
    state = tracker.init(tracker.params, first_gain * make_frame(100, 90).astype(np.float32), BOX)

    def count_updates(state, x):
        frame = make_frame(x, 90).astype(np.float32) / 64
        next_state, _ = tracker.step(tracker.params, state, frame)
        # The pixel network cannot track at this contrast, so only the freeze is under test.
        next_state = next_state.replace(box=state.box, search_box=state.box, visible=state.visible)
        return next_state, next_state.extras["search_count"] - state.extras["search_count"]

    state, _ = count_updates(state, 100)
    assert count_updates(state, 100)[1] == 0
    assert count_updates(state, 104)[1] == 1
