"""Convex outlines of targets, from which a box is recomputed after a rotation."""

import cv2
import numpy as np

_ANGLES = np.arange(16) * np.pi / 8
_DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1)

# A superellipse, for a target without a mask: most objects do not fill their box's corners.
DEFAULT_OUTLINE = (np.sign(_DIRECTIONS) * np.abs(_DIRECTIONS) ** 0.8 / 2).astype(np.float32)


def compute_outline(mask: np.ndarray) -> np.ndarray:
    """Returns the extreme points [16, 2] of a bool `mask` [H, W] in 16 directions.

    The points are `x, y` in units of the mask's bounding box, relative to its center.
    """
    contours, _ = cv2.findContours(
        mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    if not contours:
        return DEFAULT_OUTLINE
    points = np.concatenate(contours)[:, 0]
    outline = points[(points @ _DIRECTIONS.T).argmax(0)]
    size = np.ptp(outline, axis=0)
    return (outline - outline.min(0)) / size - 0.5 if size.all() else DEFAULT_OUTLINE
