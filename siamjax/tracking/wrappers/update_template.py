"""A wrapper that blends the target's recent appearance into its template."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from siamjax.registry import register
from siamjax.tracking.pipeline import Crops, Pipeline, Stage
from siamjax.tracking.state import Candidates, Embedding, Params, TrackState


class _TemplateState(NamedTuple):
    # Both embeddings are float32, because bfloat16 would round away a step of 1 %.
    initial: Embedding
    running_mean: Embedding
    search_count: jax.Array  # [], since the last update.


@register("update-template")
@dataclasses.dataclass(frozen=True)
class UpdateTemplate:
    """Keeps a running mean of the template embedding, while `state.can_update_template`.

    Attributes:
      update_rate: the weight of one frame in the running mean.
      initial_template_weight: the permanent weight of the first frame, whose box alone is known
        to be correct. At 0 this is the usual linear update.
      update_every: the minimum searches between updates, each of which counts for that many. An
        embedding costs SiamFC a tenth of a frame, and adjacent frames are similar.
      require_confidence: also requires `state.is_confident`, which a partial occlusion fails.
    """

    update_rate: float = 0.01
    initial_template_weight: float = 0.5
    update_every: float = 3.0
    require_confidence: bool = False

    def __call__(self, inner: Pipeline) -> Pipeline:
        reason = "both write the template embedding; keep one of them"
        inner.reject_inner(self, "UpdateTemplate", "LearnedUpdate", reason=reason)

        def init_state(params: Params, state: TrackState, crops: Crops) -> _TemplateState:
            initial = jax.tree.map(lambda leaf: leaf.astype(jnp.float32), state.template_embedding)
            return _TemplateState(initial, initial, jnp.int32(0))

        pipeline, key = inner.add_state(init_state)
        spec = inner.make_template_crop_spec()

        def update_state(
            params: Params, state: TrackState, candidates: Candidates, crops: Crops
        ) -> TrackState:
            state, own = inner.update_state(params, state, candidates, crops), key.get_state(state)
            return key.set_state(state, own._replace(search_count=own.search_count + 1))

        def needs_update(state: TrackState) -> jax.Array:
            is_due = key.get_state(state).search_count >= state.settings["update_every"]
            is_due &= state.can_update_template
            return is_due & state.is_confident if self.require_confidence else is_due

        def update_template(params: Params, state: TrackState, crops: Crops) -> TrackState:
            settings, (initial, mean, _) = state.settings, key.get_state(state)
            latest = inner.embed_template(params, crops[spec].pixels[0], state.box)
            rate = 1 - (1 - settings["update_rate"]) ** settings["update_every"]
            mean = _interpolate_trees(mean, latest, rate)
            blend = _interpolate_trees(initial, mean, 1 - settings["initial_template_weight"])
            blend = jax.tree.map(lambda a, b: a.astype(b.dtype), blend, state.template_embedding)
            own = _TemplateState(initial, mean, jnp.int32(0))
            return key.set_state(state.replace(template_embedding=blend), own)

        pipeline = dataclasses.replace(pipeline, update_state=update_state).add_settings(self)
        return pipeline.insert_stages(Stage((spec,), update_template, needs_update))


def _interpolate_trees(start: Embedding, end: Embedding, weight: jax.Array) -> Embedding:
    return jax.tree.map(lambda a, b: a + weight * (b - a), start, end)
