"""Partial searches: `CascadeSearch`'s center crop and `ScalePyramid`'s `scale_cells`."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from siamjax import InputError, nn
from siamjax.geometry.boxes import iou
from siamjax.tracking import CascadeSearch, ScalePyramid, Stage


def replace_config(tracker, **changes):
    return dataclasses.replace(tracker, config=dataclasses.replace(tracker.config, **changes))


def report_crop_size(inner):
    def init_extras(params, state, crops):
        return state.set_extras(side=jnp.int32(0))

    def update_state(params, state, candidates, crops):
        (spec,) = crops
        state = inner.update_state(params, state, candidates, crops)
        return state.set_extras(side=jnp.int32(spec.size))

    pipeline = dataclasses.replace(inner, update_state=update_state)
    return pipeline.insert_stages(Stage((), init_extras), position="init")


def test_attend_weights_counted_keys_like_copies():
    queries, keys, values = np.random.default_rng(0).normal(size=(3, 4, 8)).astype(np.float32)
    counts = np.array([1, 3, 1, 2])
    copies = keys.repeat(counts, axis=0), values.repeat(counts, axis=0)
    np.testing.assert_allclose(
        nn.attend(queries, keys, values, counts), nn.attend(queries, *copies), atol=1e-5
    )


def test_cascade_search_retries_jump_on_same_frame(pixel_tracker, make_frame):
    decoder = ScalePyramid(window_influence=0.0, upsampling=4)
    tracker = replace_config(
        pixel_tracker, decoder=decoder, wrappers=(report_crop_size, CascadeSearch(0.5))
    )
    state = jax.jit(tracker.init)(tracker.params, make_frame(100, 90), [100, 90, 30, 24])
    for corner, side in ((103, 89), 64), ((137, 89), 128), ((139, 92), 64):
        state, result = tracker.step(tracker.params, state, make_frame(*corner))
        assert iou(result.box, np.array([*corner, 30, 24])) > 0.8
        assert (result.extras["side"], result.extras["response"].shape) == (side, (25, 25))


def test_cascade_search_retries_with_recent_template(pixel_tracker, make_frame, run_tracker):
    frames = [make_frame(100, 90), make_frame(100, 90, 0.9), make_frame(100, 90, 0.75)]
    first_pass, second_pass = (
        run_tracker(
            replace_config(pixel_tracker, wrappers=(CascadeSearch(0.5, threshold, 1.0),)),
            frames,
            [100, 90, 30, 24],
        )[1]
        for threshold in (0.0, 0.5)
    )
    assert first_pass[0] == second_pass[0] > 0.65
    assert first_pass[1] < 0.5 < second_pass[1]


def test_cascade_search_rejects_small_center_fraction():
    with pytest.raises(InputError, match=r"center_fraction is 0\.2"):
        CascadeSearch(0.2)


def test_cascade_search_center_crop_approximates_full_crop(load_tracker, render_frames):
    tracker, box = load_tracker("siamvit-small"), np.array([130.0, 90, 40, 50])
    first, later = render_frames([box, box + np.array([9, -6, 0, 0])])
    first_pass, full = (
        jax.jit(lambda p, t=t: t.step(p, t.init(p, first, box), later)[1])(tracker.params)
        for t in (replace_config(tracker, wrappers=w) for w in ((CascadeSearch(0.57, 0.0),), ()))
    )
    assert iou(first_pass.box, full.box) > 0.93
    assert abs(first_pass.score - full.score) < 0.1


@pytest.mark.parametrize("scale", [0.87, 1.0, 1.15])
def test_scale_pyramid_partial_scales_match_full_crops(
    load_tracker, render_frames, run_tracker, scale
):
    partial = load_tracker("siamfc")
    full = replace_config(
        partial, decoder=dataclasses.replace(partial.config.decoder, scale_cells=0)
    )
    size = scale * np.array([40, 50])
    frames = render_frames([[130, 90, 40, 50], [*((172, 100) - size / 2), *size]])
    actual, expected = (
        run_tracker(tracker, frames, [130, 90, 40, 50])[0][0] for tracker in (partial, full)
    )
    np.testing.assert_allclose(actual, expected, atol=0.5)
    assert np.sign(round(actual[2] - 40)) == np.sign(scale - 1)
