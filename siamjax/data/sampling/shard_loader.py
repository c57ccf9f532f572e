"""Prefetches shards and transfers them to the device pool."""

import os
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

import jax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from siamjax.data.sampling.corpus import Corpus
from siamjax.data.sampling.pool import Pool
from siamjax.data.sampling.shards import DecodeFailure, PoolConfig, Shard, fill_shard

_PREFETCH_COUNT = 2  # Shards decoded in advance.


class ShardLoader:
    """A context manager that provides the pool for any step, independently of earlier calls.

    After n refills the pool holds shards n to n + `config.shelves` - 1, each at its index modulo
    `config.shelves`. `get_pool` blocks until they are decoded.

    Attributes:
      failures: the inputs skipped so far.
    """

    def __init__(self, corpus: Corpus, config: PoolConfig, seed: int, sharding: Any = None):
        self.failures: set[DecodeFailure] = set()
        self._corpus, self._config, self._seed = corpus, config, seed
        self._sharding = sharding or NamedSharding(Mesh(jax.local_devices()[:1], ("one",)), P())
        self._decoders = ThreadPoolExecutor(min(os.cpu_count() or 1, 16))
        self._fillers = ThreadPoolExecutor(_PREFETCH_COUNT)
        self._pending: dict[int, Future[Shard]] = {}
        self._next_index = 0
        self._pool = jax.jit(lambda: Pool.empty(config), out_shardings=self._sharding)()
        self._put = jax.jit(Pool.put, donate_argnums=0)

    def get_pool(self, example_count: int) -> Pool:
        """Returns the pool after `example_count` examples. Invalidates the previous pool."""
        oldest = example_count // self._config.refill_every
        for index in range(max(self._next_index, oldest), oldest + self._config.shelves):
            for upcoming in range(index, index + _PREFETCH_COUNT + 1):
                if upcoming not in self._pending:
                    self._pending[upcoming] = self._fillers.submit(self._load_shard, upcoming)
            shard = self._pending.pop(index).result()
            self._pool = self._put(self._pool, index % self._config.shelves, shard)
            self._next_index = index + 1
        self._pending = {n: shard for n, shard in self._pending.items() if n >= self._next_index}
        return self._pool

    def _load_shard(self, index: int) -> Shard:
        shard, failures = fill_shard(self._corpus, self._config, self._seed, index, self._decoders)
        self.failures.update(failures)
        # Every host decodes the same shard, so none is transferred between hosts.
        return jax.make_array_from_process_local_data(self._sharding, shard)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._fillers.shutdown(cancel_futures=True)
        self._decoders.shutdown()
