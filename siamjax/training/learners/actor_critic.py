"""Training of an actor that moves the search region: imitation of an expert, then DDPG.

The actor is trained without the tracker, so it works with any base model.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from siamjax.data.sampling.episodes import Episode, EpisodeSampling
from siamjax.data.sampling.field_checks import require_range
from siamjax.data.sampling.pool import Pool
from siamjax.data.sampling.shards import PoolConfig
from siamjax.geometry.boxes import iou
from siamjax.geometry.framing import scale_box
from siamjax.nn.actor_critic import Actor, MatchingActor, Move, make_grid_moves
from siamjax.nn.backend import on_cpu
from siamjax.nn.precision import cast_kernels, resolve_dtype
from siamjax.registry import register
from siamjax.tracking import PreLocate, TrackerConfig
from siamjax.training.base import Learner, Metrics, Recipe, sample_batch
from siamjax.training.learners import common
from siamjax.training.learners.common import flatten_params, to_variables
from siamjax.training.learners.ddpg import DDPG, AgentState, Transition
from siamjax.training.learners.replay import ReplayBuffer
from siamjax.training.optimizer import Optimizer, apply_gradients

_REWARD_IOU = 0.7

Weights = dict[str, Array]  # One network's parameters, by path.


class ReplayStep(NamedTuple):
    """One action on one frame. The crops are uint8 [size, size, 3]."""

    previous: Array
    current: Array
    action: Array
    reward: Array
    next_crop: Array  # The current frame, cropped around the moved box.


class _State(NamedTuple):
    step: Array
    imitation: optax.OptState
    actor: AgentState
    critic: AgentState
    replay: ReplayBuffer


def compute_imitation_loss(move: Move, expert: Array) -> Array:
    """Returns the loss [...] of `move` against the `expert` actions [..., 3] in -1..1.

    It is the squared error, plus a cross-entropy on the logits if there are any, whose gradient
    does not vanish for large errors.
    """
    if move.logits is None:
        return ((move.action - expert) ** 2).sum(-1)
    cells = move.logits.shape[-1]
    # A bilinear label over the four nearest cells has exactly the expert's move as its mean.
    distance = jnp.abs(make_grid_moves(cells) - expert[..., None, None, :2]) * (cells - 1) / 2
    label = (1 - distance).clip(min=0).prod(-1)
    cross_entropy = -(label * jax.nn.log_softmax(move.logits, (-2, -1))).sum((-2, -1))
    return cross_entropy + ((move.action - expert)[..., :2] ** 2).sum(-1)


@register("actor-critic")
@dataclass(frozen=True, kw_only=True)
class ActorCritic(Recipe):
    """Trains an actor that moves a frozen model's search region.

    Every step imitates the expert on `batch` frame pairs. After the supervised phase, each step
    also runs the actor through `clips` episodes and makes one DDPG update from the replay buffer.

    Attributes:
      base: the frozen model's name or directory.
      actor: the network.
      episodes: episode generation.
      jitter: the standard deviation of the noise on a pair's box, in target sides.
      optimizer: for imitation. Its schedule spans the supervised phase, if there is one.
      supervised_share: the fraction of steps that only imitate.
      clips: the number of episodes per step.
      guidance: the probability that the expert's action replaces the actor's, when DDPG begins.
      final_guidance: that probability at the last step.
      replay: the capacity of the replay buffer.
      minibatch: the number of samples per DDPG update.
      actor_rate: the actor's learning rate in DDPG.
      critic_rate: the critic's learning rate.
      discount: the discount factor.
      target_rate: the step size of the target networks' moving average.
      precision: of the matrix products: auto, bfloat16 or float32.
    """

    steps: int = 3_600
    batch: int = 128
    pool: PoolConfig = field(
        default_factory=lambda: PoolConfig(shelves=24, refill_every=16_384, video_share=0.65)
    )
    base: str = "siamrpn"
    actor: Actor = field(default_factory=MatchingActor)
    episodes: EpisodeSampling = field(
        default_factory=lambda: EpisodeSampling(
            frames=5,
            slowest=0.02,
            fastest=0.8,
            jump_probability=0.0,
            distractors=0.6,
            occlusion=0.25,
        )
    )
    jitter: float = 0.08
    optimizer: Optimizer = field(default_factory=lambda: Optimizer(learning_rate=2e-3))
    supervised_share: float = 0.95
    clips: int = 16
    guidance: float = 0.5
    final_guidance: float = 0.15
    replay: int = 1024
    minibatch: int = 64
    actor_rate: float = 1e-5
    critic_rate: float = 5e-4
    discount: float = 0.99
    target_rate: float = 0.001
    precision: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(self, "clips replay minibatch", 1)
        require_range(self, "supervised_share guidance final_guidance discount target_rate", 0, 1)

    def shrink(self) -> Self:
        episodes = replace(self.episodes, frames=3)
        return replace(
            super().shrink(),
            episodes=episodes,
            supervised_share=0.5,
            clips=2,
            replay=8,
            minibatch=2,
        )

    def make_pair(self, key: Array, pool: Pool) -> tuple[Array, Array, Array]:
        """Samples crops of one region in two consecutive frames, and the expert's action."""
        episode_key, box_key = jax.random.split(key)
        episode = replace(self.episodes, frames=2)(episode_key, pool)
        # The noise simulates a tracker's localization error.
        noise, first = self.jitter * jax.random.normal(box_key, (4,)), episode.boxes[0]
        box = scale_box(first.at[:2].add(noise[:2] * first[2:]), jnp.exp(2 * noise[2:]))
        crops = jax.vmap(lambda time: self._render(pool, episode, time, box))(jnp.arange(2))
        return crops[0], crops[1], self.actor.compute_expert_action(box, episode.boxes[1])

    def build_learner(self) -> Learner:
        base, base_weights = common.read_base_model(self.base, PreLocate)
        ddpg = DDPG(
            lambda weights, crops: self._apply(self.actor, weights, *crops).action,
            lambda weights, crops, action: self._apply(
                self.actor.make_critic(), weights, *crops, action
            ),
            self.actor_rate,
            self.critic_rate,
            self.discount,
            self.target_rate,
            math.gcd(self.minibatch, 8) if on_cpu() else 1,
        )
        start = int(self.supervised_share * self.steps)
        actor, critic, replay = self._init_state(ddpg)
        optimizer = self.optimizer.build(actor.params, start or self.steps)

        def imitate(state: _State, pool: Pool, key: Array) -> tuple[_State, Metrics]:
            params, pairs = state.actor.params, sample_batch(self.make_pair, key, self.batch, pool)
            grads, metrics = jax.grad(self._compute_loss, has_aux=True)(params, *pairs)
            params, opt_state = apply_gradients(optimizer, grads, params, state.imitation)
            actor = state.actor._replace(params=params)
            return state._replace(imitation=opt_state, actor=actor), metrics

        def sync_networks(state: _State, pool: Pool, key: Array) -> tuple[_State, Metrics]:
            """Initializes the critic's trunk and both target networks from the actor."""
            params = state.actor.params
            trunk = {path: value for path, value in params.items() if path.startswith("trunk/")}
            seeded = state.critic.params | trunk
            actor = state.actor._replace(target=params)
            critic = state.critic._replace(params=seeded, target=seeded)
            metrics = dict.fromkeys(("critic_loss", "value", "reward"), jnp.float32(0))
            return state._replace(actor=actor, critic=critic), metrics

        def reinforce(state: _State, pool: Pool, key: Array) -> tuple[_State, Metrics]:
            clip_key, sample_key = jax.random.split(key)
            progress = (state.step - start) / max(self.steps - start, 1)
            guidance = self.guidance ** (1 - progress) * self.final_guidance**progress
            run_episodes = jax.vmap(self._run_episode, (None, None, None, 0))
            keys = jax.random.split(clip_key, self.clips)
            steps = run_episodes(state.actor.params, guidance, pool, keys)
            replay = state.replay.add(jax.tree.map(lambda a: jax.lax.collapse(a, 0, 2), steps))
            previous, current, action, reward, next_crop = replay.draw(sample_key, self.minibatch)
            batch = Transition((previous, current), action, reward, (previous, next_crop))
            actor, critic, metrics = ddpg.update(state.actor, state.critic, batch)
            metrics["reward"] = steps.reward.mean()
            return state._replace(actor=actor, critic=critic, replay=replay), metrics

        def step(_: None, state: _State, pool: Pool, key: Array) -> tuple[_State, Metrics]:
            pair_key, clip_key = jax.random.split(key)
            state, imitated = imitate(state, pool, pair_key)
            branches = sync_networks, reinforce
            state, metrics = jax.lax.cond(state.step < start, *branches, state, pool, clip_key)
            return state._replace(step=state.step + 1), imitated | metrics

        def export(_: None, state: _State) -> tuple[TrackerConfig, Any]:
            config = replace(base, wrappers=(*base.wrappers, PreLocate(self.actor)))
            return config, base_weights | {"actor": to_variables(state.actor.params)}

        opt_state = jax.jit(optimizer.init)(actor.params)
        return Learner(_State(jnp.int32(0), opt_state, actor, critic, replay), None, step, export)

    def _init_state(self, ddpg: DDPG) -> tuple[AgentState, AgentState, ReplayBuffer]:
        crop, action = jnp.zeros((self.actor.size, self.actor.size, 3), jnp.uint8), jnp.zeros(3)

        def init_agent(network: nn.Module, key: Array, *inputs: Array) -> AgentState:
            return ddpg.init_agent(flatten_params(network.init(key, *inputs)))

        def init_all() -> tuple[AgentState, AgentState, ReplayBuffer]:
            actor_key, critic_key = jax.random.split(jax.random.key(self.seed, impl="rbg"))
            actor = init_agent(self.actor, actor_key, crop, crop)
            critic = init_agent(self.actor.make_critic(), critic_key, crop, crop, action)
            example = ReplayStep(crop, crop, action, jnp.float32(0), crop)
            return actor, critic, ReplayBuffer.empty(example, self.replay)

        return common.run_on_host(init_all)

    def _apply(self, network: nn.Module, weights: Weights, *inputs: Array) -> Any:
        variables = cast_kernels(to_variables(weights), resolve_dtype(self.precision))
        return network.apply(variables, *inputs)

    def _render(self, pool: Pool, episode: Episode, time: Array, box: Array) -> Array:
        regions = self.actor.get_region(box)[None]
        return episode.render_crops(pool, time, regions, self.actor.size)[0]

    def _compute_loss(
        self, weights: Weights, previous: Array, current: Array, expert: Array
    ) -> tuple[Array, Metrics]:
        move = self._apply(self.actor, weights, previous, current)
        loss = (compute_imitation_loss(move, expert.clip(-1, 1)) * _is_reachable(expert)).mean()
        error = self.actor.reach * jnp.linalg.norm((move.action - expert)[:, :2], axis=-1).mean()
        return loss, {"loss": loss, "miss": error}

    def _run_episode(self, weights: Weights, guidance: Array, pool: Pool, key: Array) -> ReplayStep:
        """Returns the steps [T - 1] of one episode; `guidance` is the expert's probability."""
        episode_key, guidance_key = jax.random.split(key)
        episode = self.episodes(episode_key, pool)

        def track_frame(box: Array, inputs: tuple[Array, Array]) -> tuple[Array, ReplayStep]:
            time, guided = inputs
            times = time + jnp.arange(-1, 1)
            previous, current = jax.vmap(lambda t: self._render(pool, episode, t, box))(times)
            expert = self.actor.compute_expert_action(box, episode.boxes[time])
            predicted = self._apply(self.actor, weights, previous, current).action
            action = jnp.where(guided, expert.clip(-1, 1), predicted)
            box = self.actor.apply_action(box, action)
            reward = jnp.where(iou(box, episode.boxes[time]) > _REWARD_IOU, 1.0, -1.0)
            next_crop = self._render(pool, episode, time, box)
            return box, ReplayStep(previous, current, action, reward, next_crop)

        times = jnp.arange(1, self.episodes.frames)
        guided = jax.random.bernoulli(guidance_key, guidance, times.shape)
        return jax.lax.scan(track_frame, episode.boxes[0], (times, guided))[1]


def _is_reachable(expert: Array) -> Array:
    return (jnp.abs(expert[..., :2]) <= 1).all(-1)
