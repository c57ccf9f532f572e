"""The base class of decoders, which turn a network into a `Pipeline`."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from siamjax.geometry.boxes import cxcywh_to_xywh, xywh_to_cxcywh
from siamjax.geometry.framing import Framing, scale_box
from siamjax.models import Network
from siamjax.nn import Prediction
from siamjax.nn.backend import on_cpu
from siamjax.tracking.pipeline import Crop, Crops, CropSpec, Pipeline, SearchStage
from siamjax.tracking.state import Candidates, Embedding, Params, TrackState

type Match = Callable[[jax.Array], Prediction]


@dataclasses.dataclass(frozen=True)
class Decoder:
    """Converts a network's output to the next box. Every float field is a setting.

    Attributes:
      window_influence: the weight of the cosine window over the search region, 0..1.
      size_rate: the fraction of a size change that is applied in one frame.
      visible_threshold: the minimum score at which the target is reported as visible.
      min_size: the minimum side of a box, in frame pixels.
    """

    window_influence: float
    size_rate: float
    visible_threshold: float
    min_size: float = 2.0

    def build_pipeline(self, network: Network, framing: Framing) -> Pipeline:
        """Returns the unwrapped pipeline of `network`, whose variables are `params["network"]`."""

        # Both network methods are jitted, so that each is traced once for all stages.
        @jax.jit
        def embed_template(params: Params, pixels: jax.Array, box: jax.Array) -> Embedding:
            target_size = box[2:] / framing.compute_template_extent(box[2:])
            return network.apply(params["network"], pixels, target_size, method="embed")

        apply_match = jax.jit(functools.partial(network.apply, method="match"))

        def get_regions(state: TrackState) -> jax.Array:
            region = framing.compute_search_region(state.search_box)
            return scale_box(region, self.get_scales(state)[:, None])

        def predict_candidates(params: Params, state: TrackState, crop: Crop) -> Candidates:
            match = functools.partial(apply_match, params["network"], state.template_embedding)
            prediction = self.match_crops(state, match, crop.pixels, network.stride)
            if crop.spec.size < framing.search_size:
                full = jax.ShapeDtypeStruct((*[framing.search_size] * 2, 3), crop.pixels.dtype)
                cell_count = jax.eval_shape(match, full).logits.shape[-2]
                prediction = _pad_prediction(prediction, cell_count)
            regions = framing.compute_search_region(state.search_box)[None]
            regions = get_regions(state) if len(crop.pixels) > 1 else regions
            pixel_size = regions[:, 2:] / framing.search_size
            return self.decode(state, prediction, pixel_size, network.bind(params["network"]))

        spec = CropSpec(framing.search_size, get_regions)
        stages = (
            SearchStage("initial", spec),
            SearchStage("retry", spec, lambda state: state.retry_requested, max_iterations=0),
        )
        return Pipeline(
            network, framing, embed_template, predict_candidates, self.update_state, stages
        ).add_settings(self)

    def get_scales(self, state: TrackState) -> jax.Array:
        """Returns [K], the sizes of the search regions relative to the framing's."""
        return jnp.ones(1)

    def match_crops(
        self, state: TrackState, match: Match, pixels: jax.Array, stride: int
    ) -> Prediction:
        """Applies `match`, whose cells are `stride` pixels apart, to `pixels` [K, X, X, 3]."""
        if len(pixels) == 1:  # `vmap` would double the tracing time.
            return jax.tree.map(lambda leaf: leaf[None], match(pixels[0]))
        # Only one crop's activations fit in a CPU's cache.
        return jax.lax.map(match, pixels) if on_cpu() else jax.vmap(match)(pixels)

    def decode(
        self, state: TrackState, prediction: Prediction, pixel_size: jax.Array, network: Network
    ) -> Candidates:
        """Decodes the bound `network`'s `prediction` for K crops.

        `pixel_size` [K, 2] is in frame pixels per crop pixel.
        """
        raise NotImplementedError

    def compute_size_rate(self, state: TrackState, score: jax.Array) -> jax.Array:
        """Returns the fraction of the size change to apply for a candidate with `score`."""
        return state.settings["size_rate"]

    def update_state(
        self, params: Params, state: TrackState, candidates: Candidates, crops: Crops
    ) -> TrackState:
        """Selects the best candidate, and clamps its center and size to the frame."""
        best, size = candidates.best_index, state.search_box[2:]
        selected, score = xywh_to_cxcywh(candidates.boxes[best]), candidates.scores[best]
        size += self.compute_size_rate(state, score) * (selected[2:] - size)
        size = jnp.maximum(jnp.minimum(size, state.frame_size), state.settings["min_size"])
        box = cxcywh_to_xywh(jnp.concatenate([selected[:2].clip(0, state.frame_size), size]))
        visible = score >= state.settings["visible_threshold"]
        mean = state.mean_score + 0.05 * visible * (score - state.mean_score)
        return state.replace(box=box, search_box=box, score=score, visible=visible, mean_score=mean)


def _pad_prediction(prediction: Prediction, cell_count: int) -> Prediction:
    """Pads a center crop's `prediction` to `cell_count` cells a side with its lowest logit."""
    logits, boxes = prediction.logits, prediction.boxes
    padding = [(0, 0), *[((cell_count - logits.shape[1]) // 2,) * 2] * 2, (0, 0)]
    return prediction._replace(
        logits=jnp.pad(logits, padding, constant_values=logits.min()),
        boxes=None if boxes is None else jnp.pad(boxes, [*padding, (0, 0)], "edge"),
        details=None,
    )
