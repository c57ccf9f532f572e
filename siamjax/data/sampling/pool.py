"""The image pool on the device: sampling tracks and reading their pixels under `jit`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from siamjax.data.sampling.augmentation import materialize
from siamjax.data.sampling.shards import MAX_FRAMES, MAX_TRACKS, PoolConfig, Shard, make_empty_shard
from siamjax.geometry.crops import compute_bilinear_taps

_MIN_BACKGROUND_SIDE = 180  # Pixels; smaller images contain too little background.
_DISTRACTOR_RANGE = 16  # The largest offset in the corpus at which a distractor is sought.


class PoolImage(NamedTuple):
    """A reference to one image in the pool, with its target.

    Attributes:
      shard, offset: the position of its first pixel.
      size: [2] width and height.
      color: [3] mean color.
      box: [4] `xywh` of the target.
      masked: whether the mask channel is the target's segmentation.
      outline: [16, 2], the target's outline in units of `box`.
    """

    shard: Array
    offset: Array
    size: Array
    color: Array
    box: Array
    masked: Array
    outline: Array


class Pool(struct.PyTreeNode):
    """Stacked shards. A track is an index below `shard count * MAX_TRACKS`; methods are unbatched.

    Attributes:
      shards: a `Shard` with an additional leading axis.
      track_totals, background_totals: cumulative sampling weights as targets and as backgrounds.
      by_rank, sorted_ranks: the tracks in corpus order, and their ranks; empty rows are last.
    """

    shards: Any
    track_totals: Array
    background_totals: Array
    by_rank: Array
    sorted_ranks: Array

    @classmethod
    def empty(cls, config: PoolConfig) -> "Pool":
        """Returns an empty pool. Call it under `jit` to avoid allocating it on the host."""
        stacked = (jnp.zeros((config.shelves, *a.shape), a.dtype) for a in make_empty_shard(config))
        return cls._build_index(Shard._make(stacked))

    def put(self, index: Array | int, shard: Shard) -> "Pool":
        """Returns this pool with the shard at `index` replaced."""
        return self._build_index(jax.tree.map(lambda a, b: a.at[index].set(b), self.shards, shard))

    @classmethod
    def _build_index(cls, shards: Any) -> "Pool":
        draws = shards.draws.ravel()
        is_large = shards.layouts[:, :, 0, 1:].min(-1).ravel() >= _MIN_BACKGROUND_SIDE
        backgrounds = jnp.where(is_large.any(), is_large, draws > 0)
        ranks = jnp.where(draws > 0, shards.ranks.ravel(), jnp.iinfo(jnp.int32).max)
        order = ranks.argsort()
        return cls(shards, draws.cumsum(), backgrounds.cumsum(), order, ranks[order])

    def _get_row(self, column: Array, track: Array) -> Array:
        return column[track // MAX_TRACKS, track % MAX_TRACKS]

    def draw_track(self, key: Array) -> Array:
        """Samples a track with its corpus probability."""
        return _draw_index(key, self.track_totals)

    def draw_background(self, key: Array) -> PoolImage:
        """Samples an image that is large enough to be a background."""
        return self.get_image(_draw_index(key, self.background_totals), 0)

    def draw_distractor(self, key: Array, track: Array) -> Array:
        """Samples a track with an equal or adjacent label; `track` itself if there is no other."""
        offset = jax.random.randint(key, (), 1, _DISTRACTOR_RANGE)
        rank = self._get_row(self.shards.ranks, track) + offset
        index = jnp.searchsorted(self.sorted_ranks, rank, method="scan_unrolled")
        return self.by_rank[index % (self.shards.draws > 0).sum()]

    def is_same_object(self, track: Array, other: Array) -> Array:
        """Returns whether two tracks, possibly in different shards, are the same corpus track."""
        return self._get_row(self.shards.ranks, track) == self._get_row(self.shards.ranks, other)

    def get_frame_count(self, track: Array) -> Array:
        """Returns the number of cached frames of `track`; 1 for a still image."""
        return self._get_row(self.shards.lengths, track)

    def draw_frames(self, key: Array, track: Array, max_gap: int) -> tuple[Array, Array]:
        """Samples two frames of `track`, possibly equal, at most `max_gap` apart in the video."""
        first_key, second_key = jax.random.split(key)
        first = jax.random.randint(first_key, (), 0, self.get_frame_count(track))
        times = self._get_row(self.shards.times, track)
        is_valid = jnp.arange(MAX_FRAMES) < self.get_frame_count(track)
        is_near = is_valid & (jnp.abs(times - times[first]) <= max_gap)
        return first, _draw_index(second_key, is_near.cumsum())

    def get_image(self, track: Array, frame: Array | int) -> PoolImage:
        """Returns cached frame `frame` of `track`; `frame` is below `get_frame_count(track)`."""
        columns = self.shards.layouts, self.shards.colors, self.shards.boxes, self.shards.outlines
        layout, color, box, outline = (self._get_row(column, track)[frame] for column in columns)
        masked = self._get_row(self.shards.masked, track)
        return PoolImage(track // MAX_TRACKS, layout[0], layout[1:], color, box, masked, outline)

    def sample_planes(self, image: PoolImage, x: Array, y: Array) -> Array:
        """Returns [5, ...] at `x`, `y`: RGB in 0..255, then mask and image coverage in 0..1.

        Points outside the image get its mean color. Channels come first because a CPU cannot
        vectorize over a last axis of five.
        """
        image, x, y = materialize((image, x, y))
        start = image.shard * self.shards.pixels.shape[1] + image.offset
        pixels, taps = self.shards.pixels.ravel(), []
        for row, column, weight in compute_bilinear_taps(image.size, x, y):
            index = materialize(start + row * image.size[0] + column).astype(jnp.uint32)
            taps.append(materialize((pixels.at[index].get(mode="promise_in_bounds"), weight)))
        inside = sum(weight for _, weight in taps)
        *colors, mask = (
            sum(weight * (packed >> shift & 255) for packed, weight in taps)
            for shift in (0, 8, 16, 24)
        )
        filled = [color + (1 - inside) * image.color[i] for i, color in enumerate(colors)]
        return jnp.stack(materialize([*filled, mask / 255, inside]))


def _draw_index(key: Array, totals: Array) -> Array:
    """Samples an index, given the cumulative weights `totals`."""
    sample = jax.random.randint(key, (), 0, totals[-1])
    return jnp.searchsorted(totals, sample, side="right", method="scan_unrolled")
