"""Constants defined on a score map: anchors, windows and upsampling weights.

A score map has N = `cell_count` cells on each side.
"""

import cv2
import numpy as np

from siamjax.geometry.boxes import Array, cxcywh_to_xywh
from siamjax.geometry.crops import compute_cell_centers


def compute_cell_points(cell_count: int, stride: int) -> np.ndarray:
    """[N, N, 2] `x, y` of a map's cells, in pixels from the crop's center."""
    return compute_cell_centers(cell_count) * cell_count * stride


def compute_coverage(cell_count: int, size: Array) -> Array:
    """[..., N, N, 1] The fraction of each cell that a centered box covers.

    The box's `size` [..., 2] is in units of the map's side.
    """
    margin = size[..., None, None, :] / 2 - np.abs(compute_cell_centers(cell_count))
    return (margin * cell_count + 0.5).clip(0, 1).prod(-1, keepdims=True)


def make_anchors(
    cell_count: int, stride: int, ratios: tuple[float, ...], side: int = 8
) -> np.ndarray:
    """[N, N, len(ratios), 4] SiamRPN's `xywh` anchors, in pixels from the crop's center.

    Each has about the area of a square of `side` cells, rounded down as published weights expect.
    A ratio is h / w.
    """
    widths = [int((stride**2 / ratio) ** 0.5) for ratio in ratios]
    sizes = side * np.array([(w, int(w * ratio)) for w, ratio in zip(widths, ratios, strict=True)])
    centers = compute_cell_points(cell_count, stride)[:, :, None]
    boxes = np.concatenate(np.broadcast_arrays(centers, sizes), axis=-1)
    return cxcywh_to_xywh(boxes).astype(np.float32)


def make_hann_window(cell_count: int, margin: int = 0) -> np.ndarray:
    """[N, N] A raised cosine that reaches zero `margin` cells beyond the map's edge."""
    ramp = np.hanning(cell_count + 2 * margin)[margin : margin + cell_count].astype(np.float32)
    return np.outer(ramp, ramp)


def compute_bicubic_weights(cell_count: int, upsampled: int) -> np.ndarray:
    """[upsampled, N] `M` such that `M @ image @ M.T` is OpenCV's bicubic resize."""
    identity = np.eye(cell_count, dtype=np.float32)
    return cv2.resize(identity, (cell_count, upsampled), interpolation=cv2.INTER_CUBIC)
