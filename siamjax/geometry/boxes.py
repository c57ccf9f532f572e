"""Box formats and overlap, for NumPy and JAX arrays with any leading axes.

The public format is `xywh`: the top-left corner and the size, in pixels, with the origin at the
top-left corner of the top-left pixel. `cxcywh` has the center instead of the corner, and `xyxy`
has two opposite corners.
"""

from typing import Any

# A NumPy or JAX array. Each function returns the array type that it was given, so scoring
# stays in float64 on the host and needs no JAX, while trackers and losses trace the same code.
Array = Any


def _concatenate(first: Array, second: Array) -> Array:
    return first.__array_namespace__().concat([first, second], axis=-1)


def xywh_to_cxcywh(box: Array) -> Array:
    """[..., 4] corner and size to center and size."""
    return _concatenate(box[..., :2] + box[..., 2:] / 2, box[..., 2:])


def cxcywh_to_xywh(box: Array) -> Array:
    """[..., 4] center and size to corner and size."""
    return _concatenate(box[..., :2] - box[..., 2:] / 2, box[..., 2:])


def xywh_to_xyxy(box: Array) -> Array:
    """[..., 4] corner and size to two corners."""
    return _concatenate(box[..., :2], box[..., :2] + box[..., 2:])


def xyxy_to_xywh(box: Array) -> Array:
    """[..., 4] two corners to corner and size."""
    return _concatenate(box[..., :2], box[..., 2:] - box[..., :2])


def _compute_area(low: Array, high: Array) -> Array:
    size = (high - low).clip(min=0)
    return size[..., 0] * size[..., 1]


def _compute_overlap(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """Returns the areas of the intersection, the union and the enclosing box."""
    a, b = xywh_to_xyxy(a), xywh_to_xyxy(b)
    xp = (a + b).__array_namespace__()
    low, high = xp.minimum(a, b), xp.maximum(a, b)
    intersection = _compute_area(high[..., :2], low[..., 2:])
    area_sum = _compute_area(a[..., :2], a[..., 2:]) + _compute_area(b[..., :2], b[..., 2:])
    union = area_sum - intersection
    hull = _compute_area(low[..., :2], high[..., 2:])
    # The clipping gives two empty boxes an IoU of 0 instead of NaN.
    return intersection, union.clip(min=1e-12), hull.clip(min=1e-12)


def iou(a: Array, b: Array) -> Array:
    """Intersection over union, in 0..1, of `xywh` boxes [..., 4] that broadcast together."""
    intersection, union, _ = _compute_overlap(a, b)
    return intersection / union


def giou(a: Array, b: Array) -> Array:
    """Generalized IoU (Rezatofighi et al., 2019), in -1..1: disjoint boxes have a gradient."""
    intersection, union, hull = _compute_overlap(a, b)
    return intersection / union - 1 + union / hull
