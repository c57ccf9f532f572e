"""Packs a pytree into few arrays, since each argument or result of a call costs a microsecond.

A state has about sixty leaves, most of them scalars, and a frame runs several executables.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

_MAX_PACKED_SIZE = 64  # In elements. Copying a larger leaf costs more than it saves.


class Packed(NamedTuple):
    """The small leaves' bits, concatenated in `words` [N] uint32, and the `others` unchanged."""

    words: jax.Array
    others: list[jax.Array]


class Packer:
    """Packs NumPy or JAX pytrees with the structure, shapes and dtypes of `example`."""

    def __init__(self, example: Any):
        self._specs, self._structure = jax.tree.flatten(example)

    def pack(self, tree: Any) -> Packed:
        """Packs `tree`. Leaves that are not packed keep their identity."""
        words, others = [], []
        for leaf, spec in zip(jax.tree.leaves(tree), self._specs, strict=True):
            if _is_packable(spec):
                flat = leaf.astype(spec.dtype).ravel()
                words.append(flat.astype(np.uint32) if spec.dtype == bool else flat.view(np.uint32))
            else:
                others.append(leaf)
        return Packed(words[0].__array_namespace__().concat(words), others)

    def unpack(self, packed: Packed) -> Any:
        """The inverse of `pack`."""
        leaves, others, end = [], iter(packed.others), 0
        for spec in self._specs:
            if _is_packable(spec):
                start, end = end, end + spec.size
                words = packed.words[start:end]
                flat = words > 0 if spec.dtype == bool else words.view(spec.dtype)
                leaves.append(flat.reshape(spec.shape))
            else:
                leaves.append(next(others))
        return jax.tree.unflatten(self._structure, leaves)


def _is_packable(spec: Any) -> bool:
    return spec.size <= _MAX_PACKED_SIZE and (spec.dtype.itemsize == 4 or spec.dtype == bool)
