import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import siamjax
from siamjax import InputError
from siamjax.cli.main import main
from siamjax.nn import Policy
from siamjax.nn.actor_critic import Move, make_grid_moves
from siamjax.nn.policy import REDETECT, TRACK, UPDATE
from siamjax.tracking import Tracker
from siamjax.training.learners.actor_critic import ActorCritic, compute_imitation_loss
from siamjax.training.learners.ddpg import DDPG, Transition
from siamjax.training.learners.policy_gradient import (
    PolicyGradient,
    Sample,
    compute_reinforce_loss,
    compute_reward,
)
from siamjax.training.learners.replay import ReplayBuffer
from siamjax.training.recipes.catalog import RECIPES


def test_replay_buffer_keeps_latest_samples():
    def draw_values(replay):
        return set(replay.draw(jax.random.key(0), 200).tolist())

    replay = ReplayBuffer.empty(jnp.int32(0), 5).add(jnp.arange(1, 4))
    assert draw_values(replay) == {1, 2, 3}
    assert draw_values(replay := replay.add(jnp.arange(4, 8))) == {3, 4, 5, 6, 7}
    assert draw_values(replay := replay.add(jnp.arange(8, 20))) == {15, 16, 17, 18, 19}
    assert draw_values(replay.add(jnp.array([20]))) == {16, 17, 18, 19, 20}


def test_reward_selects_one_action_per_overlap():
    overlaps = jnp.array([0.0, 0.2, 0.21, 0.6, 0.61])
    assert compute_reward(UPDATE, overlaps).tolist() == [-1, -1, -1, -1, 1]
    assert compute_reward(TRACK, overlaps).tolist() == [-1, -1, 1, 1, -1]
    assert compute_reward(REDETECT, overlaps).tolist() == [1, 1, -1, -1, -1]


def test_reinforce_loss_gradient_matches_formula():
    logits = jnp.log(jnp.array([[0.5, 0.3, 0.2]]))
    gradient = jax.grad(compute_reinforce_loss)(logits, jnp.array([1]), jnp.array([-1.0]))
    np.testing.assert_allclose(gradient, [[-0.5, 0.7, -0.2]], atol=1e-6)


def sample_score_maps(key, count):
    """Returns score maps whose peak height determines the overlap, so the optimal reward is 1."""
    action_key, noise_key = jax.random.split(key)
    kind = jax.random.randint(action_key, (count,), 0, 3)
    gaussian = np.exp(-(make_grid_moves(17) ** 2).sum(-1) / 0.05)
    response = jnp.array([14.0, 7, 1])[kind, None, None] * gaussian
    response += 0.2 * jax.random.normal(noise_key, response.shape)
    return Sample(response, kind, jnp.array([0.8, 0.4, 0.1])[kind])


def test_policy_gradient_solves_bandit():
    recipe, adam = PolicyGradient(), optax.adam(2e-3)
    variables = jax.jit(Policy().init)(jax.random.key(0), jnp.eye(2))

    @jax.jit
    def update(variables, optimizer_state, step):
        sample_key, loss_key = jax.random.split(jax.random.key(step))
        samples = sample_score_maps(sample_key, 24)
        gradients, metrics = jax.grad(recipe.compute_loss, has_aux=True)(
            variables, samples, loss_key
        )
        updates, optimizer_state = adam.update(gradients, optimizer_state)
        return optax.apply_updates(variables, updates), optimizer_state, metrics["reward"]

    optimizer_state, rewards = adam.init(variables), []
    for step in range(200):
        variables, optimizer_state, reward = update(variables, optimizer_state, step)
        rewards.append(reward)
    assert rewards[0] < 0.3
    assert np.mean(rewards[-10:]) > 0.95


def test_ddpg_converges_to_optimum():
    # The reward is 1 - (a - 0.6 s)², so the best actor is a = 0.6 s, worth 1 / (1 - discount).
    def value(weights, state, action):
        return weights @ jnp.stack([jnp.ones_like(state), state**2, state * action, action**2])

    ddpg = DDPG(jnp.multiply, value, 3e-3, 3e-2, discount=0.5, target_rate=0.05)

    def update(agents, key):
        state, action, next_state = jax.random.uniform(key, (3, 64), minval=-1)
        batch = Transition(state, action, 1 - (action - 0.6 * state) ** 2, next_state)
        return ddpg.update(*agents, batch)[:2], None

    start = ddpg.init_agent(jnp.float32(-0.5)), ddpg.init_agent(jnp.zeros(4))
    actor, critic = jax.lax.scan(update, start, jax.random.split(jax.random.key(0), 2000))[0]
    assert actor.params == pytest.approx(0.6, abs=0.02)
    np.testing.assert_allclose(critic.params, [2, -0.36, 1.2, -1], atol=0.05)


def test_imitation_loss_uses_bilinear_label():
    expert, probabilities = jnp.array([0.25, -1, 0]), np.full((3, 3), 1e-9)
    probabilities[0, 1:] = 0.75, 0.25
    entropy = -0.75 * np.log(0.75) - 0.25 * np.log(0.25)
    assert compute_imitation_loss(Move(expert, jnp.log(probabilities)), expert) == pytest.approx(
        entropy, 1e-5
    )
    assert compute_imitation_loss(Move(jnp.array([0.25, 0, 0.5])), expert) == pytest.approx(1.25)


@pytest.mark.parametrize(
    ("recipe", "change", "message"),
    [
        (PolicyGradient(), {"actions": "old"}, "'old' is not a known source of actions"),
        (PolicyGradient(), {"replay": 0}, "replay=0; expected at least 1"),
        (ActorCritic(), {"guidance": 2.0}, "guidance=2.0; expected 0 to 1"),
        (ActorCritic().episodes, {"frames": 1}, "expected frames >= 2"),
    ],
)
def test_recipe_rejects_invalid_fields(recipe, change, message):
    with pytest.raises(InputError, match=message):
        dataclasses.replace(recipe, **change)


@pytest.mark.slow
@pytest.mark.parametrize("paper", ["", "-paper"])
@pytest.mark.parametrize(("name", "item"), [("siamfc-policy", "policy"), ("acsiamrpn", "actor")])
def test_each_recipe_trains_a_model_that_tracks(
    name, item, paper, red_tracks, make_frame, run_tracker, tmp_path
):
    flags = f"--recipe={name}{paper}", f"--data={red_tracks}", f"--workdir={tmp_path}", "--small"
    assert main(["train", *flags]) == 0
    tracker, learner = siamjax.load(tmp_path), RECIPES[name + paper].shrink().build_learner()
    initial, trained = (
        learner.export(learner.constants, learner.state)[1][item],
        tracker.params[item],
    )
    # Only vectors are compared, because saving rounds matrices to float16.
    leaves = zip(jax.tree.leaves(initial), jax.tree.leaves(trained), strict=True)
    assert any((before != after).any() for before, after in leaves if before.ndim == 1)

    clip = [make_frame(100, 80), make_frame(104, 82)], [100, 80, 30, 24]
    boxes, scores, _ = run_tracker(tracker, *clip)
    np.testing.assert_allclose(boxes[0, :2], [104, 82], atol=3)

    # The added network must affect the result: the actor's move, or the policy's action.
    ablated = jax.tree.map(jnp.zeros_like, trained)
    if item == "policy":
        ablated["params"]["out"]["bias"] = jax.nn.one_hot(REDETECT, 3)
    ablated_tracker = Tracker(name, tracker.config, tracker.params | {item: ablated})
    _, ablated_scores, visible = run_tracker(ablated_tracker, *clip)
    assert not visible[0] if item == "policy" else ablated_scores[0] != scores[0]
