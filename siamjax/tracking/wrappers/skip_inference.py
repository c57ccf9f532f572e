"""A wrapper that tracks by patch alignment on easy frames, and skips the network there."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from siamjax.geometry.boxes import cxcywh_to_xywh, iou, xywh_to_cxcywh
from siamjax.geometry.framing import Framing, scale_box
from siamjax.registry import get_field_names, register
from siamjax.tracking.ops import alignment
from siamjax.tracking.pipeline import Crops, CropSpec, Pipeline, Stage
from siamjax.tracking.state import Candidates, Params, TrackState

_NOISE_RANGE = 0.02  # In box sides: the alignment's error.
_SMOOTHING_RANGE = 0.08  # In box sides. A larger correction by the network is no noise.


class _SkipState(NamedTuple):
    patch: jax.Array  # The target's pixels at the last search.
    image: jax.Array  # The current frame's pixels around the target.
    region: jax.Array  # [4], of `image`.
    remaining_skips: jax.Array  # [], further frames that may be skipped.
    is_skipped: jax.Array  # [] bool, for the current frame.
    similarity: jax.Array  # [], of the current frame's alignment; 0 if it was not applied.
    offset: jax.Array  # [4] `cxcywh`, of the reported box from the network's aligned box.


@dataclasses.dataclass(frozen=True)
class _OffsetFraming(Framing):
    """The framing `base` with a search offset, for outer wrappers that run their own searches."""

    base: Framing = dataclasses.field(default_factory=Framing)
    offset: float = 0.0

    def shift_box(self, box: jax.Array) -> jax.Array:
        return box.at[..., :2].add(self.offset * self.base.compute_search_region(box)[..., 2:])

    def compute_template_region(self, box: jax.Array) -> jax.Array:
        return self.base.compute_template_region(box)

    def compute_search_region(self, box: jax.Array) -> jax.Array:
        return self.base.compute_search_region(self.shift_box(box))


@register("skip-inference")
@dataclasses.dataclass(frozen=True)
class SkipInference:
    """Moves the box by patch alignment, and skips the search if the patch has barely changed.

    Between adjacent frames, aligning a 16x16 patch positions a box as well as a network does, at a
    fraction of the cost. A turn, a cut or an occlusion lowers the similarity and triggers a search
    on the same frame. A skipped frame keeps the last score and score map.

    Attributes:
      max_skipped_frames: the maximum consecutive frames without a search; 0 for none.
      skip_similarity_threshold: the patch similarity, at most 1, above which a frame is skipped.
      scale_change_threshold: the maximum estimated relative size change on a skipped frame.
      alignment_threshold: the similarity above which alignment moves the box and search region.
      agreement_threshold: the minimum IoU between the last search's box and the aligned box. It
        is low when alignment follows the background.
      skip_score_threshold: the minimum score of the last search.
      smoothing: the fraction of a small correction by the network that remains to be applied after
        each frame. Motion comes from the alignment, so it does not lag.
      search_offset: shifts every search region by this fraction of its side. Centered exactly, a
        thin target would fall between the cells of an even grid; half a cell puts it on one.
    """

    max_skipped_frames: float = 3.0
    skip_similarity_threshold: float = 0.9
    scale_change_threshold: float = 0.04
    alignment_threshold: float = 0.7
    agreement_threshold: float = 0.7
    skip_score_threshold: float = 0.4
    search_offset: float = 0.0
    smoothing: float = 0.0

    def __call__(self, inner: Pipeline) -> Pipeline:
        if self.search_offset:
            reason = "search_offset must apply before the center crop; put SkipInference first"
            inner.reject_inner(self, "CascadeSearch", reason=reason)
            inner = _offset_searches(inner, self.search_offset)
        spec = CropSpec(alignment.CROP_SIZE, lambda state: scale_box(state.search_box, 2))

        def init_state(params: Params, state: TrackState, crops: Crops) -> _SkipState:
            image, region = alignment.downsample_crop(crops[spec].pixels[0]), crops[spec].regions[0]
            patch = _sample_box(image, region, state.search_box)
            zero = jnp.float32(0)
            return _SkipState(patch, image, region, zero, jnp.bool(False), zero, jnp.zeros(4))

        pipeline, key = inner.add_state(init_state, spec)

        def align_box(params: Params, state: TrackState, crops: Crops) -> TrackState:
            settings, own = state.settings, key.get_state(state)
            image, region = alignment.downsample_crop(crops[spec].pixels[0]), crops[spec].regions[0]
            shift, similarity, scale_change = alignment.align_patch(own.patch, image)
            shift = shift * state.search_box[2:] / alignment.PATCH_SIZE
            center = (xywh_to_cxcywh(state.search_box)[:2] + shift).clip(0, state.frame_size)
            is_aligned = state.visible & (similarity > settings["alignment_threshold"])
            is_aligned &= ~state.is_crowded  # The patch would match the neighbor as well.
            boxes = jnp.stack([state.box, state.search_box])
            boxes = boxes.at[:, :2].add(is_aligned * (center - xywh_to_cxcywh(boxes)[:, :2]))
            # A tiny shift from the predicted position is half noise, so half of it is deferred.
            noise = shift / 2 * jnp.exp(-jnp.square(shift / (_NOISE_RANGE * boxes[1, 2:])).sum())
            offset = is_aligned * settings["smoothing"] * own.offset.at[:2].add(-noise)
            box = _add_offset(boxes[0], offset - is_aligned * own.offset.at[:2].set(0))
            skips = is_aligned & (own.remaining_skips >= 1)
            skips &= similarity > settings["skip_similarity_threshold"]
            skips &= abs(scale_change) < settings["scale_change_threshold"]
            elapsed = 1 + own.is_skipped * state.elapsed_frame_count
            state = state.replace(box=box, search_box=boxes[1], elapsed_frame_count=elapsed)
            own = _SkipState(
                own.patch,
                image,
                region,
                own.remaining_skips - 1,
                skips,
                is_aligned * similarity,
                offset,
            )
            return key.set_state(state, own)

        def update_state(
            params: Params, state: TrackState, candidates: Candidates, crops: Crops
        ) -> TrackState:
            settings, own = state.settings, key.get_state(state)
            updated = inner.update_state(params, state, candidates, crops)
            may_skip = iou(updated.box, state.box) > settings["agreement_threshold"]
            may_skip &= updated.score > settings["skip_score_threshold"]
            offset = xywh_to_cxcywh(state.box) - xywh_to_cxcywh(updated.box)
            relative = offset / (_SMOOTHING_RANGE * jnp.tile(updated.box[2:], 2))
            is_steady = updated.visible & (own.similarity > settings["skip_similarity_threshold"])
            offset *= is_steady * settings["smoothing"] * jnp.exp(-jnp.square(relative).mean())
            own = own._replace(
                offset=offset,
                patch=_sample_box(own.image, own.region, updated.box),
                remaining_skips=settings["max_skipped_frames"] * may_skip,
            )
            return key.set_state(updated.replace(box=_add_offset(updated.box, offset)), own)

        return (
            dataclasses.replace(pipeline, update_state=update_state)
            .add_settings(self, static=["search_offset"])
            .insert_stages(Stage((spec,), align_box), position="before_initial")
            .replace_search("initial", should_run=lambda state: ~key.get_state(state).is_skipped)
        )


def _offset_searches(inner: Pipeline, offset: float) -> Pipeline:
    """Returns `inner` with every search region shifted by `offset` times its side."""
    fields = {name: getattr(inner.framing, name) for name in get_field_names(Framing)}
    framing = _OffsetFraming(**fields, base=inner.framing, offset=offset)
    centered = inner.get_search("initial").crop_spec

    def shift(state: TrackState) -> TrackState:
        return state.replace(search_box=framing.shift_box(state.search_box))

    spec = CropSpec(centered.size, lambda state: centered.get_regions(shift(state)))
    pipeline = dataclasses.replace(
        inner,
        framing=framing,
        predict_candidates=lambda params, s, crop: inner.predict_candidates(params, shift(s), crop),
    )
    pipeline = pipeline.replace_search("initial", crop_spec=spec)
    return pipeline.replace_search("retry", crop_spec=spec)


def _add_offset(box: jax.Array, offset: jax.Array) -> jax.Array:
    return box + cxcywh_to_xywh(offset)


def _sample_box(image: jax.Array, region: jax.Array, box: jax.Array) -> jax.Array:
    """Returns the patch of `box` in `image`, which covers `region`; both are `xywh`."""
    scale = 2 * alignment.PATCH_SIZE / region[2:]
    shift = xywh_to_cxcywh(box)[:2] - xywh_to_cxcywh(region)[:2]
    return alignment.sample_patch(image, shift * scale, box[2:] * scale)
