"""SiamMask's decoder (Wang et al., 2019): refines one cell's features into a mask."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from siamjax.nn.heads.dense import SMALL_INITIALIZER
from siamjax.nn.layers import Conv, Dense, pad
from siamjax.nn.matchers.correlation import Maps
from siamjax.registry import register

MASK_SIZE = 127  # The side of a mask, in crop pixels.
_SIZES = (15, 31, 61, MASK_SIZE)


@register("mask-decoder")
class MaskDecoder(nn.Module):
    """Expands a vector to 15x15, then three times adds a backbone stage and doubles the side.

    Attributes:
      widths: the channels at each of those three sizes.
    """

    widths: tuple[int, ...] = (32, 16, 4)

    @nn.compact
    def __call__(self, features: jax.Array, stages: Maps, cell: jax.Array) -> jax.Array:
        """Returns logits [..., 127, 127] for the patch that is centered on `cell`.

        Args:
          matched: [..., H, W, C], a matcher's map at stride 8.
          stages: the backbone's maps of the search crop at strides 8, 4 and 2.
          cell: [..., 2] int, its column and row in `features`.
        """

        def apply_convolutions(name: str, x: jax.Array, hidden: int, width: int) -> jax.Array:
            x = nn.relu(Conv(hidden, 3, padding=1, name=f"{name}_0")(x))
            return nn.relu(Conv(width, 3, padding=1, name=f"{name}_1")(x))

        x = _slice_patch(features, cell, 1)
        x = Dense(_SIZES[0] ** 2 * self.widths[0], SMALL_INITIALIZER, name="expand")(x)
        x = x.reshape(*x.shape[:-3], _SIZES[0], _SIZES[0], -1)
        # The cells by which the first cell's patch extends beyond the crop.
        overhang = (_SIZES[0] - stages[0].shape[-2] + features.shape[-2]) // 2
        output_widths = (*self.widths[1:], 1)
        for i, (stage, width) in enumerate(zip(stages, self.widths, strict=True)):
            skip = _slice_patch(pad(stage, overhang << i), cell << i, _SIZES[i])
            x = apply_convolutions(f"own{i}", x, width, width)
            x += apply_convolutions(f"skip{i}", skip, 4 * width, width)
            nearest = np.arange(_SIZES[i + 1]) * _SIZES[i] // _SIZES[i + 1]
            x = x[..., nearest, :, :][..., nearest, :]
            x = Conv(output_widths[i], 3, padding=1, name=f"merge{i}")(x)
        return x[..., 0]


def _slice_patch(x: jax.Array, corner: jax.Array, side: int) -> jax.Array:
    """Slices [..., side, side, C] from `x` [..., H, W, C] at column and row `corner` [..., 2]."""

    def slice_one(x: jax.Array, corner: jax.Array) -> jax.Array:
        return jax.lax.dynamic_slice(x, (corner[1], corner[0], 0), (side, side, x.shape[-1]))

    return jnp.vectorize(slice_one, signature="(h,w,c),(2)->(s,s,c)")(x, corner)
