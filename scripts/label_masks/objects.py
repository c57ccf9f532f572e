"""Selects objects among a frame's segments, and the frames in which their masks are usable."""

from typing import NamedTuple

import cv2
import numpy as np
from clips import MIN_FRAME_COUNT

_MAX_OBJECT_COUNT = 6


class Segmentation(NamedTuple):
    """One object in a clip.

    Attributes:
      masks: bool [T, H, W].
      confidences: [T], the predicted IoU of each mask; 0 where the object is absent.
      priority: how much the first mask resembles an object that one would track; above 0.
    """

    masks: np.ndarray
    confidences: np.ndarray
    priority: float


def select_objects(
    logits: np.ndarray, confidences: np.ndarray, motion: np.ndarray
) -> list[tuple[np.ndarray, float]]:
    """Returns the `xyxy` box and the priority of up to six compact, distinct segments.

    Args:
      logits: [N, S, S], candidate masks.
      confidences: [N], their predicted IoUs.
      motion: [S, S] in 0..1.
    """
    masks, side = logits > 0, logits.shape[-1]
    boxes = np.array([cv2.boundingRect(mask.astype(np.uint8)) for mask in masks])
    areas, box_areas = masks.sum((1, 2)) + 1e-3, boxes[:, 2:].prod(1)
    boxes[:, 2:] += boxes[:, :2]
    stability = (logits > 1).sum((1, 2)) / ((logits > -1).sum((1, 2)) + 1)
    border_counts = (boxes[:, :2] <= 1).sum(1) + (boxes[:, 2:] >= side - 1).sum(1)
    is_compact = (areas > 20) & (areas > 0.22 * box_areas) & (box_areas < 0.55 * side**2)
    is_valid = is_compact & (confidences > 0.6) & (stability > 0.62) & (border_counts < 3)
    quality, size = is_valid * confidences**2 * stability, areas / side**2
    speed = (masks * motion).sum((1, 2)) / areas
    # Large and moving segments alternate, because motion alone selects ripples and leaves.
    priorities = quality * [
        size.clip(max=0.15) ** 0.6 * 0.6**border_counts,
        size.clip(max=0.08) ** 0.3 * 0.55**border_counts * (0.2 + speed),
    ]
    selected = []
    for index in range(_MAX_OBJECT_COUNT):
        best = priorities[index % 2].argmax()
        if not priorities[index % 2, best]:
            break
        selected.append((boxes[best].astype(float), float(priorities[index % 2, best])))
        shared = (masks & masks[best]).sum((1, 2))
        is_distinct = shared / (areas + areas[best] - shared) < 0.3
        is_nested = shared / np.minimum(areas, areas[best]) > 0.5
        priorities *= is_distinct * np.where(is_nested, 0.4, 1)
    return selected


def find_usable_boxes(segmentation: Segmentation) -> dict[int, list[int]]:
    """Returns `xywh` by frame index, where the mask is confident, connected and plausibly sized."""
    boxes, previous_area = {}, None
    for index in np.flatnonzero(segmentation.confidences > 0.7).tolist():
        mask = segmentation.masks[index].astype(np.uint8)
        _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask)
        areas = statistics[1:, cv2.CC_STAT_AREA]
        if areas.max(initial=0) < max(50, 0.7 * areas.sum()):
            continue
        is_kept = np.r_[False, areas > 0.1 * areas.max()]  # Stray pixels would enlarge the box.
        x, y, w, h = cv2.boundingRect(is_kept[labels].astype(np.uint8))
        has_plausible_sides = min(w, h) >= max(7, max(w, h) / 6) and w * h < 0.6 * mask.size
        if not has_plausible_sides or areas.sum() < 0.2 * w * h:
            continue
        if previous_area and not 1 / 3 < areas.sum() / previous_area < 3:
            break  # The mask has switched to another object.
        boxes[index], previous_area = [x, y, w, h], areas.sum()
    return boxes


def compute_weight(
    frames: np.ndarray, segmentation: Segmentation, boxes: dict[int, list[int]]
) -> float:
    """Returns the sampling weight of a track with `boxes`, or 0 if it should be discarded."""
    if len(boxes) < min(len(frames), MIN_FRAME_COUNT):
        return 0.0
    crops = (frames[index, y : y + h, x : x + w] for index, (x, y, w, h) in boxes.items())
    thumbnails = np.array([cv2.resize(x, (12, 12), None, 0, 0, cv2.INTER_AREA) for x in crops])
    if len(frames) > 1:
        change = np.abs(thumbnails - thumbnails.mean(0)).mean()
        # A region that never changes is a caption or a static scene.
        return float((change > 3) * min(change, 18) * segmentation.priority**0.7)
    (x, y, w, h), (height, width) = boxes[0], frames.shape[1:3]
    # A segment that is plain, sparse or at the border is probably a wall, a road or the sky.
    is_clear = min(x, y, width - x - w, height - y - h) > 1 and min(w, h) >= max(18, max(w, h) / 4)
    is_textured = thumbnails[0].std((0, 1)).mean() > 12
    is_dense = segmentation.masks[0].sum() > 0.4 * w * h
    return float((is_clear and is_textured and is_dense) * segmentation.priority**2)
