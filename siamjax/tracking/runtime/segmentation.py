"""Masks at the frame's resolution, computed only on request.

A network with a mask head makes one extra pass around the target's current box. So a mask needs no
output of the tracking stages, and is equally available on a first or a skipped frame.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import cv2
import jax
import jax.numpy as jnp
import numpy as np

from siamjax.errors import InputError
from siamjax.geometry.crops import crop_on_host
from siamjax.geometry.framing import Framing, scale_box
from siamjax.models import Network
from siamjax.nn.backend import compiler_options
from siamjax.tracking.decoders.mask_regression import MaskRegression
from siamjax.tracking.ops.color_model import apply_color_model
from siamjax.tracking.ops.guided_filter import apply_guided_filter
from siamjax.tracking.runtime.slots import TrackerLike
from siamjax.tracking.runtime.validation import convert_to_rgb
from siamjax.tracking.state import TrackState

# A mask may extend this fraction of its box's side beyond the box, which keeps it off neighbors.
_BOX_MARGIN = 0.1
# A patch with more pixels is subsampled. Below that, copying it whole is faster.
_MAX_COPIED_PIXELS = 512**2
# The longer side of a subsampled patch: for the network's crop, and for the edges.
_CONTEXT_SIDE, _DETAIL_SIDE = 256, 384
# The guided filter's grid, in cells along the side of a square of the detail patch's area.
_FILTER_CELLS, _FILTER_RADIUS, _FILTER_REGULARIZATION = 64, 4, 1e-3


class Patch(NamedTuple):
    """A copy of the frame's `region` [4], `xywh` integers, as `pixels` [h, w, 3], maybe fewer."""

    pixels: np.ndarray
    region: np.ndarray


class Snapshot(NamedTuple):
    """What a mask needs of one frame: the search region, and the box in more detail."""

    context: Patch
    detail: Patch


def require_masks(tracker: TrackerLike) -> None:
    """Raises `InputError` unless `tracker` predicts masks."""
    if not (_has_mask_head(tracker) or isinstance(tracker.config.decoder, MaskRegression)):
        raise InputError(
            f"The model {tracker.name!r} gives no masks; "
            "expected a SiamViT with a mask head, or a SiamMask."
        )


def segment_target(tracker: TrackerLike, state: TrackState, frame: Any) -> np.ndarray:
    """Returns the mask [H, W], bool, of one target. It is empty if the target is not visible.

    It runs on the host, so call it outside `jit`.

    >>> state, result = tracker.step(tracker.params, state, frame)
    >>> mask = segment_target(tracker, state, frame)

    Args:
      tracker: a SiamViT with a mask head, or a SiamMask.
      state: the target's state after `init` or `step` on `frame`.
      frame: [H, W, 3] uint8 RGB.
    """
    require_masks(tracker)
    snapshot = capture_snapshot(tracker, convert_to_rgb(frame), np.asarray(state.box))
    return segment_snapshot(tracker, state, snapshot)


def capture_snapshot(tracker: TrackerLike, frame: np.ndarray, box: np.ndarray) -> Snapshot | None:
    """Copies the pixels that the mask of `box` (`xywh`) needs, so that `frame` may be overwritten.

    Returns None if it needs none. The cost is bounded for any size of frame and box.
    """
    if not _has_mask_head(tracker):
        return None
    # This bounds a SiamViT's search region, whose exact computation would cost a call to JAX.
    x, y, width, height = box.tolist()
    side = 4 * max(math.sqrt(width * height), tracker.config.framing.min_target_size)
    side /= tracker.config.network.head.mask_zoom
    center, margin = (x + width / 2, y + height / 2), 1 + 2 * _BOX_MARGIN
    return Snapshot(
        _copy_patch(frame, center, (max(side, 2 * width), max(side, 2 * height)), _CONTEXT_SIDE),
        _copy_patch(frame, center, (margin * width, margin * height), _DETAIL_SIDE),
    )


def segment_snapshot(
    tracker: TrackerLike, state: TrackState, snapshot: Snapshot | None
) -> np.ndarray:
    """`segment_target`, given the frame's `capture_snapshot` in place of the frame."""
    width, height = np.asarray(state.frame_size, int)
    mask = np.zeros((height, width), bool)
    if not state.visible:
        return mask
    if snapshot is None:
        values, region = jax.device_get((state.extras["mask"], state.extras["mask_window"]))
        return _resample(values, region, np.array([0, 0, width, height]), (width, height), -1) > 0
    probabilities, region = _predict_probabilities(tracker, state, snapshot.context)
    left, top, width, height = snapshot.detail.region
    mask[top : top + height, left : left + width] = _refine_mask(
        probabilities, region, snapshot.detail
    )
    return mask


def _has_mask_head(tracker: TrackerLike) -> bool:
    return bool(getattr(getattr(tracker.config.network, "head", None), "mask_cells", 0))


def _copy_patch(
    frame: np.ndarray, center: tuple[float, float], size: tuple[float, float], subsampled_side: int
) -> Patch:
    """Copies the part of a region that is inside `frame`, or else the nearest pixels."""

    def clip_interval(axis: int) -> tuple[int, int]:
        limit = frame.shape[1 - axis]
        start = min(max(math.floor(center[axis] - size[axis] / 2), 0), limit - 1)
        return start, max(min(math.ceil(center[axis] + size[axis] / 2), limit) - start, 1)

    (left, width), (top, height) = clip_interval(0), clip_interval(1)
    pixels, region = frame[top : top + height, left : left + width], (left, top, width, height)
    if width * height <= _MAX_COPIED_PIXELS:
        return Patch(pixels.copy(), np.array(region))
    scale = subsampled_side / max(width, height)
    shape = math.ceil(scale * width), math.ceil(scale * height)
    return Patch(cv2.resize(pixels, shape, interpolation=cv2.INTER_NEAREST_EXACT), np.array(region))


def _predict_probabilities(
    tracker: TrackerLike, state: TrackState, context: Patch
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the mask head's probabilities [M, M], and the `xywh` region that they cover."""
    framing = tracker.config.framing
    compute_region, predict = _jit_functions(tracker.config.network, framing)
    region = np.asarray(compute_region(state.box))
    scale = np.tile(context.pixels.shape[1::-1] / context.region[2:], 2)
    region_in_patch = scale * (region - [*context.region[:2], 0, 0])
    pixels = np.empty((framing.search_size, framing.search_size, 3), np.uint8)
    crop_on_host(context.pixels, region_in_patch, np.asarray(state.padding_color), pixels)
    return np.asarray(predict(tracker.params["network"], state.template_embedding, pixels)), region


@functools.lru_cache(maxsize=32)
def _jit_functions(network: Network, framing: Framing) -> tuple[Callable, Callable]:
    zoom = network.head.mask_zoom

    def predict_mask(variables: Any, embedding: Any, pixels: jax.Array) -> jax.Array:
        prediction: Any = network.apply(variables, embedding, pixels, method="match")
        # A backbone may drop its outermost tokens, which are then background.
        side = framing.search_size // network.stride * network.head.mask_cells
        return jnp.pad(jax.nn.sigmoid(prediction.details), (side - len(prediction.details)) // 2)

    return (
        jax.jit(lambda box: scale_box(framing.compute_search_region(box), 1 / zoom)),
        jax.jit(predict_mask, compiler_options=compiler_options()),
    )


def _refine_mask(probabilities: np.ndarray, region: np.ndarray, detail: Patch) -> np.ndarray:
    """Returns the mask of `detail.region`, in frame pixels, with edges moved onto the image's."""
    size = detail.region[2:]
    grid_size = np.ceil(size * _FILTER_CELLS / np.sqrt(size.prod())).astype(int)
    values = _resample(probabilities, region, detail.region, grid_size.tolist(), 0)
    colors = cv2.resize(detail.pixels, grid_size.tolist(), interpolation=cv2.INTER_AREA)
    values = apply_color_model(colors, values)
    values = apply_guided_filter(detail.pixels, values, _FILTER_RADIUS, _FILTER_REGULARIZATION)
    return cv2.resize(values, size.tolist(), interpolation=cv2.INTER_LINEAR) > 0.5


def _resample(
    values: np.ndarray, source: np.ndarray, target: np.ndarray, size: Any, fill: float
) -> np.ndarray:
    """Resamples `values` [M, M] over the `xywh` region `source` to `size` cells over `target`."""
    source_step, target_step = source[2:] / len(values), target[2:] / size
    # OpenCV's integer coordinates are pixel centers, and ours are pixel corners.
    origin = (source[:2] + source_step / 2 - target[:2]) / target_step - 0.5
    to_target = np.column_stack([np.diag(source_step / target_step), origin])
    return cv2.warpAffine(values, to_target, size, flags=cv2.INTER_LINEAR, borderValue=fill)
