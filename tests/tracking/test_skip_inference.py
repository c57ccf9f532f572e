"""Patch alignment, and the frames that `SkipInference` skips."""

import cv2
import jax
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from siamjax.tracking import SkipInference, TrackState
from siamjax.tracking.ops import alignment

TEXTURE = cv2.resize(
    np.random.default_rng(0).uniform(0, 255, (16, 16, 3)), (128, 128), interpolation=cv2.INTER_CUBIC
)


@jax.jit
def align_crops(before, after):
    patch = alignment.sample_patch(alignment.downsample_crop(before), jax.numpy.zeros(2))
    return alignment.align_patch(patch, alignment.downsample_crop(after))


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(-15, 15), st.integers(-15, 15), st.integers(-40, 40))
def test_align_patch_estimates_shift_at_any_brightness(x, y, brightness):
    after = np.roll(TEXTURE, (y, x), (0, 1)) + brightness
    shift, similarity, scale_change = align_crops(TEXTURE[32:96, 32:96], after[32:96, 32:96])
    np.testing.assert_allclose(shift, [x / 2, y / 2], atol=0.1)
    assert similarity > 0.97 and abs(scale_change) < 0.02


def test_align_patch_estimates_scale_change():
    larger = cv2.resize(TEXTURE, (136, 136), interpolation=cv2.INTER_CUBIC)
    assert 0.04 < align_crops(TEXTURE[32:96, 32:96], larger[36:100, 36:100]).scale_change < 0.08


def test_align_patch_rejects_unrelated_and_uniform_images():
    reference = np.full((64, 64, 3), 90.0)
    assert align_crops(TEXTURE[:64, :64], TEXTURE[64:, 64:])[1] < 0.7
    assert align_crops(reference, reference)[1] < 0.1


def test_skip_inference_skips_easy_frames_and_searches_on_loss(
    pixel_tracker, make_frame, count_searches
):
    tracker, corners = (
        pixel_tracker.wrapped(count_searches, SkipInference()),
        [(100 + 3 * t, 90 - t) for t in range(7)],
    )
    state = jax.jit(tracker.init)(tracker.params, make_frame(*corners[0]), [100, 90, 30, 24])
    counts = []
    for corner in corners[1:]:
        state, result = tracker.step(tracker.params, state, make_frame(*corner))
        np.testing.assert_allclose(
            result.box[:2] + result.box[2:] / 2, np.add(corner, (15, 12)), atol=1
        )
        assert result.extras["response"].max() > 5
        counts.append(result.extras["search_count"])
    assert counts == [1, 1, 1, 1, 2, 2]
    result = tracker.step(tracker.params, state, make_frame())[1]
    assert (result.extras["search_count"], result.visible) == (3, False)


def test_skip_inference_offsets_search_crop_and_framing(pixel_tracker):
    pipeline = pixel_tracker.wrapped(SkipInference(search_offset=0.1)).pipeline
    state = TrackState.create(
        np.array([100, 90, 30, 24]), np.ones(2), np.zeros(3), pipeline.settings
    )
    reference = pixel_tracker.pipeline.framing.compute_search_region(state.search_box)
    shifted = np.add(reference, [0.1 * reference[2], 0.1 * reference[3], 0, 0])
    np.testing.assert_allclose(
        pipeline.get_search("initial").crop_spec.get_regions(state)[1], shifted, rtol=1e-5
    )
    np.testing.assert_allclose(
        pipeline.framing.compute_search_region(state.search_box), shifted, rtol=1e-5
    )
