"""A wrapper that maps each score map to an action: update the template, track, or re-detect."""

import dataclasses
from collections.abc import Callable
from typing import Literal, Protocol

import jax
import jax.numpy as jnp

from siamjax.nn.policy import REDETECT, TRACK, UPDATE, Policy, compute_peak_offsets, resize_response
from siamjax.registry import register, require_known
from siamjax.tracking.pipeline import Crops, Pipeline, Stage
from siamjax.tracking.state import Candidates, Params, TrackState


class Selector(Protocol):
    """A frozen dataclass that selects an action. Its float fields become settings."""

    def select_action(self, params: Params, state: TrackState, score_map: jax.Array) -> jax.Array:
        """Returns [], the action for `score_map` [H, W]."""


@register("learned-selector")
@dataclasses.dataclass(frozen=True)
class LearnedSelector:
    """Selects the action with `policy`, whose variables are `params["policy"]`.

    Attributes:
      update_bias: added to the logit of updating.
      redetect_bias: added to the logit of re-detecting.
      exploration: 0 selects the most probable action; 1 samples from the policy, as in training.
    """

    policy: Policy = dataclasses.field(default_factory=Policy)
    update_bias: float = 0.0
    redetect_bias: float = 0.0
    exploration: float = 0.0

    def select_action(self, params: Params, state: TrackState, score_map: jax.Array) -> jax.Array:
        settings = state.settings
        logits = jnp.asarray(self.policy.apply(params["policy"], score_map))
        logits = logits.at[UPDATE].add(settings["update_bias"])
        logits = logits.at[REDETECT].add(settings["redetect_bias"])
        return (logits + settings["exploration"] * jax.random.gumbel(state.key, (3,))).argmax()


def compute_peak_to_sidelobe(score_map: jax.Array) -> jax.Array:
    """Returns PSR: the peak of `score_map` [H, W], standardized by the cells outside its 11x11."""
    rows, columns = compute_peak_offsets(score_map)
    sidelobe = jnp.maximum(jnp.abs(rows), jnp.abs(columns)) > 5
    height = score_map.max() - score_map.mean(where=sidelobe)
    return height / (score_map.std(where=sidelobe) + 1e-6)


def compute_peak_to_energy(score_map: jax.Array) -> jax.Array:
    """Returns APCE: the squared range of `score_map` over its mean square above its minimum."""
    heights = score_map - score_map.min()
    return heights.max() ** 2 / ((heights**2).mean() + 1e-12)


MEASURES: dict[str, Callable[[jax.Array], jax.Array]] = {
    "peak": jnp.max,
    "psr": compute_peak_to_sidelobe,
    "apce": compute_peak_to_energy,
}


@register("threshold-selector")
@dataclasses.dataclass(frozen=True)
class ThresholdSelector:
    """The policy's baseline: two thresholds on one measure of the score map.

    Attributes:
      measure: one of `MEASURES`, computed on the policy's 33x33 input.
      update_threshold: the value above which the template is updated.
      redetect_threshold: the value below which the target is re-detected.
    """

    measure: Literal["peak", "psr", "apce"]
    update_threshold: float
    redetect_threshold: float

    def __post_init__(self) -> None:
        require_known("score map measure", self.measure, MEASURES)

    def select_action(self, params: Params, state: TrackState, score_map: jax.Array) -> jax.Array:
        value = MEASURES[self.measure](resize_response(score_map))
        action = jnp.where(value > state.settings["update_threshold"], UPDATE, TRACK)
        return jnp.where(value < state.settings["redetect_threshold"], REDETECT, action)


@register("select-action")
@dataclasses.dataclass(frozen=True)
class SelectAction:
    """Sets `visible` and `update_allowed` from `selector`'s action, after every search.

    `UpdateTemplate` and `Redetect` act on those fields. It adds the extras "action" [] and
    "action_score_map" [H, W], the selector's input.
    """

    selector: Selector = dataclasses.field(default_factory=LearnedSelector)

    def __call__(self, inner: Pipeline) -> Pipeline:
        reason = "that wrapper needs the final value of `visible`; put SelectAction first"
        inner.reject_inner(self, "SearchTiles", "Redetect", reason=reason)
        inner.reject_inner(self, "SelectAction", reason="it would overwrite the inner action")

        def init_action(params: Params, state: TrackState, crops: Crops) -> TrackState:
            return _set_action(state, jnp.int32(TRACK), inner.make_empty_score_map(params, state))

        def update_state(
            params: Params, state: TrackState, candidates: Candidates, crops: Crops
        ) -> TrackState:
            state = inner.update_state(params, state, candidates, crops)
            score_map, (next_key, action_key) = candidates.score_map, jax.random.split(state.key)
            action = self.selector.select_action(params, state.replace(key=action_key), score_map)
            return _set_action(state.replace(key=next_key), action, score_map)

        return (
            dataclasses.replace(inner, update_state=update_state)
            .add_settings(self.selector)
            .insert_stages(Stage((), init_action), position="init")
        )


def _set_action(state: TrackState, action: jax.Array, score_map: jax.Array) -> TrackState:
    return state.replace(visible=action != REDETECT, update_allowed=action == UPDATE).set_extras(
        action=action.astype(jnp.int32), action_score_map=score_map.astype(jnp.float32)
    )
