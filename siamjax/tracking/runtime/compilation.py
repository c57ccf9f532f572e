"""A pipeline's stages, compiled over a fixed number of slots.

Each executable runs one stage on the active slots, and returns the new states with one small
report: the results, and every stage's condition and crop regions. So a stage costs one upload and
one download, and no shape depends on a frame, a box or which slots are in use.
"""

import functools
import itertools
import math
from collections.abc import Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jax.stages import Compiled, Lowered

from siamjax.nn.backend import compiler_options, on_cpu
from siamjax.tracking.pipeline import Pipeline, Stage
from siamjax.tracking.runtime.masked_map import masked_map
from siamjax.tracking.runtime.packing import Packed, Packer
from siamjax.tracking.state import Params, TrackState

# The columns of a slot's input row: whether it runs, then fields of `TrackState`.
ACTIVE, BOX, FRAME_SIZE = 0, slice(1, 5), slice(5, 7)
PADDING_COLOR, FRAME_INTERVAL, ASSIGNMENT, SETTINGS = slice(7, 10), 10, 11, slice(12, None)

# A CPU gains from batching until the activations of about this many pixels fill its cache.
_CPU_BATCH_PIXELS = 160_000
# Python traces one stage while XLA compiles the previous one. More threads need more memory.
_COMPILE_THREAD_COUNT = 2


class CompiledStages:
    """The compiled stages of `pipeline` for `slot_count` slots, sharded evenly over `devices`.

    Attributes:
      columns: the report's columns for "box", "score", "visible", "proposals", each `CropSpec`'s
        regions and each `Stage`'s condition.
      executables: `(params, states, inputs, pixels) -> states, report`, which donates `states`, by
        stage and by whether few slots are active.
    """

    def __init__(
        self, pipeline: Pipeline, slot_count: int, devices: tuple[Any, ...], params: Params
    ):
        """Only the shapes and dtypes of `params` are used."""
        self._pipeline, init_stage = pipeline, pipeline.init_stage
        self._slot_count, self._slots_per_device = slot_count, slot_count // len(devices)
        self._mesh = Mesh(np.array(devices), ("slots",))
        self.sharded = NamedSharding(self._mesh, P("slots"))
        self.replicated = NamedSharding(self._mesh, P())

        # Jitted, so that each is traced once however often it is used below.
        self._run_init = jax.jit(init_stage.run)
        self._make_reports = jax.jit(jax.vmap(self._make_report))

        state = jax.eval_shape(self._create_state, self.allocate_inputs()[0])
        self._crop_shapes = {init_stage: _get_crop_shapes(init_stage, state)}
        pixels = [buffer[0] for buffer in self.allocate_pixels(init_stage)]
        self._abstract_state = state = jax.eval_shape(self._run_init, params, state, pixels)
        self._crop_shapes |= {s: _get_crop_shapes(s, state) for s in pipeline.frame_stages}
        self._packer = Packer(state)

        self.compute_init_regions = jax.jit(
            lambda row: _compute_regions(init_stage, self._create_state(row))
        )
        self.get_state = jax.jit(
            lambda states, index: self._packer.unpack(jax.tree.map(lambda x: x[index], states))
        )
        self.columns: dict[Hashable, slice] = {}
        self.executables = self._compile_stages(params)

    def allocate_inputs(self) -> np.ndarray:
        """Returns the input rows, [slot_count, 12 + setting count]."""
        column_count = SETTINGS.start + len(self._pipeline.settings)
        return np.ones((self._slot_count, column_count), np.float32)

    def allocate_pixels(self, stage: Stage) -> list[np.ndarray]:
        """Returns a buffer [slot_count, K, size, size, 3] for each crop spec of `stage`."""
        return [_allocate_aligned((self._slot_count, *shape)) for shape in self._crop_shapes[stage]]

    def allocate_states(self) -> Packed:
        """Returns placeholder states on the host, for slots that have not started."""
        # Ones make a finite one-pixel box, which a batch can safely compute on and discard.
        ones = jax.tree.map(lambda leaf: np.ones(leaf.shape, leaf.dtype), self._abstract_state)
        return jax.tree.map(
            lambda leaf: np.broadcast_to(leaf, (self._slot_count, *leaf.shape)),
            self._packer.pack(ones),
        )

    def _create_state(self, row: jax.Array) -> TrackState:
        settings = dict(zip(self._pipeline.settings, jnp.unstack(row[SETTINGS]), strict=True))
        return TrackState.create(row[BOX], row[FRAME_SIZE], row[PADDING_COLOR], settings)

    def _compile_stages(self, params: Params) -> dict[tuple[Stage, bool], Compiled]:
        variants = itertools.product(self._pipeline.frame_stages, (True, False))
        futures: dict[Hashable, Future[Compiled]] = {}
        keys = {}
        executor = ThreadPoolExecutor(_COMPILE_THREAD_COUNT)
        try:
            for stage, is_sparse in [(self._pipeline.init_stage, True), *variants]:
                batch_size = self._get_batch_size(stage, is_sparse)
                # The initial search and the retry often share one executable.
                keys[stage, is_sparse] = key = stage.apply, stage.crop_specs, batch_size
                if key not in futures:
                    lowered = self._lower_stage(stage, batch_size, params)
                    futures[key] = executor.submit(lowered.compile)
            return {variant: futures[key].result() for variant, key in keys.items()}
        finally:
            executor.shutdown(cancel_futures=True)

    def _get_batch_size(self, stage: Stage, is_sparse: bool) -> int:
        """Returns how many of a device's slots go through the network together."""
        if not on_cpu():
            return max(self._slots_per_device // 8, 1) if is_sparse else self._slots_per_device
        pixel_count = sum(math.prod(shape[:3]) for shape in self._crop_shapes[stage])
        fits_cache = 4 * pixel_count <= _CPU_BATCH_PIXELS
        return 4 if fits_cache and self._slots_per_device >= 16 and not is_sparse else 1

    def _lower_stage(self, stage: Stage, batch_size: int, params: Params) -> Lowered:
        def run_stage(
            params: Params, states: Packed, inputs: jax.Array, pixels: Sequence[jax.Array]
        ) -> tuple[Packed, jax.Array]:
            def run_slot(packed: Packed, row: jax.Array, pixels: Sequence[jax.Array]) -> Packed:
                if stage is self._pipeline.init_stage:
                    return self._packer.pack(
                        self._run_init(params, self._create_state(row), pixels)
                    )
                state = self._packer.unpack(packed).replace(
                    frame_size=row[FRAME_SIZE],
                    frame_interval=row[FRAME_INTERVAL],
                    assignment=row[ASSIGNMENT].astype(jnp.int32),
                )
                return self._packer.pack(stage.run(params, state, pixels))

            states = masked_map(run_slot, inputs[:, ACTIVE] > 0, batch_size, states, inputs, pixels)
            return states, self._make_reports(states)

        if self._mesh.size > 1:
            specs = P(), P("slots"), P("slots"), P("slots")
            run_stage = jax.shard_map(
                run_stage, mesh=self._mesh, in_specs=specs, out_specs=P("slots"), check_vma=False
            )
        return jax.jit(
            run_stage,
            donate_argnums=1,
            in_shardings=(self.replicated, self.sharded, self.sharded, self.sharded),
            out_shardings=self.sharded,
            compiler_options=compiler_options(),
        ).lower(params, self.allocate_states(), self.allocate_inputs(), self.allocate_pixels(stage))

    def _make_report(self, packed: Packed) -> jax.Array:
        state: TrackState = self._packer.unpack(packed)
        items: dict[Hashable, Any] = {
            "box": state.box,
            "score": state.score,
            "visible": state.is_identified,
        }
        if association := self._pipeline.association:
            items["proposals"] = association.get_proposals(state)
        for stage in self._pipeline.frame_stages:
            items[stage] = stage.should_run is None or stage.should_run(state)
            items |= {spec: spec.compute_regions(state) for spec in stage.crop_specs}
        vectors = [jnp.ravel(jnp.asarray(item, jnp.float32)) for item in items.values()]
        ends = list(itertools.accumulate(map(len, vectors)))
        self.columns = dict(zip(items, map(slice, [0, *ends[:-1]], ends), strict=True))
        return jnp.concatenate(vectors)


def _allocate_aligned(shape: tuple[int, ...]) -> np.ndarray:
    """Returns uint8 zeros aligned to 64 bytes, which JAX on a CPU reads without a copy."""
    size = math.prod(shape)
    buffer = np.zeros(size + 64, np.uint8)
    return buffer[-buffer.ctypes.data % 64 :][:size].reshape(shape)


def _compute_regions(stage: Stage, state: TrackState) -> list[jax.Array]:
    return [spec.compute_regions(state) for spec in stage.crop_specs]


def _get_crop_shapes(stage: Stage, state: TrackState) -> list[tuple[int, ...]]:
    regions = jax.eval_shape(functools.partial(_compute_regions, stage), state)
    return [(len(r), s.size, s.size, 3) for s, r in zip(stage.crop_specs, regions, strict=True)]


def get_compiled_stages(
    pipeline: Pipeline, slot_count: int, devices: tuple[Any, ...], params: Params
) -> CompiledStages:
    """Returns cached `CompiledStages`, so that a second stream or dataset compiles nothing."""
    leaves, structure = jax.tree.flatten(params)
    shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
    return _compile_cached(pipeline, slot_count, devices, structure, shapes)


@functools.lru_cache(maxsize=32)
def _compile_cached(
    pipeline: Pipeline, slot_count: int, devices: tuple[Any, ...], structure: Any, shapes: Any
) -> CompiledStages:
    return CompiledStages(pipeline, slot_count, devices, structure.unflatten(shapes))
