"""Decomposes JAX primitives that ONNX lacks into primitives that it supports."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from siamjax.nn.ops.convolution import list_shifted_views

# 1-D indexing, to which all other indexing is reduced. It maps to ONNX's Gather.
_take = core.Primitive("take")
_take.def_impl(lambda vector, indices: np.asarray(vector)[np.asarray(indices)])
_take.def_abstract_eval(lambda vector, indices: jax.core.ShapedArray(indices.shape, vector.dtype))


def _gather(x: jax.Array, starts: jax.Array, **params: Any) -> jax.Array:
    """Computes the flat indices of slices that start at zero, and offsets each by its start."""
    layout, sizes = params["dimension_numbers"], params["slice_sizes"]
    axes = list(layout.start_index_map)
    indices = np.arange(x.size, dtype=np.int32).reshape(x.shape)
    base_indices = lax.gather(indices, jnp.zeros_like(starts), layout, sizes, mode="clip")
    starts = starts.astype(jnp.int32)
    clipped_starts = starts.clip(0, np.subtract(x.shape, sizes)[axes])
    offsets = (clipped_starts * np.array([math.prod(x.shape[axis + 1 :]) for axis in axes])).sum(-1)
    values = _take.bind(x.ravel(), base_indices + jnp.expand_dims(offsets, layout.offset_dims))
    if params["mode"] != lax.GatherScatterMode.FILL_OR_DROP:
        return values
    outside = jnp.expand_dims(abs(starts - clipped_starts).sum(-1) > 0, layout.offset_dims)
    return jnp.where(outside, params["fill_value"], values)


def _dynamic_slice(x: jax.Array, *starts: jax.Array, slice_sizes: Sequence[int]) -> jax.Array:
    for axis, (start, size) in enumerate(zip(starts, slice_sizes, strict=True)):
        if size < x.shape[axis]:
            indices = start.clip(0, x.shape[axis] - size) + np.arange(size)
            x = jnp.take(x, indices, axis, mode="clip")
    return x


def _make_pool(combine: Callable[..., jax.Array], identity: float) -> Callable[..., jax.Array]:
    def pool(x: jax.Array, **params: Any) -> jax.Array:
        edges = zip(params["padding"], params["base_dilation"], strict=True)
        x = lax.pad(x, jnp.array(identity, x.dtype), [(*ends, step - 1) for ends, step in edges])
        keys = "window_dimensions", "window_strides", "window_dilation"
        for axis, (taps, stride, dilation) in enumerate(zip(*map(params.get, keys), strict=True)):
            if taps > 1 or stride > 1:
                x = functools.reduce(combine, list_shifted_views(x, axis, taps, stride, dilation))
        return x

    return pool


def _split(x: jax.Array, sizes: Sequence[int], axis: int) -> list[jax.Array]:
    edges = itertools.pairwise(itertools.accumulate(map(int, sizes), initial=0))
    return [x] if len(sizes) == 1 else [lax.slice_in_dim(x, *ends, axis=axis) for ends in edges]


def _integer_power(x: jax.Array, y: int) -> jax.Array:
    # Runtimes multiply much faster than they raise to a power.
    power = functools.reduce(lax.mul, [x] * abs(y)) if y else jnp.ones_like(x)
    return power if y >= 0 else 1 / power


DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "clamp": lambda low, x, high: jnp.minimum(jnp.maximum(x, low), high),
    "copy": lambda x: x,
    "dynamic_slice": _dynamic_slice,
    "erfc": lambda x, **_: 1 - lax.erf(x),
    "expm1": lambda x, **_: jnp.exp(x) - 1,
    "gather": _gather,
    "integer_pow": _integer_power,
    "is_finite": lambda x: abs(x) < np.inf,
    "log1p": lambda x, **_: jnp.log(1 + x),
    "ne": lambda x, y: ~(x == y),
    "optimization_barrier": lambda *arrays: arrays,
    "reduce_window_max": _make_pool(jnp.maximum, -np.inf),
    "reduce_window_sum": _make_pool(jnp.add, 0),
    "rsqrt": lambda x, **_: 1 / jnp.sqrt(x),
    "split": _split,
    "square": lambda x, **_: x * x,
    "stack": lambda *parts, axis: jnp.concatenate([jnp.expand_dims(x, axis) for x in parts], axis),
    "stop_gradient": lambda x: x,
    "unstack": lambda x, axis: [lax.index_in_dim(x, i, axis, False) for i in range(x.shape[axis])],
}
