"""A wrapper that keeps the box fixed while its pixels do not change."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from siamjax.geometry.boxes import iou
from siamjax.geometry.framing import scale_box
from siamjax.registry import register
from siamjax.tracking.pipeline import Crop, Crops, CropSpec, Pipeline
from siamjax.tracking.state import Candidates, Params, TrackState, select_tree

_BLOCK_COUNT = 8  # A crop is averaged over 8x8 blocks of 4x4 samples, which quarters the noise.
_MARGIN = 1.25  # A uniform object's motion shows only at its outline, so the crop includes that.
_NORMAL_CONTRAST = 64  # The range of values, of 255, below which the threshold scales down.


class _Reference(NamedTuple):
    box: jax.Array  # [4]
    colors: jax.Array  # [_BLOCK_COUNT, _BLOCK_COUNT, 3], of `box` on an earlier frame.
    contrast_ratio: jax.Array  # [], the first frame's contrast over that of its box; at least 1.


@register("freeze-static-box")
@dataclasses.dataclass(frozen=True)
class FreezeStaticBox:
    """Keeps the box, score and visibility while the pixels under the box are unchanged.

    On a static image, a network drifts from the given box to the object that it prefers, or off a
    uniform surface altogether. The reference is the frame on which the freeze began, so slow
    motion accumulates and ends it.

    Attributes:
      static_threshold: the change in any block's color, of 255, that ends a freeze. It is
        proportionally lower for a frame whose values span fewer than 64 levels.
    """

    static_threshold: float = 4.0

    def __call__(self, inner: Pipeline) -> Pipeline:
        first = CropSpec(4 * _BLOCK_COUNT, lambda state: scale_box(state.box, _MARGIN))
        frame = CropSpec(4 * _BLOCK_COUNT, lambda state: jnp.pad(state.frame_size, (2, 0)))

        def init_state(params: Params, state: TrackState, crops: Crops) -> _Reference:
            colors = _average_blocks(crops[first])[0]
            ratio = _measure_contrast(crops[frame].pixels[0]) / _measure_contrast(colors)
            return _Reference(state.box, colors, jnp.maximum(ratio, 1))

        pipeline, key = inner.add_state(init_state, first, frame)
        spec = CropSpec(
            first.size,
            lambda state: scale_box(jnp.stack([key.get_state(state).box, state.box]), _MARGIN),
        )

        def update_state(
            params: Params, state: TrackState, candidates: Candidates, crops: Crops
        ) -> TrackState:
            reference, (at_reference, at_box) = key.get_state(state), _average_blocks(crops[spec])
            change = jnp.abs(at_reference - reference.colors).max()
            # Estimating the frame's contrast from the box's follows a fade without another crop.
            contrast = reference.contrast_ratio * _measure_contrast(at_box)
            scale = jnp.minimum(contrast / _NORMAL_CONTRAST, 1)
            is_static = change < scale * state.settings["static_threshold"]
            # After a jump, the reference box contains only static background.
            is_frozen = is_static & state.visible & (iou(reference.box, state.box) > 0.7)
            updated = inner.update_state(params, state, candidates, crops)
            updated = key.set_state(updated, reference._replace(box=state.box, colors=at_box))
            return select_tree(is_frozen, state, updated)

        return dataclasses.replace(
            pipeline, update_state=update_state, update_crop_specs=(*inner.update_crop_specs, spec)
        ).add_settings(self)


def _measure_contrast(image: jax.Array) -> jax.Array:
    """Returns the largest range of any channel of `image` [H, W, 3], and at least 1."""
    return jnp.maximum(jnp.ptp(image.astype(jnp.float32), axis=(0, 1)).max(), 1)


def _average_blocks(crop: Crop) -> jax.Array:
    blocks = crop.pixels.reshape(-1, _BLOCK_COUNT, 4, _BLOCK_COUNT, 4, 3)
    return blocks.astype(jnp.float32).mean((2, 4))
