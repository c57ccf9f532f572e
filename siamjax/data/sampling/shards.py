"""Decodes sampled tracks into fixed-size shards on the host.

A shard depends only on the seed and its index, so resuming does not change the training data.
"""

import collections
import dataclasses
import itertools
import math
from collections.abc import Iterator
from concurrent.futures import Executor
from typing import NamedTuple

import cv2
import numpy as np

from siamjax.data.sampling.corpus import Corpus, Track
from siamjax.data.sampling.outlines import DEFAULT_OUTLINE, compute_outline
from siamjax.errors import InputError
from siamjax.registry import register

MAX_FRAMES = 8  # Per track in one shard.
MAX_TRACKS = 512  # Per shard.
_TARGET_SIDE = 80  # Larger targets are downscaled to this; networks see about 64 pixels.
_CONTEXT_RADIUS = 3.0  # In target sides: 2 for a search region, plus a margin for shifting it.
_MAX_IMAGE_SIDE = 512  # Bounds the pixels that one frame of an elongated target occupies.
_DECODE_BATCH_SIZE = 32  # At most this many decoded tracks are discarded when a shard is full.


@register("pool")
@dataclasses.dataclass(frozen=True)
class PoolConfig:
    """The bounded cache of decoded images from which examples are sampled.

    Attributes:
      shelves: the number of shards on the device.
      megapixels: the size of one shard; a megapixel takes 4 MB.
      refill_every: the number of examples between shard replacements.
      video_share: the fraction of videos, in a dataset that also has still images.
      span: the maximum distance, in frames, between the cached frames of a track.
    """

    shelves: int = 16
    megapixels: int = 16
    refill_every: int = 4096
    video_share: float = 0.55
    span: int = 200

    def __post_init__(self) -> None:
        # Pixels are addressed by int32.
        if self.shelves < 1 or self.megapixels < 2 or self.shelves * self.megapixels >= 2048:
            raise InputError(
                f"pool.shelves={self.shelves} and pool.megapixels={self.megapixels}; "
                "expected shelves >= 1, megapixels >= 2 and a product below 2048."
            )
        if min(self.refill_every, self.span) < 1 or not 0 < self.video_share < 1:
            raise InputError(
                f"Got {self}; expected refill_every >= 1, span >= 1 and 0 < video_share < 1."
            )


class Shard(NamedTuple):
    """The pixels and boxes of up to N = MAX_TRACKS tracks of T = MAX_FRAMES frames, zero-padded.

    Attributes:
      pixels: uint32 [P], concatenated images; each pixel packs R, G, B, mask from the low byte.
      layouts: int32 [N, T, 3], each image's offset in `pixels`, width and height.
      boxes: float32 [N, T, 4], `xywh` in that image.
      colors: float32 [N, T, 3], the mean color of that image.
      outlines: float32 [N, T, 16, 2], the target's outline; see `compute_outline`.
      times: int32 [N, T], the frame's index in its video.
      lengths: int32 [N], the number of valid frames.
      masked: bool [N], whether the mask channel is the object's segmentation.
      draws: int32 [N], how often the track was drawn, which is its sampling weight.
      ranks: int32 [N], the track's index in the corpus, which is sorted by label.
    """

    pixels: np.ndarray
    layouts: np.ndarray
    boxes: np.ndarray
    colors: np.ndarray
    outlines: np.ndarray
    times: np.ndarray
    lengths: np.ndarray
    masked: np.ndarray
    draws: np.ndarray
    ranks: np.ndarray


def make_empty_shard(config: PoolConfig) -> Shard:
    """Returns a shard with no tracks."""
    return Shard(
        np.zeros(config.megapixels << 20, np.uint32),
        np.zeros((MAX_TRACKS, MAX_FRAMES, 3), np.int32),
        np.zeros((MAX_TRACKS, MAX_FRAMES, 4), np.float32),
        np.zeros((MAX_TRACKS, MAX_FRAMES, 3), np.float32),
        np.zeros((MAX_TRACKS, MAX_FRAMES, *DEFAULT_OUTLINE.shape), np.float32),
        np.zeros((MAX_TRACKS, MAX_FRAMES), np.int32),
        *(np.zeros(MAX_TRACKS, dtype) for dtype in (np.int32, bool, np.int32, np.int32)),
    )


class _Frame(NamedTuple):
    time: int
    image: np.ndarray  # [H, W, 4] uint8
    box: np.ndarray
    masked: bool


class DecodeFailure(NamedTuple):
    """A skipped input: its category, and a description that identifies it."""

    kind: str
    description: str


def fill_shard(
    corpus: Corpus, config: PoolConfig, seed: int, shard_index: int, executor: Executor
) -> tuple[Shard, set[DecodeFailure]]:
    """Samples and decodes tracks until shard `shard_index` is full."""
    rng = np.random.default_rng([seed, shard_index])
    draws = rng.choice(len(corpus.tracks), 2 * MAX_TRACKS, p=corpus.probabilities).tolist()
    distinct = list(dict.fromkeys(draws))

    def decode_track(rank: int) -> tuple[list[_Frame], set[DecodeFailure]]:
        track_rng = np.random.default_rng([seed, shard_index, rank])
        return _decode_track(corpus.tracks[rank], config.span, track_rng)

    def decode_batches() -> Iterator[tuple[list[_Frame], set[DecodeFailure]]]:
        for start in range(0, len(distinct), _DECODE_BATCH_SIZE):
            yield from executor.map(decode_track, distinct[start : start + _DECODE_BATCH_SIZE])

    rows: dict[int, int] = {}  # Corpus index to shard row.
    shard, offset, failures = make_empty_shard(config), 0, set()
    for rank, (frames, track_failures) in zip(distinct, decode_batches(), strict=True):
        failures |= track_failures
        pixel_count = sum(frame.image.size // 4 for frame in frames)
        if len(rows) == MAX_TRACKS or offset + pixel_count > len(shard.pixels):
            # Counting later draws would bias the weights toward tracks drawn early.
            draws = list(itertools.takewhile(rank.__ne__, draws))
            break
        if frames:
            rows[rank] = len(rows)
            offset = _write_track(shard, rows[rank], frames, offset)
    if not rows:
        example = min(failures).description if failures else "none fits the pool"
        raise InputError(f"No sampled track has a usable frame ({example}); expected images.")
    counts = collections.Counter(draws)
    shard.ranks[: len(rows)], shard.draws[: len(rows)] = list(rows), [counts[r] for r in rows]
    return shard, failures


def _write_track(shard: Shard, row: int, frames: list[_Frame], offset: int) -> int:
    for column, (time, image, box, masked) in enumerate(frames):
        height, width = image.shape[:2]
        shard.pixels[offset : offset + height * width] = image.view("<u4").ravel()
        shard.layouts[row, column] = offset, width, height
        shard.boxes[row, column], shard.times[row, column] = box, time
        shard.colors[row, column] = cv2.mean(image)[:3]
        outline = compute_outline(image[..., 3] > 127) if masked else DEFAULT_OUTLINE
        shard.outlines[row, column] = outline
        offset += height * width
    shard.lengths[row], shard.masked[row] = len(frames), all(frame.masked for frame in frames)
    return offset


def _decode_track(
    track: Track, span: int, rng: np.random.Generator
) -> tuple[list[_Frame], set[DecodeFailure]]:
    nearby = track.usable[np.abs(track.usable - rng.choice(track.usable)) <= span / 2]
    times = np.sort(rng.permutation(nearby)[:MAX_FRAMES]).tolist()
    frames, failures = [], set()
    try:
        for time, image in zip(times, track.read(times), strict=True):
            if crop := _crop_around_target(image, track.boxes[time]):
                frames.append(_Frame(time, *crop, masked=image.shape[-1] == 4))
            else:
                description = f"frame {time} of {track.name}"
                failures.add(DecodeFailure("boxes outside their image", description))
    except InputError as error:
        failures.add(DecodeFailure("unreadable images", str(error)))
    return frames, failures


def _crop_around_target(image: np.ndarray, box: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Returns the RGBA context region of `box` and the box within it; None if it is outside."""
    x, y, w, h = box.tolist()
    height, width = image.shape[:2]
    # The center must be inside the image, and each side at least one pixel.
    if not (0 <= x + w / 2 <= width and 0 <= y + h / 2 <= height and min(w, h) >= 1):
        return None
    side = math.sqrt(w * h)
    radius_x, radius_y = max(_CONTEXT_RADIUS * side, w), max(_CONTEXT_RADIUS * side, h)
    left, top = max(int(x + w / 2 - radius_x), 0), max(int(y + h / 2 - radius_y), 0)
    region = image[top : math.ceil(y + h / 2 + radius_y), left : math.ceil(x + w / 2 + radius_x)]
    source_size = np.array(region.shape[1::-1])
    scale = min(1, _TARGET_SIDE / side, _MAX_IMAGE_SIDE / source_size.max())
    output_size = (source_size * scale).astype(int).clip(1)
    region = cv2.resize(region, output_size.tolist(), interpolation=cv2.INTER_AREA)
    if region.shape[-1] == 3:
        region = cv2.cvtColor(region, cv2.COLOR_RGB2RGBA)
    return region, np.array([x - left, y - top, w, h]) * np.tile(output_size / source_size, 2)
