"""The decoder for heads that predict only a score map."""

import dataclasses

import jax
import jax.numpy as jnp

from siamjax.geometry.framing import resize_box
from siamjax.geometry.grids import compute_bicubic_weights, make_hann_window
from siamjax.models import Network
from siamjax.nn import Prediction
from siamjax.nn.precision import einsum
from siamjax.registry import register
from siamjax.tracking.decoders.base import Decoder, Match
from siamjax.tracking.state import Candidates, TrackState


@register("scale-pyramid")
@dataclasses.dataclass(frozen=True)
class ScalePyramid(Decoder):
    """SiamFC's search at three scales (Bertinetto et al., 2016).

    The score is a shifted and scaled logistic of the peak. Raw peaks are about 4 on an unrelated
    scene and 10 on the target, so a plain logistic would saturate on both.

    Attributes:
      scale_step: the ratio between adjacent scales.
      scale_penalty: multiplies the peaks of the smaller and the larger scale.
      last_branch: the weight of the network's last score map, against its first.
      score_midpoint: the peak value that scores 0.5.
      upsampling: the score map's upsampling factor.
      scale_cells: the smaller and the larger scale are matched only on a square of this many cells
        around the middle scale's peak; 0 for all cells. At 3 that halves the work. It requires a
        network whose cells depend on no padding and no distant pixels, as in SiamFC.
    """

    window_influence: float = 0.176
    size_rate: float = 0.59
    visible_threshold: float = 0.6
    scale_step: float = 1.0375
    scale_penalty: float = 0.9745
    last_branch: float = 0.5
    score_midpoint: float = 5.0
    upsampling: int = 16
    scale_cells: int = 0

    def get_scales(self, state: TrackState) -> jax.Array:
        return state.settings["scale_step"] ** jnp.arange(-1.0, 2.0)

    def match_crops(
        self, state: TrackState, match: Match, pixels: jax.Array, stride: int
    ) -> Prediction:
        if not self.scale_cells or len(pixels) == 1:
            return super().match_crops(state, match, pixels, stride)
        middle = match(pixels[1])
        cell_count = len(middle.logits)
        penalized = _apply_window(state, _blend_branches(state, middle.logits))
        offset = jnp.stack(jnp.divmod(penalized.argmax(), cell_count)) - (cell_count - 1) / 2
        max_start = cell_count - self.scale_cells

        def match_near_peak(image: jax.Array, scale: jax.Array) -> jax.Array:
            row, column = (offset / scale + max_start / 2).round().clip(0, max_start).astype(int)
            side = len(image) - max_start * stride
            part = jax.lax.dynamic_slice(image, (row * stride, column * stride, 0), (side, side, 3))
            # Elsewhere the scales tie, and `scale_penalty` then selects the middle one.
            return jax.lax.dynamic_update_slice(middle.logits, match(part).logits, (row, column, 0))

        smaller, larger = jax.vmap(match_near_peak)(pixels[::2], self.get_scales(state)[::2])
        return middle._replace(logits=jnp.stack([smaller, middle.logits, larger]))

    def decode(
        self, state: TrackState, prediction: Prediction, pixel_size: jax.Array, network: Network
    ) -> Candidates:
        settings, score_maps = state.settings, _blend_branches(state, prediction.logits)
        side = score_maps.shape[-1] * self.upsampling
        weights = jnp.asarray(compute_bicubic_weights(score_maps.shape[-1], side))
        upsampled = einsum("kyj,xj->kyx", einsum("kij,yi->kyj", score_maps, weights), weights)

        peaks = upsampled.max((1, 2))
        exponents = jnp.arange(len(peaks)) - len(peaks) // 2
        best = (peaks * settings["scale_penalty"] ** jnp.abs(exponents)).argmax()
        penalized = _apply_window(state, upsampled[best])

        # Two short argmax calls are faster than one over all 74,000 positions.
        row = penalized.max(1).argmax()
        cell = jnp.stack([penalized[row].argmax(), row])
        offset = (cell - (side - 1) / 2) * network.stride / self.upsampling * pixel_size[best]
        size = state.search_box[2:] * settings["scale_step"] ** exponents[best]
        box = resize_box(state.search_box, size).at[:2].add(offset)
        score = jax.nn.sigmoid((peaks[best] - settings["score_midpoint"]) / 2)
        return Candidates(box[None], score[None], score[None], score_maps[best])


def _blend_branches(state: TrackState, logits: jax.Array) -> jax.Array:
    """Returns [..., H, W], the blend of the first and last branch of `logits` [..., H, W, A]."""
    return logits[..., 0] + state.settings["last_branch"] * (logits[..., -1] - logits[..., 0])


def _apply_window(state: TrackState, score_map: jax.Array) -> jax.Array:
    """Normalizes `score_map` [H, H] to sum to 1, and blends it with the cosine window."""
    score_map, window = score_map - score_map.min(), make_hann_window(len(score_map))
    score_map /= score_map.sum() + 1e-16
    return score_map + state.settings["window_influence"] * (window / window.sum() - score_map)
