"""Sub-pixel alignment of a small patch within an image of its surroundings.

The image covers twice the width and height of the box at its center. Shifts are `x, y` in image
pixels, from that center.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from siamjax.geometry.grids import make_hann_window

PATCH_SIZE = 16  # The side of a patch. The image's side is twice that.
CROP_SIZE = 4 * PATCH_SIZE  # The side of the crop that is downsampled to the image.
_NOISE_STD = 2.0  # Sensor noise, of 255. A patch with less contrast never has high similarity.

_OFFSETS = np.arange(PATCH_SIZE, dtype=np.float32) - (PATCH_SIZE - 1) / 2
# A box's corners are mostly background, which moves independently of the target.
_WEIGHTS = make_hann_window(PATCH_SIZE, margin=2) / make_hann_window(PATCH_SIZE, margin=2).sum()


class Alignment(NamedTuple):
    """The `shift` [2], the `similarity` there (at most 1) and the relative `scale_change`."""

    shift: jax.Array
    similarity: jax.Array
    scale_change: jax.Array


def downsample_crop(pixels: jax.Array) -> jax.Array:
    """Averages `pixels` [2S, 2S, 3] to an image [3, S, S], which reduces aliasing."""
    rows = pixels[::2].astype(jnp.float32) + pixels[1::2]
    # The barrier keeps XLA from recomputing this inside every consumer.
    return jax.lax.optimization_barrier(jnp.moveaxis(rows[:, ::2] + rows[:, 1::2], -1, 0) / 4)


def sample_patch(image: jax.Array, shift: jax.Array, size: ArrayLike = PATCH_SIZE) -> jax.Array:
    """Returns [3, 16, 16], the patch of `size` [2] at `shift` [2], minus its mean color."""
    points = (
        shift[:, None] + _OFFSETS * jnp.reshape(size, (-1, 1)) / PATCH_SIZE + (PATCH_SIZE - 0.5)
    )
    x_weights, y_weights = (1 - jnp.abs(points[..., None] - np.arange(2 * PATCH_SIZE))).clip(0)
    patch = jnp.einsum("iy,cyx,jx->cij", y_weights, image, x_weights, precision="highest")
    return patch - (patch * _WEIGHTS).sum((1, 2), keepdims=True)


def align_patch(patch: jax.Array, image: jax.Array) -> Alignment:
    """Finds the position at which `image` is most similar to `patch`."""
    shift = _find_integer_shift(patch, image)
    # One Lucas-Kanade step. The damping bounds the step on a uniform or striped patch.
    gradients = jnp.stack(jnp.gradient(patch, axis=(2, 1)))
    (xx, xy), (_, yy) = (gradients[:, None] * gradients * _WEIGHTS).sum((2, 3, 4)) + np.eye(2)
    x, y = (gradients * (patch - sample_patch(image, shift)) * _WEIGHTS).sum((1, 2, 3))
    step = jnp.stack([yy * x - xy * y, xx * y - xy * x]) / (xx * yy - xy**2)
    shift += step.clip(-0.6, 0.6)

    aligned = sample_patch(image, shift)
    energy = ((patch**2 + aligned**2) * _WEIGHTS).sum() / 2
    similarity = (patch * aligned * _WEIGHTS).sum() / (energy + 3 * _NOISE_STD**2)
    radial = gradients[0] * _OFFSETS + gradients[1] * _OFFSETS[:, None]
    change = (radial * (patch - aligned) * _WEIGHTS).sum() / ((radial**2 * _WEIGHTS).sum() + 1)
    return Alignment(shift, similarity, change)


def _find_integer_shift(patch: jax.Array, image: jax.Array) -> jax.Array:
    """Returns [2], the integer `x, y` with the least zero-mean squared difference."""
    count = PATCH_SIZE + 1
    # `selectors[s]` selects the pixels s to s + 15.
    selectors = np.stack([np.eye(PATCH_SIZE, 2 * PATCH_SIZE, s, np.float32) for s in range(count)])
    blur = np.einsum("i,siy->sy", _WEIGHTS.sum(0), selectors)
    means, squares = jnp.einsum(
        "sy,kcyx,tx->kcst", blur, jnp.stack([image, image**2]), blur, precision="highest"
    )
    strips = jnp.stack([image[:, s : s + PATCH_SIZE] for s in range(count)])
    rows = jnp.einsum("cij,scix->sjx", patch * _WEIGHTS, strips, precision="highest")
    products = jnp.einsum("sjx,tjx->st", rows, selectors, precision="highest")
    row, column = jnp.divmod(((squares - means**2).sum(0) - 2 * products).argmin(), count)
    return jnp.stack([column, row]) - PATCH_SIZE / 2
