"""Tests of `UpdateDynamicTemplate` and `Framing.min_target_size`."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest

from siamjax import InputError
from siamjax.geometry.framing import Framing
from siamjax.models import Network
from siamjax.nn import Prediction
from siamjax.tracking import BoxRegression, Tracker, TrackerConfig, UpdateDynamicTemplate

BOX = [40, 30, 32, 8]


class ColorNetwork(Network):
    """Embeds a template as its red value and target size. Its score is the green value / 100."""

    stride = 8
    dynamic_template = True

    def embed(self, template, target_size, train=False):
        return jnp.tile(jnp.append(template[16, 16, 0], target_size), (2, 1))

    def update_embedding(self, embedding, template, target_size):
        return embedding.at[1].set(self.embed(template, target_size)[1])

    def match(self, embedding, search, train=False):
        score = search[32, 32, 1].reshape(1, 1, 1) / 100
        boxes = jnp.array([-16.0, -4, 32, 8]).reshape(1, 1, 1, 4)
        return Prediction(jnp.log(score / (1 - score)), boxes, search)


@pytest.mark.parametrize(
    ("scores", "expected_frame_indices"),
    [
        ([90] * 7, [0, 0, 3, 3, 3, 6, 6]),
        ([90, 90, 55, 55, 65, 90, 90], [0, 0, 0, 0, 5, 5, 5]),
    ],
    ids=["at the interval", "after low scores"],
)
def test_update_dynamic_template_replaces_second_template(scores, expected_frame_indices):
    decoder = BoxRegression(visible_threshold=0.2, window_margin=1)
    wrapper = UpdateDynamicTemplate(dynamic_interval=3.0, dynamic_threshold=0.6)
    config = TrackerConfig(ColorNetwork(), Framing(32, 64, "area"), decoder, (wrapper,))
    tracker = Tracker("colors", config, {"network": {}})
    frames = [
        np.full((70, 120, 3), (i, score, 0), np.uint8) for i, score in enumerate([0, *scores])
    ]
    state = tracker.init(tracker.params, frames[0], BOX)
    for frame, index in zip(frames[1:], expected_frame_indices, strict=True):
        state, _ = tracker.step(tracker.params, state, frame)
        expected = [[0, 1, 0.25], [index, 1, 0.25]]
        np.testing.assert_allclose(state.template_embedding, expected, atol=1e-4)


def test_update_dynamic_template_rejects_network_with_one_template(pixel_tracker):
    with pytest.raises(InputError, match="PixelNetwork without a dynamic template"):
        pixel_tracker.wrapped(UpdateDynamicTemplate())


@pytest.mark.parametrize(
    ("size", "expected_side"), [((45, 20), 120), ((25, 16), 80), ((25, 4), 80), ((8, 2), 35.2)]
)
def test_min_target_size_enlarges_small_regions_up_to_limit(size, expected_side):
    framing = Framing(32, 64, "area", max_aspect=10, min_target_size=20)
    box = jnp.array([100.0, 50, *size])
    center = np.add([100, 50], np.divide(size, 2))
    expected = [*(center - expected_side / 2), expected_side, expected_side]
    np.testing.assert_allclose(framing.compute_search_region(box), expected, atol=1e-4)
    unlimited = dataclasses.replace(framing, min_target_size=0).compute_search_region(box)
    np.testing.assert_allclose(unlimited[2:], 4 * np.sqrt(np.prod(size)), 1e-6)
