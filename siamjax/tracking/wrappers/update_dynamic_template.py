"""A wrapper that refreshes the second template of a network that was trained with one."""

import dataclasses

import jax
import jax.numpy as jnp

from siamjax.errors import InputError
from siamjax.registry import register
from siamjax.tracking.pipeline import Crops, Pipeline, Stage
from siamjax.tracking.state import Candidates, Params, TrackState


@register("update-dynamic-template")
@dataclasses.dataclass(frozen=True)
class UpdateDynamicTemplate:
    """Replaces the dynamic template of a `SiamViT` with a crop of the current box.

    The initial template is kept, and the network was trained with noisy and wrong dynamic
    templates, so a bad update does not persist.

    Attributes:
      dynamic_interval: the minimum frames between updates.
      dynamic_threshold: the score above which a frame may provide the template.
    """

    dynamic_interval: float = 5.0
    dynamic_threshold: float = 0.6

    def __call__(self, inner: Pipeline) -> Pipeline:
        network, framing = inner.network, inner.framing
        if not getattr(network, "dynamic_template", False):
            raise InputError(
                f"UpdateDynamicTemplate got a {type(network).__name__} without a dynamic template; "
                "expected a SiamViT with dynamic_template=True."
            )
        pipeline, key = inner.add_state(lambda params, state, crops: jnp.int32(0))
        spec = inner.make_template_crop_spec()

        def update_state(
            params: Params, state: TrackState, candidates: Candidates, crops: Crops
        ) -> TrackState:
            age = key.get_state(state) + ~state.retry_requested * state.elapsed_frame_count
            return key.set_state(inner.update_state(params, state, candidates, crops), age)

        def needs_update(state: TrackState) -> jax.Array:
            is_due = key.get_state(state) >= state.settings["dynamic_interval"]
            is_reliable = state.score > state.settings["dynamic_threshold"]
            return is_due & is_reliable & state.can_update_template

        def update_template(params: Params, state: TrackState, crops: Crops) -> TrackState:
            target_size = state.box[2:] / framing.compute_template_extent(state.box[2:])
            embedding = network.apply(
                params["network"],
                state.template_embedding,
                crops[spec].pixels[0],
                target_size,
                method="update_embedding",
            )
            return key.set_state(state.replace(template_embedding=embedding), jnp.int32(0))

        pipeline = dataclasses.replace(pipeline, update_state=update_state).add_settings(self)
        return pipeline.insert_stages(Stage((spec,), update_template, needs_update))
