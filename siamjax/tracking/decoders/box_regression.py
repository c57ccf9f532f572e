"""The decoder for heads that regress boxes."""

import dataclasses

import jax
import jax.numpy as jnp

from siamjax.geometry.boxes import xywh_to_cxcywh
from siamjax.geometry.framing import compute_padded_side
from siamjax.geometry.grids import make_hann_window
from siamjax.models import Network
from siamjax.nn import Prediction
from siamjax.registry import register
from siamjax.tracking.decoders.base import Decoder
from siamjax.tracking.state import Candidates, TrackState


@register("box-regression")
@dataclasses.dataclass(frozen=True)
class BoxRegression(Decoder):
    """SiamRPN's penalized selection among regressed boxes (Li et al., 2018).

    Attributes:
      change_penalty: how much a change of size or aspect ratio lowers a candidate's score.
      size_power: `size_rate` is multiplied by the score to this power.
      window_margin: the cosine window reaches zero this many cells outside the score map.
    """

    window_influence: float = 0.4
    size_rate: float = 0.3
    visible_threshold: float = 0.6
    change_penalty: float = 0.16
    size_power: float = 1.0
    window_margin: int = 0

    def decode(
        self, state: TrackState, prediction: Prediction, pixel_size: jax.Array, network: Network
    ) -> Candidates:
        assert prediction.boxes is not None, "box-regression requires a head that predicts boxes"
        logits, settings = prediction.logits[0], state.settings
        center = xywh_to_cxcywh(state.search_box)[:2]
        boxes = prediction.boxes[0] * jnp.tile(pixel_size[0], 2) + jnp.pad(center, (0, 2))

        sizes = prediction.boxes[0, ..., 2:].clip(min=1e-3)
        previous_size = state.search_box[2:] / pixel_size[0]
        scale = compute_padded_side(sizes) / compute_padded_side(previous_size)
        aspect = sizes[..., 0] / sizes[..., 1] * previous_size[1] / previous_size[0]
        change = jnp.maximum(scale, 1 / scale) * jnp.maximum(aspect, 1 / aspect)
        scores = jax.nn.sigmoid(logits) * jnp.exp(-settings["change_penalty"] * (change - 1))
        window = make_hann_window(len(logits), self.window_margin)[..., None]
        penalized = scores + settings["window_influence"] * (window - scores)
        return Candidates(boxes.reshape(-1, 4), scores.ravel(), penalized.ravel(), logits.max(-1))

    def compute_size_rate(self, state: TrackState, score: jax.Array) -> jax.Array:
        return jnp.minimum(state.settings["size_rate"] * score ** state.settings["size_power"], 1)
