"""A first-in, first-out replay buffer on the device, as part of a learner's state."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct


class ReplayBuffer(struct.PyTreeNode):
    """The most recent samples, each a pytree of arrays.

    Attributes:
      samples: that pytree, with a leading axis of length `capacity`.
      added: [], the total number of samples added.
    """

    samples: Any
    added: jax.Array

    @classmethod
    def empty(cls, example: Any, capacity: int) -> "ReplayBuffer":
        """Returns a buffer for samples with the shapes and dtypes of `example`."""
        samples = jax.tree.map(lambda a: jnp.zeros((capacity, *a.shape), a.dtype), example)
        return cls(samples, jnp.int32(0))

    @property
    def capacity(self) -> int:
        return len(jax.tree.leaves(self.samples)[0])

    def add(self, samples: Any) -> "ReplayBuffer":
        """Returns this buffer with a batch of `samples` replacing the oldest."""
        count = len(jax.tree.leaves(samples)[0])
        # Only the last `capacity` samples of a larger batch are written.
        kept = jnp.arange(max(count - self.capacity, 0), count)
        rows = (self.added + kept) % self.capacity
        stored = jax.tree.map(lambda old, new: old.at[rows].set(new[kept]), self.samples, samples)
        return ReplayBuffer(stored, self.added + count)

    def draw(self, key: jax.Array, count: int) -> Any:
        """Returns `count` samples, drawn uniformly with replacement."""
        rows = jax.random.randint(key, (count,), 0, jnp.minimum(self.added, self.capacity))
        return jax.tree.map(lambda leaf: leaf[rows], self.samples)
