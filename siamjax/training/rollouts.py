"""Runs a tracking pipeline on a batch of episodes, entirely on the device."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from siamjax.data.sampling.episodes import Episode
from siamjax.data.sampling.pool import Pool
from siamjax.nn.backend import on_cpu
from siamjax.tracking.pipeline import Pipeline, Stage
from siamjax.tracking.runtime.masked_map import masked_map
from siamjax.tracking.state import Params, TrackState


def roll_out(
    pipeline: Pipeline,
    params: Params,
    pool: Pool,
    episodes: Episode,
    observe: Callable[[TrackState], Any],
    settings: Mapping[str, float] | None = None,
) -> Any:
    """Tracks B episodes of T frames from their first boxes.

    As in `Slots`, a conditional stage runs only on the episodes whose `should_run` is true.

    Args:
      observe: selects what to record from one episode's state after each frame.
      settings: overrides of the pipeline's settings.

    Returns:
      The observations of every frame but the first, with leading axes [B, T - 1].
    """
    episode_count, frame_count = episodes.present.shape

    def run_stage(stage: Stage, time: Any, state: TrackState, episode: Episode) -> TrackState:
        pixels = [
            episode.render_crops(pool, time, spec.compute_regions(state), spec.size)
            for spec in stage.crop_specs
        ]
        return stage.run(params, state, pixels)

    def run_masked(stage: Stage, time: jax.Array, _: int, states: TrackState) -> TrackState:
        mask, batch_size = jnp.ones(episode_count, bool), episode_count
        if stage.should_run:
            mask, batch_size = jax.vmap(stage.should_run)(states), max(episode_count // 4, 1)
        function = functools.partial(run_stage, stage, time)
        return masked_map(function, mask, 1 if on_cpu() else batch_size, states, episodes)

    def track_frame(states: TrackState, time: jax.Array) -> tuple[TrackState, Any]:
        for stage in pipeline.frame_stages:
            body = functools.partial(run_masked, stage, time)
            states = jax.lax.fori_loop(0, stage.max_iterations, body, states)
        return states, jax.vmap(observe)(states)

    def init_state(episode: Episode) -> TrackState:
        values = {**pipeline.settings, **(settings or {})}
        state = TrackState.create(
            episode.boxes[0], episode.frame_size, episode.padding_color, values
        )
        state = state.replace(key=jax.random.bits(episode.key, state.key.shape, state.key.dtype))
        return run_stage(pipeline.init_stage, 0, state, episode)

    states = jax.vmap(init_state)(episodes)
    observed = jax.lax.scan(track_frame, states, jnp.arange(1, frame_count))[1]
    return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), observed)
