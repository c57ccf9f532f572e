import jax
import jax.numpy as jnp
import numpy as np
import pytest

from siamjax.data.sampling.episodes import EpisodeSampling
from siamjax.geometry.boxes import iou
from siamjax.geometry.framing import scale_box
from siamjax.training.rollouts import roll_out


@pytest.fixture(scope="module")
def pool(make_pool, red_tracks):
    return make_pool(red_tracks)


def sample_episodes(sampling, pool, count):
    keys = jax.random.split(jax.random.key(0), count)
    return jax.jit(jax.vmap(sampling, (0, None)))(keys, pool)


@pytest.fixture(scope="module")
def unoccluded(pool):
    """Episodes with no distractor or occluder."""
    return sample_episodes(
        EpisodeSampling(6, 0.05, 0.1, jump_probability=0, distractors=0, occlusion=0), pool, 12
    )


def test_episode_boxes_match_rendered_target(pool, unoccluded):
    # The background comes from the same images, so it is restricted to a blue corner.
    background, *rest = unoccluded.sprites
    source = background.source._replace(size=jnp.full_like(background.source.size, 50))
    episodes = unoccluded._replace(sprites=(background._replace(source=source), *rest))

    def render_last_crop(episode):
        return episode.render_crops(pool, 5, scale_box(episode.boxes[5], 2)[None], 64)[0]

    overlaps = []
    for crop in np.asarray(jax.jit(jax.vmap(render_last_crop))(episodes), int):
        rows, columns = np.nonzero(crop[..., 0] > crop[..., 2] + 40)
        if len(rows):  # Some episodes are grayscale.
            drawn = np.array([columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1])
            overlaps.append(iou(drawn, np.array([16, 16, 32, 32])))
    assert len(overlaps) >= 8
    assert np.median(overlaps) > 0.8 and min(overlaps) > 0.55


def test_episode_presence_reflects_occlusion_and_exit(pool):
    episodes = jax.device_get(sample_episodes(EpisodeSampling(), pool, 200))
    low, high = episodes.boxes[..., :2], episodes.boxes[..., :2] + episodes.boxes[..., 2:]
    size = episodes.frame_size[:, None]
    outside, inside = ((high < 0) | (low > size)).any(-1), ((low > 0) & (high < size)).all(-1)
    assert episodes.present[:, 0].mean() > 0.97
    assert outside.any() and not episodes.present[outside].any()
    assert 0.01 < (inside & ~episodes.present).mean() < 0.3


def test_roll_out_tracks_each_episode(pixel_tracker, pool, unoccluded):
    def boxes(pool, episodes):
        return roll_out(
            pixel_tracker.pipeline, pixel_tracker.params, pool, episodes, lambda state: state.box
        )

    tracked, truth = jax.jit(boxes)(pool, unoccluded), unoccluded.boxes
    assert np.median(iou(tracked, truth[:, 1:])) > 0.7 > np.median(iou(truth[:, 0], truth[:, -1]))
