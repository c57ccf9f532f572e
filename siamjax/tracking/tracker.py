"""A tracker: its configuration and weights, and the pure `init` and `step` driver."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from siamjax.geometry.crops import crop
from siamjax.geometry.framing import Framing
from siamjax.models import Network
from siamjax.registry import register
from siamjax.tracking.decoders.base import Decoder
from siamjax.tracking.pipeline import Pipeline, Stage, Wrapper
from siamjax.tracking.runtime.validation import BoxFormat
from siamjax.tracking.state import Params, TrackResult, TrackState, select_tree
from siamjax.tracking.stream import Stream
from siamjax.tracking.wrappers.freeze_static_box import FreezeStaticBox
from siamjax.tracking.wrappers.search_tiles import SearchTiles
from siamjax.tracking.wrappers.skip_inference import SkipInference
from siamjax.tracking.wrappers.suppress_distractors import SuppressDistractors
from siamjax.tracking.wrappers.track_identity import TrackIdentity


@register("tracker")
@dataclasses.dataclass(frozen=True)
class TrackerConfig:
    """A tracker without its weights. `wrappers` apply in order, so the last is the outermost."""

    network: Network
    framing: Framing
    decoder: Decoder
    wrappers: tuple[Wrapper, ...] = ()

    def without(self, *classes: type) -> Self:
        """Returns this configuration without the wrappers that are instances of `classes`."""
        wrappers = tuple(wrapper for wrapper in self.wrappers if not isinstance(wrapper, classes))
        return dataclasses.replace(self, wrappers=wrappers)

    def enable_identity_tracking(self) -> Self:
        """Returns this config with `TrackIdentity` in place of `SuppressDistractors`.

        It also sets `SkipInference.smoothing`. docs/lost-targets.md says when this helps.
        """
        wrappers = [
            dataclasses.replace(wrapper, smoothing=0.8)
            if isinstance(wrapper, SkipInference)
            else wrapper
            for wrapper in self.without(SuppressDistractors, TrackIdentity).wrappers
        ]
        inner_kinds = SearchTiles, FreezeStaticBox
        ends = (i + 1 for i, wrapper in enumerate(wrappers) if isinstance(wrapper, inner_kinds))
        wrappers.insert(max(ends, default=0), TrackIdentity())
        return dataclasses.replace(self, wrappers=tuple(wrappers))


# Executables are cached by pipeline identity, so equal configurations must share one pipeline.
@functools.lru_cache(maxsize=32)
def _build_pipeline(config: TrackerConfig) -> Pipeline:
    pipeline = config.decoder.build_pipeline(config.network, config.framing)
    for wrapper in config.wrappers:
        name = getattr(wrapper, "__name__", type(wrapper).__name__)
        names = (*pipeline.wrapper_names, name)
        pipeline = dataclasses.replace(wrapper(pipeline), wrapper_names=names)
    return pipeline


@dataclasses.dataclass(frozen=True, eq=False)
class Tracker:
    """Tracks one target with `init` and `step`, or many with `stream`.

    >>> tracker = siamjax.load("siamvit-tiny")
    >>> state = tracker.init(tracker.params, first_frame, [198, 214, 34, 81])
    >>> state, result = jax.jit(tracker.step)(tracker.params, state, next_frame)

    Attributes:
      name: identifies the tracker in reports.
      config: the network, framing, decoder and wrappers.
      params: each network's Flax variables, by name; the main one is "network".
    """

    name: str
    config: TrackerConfig
    params: Params = dataclasses.field(repr=False)

    @property
    def pipeline(self) -> Pipeline:
        """The decoder's pipeline with all wrappers applied."""
        return _build_pipeline(self.config)

    @property
    def settings(self) -> Mapping[str, float]:
        """The numbers that can be changed per target without recompilation."""
        return self.pipeline.settings

    def wrapped(self, *wrappers: Wrapper) -> Self:
        """Returns this tracker inside `wrappers`. Raises `InputError` for an unsupported order."""
        config = dataclasses.replace(self.config, wrappers=self.config.wrappers + wrappers)
        _build_pipeline(config)
        return dataclasses.replace(self, config=config)

    def stream(self, targets: int = 1, box_format: BoxFormat = "xywh") -> Stream:
        """Returns a stateful interface for one video and any number of targets.

        It compiles for `targets` targets now. Exceeding that capacity later compiles again.
        With `box_format="xyxy"`, it takes and returns two corners instead of `x, y, w, h`.
        """
        return Stream(self, targets, box_format)

    def init(self, params: Params, frame: ArrayLike, box: ArrayLike) -> TrackState:
        """Starts a target from `box` [4], `xywh`, on `frame` [H, W, 3], RGB in 0..255."""
        return _init(self.pipeline, params, _check_frame(frame), jnp.asarray(box))

    def step(
        self, params: Params, state: TrackState, frame: ArrayLike
    ) -> tuple[TrackState, TrackResult]:
        """Tracks the target into `frame` [H, W, 3]. It works under `jit`, `vmap` and `scan`.

        Under `vmap`, a conditional stage is computed for all targets when any one needs it.
        `Slots` batches targets without that cost.
        """
        return _step(self.pipeline, params, state, _check_frame(frame))


@functools.partial(jax.jit, static_argnums=0)
def _init(pipeline: Pipeline, params: Params, frame: jax.Array, box: jax.Array) -> TrackState:
    padding_color = frame.astype(jnp.float32).mean((0, 1)).round()
    state = TrackState.create(box, frame.shape[1::-1], padding_color, pipeline.settings)
    return _run_stage(pipeline.init_stage, params, state, frame)


# Jitted, because an eager call would recompile each loop on every frame.
@functools.partial(jax.jit, static_argnums=0)
def _step(
    pipeline: Pipeline, params: Params, state: TrackState, frame: jax.Array
) -> tuple[TrackState, TrackResult]:
    state = state.replace(frame_size=jnp.array(frame.shape[1::-1], jnp.float32))
    for stage in pipeline.frame_stages:
        if stage.should_run is None:
            for _ in range(stage.max_iterations):
                state = _run_stage(stage, params, state, frame)
        else:
            state = _run_loop(stage, params, state, frame)
    return state, TrackResult(state.box, state.score, state.is_identified, state.extras)


def _run_stage(stage: Stage, params: Params, state: TrackState, frame: jax.Array) -> TrackState:
    pixels = [
        crop(frame, spec.compute_regions(state), spec.size, state.padding_color)
        for spec in stage.crop_specs
    ]
    return stage.run(params, state, [array.round().astype(jnp.uint8) for array in pixels])


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _run_loop(stage: Stage, params: Params, state: TrackState, frame: jax.Array) -> TrackState:
    # Under `vmap` a `cond` would always run, on a copy of the weights for each target. A
    # `while_loop` shares the weights, and runs only if some target needs it.
    def should_continue(carry: tuple[jax.Array, TrackState]) -> jax.Array:
        assert stage.should_run is not None
        return (carry[0] < stage.max_iterations) & stage.should_run(carry[1])

    def run_iteration(carry: tuple[jax.Array, TrackState]) -> tuple[jax.Array, TrackState]:
        # Without the barrier, XLA hoists loop-invariant work and runs it unconditionally.
        count, before = jax.lax.optimization_barrier(carry)
        after = _run_stage(stage, params, before, frame)
        # Unchanged leaves bypass the barrier, so that the loop does not copy them.
        return count + 1, jax.tree.map(lambda a, b, c: c if a is b else a, after, before, carry[1])

    return jax.lax.while_loop(should_continue, run_iteration, (jnp.int32(0), state))[1]


@_run_loop.defjvp
def _run_loop_jvp(stage: Stage, primals: Any, tangents: Any) -> tuple[TrackState, TrackState]:
    """Differentiates a surrogate, because `while_loop` has no reverse-mode derivative."""

    def run_once(params: Params, state: TrackState, frame: jax.Array) -> TrackState:
        assert stage.should_run is not None
        return select_tree(stage.should_run(state), _run_stage(stage, params, state, frame), state)

    def run_detached(params: Params, state: TrackState, frame: jax.Array) -> TrackState:
        after = _run_loop(stage, *jax.lax.stop_gradient((params, state, frame)))
        return jax.tree.map(lambda new, old: jnp.where(new == old, old, new), after, state)

    return jax.jvp(run_once if stage.differentiable else run_detached, primals, tangents)


def _check_frame(frame: ArrayLike) -> jax.Array:
    frame = jnp.asarray(frame)
    if frame.ndim != 3 or frame.shape[-1] != 3:
        raise ValueError(f"The frame has shape {frame.shape}; expected [height, width, 3].")
    return frame
