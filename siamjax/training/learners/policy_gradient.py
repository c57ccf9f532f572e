"""Training of the action policy by REINFORCE, on the frames that a frozen model tracks.

An action's reward depends only on its own frame, so this is a contextual bandit.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array

from siamjax.data.sampling.episodes import EpisodeSampling
from siamjax.data.sampling.field_checks import require_range
from siamjax.data.sampling.pool import Pool
from siamjax.data.sampling.shards import PoolConfig
from siamjax.geometry.boxes import iou
from siamjax.nn.policy import ACTIONS, REDETECT, TRACK, UPDATE
from siamjax.registry import register, require_known
from siamjax.tracking import (
    CascadeSearch,
    LearnedSelector,
    Redetect,
    SelectAction,
    SkipInference,
    Tracker,
    TrackerConfig,
    TrackState,
    UpdateTemplate,
)
from siamjax.training.base import Learner, Metrics, Recipe, sample_batch
from siamjax.training.learners import common
from siamjax.training.learners.common import flatten_params, to_variables
from siamjax.training.learners.replay import ReplayBuffer
from siamjax.training.optimizer import Optimizer, apply_gradients
from siamjax.training.rollouts import roll_out
from siamjax.weights import loading


class Sample(NamedTuple):
    """A score map `response` [N, N], the `action` taken, and the IoU `overlap` of its box."""

    response: Array
    action: Array
    overlap: Array


class _State(NamedTuple):
    params: dict[str, Array]  # The policy's parameters, by path.
    optimizer: optax.OptState
    replay: ReplayBuffer


def compute_reward(action: Array, overlap: Array) -> Array:
    """Returns 1 for updating above IoU 0.6, tracking above 0.2, or re-detecting below; else -1."""
    correct = jnp.where(overlap > 0.6, UPDATE, jnp.where(overlap > 0.2, TRACK, REDETECT))
    return jnp.where(action == correct, 1.0, -1.0)


def compute_reinforce_loss(logits: Array, actions: Array, advantages: Array) -> Array:
    """Returns a loss whose gradient is the mean of `-advantage ∇ log π(action)`."""
    return (advantages * optax.softmax_cross_entropy_with_integer_labels(logits, actions)).mean()


@register("policy-gradient")
@dataclass(frozen=True, kw_only=True)
class PolicyGradient(Recipe):
    """Trains an action policy for a frozen model.

    Each step tracks `batch` episodes, adds their frames to the replay buffer and trains on it.

    Attributes:
      base: the frozen model's name or directory.
      selector: the policy network and its action biases.
      update: the wrapper that performs the update action.
      redetect: the wrapper that performs the re-detect action.
      episodes: episode generation.
      search_in_training: whether training episodes re-detect. It doubles their cost and adds
        little, because a re-detection's search region is centered like any other.
      replay: the capacity of the replay buffer.
      minibatch: the number of samples per update.
      frames_per_update: the number of new frames per update.
      actions: "fresh" samples the current policy for each replayed frame, which is exact because
        every action's reward is known; "replayed" uses the stored action.
      baseline: whether the expected reward is subtracted, which reduces variance.
      entropy: the weight of the entropy bonus, which prevents collapse to one action.
      mirror: whether replayed score maps are randomly flipped and transposed.
      optimizer: the update rule and schedule.
    """

    steps: int = 28
    batch: int = 64
    pool: PoolConfig = field(default_factory=lambda: PoolConfig(shelves=10))
    base: str = "siamfc"
    selector: LearnedSelector = field(default_factory=LearnedSelector)
    update: UpdateTemplate = field(default_factory=UpdateTemplate)
    redetect: Redetect = field(default_factory=Redetect)
    episodes: EpisodeSampling = field(default_factory=EpisodeSampling)
    search_in_training: bool = False
    replay: int = 65_536
    minibatch: int = 256
    frames_per_update: int = 16
    actions: str = "fresh"
    baseline: bool = True
    entropy: float = 0.4
    mirror: bool = True
    optimizer: Optimizer = field(default_factory=lambda: Optimizer(learning_rate=2e-3))

    def __post_init__(self) -> None:
        super().__post_init__()
        require_known("source of actions", self.actions, ("fresh", "replayed"))
        require_range(self, "replay minibatch frames_per_update", 1)

    def shrink(self) -> Self:
        episodes = replace(self.episodes, frames=3)
        return replace(
            super().shrink(),
            steps=2,
            episodes=episodes,
            replay=64,
            minibatch=8,
            frames_per_update=4,
        )

    def make_tracker_config(self, base: TrackerConfig) -> TrackerConfig:
        """Returns `base` with the policy and the wrappers that perform its actions."""
        # The policy needs a full score map on every frame. It is innermost, so that the base's
        # wrappers use its visibility.
        kept = base.without(UpdateTemplate, SkipInference, CascadeSearch).wrappers
        select = SelectAction(self.selector)
        return replace(base, wrappers=(select, *kept, self.redetect, self.update))

    def compute_loss(self, variables: Any, samples: Sample, key: Array) -> tuple[Array, Metrics]:
        """Returns the loss on a minibatch, with the greedy actions' mean reward and the entropy."""
        mirror_key, action_key = jax.random.split(key)
        maps = _flip_randomly(mirror_key, samples.response) if self.mirror else samples.response
        logits = jnp.asarray(self.selector.policy.apply(variables, maps))
        probabilities = jax.nn.softmax(logits)
        fresh = self.actions == "fresh"
        actions = jax.random.categorical(action_key, logits) if fresh else samples.action
        rewards = compute_reward(jnp.arange(len(ACTIONS)), samples.overlap[:, None])
        expected = (probabilities * rewards).sum(-1)
        advantages = compute_reward(actions, samples.overlap) - self.baseline * expected
        entropy = optax.softmax_cross_entropy(logits, probabilities).mean()
        loss = compute_reinforce_loss(logits, actions, jax.lax.stop_gradient(advantages))
        reward = compute_reward(logits.argmax(-1), samples.overlap).mean()
        return loss - self.entropy * entropy, {"reward": reward, "entropy": entropy}

    def build_learner(self) -> Learner:
        base, weights = common.read_base_model(self.base, SelectAction)
        frozen = loading.assemble_tracker(self.base, base, weights).params
        redetect = [self.redetect] if self.search_in_training else []
        unwrapped = Tracker(self.base, replace(base, wrappers=()), frozen)
        pipeline = unwrapped.wrapped(SelectAction(self.selector), *redetect, self.update).pipeline

        def collect_samples(params: Any, pool: Pool, key: Array) -> Sample:
            def observe(state: TrackState) -> Any:
                return state.extras["action_score_map"], state.extras["action"], state.box

            episodes = sample_batch(self.episodes, key, self.batch, pool)
            settings = {"exploration": 1}
            maps, actions, boxes = roll_out(pipeline, params, pool, episodes, observe, settings)
            overlaps = iou(boxes, episodes.boxes[:, 1:]) * episodes.present[:, 1:]
            samples = Sample(maps, actions, overlaps)
            return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), samples)

        policy, key = self.selector.policy, jax.random.key(self.seed)
        params = flatten_params(common.run_on_host(lambda: policy.init(key, jnp.eye(2))))
        updates = max(self.batch * (self.episodes.frames - 1) // self.frames_per_update, 1)
        optimizer = self.optimizer.build(params, self.steps * updates)

        def update_policy(state: _State, key: Array) -> tuple[_State, Metrics]:
            sample_key, loss_key = jax.random.split(key)
            samples = state.replay.draw(sample_key, self.minibatch)
            compute_gradient = jax.grad(self.compute_loss, has_aux=True)
            grads, metrics = compute_gradient(to_variables(state.params), samples, loss_key)
            grads = flatten_params(grads)
            updated = apply_gradients(optimizer, grads, state.params, state.optimizer)
            return _State(*updated, state.replay), metrics

        def step(frozen: Any, state: _State, pool: Pool, key: Array) -> tuple[_State, Metrics]:
            episode_key, update_key = jax.random.split(key)
            variables = to_variables(state.params)
            samples = collect_samples(frozen | {"policy": variables}, pool, episode_key)
            # The policy has not been trained on these frames, so this is a held-out reward.
            unseen = self.compute_loss(variables, samples, key)[1]["reward"]
            state = state._replace(replay=state.replay.add(samples))
            keys = jax.random.split(update_key, updates)
            state, metrics = jax.lax.scan(update_policy, state, keys)
            return state, jax.tree.map(jnp.mean, metrics) | {"unseen_reward": unseen}

        def export(frozen: Any, state: _State) -> tuple[TrackerConfig, Any]:
            return self.make_tracker_config(base), weights | {"policy": to_variables(state.params)}

        example = Sample(jnp.zeros(_get_score_map_shape(unwrapped)), jnp.int32(0), jnp.float32(0))
        replay = ReplayBuffer.empty(example, self.replay)
        state = _State(params, jax.jit(optimizer.init)(params), replay)
        return Learner(state, frozen, step, export)


def _get_score_map_shape(tracker: Tracker) -> tuple[int, ...]:
    def compute_score_map(params: Any) -> Array:
        frame = jnp.zeros((8, 8, 3), jnp.uint8)
        state = tracker.init(params, frame, jnp.ones(4))
        return tracker.step(params, state, frame)[1].extras["response"]

    return jax.eval_shape(compute_score_map, tracker.params).shape


def _flip_randomly(key: Array, score_maps: Array) -> Array:
    """Applies one of the eight symmetries of a square to each of `score_maps` [B, N, N]."""
    vertical, horizontal, transposed = jax.random.bernoulli(key, shape=(3, len(score_maps), 1, 1))
    score_maps = jnp.where(vertical, score_maps[:, ::-1], score_maps)
    score_maps = jnp.where(horizontal, score_maps[:, :, ::-1], score_maps)
    return jnp.where(transposed, score_maps.mT, score_maps)
