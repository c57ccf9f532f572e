"""A wrapper in which a network updates the template embedding, as in UpdateNet."""

import dataclasses

from siamjax.nn import UpdateNet
from siamjax.registry import register
from siamjax.tracking.pipeline import Crops, Pipeline, Stage
from siamjax.tracking.state import Params, TrackState


@register("learned-update")
@dataclasses.dataclass(frozen=True)
class LearnedUpdate:
    """Replaces the template embedding on each frame where `state.can_update_template`.

    Attributes:
      updater: the network, with `params["updater"]`. The `updatenet` recipe trains it.
    """

    updater: UpdateNet = dataclasses.field(default_factory=UpdateNet)

    def __call__(self, inner: Pipeline) -> Pipeline:
        reason = "both write the template embedding; keep one of them"
        inner.reject_inner(self, "UpdateTemplate", "LearnedUpdate", reason=reason)
        pipeline, key = inner.add_state(lambda params, state, crops: state.template_embedding)
        spec = inner.make_template_crop_spec()

        def update_template(params: Params, state: TrackState, crops: Crops) -> TrackState:
            latest = inner.embed_template(params, crops[spec].pixels[0], state.box)
            inputs = key.get_state(state), state.template_embedding, latest
            return state.replace(template_embedding=self.updater.apply(params["updater"], *inputs))

        stage = Stage((spec,), update_template, lambda state: state.can_update_template)
        return pipeline.insert_stages(stage)
