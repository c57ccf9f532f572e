"""The template and search regions around a target."""

import dataclasses
from typing import Literal

import jax
import jax.numpy as jnp

from siamjax.geometry.boxes import cxcywh_to_xywh, xywh_to_cxcywh
from siamjax.registry import register

_MAX_EXTRA_CONTEXT = 2.2  # The most that the SiamViTs were trained with.


def compute_padded_side(size: jax.Array) -> jax.Array:
    """[...] SiamFC's template side: `size` [..., 2], padded by its mean, as an equal square."""
    return jnp.sqrt(jnp.prod(size + size.mean(-1, keepdims=True), axis=-1))


def compute_area_side(size: jax.Array) -> jax.Array:
    """[...] The side of a square with four times the area of `size` [..., 2]."""
    return 2 * jnp.sqrt(jnp.prod(size, axis=-1))


@register("framing")
@dataclasses.dataclass(frozen=True)
class Framing:
    """The template and search regions of a box. Tracking and training share it.

    Attributes:
      template_size: the side of the template crop, in crop pixels.
      search_size: the side of the search crop, which has the template's scale.
      context: "padded" for `compute_padded_side`, or "area" for `compute_area_side`.
      max_aspect: a more elongated target is resampled to this aspect ratio. A square region
        would exclude its ends, and no network was trained on such shapes.
      margin: multiplies both regions, for a correlation filter, which learns from the background.
      min_target_size: a target whose `sqrt(w * h)` is below this many frame pixels gets the regions
        of one this large, up to 2.2 times its own. It moves far for its size.
    """

    template_size: int = 127
    search_size: int = 255
    context: Literal["padded", "area"] = "padded"
    max_aspect: float = 5.0
    margin: float = 1.0
    min_target_size: float = 0.0

    def compute_template_extent(self, size: jax.Array) -> jax.Array:
        """[..., 2] The template region's width and height for a target of `size` [..., 2]."""
        aspect = size[..., :1] / size[..., 1:]
        excess = aspect / aspect.clip(1 / self.max_aspect, self.max_aspect)
        stretch = excess ** jnp.array([0.5, -0.5])
        compute_side = {"padded": compute_padded_side, "area": compute_area_side}[self.context]
        extent = self.margin * compute_side(size / stretch)[..., None] * stretch
        if not self.min_target_size:
            return extent
        shortfall = self.min_target_size / jnp.sqrt(size.prod(-1, keepdims=True))
        return extent * shortfall.clip(1, _MAX_EXTRA_CONTEXT)

    def compute_template_region(self, box: jax.Array) -> jax.Array:
        """[..., 4] The template region, centered on `box` [..., 4]; both `xywh`."""
        return resize_box(box, self.compute_template_extent(box[..., 2:]))

    def compute_search_region(self, box: jax.Array) -> jax.Array:
        """[..., 4] The search region, centered on `box` [..., 4]; both `xywh`."""
        return scale_box(self.compute_template_region(box), self.search_size / self.template_size)


@register("whole-pixel-framing")
@dataclasses.dataclass(frozen=True)
class WholePixelFraming(Framing):
    """Regions whose sides are rounded, and whose corners are rounded down, to whole pixels.

    pysot and its derivatives crop this way, and imported models need it to track as published.

    Attributes:
      template_shift: frame pixels added to the first box's center on both axes. pysot takes that
        center to be `x + (w - 1) / 2`, and later ones to be `x + w / 2`.
    """

    template_shift: float = 0.0

    def compute_template_region(self, box: jax.Array) -> jax.Array:
        return self._round_region(box, 1.0, self.template_shift)

    def compute_search_region(self, box: jax.Array) -> jax.Array:
        return self._round_region(box, self.search_size / self.template_size, 0.0)

    def _round_region(self, box: jax.Array, scale: float, shift: float) -> jax.Array:
        size = jnp.round(scale * self.compute_template_extent(box[..., 2:])).clip(min=1)
        corner = jnp.floor(xywh_to_cxcywh(box)[..., :2] + shift - size / 2)
        return jnp.concatenate([corner, size], axis=-1)


def resize_box(box: jax.Array, size: jax.Array) -> jax.Array:
    """[..., 4] The `xywh` box of `size` [..., 2] that shares its center with `box` [..., 4]."""
    center, size = jnp.broadcast_arrays(xywh_to_cxcywh(box)[..., :2], size)
    return cxcywh_to_xywh(jnp.concatenate([center, size], axis=-1))


def scale_box(box: jax.Array, factor: jax.Array | float) -> jax.Array:
    """[..., 4] An `xywh` box scaled by `factor` about its center."""
    return resize_box(box, box[..., 2:] * factor)
