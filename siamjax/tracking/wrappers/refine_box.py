"""A wrapper in which a second network refines each box, as in Alpha-Refine."""

import dataclasses
from typing import Any

import jax.numpy as jnp

from siamjax.geometry.boxes import iou, xywh_to_cxcywh
from siamjax.geometry.framing import Framing
from siamjax.models import Network
from siamjax.registry import register
from siamjax.tracking.pipeline import Crops, CropSpec, Pipeline, Stage
from siamjax.tracking.state import Embedding, Params, TrackState


@register("refine-box")
@dataclasses.dataclass(frozen=True)
class RefineBox:
    """Reports the best box that `network`, with `params["refiner"]`, finds around a visible target.

    The inner pipeline continues from its own box, so a poor refinement cannot lose the target.

    Attributes:
      network: any network that predicts boxes. The `alpha-refine` recipe trains one.
      framing: the refiner's regions.
    """

    network: Network
    framing: Framing

    def __call__(self, inner: Pipeline) -> Pipeline:
        inner.reject_inner(self, "RefineBox", reason="only one refined box can be reported")
        framing = self.framing
        template = CropSpec(framing.template_size, lambda s: framing.compute_template_region(s.box))
        search = CropSpec(
            framing.search_size, lambda s: framing.compute_search_region(s.search_box)
        )

        def embed_template(params: Params, state: TrackState, crops: Crops) -> Embedding:
            size = state.box[2:] / framing.compute_template_extent(state.box[2:])
            pixels = crops[template].pixels[0]
            return self.network.apply(params["refiner"], pixels, size, method="embed")

        pipeline, key = inner.add_state(embed_template, template)

        def refine_box(params: Params, state: TrackState, crops: Crops) -> TrackState:
            prediction: Any = self.network.apply(
                params["refiner"], key.get_state(state), crops[search].pixels[0], method="match"
            )
            pixel_size = jnp.tile(crops[search].regions[0, 2:] / search.size, 2)
            box = prediction.boxes.reshape(-1, 4)[prediction.logits.argmax()] * pixel_size
            box = box.at[:2].add(xywh_to_cxcywh(state.search_box)[:2])
            # A low IoU means another object, or a corner head's crossed corners.
            is_valid = (iou(box, state.search_box) > 0.3) & (box[2:] <= state.frame_size).all()
            return state.replace(box=jnp.where(is_valid, box, state.search_box))

        return pipeline.insert_stages(Stage((search,), refine_box, lambda state: state.visible))
