"""A wrapper that searches a center crop first, and the full region only after a low score."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from siamjax.errors import InputError
from siamjax.geometry.crops import crop
from siamjax.geometry.framing import scale_box
from siamjax.registry import register
from siamjax.tracking.pipeline import Crop, Crops, CropSpec, Pipeline, Stage, UpdateState
from siamjax.tracking.state import Candidates, Embedding, Params, TrackState, select_tree

_MAX_MISSED_FRAMES = 10  # A target that has been lost for longer gets no second pass.


class _Keyframe(NamedTuple):
    """The latest center crop with a confident result."""

    pixels: jax.Array  # [S, S, 3] uint8
    region: jax.Array  # [4]
    box: jax.Array  # [4]
    is_embedded: jax.Array  # [] bool, whether `recent_embedding` is of this keyframe.


class _CascadeState(NamedTuple):
    keyframe: Any  # A `_Keyframe`; like the next field, None without a recent template.
    recent_embedding: Embedding  # Computed lazily, since few frames need it.
    is_second_pass: jax.Array  # [] bool, for the next search.
    missed_frame_count: jax.Array  # [], consecutive frames that began with the target lost.


@register("cascade-search")
@dataclasses.dataclass(frozen=True)
class CascadeSearch:
    """Searches the center of the search region, and all of it only if that scores low.

    Every full-size search also uses a template from the last confident frame, so it recognizes a
    target that has turned. The first pass does not, because a template cropped at the tracker's
    own box would loosen every later box. Other wrappers never see a discarded first pass.

    Attributes:
      center_fraction: the first pass's fraction of the region's side, rounded to whole cells.
      retry_threshold: the score below which the second pass runs.
      recent_score_scale: multiplies the scores of searches with the recent template, which are
        biased toward whatever the tracker was following.
      use_recent_template: false for a network with a dynamic template, which has one already.
    """

    center_fraction: float = 0.6
    retry_threshold: float = 0.5
    recent_score_scale: float = 0.85
    use_recent_template: bool = True

    def __post_init__(self) -> None:
        if not 0.5 <= self.center_fraction < 1:
            raise InputError(
                f"center_fraction is {self.center_fraction}; expected at least 0.5 and below 1."
            )

    def __call__(self, inner: Pipeline) -> Pipeline:
        initial, retry = inner.get_search("initial"), inner.get_search("retry")
        full, stride, framing = initial.crop_spec, inner.network.stride, inner.framing
        border_cells = max(round((1 - self.center_fraction) * full.size / stride / 2), 1)
        uses_recent = self.use_recent_template
        size = full.size - 2 * border_cells * stride
        center = CropSpec(size, lambda state: scale_box(full.get_regions(state), size / full.size))

        def init_state(params: Params, state: TrackState, crops: Crops) -> _CascadeState:
            pixels = jnp.zeros((size, size, 3), jnp.uint8)
            keyframe = _Keyframe(pixels, state.box, state.box, jnp.bool(True))
            own = _CascadeState(keyframe, state.template_embedding, jnp.bool(False), jnp.int32(0))
            return own if uses_recent else own._replace(keyframe=None, recent_embedding=None)

        pipeline, key = inner.add_state(init_state)

        def predict_candidates(params: Params, state: TrackState, crop: Crop) -> Candidates:
            if crop.spec is center or not uses_recent:
                return inner.predict_candidates(params, state, crop)
            recent = key.get_state(state).recent_embedding
            merged = inner.network.merge_embeddings(state.template_embedding, recent)
            result = inner.predict_candidates(
                params, state.replace(template_embedding=merged), crop
            )
            return result._replace(scores=state.settings["recent_score_scale"] * result.scores)

        def wrap_initial(update_state: UpdateState) -> UpdateState:
            def update_or_retry(
                params: Params, state: TrackState, candidates: Candidates, crops: Crops
            ) -> TrackState:
                keyframe, recent, _, missed_count = key.get_state(state)
                missed_count = ~state.visible * (missed_count + 1)
                score = candidates.scores[candidates.best_index]
                discard = score < state.settings["retry_threshold"]
                discard &= missed_count <= _MAX_MISSED_FRAMES
                updated = initial.wrap_update(update_state)(params, state, candidates, crops)
                if uses_recent:
                    _, regions, pixels = crops[center]
                    latest = _Keyframe(pixels[0], regions[0], updated.box, jnp.bool(False))
                    keyframe = select_tree(updated.is_confident & ~discard, latest, keyframe)
                state = select_tree(discard, state.replace(retry_requested=discard), updated)
                return key.set_state(state, _CascadeState(keyframe, recent, discard, missed_count))

            return update_or_retry

        def wrap_retry(update_state: UpdateState) -> UpdateState:
            def update_second_pass(
                params: Params, state: TrackState, candidates: Candidates, crops: Crops
            ) -> TrackState:
                # To the other wrappers, the second pass is the frame's first search.
                own = key.get_state(state)
                state = state.replace(retry_requested=state.retry_requested & ~own.is_second_pass)
                state = key.set_state(state, own._replace(is_second_pass=jnp.bool(False)))
                return retry.wrap_update(update_state)(params, state, candidates, crops)

            return update_second_pass

        def embed_keyframe(params: Params, state: TrackState, crops: Crops) -> TrackState:
            own = key.get_state(state)
            pixels, region, box, _ = own.keyframe
            in_crop = framing.compute_template_region(box).at[:2].add(-region[:2])
            in_crop *= size / jnp.tile(region[2:], 2)
            template = crop(pixels, in_crop, framing.template_size, state.padding_color)
            recent = inner.embed_template(params, template, box)
            keyframe = own.keyframe._replace(is_embedded=jnp.bool(True))
            return key.set_state(state, own._replace(keyframe=keyframe, recent_embedding=recent))

        def needs_embedding(state: TrackState) -> jax.Array:
            return state.retry_requested & ~key.get_state(state).keyframe.is_embedded

        embedding_stages = [Stage((), embed_keyframe, needs_embedding)] * uses_recent
        return (
            dataclasses.replace(pipeline, predict_candidates=predict_candidates)
            .add_settings(self, static=["center_fraction"])
            .replace_search("initial", crop_spec=center, wrap_update=wrap_initial)
            .replace_search("retry", wrap_update=wrap_retry)
            .add_retries(1)
            .insert_stages(*embedding_stages, position="before_retry")
        )
