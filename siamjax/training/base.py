"""The interface between the training loop and recipes."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import jax
from jax.sharding import PartitionSpec as P

from siamjax.data.sampling.corpus import Corpus, read_corpus
from siamjax.data.sampling.field_checks import require_range
from siamjax.data.sampling.pool import Pool
from siamjax.data.sampling.shards import PoolConfig
from siamjax.tracking import TrackerConfig
from siamjax.weights.adapters import PinnedBackbone

BATCH_AXIS = "batch"

Metrics = dict[str, jax.Array]


class Learner(NamedTuple):
    """The initial state and the functions that a recipe provides to the loop.

    Attributes:
      state: the initial value of everything that is updated and checkpointed.
      constants: arrays that are never updated, such as a teacher's weights.
      step: pure `(constants, state, pool, key) -> state, metrics`. Metrics are scalars; a
        non-finite one stops training.
      export: `(constants, state) -> config, weights` of the model to save, on NumPy arrays.
      backbone: the pretrained backbone, if `export` returns adapters in place of its kernels.
      restore_constants: `(constants, weights) -> constants` for a resumed run, given the weights
        that it exported. The model that the constants came from may have changed since.
    """

    state: Any
    constants: Any
    step: Callable[[Any, Any, Pool, jax.Array], tuple[Any, Metrics]]
    export: Callable[[Any, Any], tuple[TrackerConfig, Any]]
    backbone: PinnedBackbone | None = None
    restore_constants: Callable[[Any, Any], Any] | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """The configuration of a run, excluding its data. Each field becomes a flag.

    Attributes:
      steps: the number of updates.
      batch: the number of examples per update, summed over devices.
      seed: determines the initial weights and every example.
      pool: the cache of decoded images.
    """

    steps: int
    batch: int
    seed: int = 0
    pool: PoolConfig = dataclasses.field(default_factory=PoolConfig)

    def __post_init__(self) -> None:
        require_range(self, "steps batch", 1)
        require_range(self, "seed", 0)

    def read_corpus(self, data: Sequence[str]) -> Corpus:
        """Reads the datasets in `data`, each `PATH` or `PATH@WEIGHT`."""
        return read_corpus(data, self.pool.video_share)

    def build_learner(self) -> Learner:
        """Loads or initializes the weights and builds the step function."""
        raise NotImplementedError

    def shrink(self) -> Self:
        """Returns a reduced recipe that runs the same code in seconds."""
        pool = dataclasses.replace(self.pool, shelves=2, megapixels=2, refill_every=8)
        return dataclasses.replace(self, steps=4, batch=4, pool=pool)


def sample_batch[T](sample: Callable[..., T], key: jax.Array, count: int, *args: Any) -> T:
    """Stacks `count` results of `sample(key, *args)`, sharded over the loop's devices."""
    keys = jax.random.split(key, count)
    if not jax.sharding.get_abstract_mesh().empty:
        keys = jax.lax.with_sharding_constraint(keys, P(BATCH_AXIS))
    return jax.vmap(lambda key: sample(key, *args))(keys)
