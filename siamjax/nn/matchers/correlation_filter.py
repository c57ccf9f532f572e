"""The correlation filter as a layer: ridge regression over all shifts, solved by the FFT."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from siamjax.geometry.grids import make_hann_window
from siamjax.nn.layers import trim_border
from siamjax.nn.matchers.correlation import FULL_SIZE, Maps, Matcher
from siamjax.registry import register

_SPATIAL_AXES = (-3, -2)


@register("correlation-filter")
class CorrelationFilter(Matcher):
    """CFNet's matcher (Valmadre et al., 2017): a filter that separates a template from its shifts.

    It has no parameters, and gives one map. A filter as large as the search region wraps around,
    as in UDT, and the map keeps that size.

    Attributes:
      regularization: the weight of the filter's squared norm, for each cell of the template.
      spread: the standard deviation of the Gaussian label, in cells.
      trim: the cells cropped from each side of the filter, to remove circular boundary effects.
    """

    regularization: float = 10.0
    spread: float = 2.0
    trim: int = 16

    def make_label(self, cells: int, shift: ArrayLike = 0.0) -> jax.Array:
        """Returns the circular Gaussian label [..., cells, cells, 1] for an `x, y` `shift`."""
        shifts = jnp.broadcast_to(shift, (*np.shape(shift)[:-1], 2))[..., None]
        offsets = (np.arange(cells) - shifts + cells / 2) % cells - cells / 2
        x_profile, y_profile = jnp.unstack(jnp.exp(-0.5 * (offsets / self.spread) ** 2), axis=-2)
        return (y_profile[..., :, None] * x_profile[..., None, :])[..., None]

    def solve_filter(self, template: jax.Array, shift: ArrayLike = 0.0) -> jax.Array:
        """Solves for the filter of a target `shift` [..., 2] cells from the template's center."""
        cells = template.shape[-2]
        spectrum = _compute_spectrum(_apply_window(template), cells)
        energy = (spectrum.real**2 + spectrum.imag**2).sum(-1, keepdims=True)
        gain = _compute_spectrum(self.make_label(cells, shift), cells).conj()
        gain /= energy + self.regularization * cells**2
        weights = jnp.fft.irfft2(spectrum * gain, (cells, cells), _SPATIAL_AXES)
        return trim_border(weights, self.trim)

    def embed(self, template: jax.Array, train: bool = False, size: ArrayLike = FULL_SIZE) -> Any:
        return self.solve_filter(template)

    def __call__(self, embedding: jax.Array, search: jax.Array, train: bool = False) -> Maps:
        cells = search.shape[-2]
        valid_cells = cells - embedding.shape[-2] + 1
        search = _apply_window(search) if valid_cells == 1 else search
        products = _compute_spectrum(embedding, cells).conj() * _compute_spectrum(search, cells)
        response = jnp.fft.irfft2(products.sum(-1, keepdims=True), (cells, cells), _SPATIAL_AXES)
        if valid_cells == 1:
            return (jnp.fft.fftshift(response, _SPATIAL_AXES),)
        return (response[..., :valid_cells, :valid_cells, :],)


def _apply_window(x: jax.Array) -> jax.Array:
    return x * make_hann_window(x.shape[-2], margin=1)[..., None]


def _compute_spectrum(x: jax.Array, cells: int) -> jax.Array:
    return jnp.fft.rfft2(x.astype(jnp.float32), (cells, cells), _SPATIAL_AXES)
