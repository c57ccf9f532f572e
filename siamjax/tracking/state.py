"""The per-target pytrees: the carried state, a search's candidates and a frame's result."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct

type Params = Any
type Embedding = Any
type Extras = dict[str, jax.Array]

SAME_OBJECT_IOU = 0.45  # Boxes that overlap more are one object; a part overlaps its whole less.
MIN_AFFINITY = 0.01  # The score times motion likelihood below which a match is refused.
UNCONTESTED, NO_PROPOSAL = -2, -1  # The values of `TrackState.assignment` that are no index.


class TrackState(struct.PyTreeNode):
    """The state of one target between frames. Boxes are `xywh` in frame pixels.

    Attributes:
      box: [4], the target's current or last known box.
      score: [], the confidence in `box`, 0..1.
      visible: [] bool.
      mean_score: [], the running mean of `score` while visible. Some targets always score low.
      search_box: [4], positions and sizes the next search region; normally equal to `box`.
      retry_requested: [] bool, requests another search of the current frame.
      update_allowed: [] bool, whether wrappers may learn the target's appearance from this frame.
      is_crowded: [] bool, whether a similar object touches the target.
      is_ambiguous: [] bool, whether `box` could as well be on a similar object.
      assignment: [] int, from the driver: the proposal that joint association chose.
      frame_interval: [], from the driver: 1 plus the frames missing before the current one.
      elapsed_frame_count: [] int, frames since the previous search; 1 unless frames were skipped.
      frame_size: [2], the width and height of the latest frame.
      padding_color: [3], fills crops outside the frame: the first frame's mean.
      settings: the pipeline's tunable numbers. They are data, so a sweep is only a batch axis.
      key: this target's random key.
      template_embedding: the network's embedding of the template.
      wrapper_states: the wrappers' private states, each accessed through its `StateKey`.
      extras: arrays of fixed shape that are reported in `TrackResult.extras`.
    """

    box: jax.Array
    score: jax.Array
    visible: jax.Array
    mean_score: jax.Array
    search_box: jax.Array
    retry_requested: jax.Array
    update_allowed: jax.Array
    is_crowded: jax.Array
    is_ambiguous: jax.Array
    assignment: jax.Array
    frame_interval: jax.Array
    elapsed_frame_count: jax.Array
    frame_size: jax.Array
    padding_color: jax.Array
    settings: dict[str, jax.Array]
    key: jax.Array
    template_embedding: Embedding
    wrapper_states: tuple[Any, ...]
    extras: Extras

    @classmethod
    def create(
        cls, box: Any, frame_size: Any, padding_color: Any, settings: Mapping[str, Any]
    ) -> Self:
        """Returns the input of `Pipeline.init_stage`: a state with no embedding yet."""
        box = jnp.asarray(box, jnp.float32)
        return cls(
            box=box,
            score=jnp.float32(1),
            visible=jnp.bool(True),
            mean_score=jnp.float32(0.75),
            search_box=box,
            retry_requested=jnp.bool(False),
            update_allowed=jnp.bool(True),
            is_crowded=jnp.bool(False),
            is_ambiguous=jnp.bool(False),
            assignment=jnp.int32(UNCONTESTED),
            frame_interval=jnp.float32(1),
            elapsed_frame_count=jnp.int32(1),
            frame_size=jnp.asarray(frame_size, jnp.float32),
            padding_color=jnp.asarray(padding_color, jnp.float32),
            settings={name: jnp.asarray(value, jnp.float32) for name, value in settings.items()},
            key=jax.random.PRNGKey(0),
            template_embedding=None,
            wrapper_states=(),
            extras={},
        )

    @property
    def is_confident(self) -> jax.Array:
        """[] Whether the target is visible with a score above 0.5 and near `mean_score`."""
        return self.visible & (self.score > jnp.maximum(self.mean_score - 0.1, 0.5))

    @property
    def can_update_template(self) -> jax.Array:
        """[] Whether the target is identified, not crowded, and `update_allowed` is set."""
        return self.is_identified & ~self.is_crowded & self.update_allowed

    @property
    def is_identified(self) -> jax.Array:
        """[] Whether the target is visible and not ambiguous. Results report it as `visible`."""
        return self.visible & ~self.is_ambiguous

    def set_extras(self, **extras: jax.Array) -> Self:
        """Returns this state with `extras` added or replaced. Add new names in an init stage."""
        return self.replace(extras=self.extras | extras)


class Candidates(NamedTuple):
    """The decoded output of one search.

    Attributes:
      boxes: [C, 4] `xywh` in frame pixels.
      scores: [C], the confidence in each box, 0..1.
      penalized_scores: [C], `scores` blended with the position prior. The highest is selected.
      score_map: [H, W] logits over the search region.
      extras: further decoder outputs, such as a mask.
    """

    boxes: jax.Array
    scores: jax.Array
    penalized_scores: jax.Array
    score_map: jax.Array
    extras: Extras | None = None

    @property
    def best_index(self) -> jax.Array:
        """[] The index of the highest penalized score."""
        return self.penalized_scores.argmax()


class TrackResult(NamedTuple):
    """The result for one target on one frame.

    Attributes:
      box: [4] `xywh` in frame pixels.
      score: [], the confidence, 0..1.
      visible: [] bool, whether the target is estimated to be in view, and its identity is certain.
      extras: "response" [H, W], the latest search's score map, and what decoders and wrappers add.
    """

    box: jax.Array
    score: jax.Array
    visible: jax.Array
    extras: Extras


def select_tree[T](condition: jax.Array, on_true: T, on_false: T) -> T:
    """`jnp.where` over two pytrees. Shared leaves, such as an embedding, are not copied."""
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), on_true, on_false)
