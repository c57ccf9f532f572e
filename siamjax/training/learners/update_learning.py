"""Training of a template update network for a frozen model (UpdateNet; Zhang et al., 2019)."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array

from siamjax.data.sampling.episodes import Episode, EpisodeSampling
from siamjax.data.sampling.pool import Pool
from siamjax.errors import InputError
from siamjax.nn import UpdateNet
from siamjax.registry import register
from siamjax.tracking import LearnedUpdate, Tracker, TrackerConfig, UpdateTemplate
from siamjax.training.base import Learner, Metrics, Recipe, sample_batch
from siamjax.training.learners import common
from siamjax.training.learners.common import flatten_params, to_variables
from siamjax.training.losses.dense import compute_weighted_mean
from siamjax.training.optimizer import Optimizer, apply_gradients
from siamjax.training.rollouts import roll_out
from siamjax.training.shape_check import make_dummy_inputs
from siamjax.weights import loading


@register("update-learning")
@dataclass(frozen=True, kw_only=True)
class UpdateLearning(Recipe):
    """Trains `LearnedUpdate` to predict the next frame's true embedding on tracked episodes.

    The loss is the squared distance to that embedding, relative to the initial embedding's.

    Attributes:
      base: the frozen model's name or directory.
      updater: the network.
      episodes: episode generation.
      optimizer: the update rule and schedule.
    """

    steps: int = 2_000
    batch: int = 16
    base: str = "siamrpn"
    updater: UpdateNet = field(default_factory=UpdateNet)
    episodes: EpisodeSampling = field(default_factory=lambda: EpisodeSampling(frames=8))
    optimizer: Optimizer = field(default_factory=Optimizer)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.episodes.frames < 3:
            raise InputError(f"episodes.frames={self.episodes.frames}; expected at least 3.")

    def shrink(self) -> Self:
        episodes = replace(self.episodes, frames=3)
        return replace(super().shrink(), base="siamvit-nano", episodes=episodes)

    def build_learner(self) -> Learner:
        base, weights = common.read_base_model(self.base, LearnedUpdate)
        frozen = loading.assemble_tracker(self.base, base, weights).params
        update = LearnedUpdate(self.updater)
        pipeline = Tracker(self.base, replace(base, wrappers=(update,)), frozen).pipeline
        framing = base.framing

        def embed_frames(frozen: Any, pool: Pool, episode: Episode, boxes: Array) -> Any:
            def embed(time: Array, box: Array) -> Any:
                region = framing.compute_template_region(box)[None]
                pixels = episode.render_crops(pool, time, region, framing.template_size)[0]
                return pipeline.embed_template(frozen, pixels, box)

            return jax.vmap(embed)(jnp.arange(len(boxes)), boxes)

        def compute_errors(params: Any, predicted: Any, true: Any) -> tuple[Array, Array]:
            """Returns the errors [T - 2] of the updated and of the initial embedding."""
            first = jax.tree.map(lambda leaf: leaf[0], true)

            def update_embedding(current: Any, frame: Any) -> tuple[Any, Any]:
                newest, next_true = frame
                current = self.updater.apply(to_variables(params), first, current, newest)
                return current, (
                    _compute_error(current, next_true),
                    _compute_error(first, next_true),
                )

            frames = jax.tree.map(lambda x: x[1:-1], predicted), jax.tree.map(lambda x: x[2:], true)
            return jax.lax.scan(update_embedding, first, frames)[1]

        def step(frozen: Any, state: Any, pool: Pool, key: Array) -> tuple[Any, Metrics]:
            params, opt_state = state
            episodes = sample_batch(self.episodes, key, self.batch, pool)
            weights = frozen | {"updater": to_variables(params)}
            tracked = roll_out(pipeline, weights, pool, episodes, lambda state: state.box)
            predicted, true = (
                jax.vmap(embed_frames, (None, None, 0, 0))(frozen, pool, episodes, boxes)
                for boxes in (episodes.boxes.at[:, 1:].set(tracked), episodes.boxes)
            )

            def compute_loss(params: Any) -> Array:
                updated, unchanged = jax.vmap(compute_errors, (None, 0, 0))(params, predicted, true)
                mask = episodes.present[:, 2:]
                baseline = compute_weighted_mean(unchanged, mask) + 1e-9
                return compute_weighted_mean(updated, mask) / baseline

            loss, grads = jax.value_and_grad(compute_loss)(params)
            return apply_gradients(optimizer, grads, params, opt_state), {"loss": loss}

        def export(frozen: Any, state: Any) -> tuple[TrackerConfig, Any]:
            config = replace(base, wrappers=(*base.without(UpdateTemplate).wrappers, update))
            return config, weights | {"updater": to_variables(state[0])}

        template = make_dummy_inputs(framing)[0]
        shapes = jax.eval_shape(pipeline.embed_template, frozen, template, jnp.ones(4))
        embeddings = [jax.tree.map(jnp.zeros_like, shapes)] * 3
        params = flatten_params(jax.jit(self.updater.init)(jax.random.key(self.seed), *embeddings))
        optimizer = self.optimizer.build(params, self.steps)
        return Learner((params, jax.jit(optimizer.init)(params)), frozen, step, export)


def _compute_error(one: Any, other: Any) -> Array:
    """Returns the squared distance [] between two embeddings."""
    difference = jax.tree.map(lambda a, b: a.astype(jnp.float32) - b, one, other)
    return optax.tree.norm(difference, squared=True)
