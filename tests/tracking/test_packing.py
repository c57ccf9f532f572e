"""State packing."""

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from siamjax.tracking.runtime.packing import Packer

LEAVES = arrays.arrays(
    st.sampled_from([np.float32, np.int32, np.uint32, np.uint8, np.bool_]),
    arrays.array_shapes(min_dims=0, max_dims=2, max_side=10),
)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.lists(LEAVES, max_size=5))
def test_packer_round_trips_bit_exactly(leaves):
    tree = {"leaves": leaves, "extremes": np.array([0, 2**32 - 1, 2**24 + 1], np.uint32)}
    packer = Packer(tree)
    for packed in packer.pack(tree), jax.jit(packer.pack)(tree):
        unpacked = jax.jit(packer.unpack)(jax.tree.map(jnp.asarray, packed))
        for actual, expected in zip(jax.tree.leaves(unpacked), jax.tree.leaves(tree), strict=True):
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            assert np.asarray(actual).tobytes() == expected.tobytes()
