"""A wrapper that detects the loss of a target, and searches the frame until it reappears."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from siamjax.geometry.boxes import cxcywh_to_xywh, iou, xywh_to_cxcywh
from siamjax.geometry.framing import Framing, resize_box
from siamjax.registry import register
from siamjax.tracking.pipeline import Crops, Pipeline
from siamjax.tracking.state import Candidates, Params, TrackState, select_tree

_GRID_SIZE = 32  # The maximum tiles per side. Beyond it they leave gaps, which each sweep shifts.
_TILE_SCALE = 1.25  # Within the networks' trained scale range, and saves a third of the tiles.
_TILE_SPACING = 0.65  # In search regions, so that the tiles' less accurate borders overlap.
_THRESHOLD_DECAY = 0.005  # Lowers the acceptance threshold for each frame that the target is lost.
_MAX_SCORE_DROP = 0.6  # A larger drop between consecutive searches means that the target is lost.

# Where a search is centered: on the last box, on a tile, or on a candidate to verify.
_AT_LAST_BOX, _AT_TILE, _AT_CANDIDATE = range(3)


class _TileState(NamedTuple):
    mode: jax.Array  # [], of the next search.
    retry_count: jax.Array  # [], on the current frame.
    visited: jax.Array  # [_GRID_SIZE²] bool, the tiles of the current sweep.
    sweep_count: jax.Array  # [], completed since the target was lost.
    lost_frame_count: jax.Array  # []
    initial_size: jax.Array  # [2], of the target's first box.


@register("search-tiles")
@dataclasses.dataclass(frozen=True)
class SearchTiles:
    """Keeps the size of a target that is not visible, and searches tiles for it, nearest first.

    A target is lost when the inner pipeline reports it as not visible. Each frame then gets one
    search at its last box and a few at tiles. A candidate is verified by a search centered on it.

    Attributes:
      follow_threshold: the score from which a lost box still moves, since a partly occluded
        target scores low but should still be followed.
      resume_threshold: the score from which the target is visible again at its last box.
      inspect_threshold: the score from which a candidate elsewhere is verified.
      accept_threshold: the minimum score at which verification accepts it as the target.
      max_search_count: the searches per frame after the first, at any frame size.
    """

    follow_threshold: float = 0.1
    resume_threshold: float = 0.35
    inspect_threshold: float = 0.3
    accept_threshold: float = 0.6
    max_search_count: int = 3

    def __call__(self, inner: Pipeline) -> Pipeline:
        inner.reject_inner(
            self,
            "SuppressDistractors",
            "TrackIdentity",
            "Redetect",
            reason="it discards inner updates while the target is lost; put SearchTiles first",
        )

        def init_state(params: Params, state: TrackState, crops: Crops) -> _TileState:
            zero, visited = jnp.int32(0), jnp.zeros(_GRID_SIZE**2, bool)
            return _TileState(jnp.int32(_AT_LAST_BOX), zero, visited, zero, zero, state.box[2:])

        pipeline, key = inner.add_state(init_state)

        def update_state(
            params: Params, state: TrackState, candidates: Candidates, crops: Crops
        ) -> TrackState:
            settings, own = state.settings, key.get_state(state)
            # Joint association may have found the target since this search was planned.
            own = own._replace(mode=jnp.where(state.visible, _AT_LAST_BOX, own.mode))
            at_last_box, at_candidate = own.mode == _AT_LAST_BOX, own.mode == _AT_CANDIDATE
            updated = inner.update_state(params, state, candidates, crops)
            is_near = at_last_box & (state.visible | (iou(updated.box, state.box) > 0))
            # The first box's score of 1 is not a prediction, so a drop from it means nothing.
            has_dropped = (state.score < 1) & (updated.score < state.score - _MAX_SCORE_DROP)
            resumes = (state.visible & ~has_dropped) | (
                updated.score >= settings["resume_threshold"]
            )
            # A target that was just lost is most likely occluded, so at first a candidate
            # elsewhere must score as the target used to.
            expected = state.mean_score - 0.1 - _THRESHOLD_DECAY * own.lost_frame_count
            accepts = updated.score >= jnp.maximum(settings["accept_threshold"], expected)
            is_found = (is_near & updated.visible & resumes) | (at_candidate & accepts)
            found = updated.replace(retry_requested=jnp.bool(False))

            follows = is_near & (updated.score >= settings["follow_threshold"])
            lost = state.replace(
                box=jnp.where(follows, resize_box(updated.box, state.box[2:]), state.box),
                score=jnp.where(at_last_box, updated.score, state.score),
                visible=jnp.bool(False),
            )
            return select_tree(
                is_found,
                key.set_state(found, _reset_search(own, state.visible)),
                key.set_state(*self._plan_search(lost, own, candidates, inner.framing)),
            )

        pipeline = dataclasses.replace(pipeline, update_state=update_state)
        return pipeline.add_settings(self).add_retries(self.max_search_count)

    def _plan_search(
        self, state: TrackState, own: _TileState, candidates: Candidates, framing: Framing
    ) -> tuple[TrackState, _TileState]:
        """Positions a lost target's next search: a retry, or the next frame's first."""
        retries, best = own.retry_count < self.max_search_count, candidates.scores.argmax()
        candidate = candidates.boxes[best].at[2:].max(state.settings["min_size"])
        inspects = candidates.scores[best] >= state.settings["inspect_threshold"]
        inspects &= own.mode != _AT_CANDIDATE
        mode = jnp.where(inspects, _AT_CANDIDATE, jnp.where(retries, _AT_TILE, _AT_LAST_BOX))

        tile, advanced = _pop_next_tile(state, own, framing)
        own = select_tree(mode == _AT_TILE, advanced, own)._replace(
            mode=mode.astype(jnp.int32),
            retry_count=jnp.where(retries, own.retry_count + 1, 0),
            lost_frame_count=own.lost_frame_count + ~retries,
        )
        search_box = jnp.stack([state.box, tile, candidate])[mode]
        return state.replace(search_box=search_box, retry_requested=retries), own


def _reset_search(own: _TileState, was_visible: jax.Array) -> _TileState:
    """Ends a search. The sweep is kept for one frame, in case the candidate is then rejected."""
    return own._replace(
        mode=jnp.int32(_AT_LAST_BOX),
        retry_count=jnp.int32(0),
        visited=own.visited & ~was_visible,
        sweep_count=own.sweep_count * ~was_visible,
        lost_frame_count=own.lost_frame_count * ~was_visible,
    )


def _pop_next_tile(
    state: TrackState, own: _TileState, framing: Framing
) -> tuple[jax.Array, _TileState]:
    """Returns the search box of the nearest unvisited tile, and `own` with that tile visited."""
    last = xywh_to_cxcywh(state.box)
    # The last size may be wrong or that of a part, so sweeps alternate with the initial size.
    size = _TILE_SCALE * jnp.where(own.sweep_count % 2, own.initial_size, last[2:])
    spacing = _TILE_SPACING * framing.compute_search_region(resize_box(state.box, size))[2:]
    counts = jnp.ceil(state.frame_size / spacing).clip(1, _GRID_SIZE)
    step = state.frame_size / counts
    cells = np.indices((_GRID_SIZE, _GRID_SIZE)).reshape(2, -1).T
    # The R2 low-discrepancy sequence covers a square evenly, and needs no random key.
    jitter = (0.5 + own.sweep_count * np.array([0.7549, 0.5698])) % 1 - 0.5
    centers = (cells + 0.5) * step + jitter * jnp.maximum(step - spacing, step / 4)

    pending = (cells < counts).all(-1) & ~own.visited
    index = jnp.where(pending, jnp.square(centers - last[:2]).sum(-1), jnp.inf).argmin()
    is_complete = pending.sum() <= 1
    own = own._replace(
        visited=(own.visited | (jnp.arange(_GRID_SIZE**2) == index)) & ~is_complete,
        sweep_count=own.sweep_count + is_complete,
    )
    return cxcywh_to_xywh(jnp.concatenate([centers[index], size])), own
