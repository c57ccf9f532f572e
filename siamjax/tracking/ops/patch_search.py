"""Finds every object around a box whose pixels resemble a small patch.

A network scores one object of a search region highly and the rest near zero, however alike they
are. Pixels show all of them.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from siamjax.geometry.framing import scale_box
from siamjax.tracking.ops.alignment import downsample_crop
from siamjax.tracking.ops.motion import compute_offset, translate_box
from siamjax.tracking.pipeline import Crop

_BOX_CELLS, _PATCH_CELLS, _IMAGE_CELLS = 8, 10, 56  # A patch includes the object's outline.
_POSITION_COUNT = _IMAGE_CELLS - _PATCH_CELLS + 1
CROP_SIZE = 2 * _IMAGE_CELLS  # Averaged to the image, because cropping does not antialias.
_NOISE_VARIANCE = 24.0  # Summed over channels. A patch with less contrast matches nothing.

# A patch's corners are mostly background.
_WINDOW = np.hanning(_PATCH_CELLS + 2)[1:-1].astype(np.float32)
_WINDOW /= _WINDOW.sum()
_WEIGHTS = np.outer(_WINDOW, _WINDOW)


class Image(NamedTuple):
    """The `pixels` [3, S, S] of `region` [4]."""

    pixels: jax.Array
    region: jax.Array


def make_image(crop: Crop) -> Image:
    """Returns the image of a crop of `compute_region` at `CROP_SIZE`."""
    return Image(downsample_crop(crop.pixels[0]), crop.regions[0])


def compute_region(box: jax.Array) -> jax.Array:
    """Returns [4], the region to crop around `box`."""
    return scale_box(box, _IMAGE_CELLS / _BOX_CELLS)


def sample_patch(image: Image, box: jax.Array) -> jax.Array:
    """Returns [3, P, P], the patch of `box` in `image`."""
    pixels, region = image
    steps = (np.arange(_PATCH_CELLS) - (_PATCH_CELLS - 1) / 2) / _BOX_CELLS
    points = (compute_offset(box, region)[:, None] + steps * box[2:, None]) / region[2:, None]
    points = (points + 0.5) * _IMAGE_CELLS - 0.5
    x_weights, y_weights = (1 - abs(points[..., None] - np.arange(_IMAGE_CELLS))).clip(0)
    return jnp.einsum("iy,cyx,jx->cij", y_weights, pixels, x_weights, precision="highest")


def match_patch(patch: jax.Array, image: Image) -> tuple[jax.Array, jax.Array]:
    """Returns the tested boxes [N, 4] in `image`, and the similarity [N] of each to `patch`.

    The similarity is Lin's concordance: 1 for equal pixels, less for any other pattern or color.
    """
    mean = (patch * _WEIGHTS).sum((1, 2), keepdims=True)
    patch, pixels, count = patch - mean, image.pixels - mean, _POSITION_COUNT
    strips = jnp.concatenate([pixels[:, i : i + count] for i in range(_PATCH_CELLS)])
    kernel = (patch * _WEIGHTS).swapaxes(0, 1).reshape(-1, _PATCH_CELLS)
    columns = jnp.einsum("kj,kyx->jyx", kernel, strips, precision="highest")
    products = sum(columns[j, :, j : j + count] for j in range(_PATCH_CELLS))
    blur = sum(w * np.eye(count, _IMAGE_CELLS, i, np.float32) for i, w in enumerate(_WINDOW))
    energy = jnp.einsum("sy,yx,tx->st", blur, (pixels**2).sum(0), blur, precision="highest")
    similarity = 2 * products / (energy + (patch**2 * _WEIGHTS).sum() + _NOISE_VARIANCE)
    similarity = jax.lax.optimization_barrier(similarity)

    # A parabola through each position and its neighbors gives the sub-cell maximum.
    padded, steps = jnp.pad(similarity, 1, "edge"), np.arange(count) - (count - 1) / 2
    before = jnp.stack([padded[1:-1, :-2], padded[:-2, 1:-1]], -1)
    after = jnp.stack([padded[1:-1, 2:], padded[2:, 1:-1]], -1)
    curvature = (2 * similarity[..., None] - before - after).clip(1e-3)
    cells = np.stack(np.meshgrid(steps, steps), -1) + ((after - before) / curvature).clip(-1, 1) / 2
    box = scale_box(image.region, _BOX_CELLS / _IMAGE_CELLS)
    return translate_box(box, cells.reshape(-1, 2) * box[2:] / _BOX_CELLS), similarity.ravel()
