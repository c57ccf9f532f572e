"""Sharpens a coarse mask with color histograms of its own foreground and background."""

import numpy as np

_BIN_WIDTH, _BIN_COUNT = 24, 11  # For each 8-bit channel.
_PRIOR_PIXEL_COUNT = 2  # Keeps a rare color's estimate near the mean.
_ITERATION_COUNT = 3
_EPSILON = 1e-4


def apply_color_model(pixels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Returns `probabilities` [H, W] updated by the colors of `pixels` [H, W, 3], on the host.

    It is expectation-maximization: each pixel's odds are multiplied by its color's likelihood
    ratio under the current estimate. Colors that both sides share leave the odds unchanged.
    """

    def compute_odds(probability: np.ndarray) -> np.ndarray:
        return (probability + _EPSILON) / (1 - probability + _EPSILON)

    bins = np.ravel_multi_index(tuple((pixels // _BIN_WIDTH).reshape(-1, 3).T), (_BIN_COUNT,) * 3)
    counts, estimate = np.bincount(bins) + _PRIOR_PIXEL_COUNT, probabilities.ravel()
    prior_odds = compute_odds(estimate)
    for _ in range(_ITERATION_COUNT):
        mean = estimate.mean()
        by_color = (np.bincount(bins, estimate) + _PRIOR_PIXEL_COUNT * mean) / counts
        odds = prior_odds * compute_odds(by_color)[bins] / compute_odds(mean)
        estimate = odds / (1 + odds)
    return estimate.reshape(probabilities.shape).astype(np.float32)
