"""The decoder that also segments the target."""

import dataclasses

import jax
import jax.numpy as jnp

from siamjax.errors import InputError
from siamjax.geometry.framing import Framing, resize_box
from siamjax.geometry.grids import compute_cell_points
from siamjax.models import Network
from siamjax.nn import Prediction
from siamjax.nn.heads.masks import MASK_SIZE
from siamjax.registry import register
from siamjax.tracking.decoders.box_regression import BoxRegression
from siamjax.tracking.pipeline import Crops, Pipeline, Stage
from siamjax.tracking.state import Candidates, Params, TrackState


@register("mask-regression")
@dataclasses.dataclass(frozen=True)
class MaskRegression(BoxRegression):
    """For `SiamMask`: `BoxRegression`, plus a mask at the best cell that never affects the box.

    It adds the extras "mask" [127, 127], positive on the target, and "mask_window" [4], the `xywh`
    region of the frame that the mask covers.

    Attributes:
      mask_threshold: the probability above which a pixel belongs to the target.
    """

    mask_threshold: float = 0.5

    def build_pipeline(self, network: Network, framing: Framing) -> Pipeline:
        def init_mask(params: Params, state: TrackState, crops: Crops) -> TrackState:
            return state.set_extras(mask=jnp.ones((MASK_SIZE, MASK_SIZE)), mask_window=state.box)

        pipeline = super().build_pipeline(network, framing)
        return pipeline.insert_stages(Stage((), init_mask), position="init")

    def decode(
        self, state: TrackState, prediction: Prediction, pixel_size: jax.Array, network: Network
    ) -> Candidates:
        if prediction.details is None:
            raise InputError("Masks require the full search region; expected no CascadeSearch.")
        candidates = super().decode(state, prediction, pixel_size, network)
        row, column, _ = jnp.unravel_index(candidates.best_index, prediction.logits.shape[1:])
        logits = network.segment(prediction, jnp.stack([column, row])[None])[0]
        points = jnp.asarray(compute_cell_points(len(candidates.score_map), network.stride))
        region = resize_box(state.search_box, MASK_SIZE * pixel_size[0])
        region = region.at[:2].add(points[row, column] * pixel_size[0])
        mask = jax.nn.sigmoid(logits.astype(jnp.float32)) - state.settings["mask_threshold"]
        return candidates._replace(extras={"mask": mask, "mask_window": region})

    def update_state(
        self, params: Params, state: TrackState, candidates: Candidates, crops: Crops
    ) -> TrackState:
        state = super().update_state(params, state, candidates, crops)
        return state.set_extras(**candidates.extras or {})
