"""A wrapper in which an actor moves the search region before each search, as in ACSiamRPN."""

import dataclasses

import jax.numpy as jnp

from siamjax.nn.actor_critic import Actor, MatchingActor
from siamjax.registry import register
from siamjax.tracking.pipeline import Crops, CropSpec, Pipeline, Stage
from siamjax.tracking.state import Params, TrackState


@register("pre-locate")
@dataclasses.dataclass(frozen=True)
class PreLocate:
    """Centers each search on the position that `actor` predicts from two consecutive frames.

    Only the center moves, so a zero action leaves the inner pipeline's results unchanged.

    Attributes:
      actor: the network, whose variables are `params["actor"]`.
      action_scale: multiplies the actor's action.
    """

    actor: Actor = dataclasses.field(default_factory=MatchingActor)
    action_scale: float = 1.0

    def __call__(self, inner: Pipeline) -> Pipeline:
        actor = self.actor
        spec = CropSpec(actor.size, lambda state: actor.get_region(state.box))
        pipeline, key = inner.add_state(lambda params, state, crops: crops[spec].pixels[0], spec)

        def move_search_box(params: Params, state: TrackState, crops: Crops) -> TrackState:
            action, _ = actor.apply(params["actor"], key.get_state(state), crops[spec].pixels[0])
            predicted = actor.translate_box(state.box, state.settings["action_scale"] * action)
            # A wrapper that is searching for a lost target has priority.
            is_searching = ~state.visible & (state.search_box != state.box).any()
            return state.replace(search_box=jnp.where(is_searching, state.search_box, predicted))

        def store_crop(params: Params, state: TrackState, crops: Crops) -> TrackState:
            return key.set_state(state, crops[spec].pixels[0])

        return (
            pipeline.add_settings(self)
            .insert_stages(Stage((spec,), move_search_box), position="first")
            .insert_stages(Stage((spec,), store_crop))
        )
