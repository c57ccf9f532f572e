"""Template matching of a current object against a low-resolution snapshot of an earlier frame."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from siamjax.geometry.boxes import xywh_to_cxcywh
from siamjax.geometry.crops import compute_cell_centers, crop
from siamjax.geometry.framing import scale_box
from siamjax.nn.ops.convolution import list_shifted_views
from siamjax.tracking.ops.motion import MAX_DRIFT, compute_distance
from siamjax.tracking.state import TrackState

# Both crops are oversampled and then averaged, because cropping does not antialias.
SCENE_SIZE, _SCENE_CELLS = 256, 128
PATCH_SIZE, _PATCH_CELLS = 48, 12
SNAPSHOT_INTERVAL = 12  # In frames.
_SCENE_SPAN = 24  # In target sides. In a wider snapshot the target would be under five cells.
_SEARCH_SPAN = 10  # In object sides.


class Snapshot(NamedTuple):
    """The `pixels` [S, S, 3], uint8, of `region`, and the `target_box`, `age` frames ago."""

    pixels: jax.Array
    region: jax.Array
    target_box: jax.Array
    age: jax.Array


def compute_scene_region(box: jax.Array, frame_size: jax.Array) -> jax.Array:
    """Returns [4], a snapshot's region: the frame, limited to `_SCENE_SPAN` around `box`."""
    size = jnp.minimum(_SCENE_SPAN * jnp.sqrt(box[2:].prod()), frame_size)
    corner = (xywh_to_cxcywh(box)[:2] - size / 2).clip(0, frame_size - size)
    return jnp.concatenate([corner, size])


def make_empty_snapshot(box: jax.Array, age: int) -> Snapshot:
    """Returns a black snapshot, which matches nothing."""
    return Snapshot(jnp.zeros((_SCENE_CELLS, _SCENE_CELLS, 3), jnp.uint8), box, box, jnp.int32(age))


def make_snapshot(pixels: jax.Array, region: jax.Array, target_box: jax.Array) -> Snapshot:
    """Returns a snapshot from the `pixels` [SCENE_SIZE, SCENE_SIZE, 3] of `region`."""
    pixels = _average_pool(pixels, SCENE_SIZE // _SCENE_CELLS, SCENE_SIZE // _SCENE_CELLS)
    return Snapshot(pixels.round().astype(jnp.uint8), region, target_box, jnp.int32(0))


def match_object(
    snapshot: Snapshot, pixels: jax.Array, box: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Correlates `pixels` [PATCH_SIZE, PATCH_SIZE, 3], the object in `box`, with `snapshot`.

    Returns:
      The tested boxes [N, 4] around `box`, and the similarity [N] at each: Lin's concordance,
      which is 1 for equal pixels and falls with any change of pattern or color.
    """
    area, cell_count = scale_box(box, _SEARCH_SPAN), _SEARCH_SPAN * _PATCH_CELLS
    relative = (area - snapshot.region.at[2:].set(0)) / jnp.tile(snapshot.region[2:], 2)
    scene = crop(snapshot.pixels, relative * _SCENE_CELLS, cell_count, jnp.zeros(3))
    # The blur tolerates sub-cell offsets, and trims the background at the box's border.
    block = PATCH_SIZE // _PATCH_CELLS
    scene = _average_pool(scene, 3, 1)
    patch = _average_pool(_average_pool(pixels, block, block), 3, 1)
    scene, patch = scene - patch.mean((0, 1)), patch - patch.mean((0, 1))

    layout = ("NHWC", "HWIO", "NHWC")
    products = jax.lax.conv_general_dilated(
        scene[None],
        patch[..., None],
        (1, 1),
        "VALID",
        dimension_numbers=layout,
        precision="highest",
    )[0, :, :, 0]
    energy = _average_pool(jnp.square(scene), len(patch), 1).mean(-1) + jnp.square(patch).mean()
    similarity = 2 * products / patch.size / (energy + 1)
    side = len(similarity)
    offsets = compute_cell_centers(side).reshape(-1, 2) * side / _PATCH_CELLS * box[2:]
    return box + jnp.pad(offsets, [(0, 0), (0, 2)]), similarity.ravel()


def detect_false_jump(
    snapshot: Snapshot,
    pixels: jax.Array,
    state: TrackState,
    distractor_boxes: jax.Array,
    is_active: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """Tests whether `snapshot` shows `pixels`, the crop of `state.box`, as another object.

    `is_active` [D] marks the rows of `distractor_boxes` [D, 4] that hold a tracked distractor.

    Returns:
      [] bool, whether it does; and [] bool, whether that is certain enough to record a distractor.
    """
    threshold = state.settings["match_threshold"]
    boxes, similarity = match_object(snapshot, pixels, state.box)
    distance = compute_distance(boxes, state.box)
    is_reachable = distance < 1 + MAX_DRIFT * snapshot.age
    # Matches at the target's box in the snapshot, or nearer to a tracked distractor, are explained.
    was_target = compute_distance(boxes, snapshot.target_box) < 0.8
    is_nearer = compute_distance(boxes[:, None], distractor_boxes) < distance[:, None]
    is_tracked = (is_nearer & is_active).any(-1)
    other_match = (similarity * (is_reachable & ~was_target & ~is_tracked)).max()
    is_other = (other_match > threshold) & (other_match > (similarity * was_target).max() - 0.1)
    # A partly occluded target resembles its occluder, and a uniform one resembles many objects.
    # Recording it would lose it permanently, so a marginal match is only retested on a later frame.
    return is_other, is_other & state.is_confident & (other_match > (1 + threshold) / 2)


def _average_pool(image: jax.Array, window: int, stride: int) -> jax.Array:
    """Unpadded average pooling of `image` [H, W, C], one axis at a time."""
    image = image.astype(jnp.float32)
    for axis in (0, 1):
        image = functools.reduce(jnp.add, list_shifted_views(image, axis, window, stride)) / window
    return image
