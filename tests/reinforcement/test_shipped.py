"""The trained networks, on episodes that no training run sampled."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import siamjax
from siamjax.data.sampling.episodes import EpisodeSampling
from siamjax.data.scene import play_scene
from siamjax.geometry.boxes import iou
from siamjax.nn import Policy
from siamjax.nn.backend import compiler_options
from siamjax.registry import deserialize_config
from siamjax.tracking import Slots
from siamjax.training.learners.policy_gradient import compute_reward
from siamjax.training.recipes.catalog import RECIPES
from siamjax.training.rollouts import roll_out
from siamjax.weights import manifest

KEYS = jax.random.split(jax.random.key(2027), 200)


@pytest.fixture(scope="module")
def pool(make_pool, shared_directory):
    return make_pool(shared_directory / "data" / "train", megapixels=16, seed=2027)


@pytest.mark.parametrize(("name", "base"), [("siamfc-policy", "siamfc"), ("acsiamrpn", "siamrpn")])
def test_shipped_model_shares_base_weights_and_settings(name, base):
    actual, expected = (
        manifest.read_manifest(manifest.find_model_directory(model)) for model in (name, base)
    )
    assert actual["weights"][f"../{base}/weights"] == expected["weights"]["weights"]
    assert deserialize_config(actual["tracker"] | {"wrappers": []}) == deserialize_config(
        expected["tracker"] | {"wrappers": []}
    )


def test_shipped_actor_predicts_image_shift():
    tracker, (frame, _) = siamjax.load("acsiamrpn"), next(play_scene(1))
    actor = tracker.config.wrappers[-1].actor
    previous, current = frame[150:310, 0:160], frame[170:330, 10:170]
    action = jax.jit(actor.apply)(tracker.params["actor"], previous, current).action
    pixels = action[:2] * actor.reach * actor.size / actor.span
    np.testing.assert_allclose(pixels, [-10, -20], atol=2)


@pytest.mark.slow
def test_acsiamrpn_zero_action_matches_siamrpn():
    (first, boxes), *rest = itertools.islice(play_scene(60), 0, None, 4)
    plain, with_actor = (Slots(siamjax.load(name), 1) for name in ("siamrpn", "acsiamrpn"))
    plain.start(0, first, boxes[1])
    with_actor.start(0, first, boxes[1], {"action_scale": 0})
    for frame, _ in rest:
        np.testing.assert_array_equal(with_actor.step({0: frame}).box, plain.step({0: frame}).box)


@pytest.mark.slow
def test_shipped_actor_beats_untrained_actor(pool):
    recipe, trained = RECIPES["acsiamrpn"], siamjax.load("acsiamrpn").params["actor"]
    make_pair, apply_actor = (
        jax.jit(recipe.make_pair, compiler_options=compiler_options()),
        jax.jit(recipe.actor.apply),
    )
    pairs = [make_pair(key, pool) for key in KEYS]

    def compute_error(variables):
        errors = np.array(
            [apply_actor(variables, *crops).action - expert for *crops, expert in pairs]
        )
        return recipe.actor.reach * np.hypot(errors[:, 0], errors[:, 1]).mean()

    mean_errors = (
        compute_error(trained),
        compute_error(jax.jit(recipe.actor.init)(KEYS[0], *pairs[0][:2])),
    )
    print("Mean error in target sides: {:.2f} trained, {:.2f} untrained".format(*mean_errors))
    assert mean_errors[0] < 0.6 * mean_errors[1]


@pytest.mark.slow
def test_shipped_policy_beats_untrained_policy_and_fixed_actions(pool):
    tracker = siamjax.load("siamfc-policy")

    def run_episodes(params, pool, keys):
        episodes = jax.vmap(EpisodeSampling(), (0, None))(keys, pool)
        score_maps, boxes = roll_out(
            tracker.pipeline,
            params,
            pool,
            episodes,
            lambda state: (state.extras["action_score_map"], state.box),
            {"particle_spread": 0},
        )
        return score_maps, iou(boxes, episodes.boxes[:, 1:]) * episodes.present[:, 1:]

    score_maps, overlaps = jax.jit(run_episodes, compiler_options=compiler_options())(
        tracker.params, pool, KEYS[:32]
    )

    def compute_mean_reward(variables):
        actions = jax.jit(Policy().apply)(variables, score_maps).argmax(-1)
        return compute_reward(actions, overlaps).mean()

    trained, untrained = (
        compute_mean_reward(tracker.params["policy"]),
        compute_mean_reward(Policy().init(KEYS[0], jnp.eye(2))),
    )
    fixed = max(compute_reward(action, overlaps).mean() for action in range(3))
    print(f"Mean reward: {trained:.2f} trained, {untrained:.2f} untrained, {fixed:.2f} fixed")
    assert trained > max(untrained, fixed) + 0.1
