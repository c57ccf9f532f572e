"""A wrapper that reranks competing proposals against the embeddings of past distractors."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from siamjax.geometry.boxes import iou
from siamjax.geometry.framing import resize_box
from siamjax.registry import register
from siamjax.tracking.pipeline import Crops, CropSpec, Pipeline, Stage
from siamjax.tracking.state import Candidates, Embedding, Params, TrackState

_PROPOSAL_COUNT = 4  # Each costs one embedding, on the frames that have a distractor.
_NMS_IOU = 0.2  # Below this IoU, two proposals are distinct objects.


class _RerankState(NamedTuple):
    boxes: jax.Array  # [_PROPOSAL_COUNT, 4], of the latest search, best first.
    scores: jax.Array  # [_PROPOSAL_COUNT]
    distractor_sum: jax.Array  # [D], the sum of all distractors' descriptors.
    distractor_count: jax.Array  # []


@register("rerank-distractors")
@dataclasses.dataclass(frozen=True)
class RerankDistractors:
    """DaSiamRPN's distractor-aware selection (Zhu et al., 2018).

    Proposals are ranked by the cosine similarity of their embeddings to the template, minus that
    to the distractors; rejected proposals become distractors. Put it inside `SearchTiles` for that
    paper's local-to-global search.

    Attributes:
      proposal_threshold: the score above which a proposal is reranked.
      distractor_weight: the weight of the distractors' mean, against 1 for the template.
    """

    proposal_threshold: float = 0.2
    distractor_weight: float = 0.5

    def __call__(self, inner: Pipeline) -> Pipeline:
        def init_state(params: Params, state: TrackState, crops: Crops) -> _RerankState:
            boxes = jnp.tile(state.box, (_PROPOSAL_COUNT, 1))
            zeros = jnp.zeros_like(_compute_descriptor(state.template_embedding))
            return _RerankState(boxes, jnp.zeros(_PROPOSAL_COUNT), zeros, jnp.float32(0))

        pipeline, key = inner.add_state(init_state)

        def update_state(
            params: Params, state: TrackState, candidates: Candidates, crops: Crops
        ) -> TrackState:
            state = inner.update_state(params, state, candidates, crops)
            boxes, scores = _suppress_non_maxima(candidates)
            return key.set_state(state, key.get_state(state)._replace(boxes=boxes, scores=scores))

        def get_proposals(state: TrackState) -> jax.Array:
            return resize_box(key.get_state(state).boxes, state.box[2:]).at[0].set(state.box)

        def has_distractor(state: TrackState) -> jax.Array:
            second_score = key.get_state(state).scores[1:].max()
            return state.visible & (second_score > state.settings["proposal_threshold"])

        framing = inner.framing
        spec = CropSpec(
            framing.template_size, lambda s: framing.compute_template_region(get_proposals(s))
        )

        def rerank_proposals(params: Params, state: TrackState, crops: Crops) -> TrackState:
            own, boxes, settings = key.get_state(state), get_proposals(state), state.settings
            embed_all = jax.vmap(inner.embed_template, (None, 0, 0))
            descriptors = jax.vmap(_compute_descriptor)(
                embed_all(params, crops[spec].pixels, boxes)
            )
            mean = own.distractor_sum / jnp.maximum(own.distractor_count, 1)
            query = _compute_descriptor(state.template_embedding)
            query -= settings["distractor_weight"] * mean
            is_eligible = own.scores > settings["proposal_threshold"]
            best = jnp.where(is_eligible, (descriptors * query).sum(-1), -jnp.inf).argmax()
            is_rejected = is_eligible.at[best].set(False)
            own = own._replace(
                distractor_sum=own.distractor_sum + (descriptors * is_rejected[:, None]).sum(0),
                distractor_count=own.distractor_count + is_rejected.sum(),
            )
            state = state.replace(box=boxes[best], search_box=boxes[best], score=own.scores[best])
            return key.set_state(state, own)

        return (
            dataclasses.replace(pipeline, update_state=update_state)
            .add_settings(self)
            .insert_stages(Stage((spec,), rerank_proposals, has_distractor), position="after_retry")
        )


def _compute_descriptor(embedding: Embedding) -> jax.Array:
    """Returns [D], `embedding` as one zero-mean, unit-norm vector."""
    flat = jnp.concatenate([x.ravel().astype(jnp.float32) for x in jax.tree.leaves(embedding)])
    return jax.nn.standardize(flat) / len(flat) ** 0.5


def _suppress_non_maxima(candidates: Candidates) -> tuple[jax.Array, jax.Array]:
    """Returns the boxes and scores of the best candidate and of the best distinct ones."""
    indices, scores = [candidates.best_index], candidates.scores
    kept_scores = [scores[indices[0]]]
    for _ in range(_PROPOSAL_COUNT - 1):
        scores *= iou(candidates.boxes, candidates.boxes[indices[-1]]) < _NMS_IOU
        indices.append(scores.argmax())
        kept_scores.append(scores.max())
    return candidates.boxes[jnp.stack(indices)], jnp.stack(kept_scores)
