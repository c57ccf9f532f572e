"""The color guided filter (He et al., 2013), in its subsampled form (He and Sun, 2015)."""

import cv2
import numpy as np


def apply_guided_filter(
    guide: np.ndarray, values: np.ndarray, radius: int, regularization: float
) -> np.ndarray:
    """Smooths and upsamples `values` so that their edges follow those of `guide`, on the host.

    Within each window, the output is the affine function of color that best fits `values`.

    Args:
      guide: [H, W, 3] uint8.
      values: [h, w] float32 over the same area, at any resolution.
      radius: the window's half side, in cells of `values`.
      regularization: the color variance, for colors in 0..1, below which a window counts as flat.

    Returns:
      [H, W] float32.
    """

    def compute_local_mean(x: np.ndarray) -> np.ndarray:
        channels = x.reshape(*values.shape, -1)
        return cv2.blur(channels, (2 * radius + 1, 2 * radius + 1)).reshape(x.shape)

    guide = guide / np.float32(255)
    colors = cv2.resize(guide, values.shape[::-1], interpolation=cv2.INTER_AREA)
    mean_color, mean_value = compute_local_mean(colors), compute_local_mean(values)[..., None]
    covariance = compute_local_mean(colors[..., None] * colors[..., None, :])
    covariance -= mean_color[..., None] * mean_color[..., None, :]
    covariance += regularization * np.eye(3, dtype=np.float32)
    cross_covariance = compute_local_mean(colors * values[..., None]) - mean_color * mean_value
    slope = np.linalg.solve(covariance, cross_covariance[..., None])[..., 0]
    offset = mean_value - (slope * mean_color).sum(-1, keepdims=True)
    model = compute_local_mean(np.concatenate([slope, offset], axis=-1))
    model = cv2.resize(model, guide.shape[1::-1], interpolation=cv2.INTER_LINEAR)
    return np.einsum("hwc,hwc->hw", model[..., :3], guide) + model[..., 3]
