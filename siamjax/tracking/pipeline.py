"""The tracking contract for one target: all that drivers and wrappers know of a tracker.

A pipeline never receives a frame. Each `Stage` declares the regions that it needs, and the driver
crops them: on the host for a stream, or on the device for the pure `step`.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp

from siamjax.errors import InputError
from siamjax.geometry.framing import Framing
from siamjax.models import Network
from siamjax.tracking.state import Candidates, Embedding, Params, TrackState


@dataclasses.dataclass(frozen=True, eq=False)
class CropSpec:
    """A request for `size` x `size` crops of `get_regions(state)`, [K, 4] or [4] `xywh`.

    It is hashed by identity: a stage reads the result as `crops[spec]`.
    """

    size: int
    get_regions: Callable[[TrackState], jax.Array]

    def compute_regions(self, state: TrackState) -> jax.Array:
        """Returns the regions as [K, 4]."""
        return self.get_regions(state).reshape(-1, 4)


class Crop(NamedTuple):
    """The `pixels` [K, size, size, 3], uint8, of `regions` [K, 4], as requested by `spec`."""

    spec: CropSpec
    regions: jax.Array
    pixels: jax.Array


type Crops = Mapping[CropSpec, Crop]
type SearchName = Literal["initial", "retry"]
type Position = Literal["init", "first", "before_initial", "before_retry", "after_retry", "last"]
type Condition = Callable[[TrackState], jax.Array]
type PredictCandidates = Callable[[Params, TrackState, Crop], Candidates]
type UpdateState = Callable[[Params, TrackState, Candidates, Crops], TrackState]


@dataclasses.dataclass(frozen=True, eq=False)
class Stage:
    """One crop, upload and compiled call.

    Attributes:
      crop_specs: the crops that `apply` receives.
      apply: `(params, state, crops) -> state`.
      should_run: whether a target needs this stage now; None for always.
      max_iterations: the maximum number of runs on one frame, while `should_run` is true.
      differentiable: whether gradients pass through the stage although it is conditional.
    """

    crop_specs: tuple[CropSpec, ...]
    apply: Callable[[Params, TrackState, Crops], TrackState]
    should_run: Condition | None = None
    max_iterations: int = 1
    differentiable: bool = False

    def make_crops(self, state: TrackState, pixels: Sequence[jax.Array]) -> Crops:
        """Returns the crops of `state`, given one [K, size, size, 3] array per crop spec."""
        return {
            spec: Crop(spec, spec.compute_regions(state), array)
            for spec, array in zip(self.crop_specs, pixels, strict=True)
        }

    def run(self, params: Params, state: TrackState, pixels: Sequence[jax.Array]) -> TrackState:
        """The drivers' entry point: calls `apply` on `make_crops(state, pixels)`."""
        return self.apply(params, state, self.make_crops(state, pixels))


@dataclasses.dataclass(frozen=True, eq=False)
class SearchStage:
    """A stage that calls the outermost `predict_candidates` and `update_state`.

    It resolves to a `Stage` after all wrappers have been applied.

    Attributes:
      name: "initial" for a frame's first search, "retry" for those that `retry_requested` adds.
      crop_spec: the search region.
      should_run: as in `Stage`.
      max_iterations: as in `Stage`.
      wrap_update: decorates the outermost `update_state` in this stage only, so that a wrapper
        can discard a search before any other wrapper acts on it.
    """

    name: SearchName
    crop_spec: CropSpec
    should_run: Condition | None = None
    max_iterations: int = 1
    wrap_update: Callable[[UpdateState], UpdateState] = lambda update_state: update_state


@dataclasses.dataclass(frozen=True)
class Search:
    """The `apply` of a resolved `SearchStage`. Equal searches share one executable."""

    crop_spec: CropSpec
    predict_candidates: PredictCandidates
    update_state: UpdateState

    def predict(self, params: Params, state: TrackState, crops: Crops) -> Candidates:
        """Runs the network on the search crop."""
        return self.predict_candidates(params, state, crops[self.crop_spec])

    def update(
        self, params: Params, state: TrackState, candidates: Candidates, crops: Crops
    ) -> TrackState:
        """Returns the next state, with the score map as the extra "response"."""
        state = self.update_state(params, state, candidates, crops)
        return state.set_extras(response=candidates.score_map.astype(jnp.float32))

    def __call__(self, params: Params, state: TrackState, crops: Crops) -> TrackState:
        return self.update(params, state, self.predict(params, state, crops), crops)


@dataclasses.dataclass(frozen=True, eq=False)
class Association:
    """A pipeline's part in joint association, which a driver runs among the targets of one video.

    Attributes:
      get_proposals: `state -> [K, 6]`. A row is an `xywh` box, the target's affinity for it (0 for
        an unused row), and 1 if the target takes it for a distractor. Row 0 is the current box.
      stage: one of the pipeline's stages. It moves the target to the row `state.assignment`.
    """

    get_proposals: Callable[[TrackState], jax.Array]
    stage: Stage


@dataclasses.dataclass(frozen=True)
class StateKey[T]:
    """The accessor of one entry of `TrackState.wrapper_states`; see `Pipeline.add_state`."""

    index: int

    def get_state(self, state: TrackState) -> T:
        """Returns the wrapper's state."""
        return state.wrapper_states[self.index]

    def set_state(self, state: TrackState, value: T) -> TrackState:
        """Returns `state` with the wrapper's state replaced by `value`."""
        entries = list(state.wrapper_states)
        entries[self.index] = value
        return state.replace(wrapper_states=tuple(entries))


@dataclasses.dataclass(frozen=True, eq=False)
class Pipeline:
    """A tracker's logic. A wrapper changes it with these methods and `dataclasses.replace`.

    Attributes:
      network: provides `stride` and `merge_embeddings`.
      framing: the template and search regions of a box.
      embed_template: `(params, pixels [Z, Z, 3], box [4]) -> embedding`.
      predict_candidates: `(params, state, crop) -> candidates`. `crop` is that of a search stage,
        or the single region `framing.compute_search_region(state.search_box)`.
      update_state: `(params, state, candidates, crops) -> state`.
      stages: run in order on every frame.
      update_crop_specs: the crops that `update_state` receives.
      init_stages: run in order after the first embedding. All their regions are computed first,
        because they are fused into one call.
      settings: the defaults of `TrackState.settings`.
      association: None if targets are independent even in one video.
      wrapper_names: the class or function names of the wrappers applied so far.
    """

    network: Network
    framing: Framing
    embed_template: Callable[[Params, jax.Array, jax.Array], Embedding]
    predict_candidates: PredictCandidates
    update_state: UpdateState
    stages: tuple[Stage | SearchStage, ...]
    update_crop_specs: tuple[CropSpec, ...] = ()
    init_stages: tuple[Stage, ...] = ()
    settings: Mapping[str, float] = dataclasses.field(default_factory=dict)
    association: Association | None = None
    wrapper_names: tuple[str, ...] = ()

    def add_state[T](
        self, init_state: Callable[[Params, TrackState, Crops], T], *crop_specs: CropSpec
    ) -> tuple[Self, StateKey[T]]:
        """Adds a per-target pytree, initialized by `init_state` from the crops of `crop_specs`."""
        key = StateKey[T](len(self.init_stages))

        def apply(params: Params, state: TrackState, crops: Crops) -> TrackState:
            return key.set_state(state, init_state(params, state, crops))

        return self.insert_stages(Stage(crop_specs, apply), position="init"), key

    def add_settings(self, config: Any, static: Sequence[str] = ()) -> Self:
        """Adds the `float` fields of the dataclass `config`, except the compile-time `static`."""
        settings = dict(self.settings)
        for field in dataclasses.fields(config):
            if field.type in (float, "float") and field.name not in static:
                if field.name in settings:
                    raise InputError(
                        f"{type(config).__name__} adds the setting {field.name!r}, which the "
                        "tracker already has; expected each wrapper once, with unique settings."
                    )
                settings[field.name] = getattr(config, field.name)
        return dataclasses.replace(self, settings=settings)

    def insert_stages(
        self,
        *stages: Stage,
        position: Position = "last",
    ) -> Self:
        """Inserts `stages` at `position` among a frame's stages, or appends to `init_stages`."""
        if position == "init":
            return dataclasses.replace(self, init_stages=self.init_stages + stages)
        retry = self.stages.index(self.get_search("retry"))
        index = {
            "first": 0,
            "before_initial": self.stages.index(self.get_search("initial")),
            "before_retry": retry,
            "after_retry": retry + 1,
            "last": len(self.stages),
        }[position]
        return dataclasses.replace(self, stages=self.stages[:index] + stages + self.stages[index:])

    def get_search(self, name: SearchName) -> SearchStage:
        """Returns the search stage called `name`."""
        return {stage.name: stage for stage in self.stages if isinstance(stage, SearchStage)}[name]

    def replace_search(self, name: SearchName, **changes: Any) -> Self:
        """Replaces fields of the search stage called `name`."""
        search = self.get_search(name)
        replacement = dataclasses.replace(search, **changes)
        stages = tuple(replacement if stage is search else stage for stage in self.stages)
        return dataclasses.replace(self, stages=stages)

    def add_retries(self, count: int) -> Self:
        """Allows `count` more searches per frame while `state.retry_requested` is true."""
        total = self.get_search("retry").max_iterations + count
        return self.replace_search("retry", max_iterations=total)

    def reject_inner(self, wrapper: Any, *names: str, reason: str) -> None:
        """Raises `InputError` if `wrapper` is being applied outside one of the wrappers `names`."""
        for name in names:
            if name in self.wrapper_names:
                raise InputError(f"{type(wrapper).__name__} cannot wrap {name}: {reason}.")

    def make_template_crop_spec(self) -> CropSpec:
        """Returns a request for the template region of `state.box`."""
        framing = self.framing
        return CropSpec(framing.template_size, lambda s: framing.compute_template_region(s.box))

    def make_empty_score_map(self, params: Params, state: TrackState) -> jax.Array:
        """Returns zeros in the shape of `Candidates.score_map`, without running the network."""
        spec = self.get_search("retry").crop_spec

        def predict(params: Params, state: TrackState) -> jax.Array:
            regions = spec.compute_regions(state)
            pixels = jnp.zeros((len(regions), spec.size, spec.size, 3), jnp.uint8)
            return self.predict_candidates(params, state, Crop(spec, regions, pixels)).score_map

        return jnp.zeros(jax.eval_shape(predict, params, state).shape)

    @functools.cached_property
    def init_stage(self) -> Stage:
        """For drivers: the stage that completes a state from `TrackState.create`."""
        template = self.make_template_crop_spec()

        def apply(params: Params, state: TrackState, crops: Crops) -> TrackState:
            state = state.replace(
                template_embedding=self.embed_template(
                    params, crops[template].pixels[0], state.box
                ),
                wrapper_states=(None,) * len(self.init_stages),
            )
            for stage in self.init_stages:
                state = stage.apply(params, state, crops)
            return state.set_extras(response=self.make_empty_score_map(params, state))

        specs = (spec for stage in self.init_stages for spec in stage.crop_specs)
        return Stage((template, *specs), apply)

    @functools.cached_property
    def frame_stages(self) -> tuple[Stage, ...]:
        """For drivers: the resolved stages of every later frame, in order."""
        return tuple(self._resolve_stage(stage) for stage in self.stages if stage.max_iterations)

    def _resolve_stage(self, stage: Stage | SearchStage) -> Stage:
        if isinstance(stage, Stage):
            return stage
        return Stage(
            (stage.crop_spec, *self.update_crop_specs),
            Search(stage.crop_spec, self.predict_candidates, stage.wrap_update(self.update_state)),
            stage.should_run,
            stage.max_iterations,
            differentiable=stage.name == "initial",
        )


type Wrapper = Callable[[Pipeline], Pipeline]
