"""Convolution with fewer products: F(2x2, 3x3) of Lavin and Gray (2016).

Larger tiles are too inexact in bfloat16, so a 5x5 kernel is split along each axis into its first
two taps and its last three, which read the same tiles offset by one. For 2x2 outputs that takes 49
products instead of 100, and a 3x3 kernel takes 16 instead of 36.
"""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from siamjax.nn.ops.convolution import list_shifted_views, pad_to_multiple
from siamjax.nn.precision import matmul

WINOGRAD_SIZES = (3, 5)


def transform_kernel(kernel: np.ndarray) -> list[np.ndarray]:
    """Transforms `kernel` [k, k, I, O] into 16 tile kernels, each [1 or 2, 1 or 2, I, O]."""
    transform = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], np.float32)
    taps = np.eye(len(kernel), dtype=np.float32)
    parts = [taps] if len(taps) == 3 else [np.pad(taps[:2], [(0, 1), (0, 0)]), taps[2:]]
    # The first part has no third tap, so its last position is zero and is omitted.
    positions = [np.stack([row @ x for x in parts if (row @ x).any()]) for row in transform]
    return [
        np.einsum("ay,bx,yxio->abio", vertical, horizontal, kernel, optimize=True)
        for vertical, horizontal in itertools.product(positions, positions)
    ]


def convolve_winograd(x: jax.Array, kernels: Sequence[jax.Array], dilation: int = 1) -> jax.Array:
    """Equals `convolve` at stride 1, given the `kernels` that `transform_kernel` returns."""

    def transform_input(a: Sequence[jax.Array]) -> list[jax.Array]:
        return [a[0] - a[2], a[1] + a[2], a[2] - a[1], a[1] - a[3]]

    def transform_output(a: Sequence[jax.Array]) -> list[jax.Array]:
        return [a[0] + a[1] + a[2], a[1] - a[2] - a[3]]

    def multiply(tile: jax.Array, kernel: jax.Array) -> jax.Array:
        tile = tile.astype(kernel.dtype)
        views = [
            cells
            for strip in list_shifted_views(tile, -5, parts, 1)[-kernel.shape[0] :]
            for cells in list_shifted_views(strip, -3, parts, 1)[-kernel.shape[1] :]
        ]
        return matmul(jnp.concatenate(views, axis=-1), kernel.reshape(-1, kernel.shape[-1]))

    parts = len(kernels[0])
    border = 2 * parts * dilation
    rows, columns = (side - border for side in x.shape[-3:-1])
    x = pad_to_multiple(x, 2 * dilation)
    *batch, height, width, channels = x.shape
    # A dilated kernel is a plain one over the cells that lie `dilation` apart.
    x = x.reshape(*batch, height // dilation, dilation, width // dilation, dilation, channels)
    strips = transform_input(list_shifted_views(x, -5, 4, 2))
    tiles = [tile for x in strips for tile in transform_input(list_shifted_views(x, -3, 4, 2))]
    products = [multiply(tile, kernel) for tile, kernel in zip(tiles, kernels, strict=True)]
    pairs = [jnp.stack(transform_output(products[i : i + 4]), axis=-3) for i in range(0, 16, 4)]
    y = jnp.stack(transform_output(pairs), -6).reshape(*batch, height - border, width - border, -1)
    return y[..., :rows, :columns, :]
