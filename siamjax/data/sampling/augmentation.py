"""Random transformations of one crop, on the device.

Images are [C, S, S]. Boxes are `cxcywh`, in units of the crop side, relative to its center.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from siamjax.geometry.crops import compute_cell_centers

_LUMA = (0.299, 0.587, 0.114)

# Prevents XLA from fusing a value into each consumer, which would recompute it for every pixel,
# tap and channel.
materialize = jax.lax.optimization_barrier


@dataclasses.dataclass
class RandomBuffer:
    """Pre-samples `count` random numbers from `key`, because separate draws compile for minutes."""

    key: Array
    count: int = 256

    def __post_init__(self) -> None:
        block_key, self.key = jax.random.split(self.key)
        unit = jax.random.uniform(block_key, (self.count,), minval=1e-6, maxval=1 - 1e-6)
        self._uniform, self._normal = materialize((unit, jax.scipy.special.ndtri(unit)))
        self._used = 0

    def _consume(self, block: Array, count: int) -> Array:
        start, self._used = self._used, self._used + max(count, 1)
        assert self._used <= self.count, f"count={self.count} is less than {self._used} draws"
        return block[start : self._used] if count else block[start]

    def uniform(self, low: ArrayLike, high: ArrayLike, count: int = 0) -> Array:
        """Returns a scalar in [`low`, `high`], or a vector of length `count`."""
        unit = self._consume(self._uniform, count)
        return (1 - unit) * low + unit * high

    def normal(self, count: int = 0) -> Array:
        """Returns a standard normal scalar, or a vector of length `count`."""
        return self._consume(self._normal, count)

    def bernoulli(self, probability: ArrayLike) -> Array:
        """Returns True with `probability`."""
        return self.uniform(0, 1) < probability

    def sample_direction(self) -> Array:
        """Returns a uniformly distributed unit vector [2]."""
        angle = self.uniform(0, 2 * jnp.pi)
        return jnp.stack([jnp.cos(angle), jnp.sin(angle)])

    def split_key(self) -> Array:
        """Returns an independent PRNG key."""
        key, self.key = jax.random.split(self.key)
        return key


def _compute_axis(side: int) -> Array:
    return jnp.asarray(compute_cell_centers(side)[0, :, 0])


def make_pixel_grid(side: int, center: Array, extent: Array) -> Array:
    """Returns [2, side]: the x of each column and the y of each row of a region."""
    return center[:, None] + _compute_axis(side) * extent[:, None]


def sample_elastic_warp(
    rng: RandomBuffer, axes: Array, size: ArrayLike, strength: ArrayLike
) -> Array:
    """Returns displacements [2, S, S] over the grid `axes`, with wavelengths of about `size`."""
    across, down = axes[:, None, None] * rng.normal(12).reshape(2, 2, 3, 1) * 3.2 / size
    across += rng.uniform(0, 2 * jnp.pi, 6).reshape(2, 3, 1)
    # sin(a + b), expanded, needs a sine per row and per column in place of one per pixel.
    columns = jnp.concatenate([jnp.sin(across), jnp.cos(across)], axis=1)
    rows = jnp.concatenate([jnp.cos(down), jnp.sin(down)], axis=1)
    return jnp.einsum("awy,awx->ayx", rows, columns) * size * rng.uniform(0, strength)


def make_soft_box_mask(side: int, box: Array, roundness: ArrayLike) -> Array:
    """Returns a mask [side, side] of `box`: a superellipse with exponent `roundness`."""
    offsets = jnp.abs(2 * (_compute_axis(side) - box[:2, None]) / box[2:, None]).clip(max=2)
    across, down = materialize(offsets**roundness)
    # Near the boundary, `depth / roundness` approximates the signed distance to it.
    depth = 1 - across - down[:, None]
    return (0.5 + 10 * depth / roundness).clip(0, 1)


def composite(top: Array, alpha: ArrayLike, bottom: Array) -> Array:
    """Alpha-blends the first three channels of `top` over `bottom` [3, S, S]."""
    return materialize(bottom + (top[:3] - bottom) * alpha)


def _compute_luma(image: Array) -> Array:
    return _LUMA[0] * image[0] + _LUMA[1] * image[1] + _LUMA[2] * image[2]


def jitter_color(rng: RandomBuffer, image: Array, grayscale: Array, invert: Array) -> Array:
    """Randomizes the saturation, white balance, contrast and illumination of `image`."""
    luma = _compute_luma(image)
    saturation, balance, contrast, (across, down) = materialize(
        (
            jnp.where(grayscale, 0, jnp.exp(rng.uniform(-0.4, 0.3))),
            jnp.where(grayscale, 1, jnp.exp(0.05 * rng.normal(3))),
            jnp.exp(rng.uniform(-0.35, 0.25)),
            jnp.exp(
                0.35 * _compute_axis(image.shape[-1]) * rng.normal(2)[:, None] + 0.11 * rng.normal()
            ),
        )
    )
    image = luma + (image - luma) * saturation
    image = jnp.where(invert, 255 - image, image) * balance[:, None, None]
    return (110 + (image - 110) * contrast) * across * down[:, None]


def simulate_thermal(image: Array, gamma: Array, heat: Array) -> Array:
    """Returns [S, S]: the luma of `image` remapped by `gamma`, plus `heat` in gray levels."""
    return materialize(0.7 * 255 * (_compute_luma(image).clip(1, 255) / 255) ** gamma + heat)


def degrade_image(rng: RandomBuffer, image: Array, blur: Array) -> Array:
    """Applies Gaussian blur of `blur` pixels, occasional motion blur, and noise to `image`."""
    side = image.shape[-1]
    sigma = 0.05 + blur + rng.bernoulli(0.15) * 4 * rng.uniform(0, 1, 2) ** 2
    distance = jnp.arange(side)[:, None] - jnp.arange(side)
    # As a matrix product, the cost of the blur is independent of `sigma`.
    down, across = jax.nn.softmax(-0.5 * (distance / sigma[:, None, None]) ** 2)
    image = jnp.einsum("ay,cyx,bx->cab", down, image, across)
    noise = jax.random.uniform(rng.split_key(), (side, side), minval=-1)
    return image + materialize(noise * 16 * rng.uniform(0, 1) ** 3)
