"""Reduces a search's candidates to distinct objects, and divides those among tracks."""

import jax
import jax.numpy as jnp

from siamjax.geometry.boxes import iou
from siamjax.tracking.state import MIN_AFFINITY

PEAK_COUNT = 3
_MAX_PEAK_IOU = 0.3


def find_peaks(
    boxes: jax.Array, scores: jax.Array, first_index: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Non-maximum suppression of `boxes` [C, 4] that starts at `first_index`.

    Returns:
      The boxes [PEAK_COUNT, 4] and their scores [PEAK_COUNT].
    """

    def pop_peak(carry: tuple[jax.Array, jax.Array], _: None) -> tuple[tuple, tuple]:
        scores, index = carry
        remaining = (scores * (iou(boxes, boxes[index]) < _MAX_PEAK_IOU)).at[index].set(0)
        return (remaining, remaining.argmax()), (boxes[index].at[2:].max(1.0), scores[index])

    return jax.lax.scan(pop_peak, (scores, first_index), length=PEAK_COUNT)[1]


def assign_peaks(target: jax.Array, distractors: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Divides K peaks between a target and D distractors, to maximize the product of affinities.

    Args:
      target: [K], the target's affinity for each peak.
      distractors: [D, K], the same for each distractor.

    Returns:
      [D, K] bool, the peak of each distractor, if any; and [], the log-likelihood ratio of the
      target's best option, a peak or none, over its second best.
    """
    count = len(target)
    target, distractors = (jnp.log(a.clip(1e-9) / MIN_AFFINITY) for a in (target, distractors))
    # Option k < K gives peak k to the target, and option K gives it none.
    gains = jnp.where(jnp.eye(count + 1, count, dtype=bool)[:, None], 0, distractors.clip(0))
    # Each distractor takes its best remaining peak, and each peak its best distractor.
    gains *= jnp.arange(count) == gains.argmax(2, keepdims=True)
    gains *= jnp.arange(len(distractors))[:, None] == gains.argmax(1, keepdims=True)
    totals = jnp.append(target, 0) + gains.sum((1, 2))
    best = totals.argmax()
    return gains[best] > 0, totals[best] - totals.at[best].set(-jnp.inf).max()
