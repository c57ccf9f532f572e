"""Cropping regions from frames, on the device or on the host, with equal results.

A region is an `xywh` box in frame pixels. Any part outside the frame is padded with one color.
Both implementations sample bilinearly on a fixed grid, so their cost depends on neither the frame
size nor the region size.
"""

import itertools
import math
from collections.abc import Iterator

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike


def compute_cell_centers(count: int) -> np.ndarray:
    """[count, count, 2] `x, y` of a grid's cells, in units of its side, from its center."""
    steps = (np.arange(count, dtype=np.float32) + 0.5) / count - 0.5
    return np.stack(np.meshgrid(steps, steps), axis=-1)


def compute_bilinear_taps(
    image_size: jax.Array, x: jax.Array, y: jax.Array
) -> list[tuple[jax.Array, jax.Array, jax.Array]]:
    """Returns the row, column and weight of the four pixels around each point.

    Args:
      image_size: [2] width and height.
      x, y: coordinates that broadcast together. Pixel i covers i..i+1.

    Returns:
      Rows and columns inside the image. A pixel that would be outside has weight 0.
    """

    def get_taps(position: jax.Array, length: jax.Array) -> Iterator[tuple[jax.Array, jax.Array]]:
        lower = jnp.floor(position - 0.5)
        for pixel in (lower, lower + 1):
            weight = (1 - jnp.abs(position - 0.5 - pixel)) * ((pixel >= 0) & (pixel < length))
            yield pixel.astype(jnp.int32).clip(0, length - 1), weight

    rows, columns = get_taps(y, image_size[1]), get_taps(x, image_size[0])
    return [(row, column, a * b) for (row, a), (column, b) in itertools.product(rows, columns)]


def crop(frame: jax.Array, regions: jax.Array, size: int, fill: ArrayLike) -> jax.Array:
    """Crops `regions` [..., 4] from `frame` [H, W, C] on the device: float32 [..., size, size, C].

    `fill` [C] is the padding color.

    >>> crop(frame, jnp.array([10.0, 20.0, 64.0, 48.0]), 127, fill=jnp.zeros(3)).shape
    (127, 127, 3)
    """
    frame, regions = jnp.asarray(frame), jnp.asarray(regions)[..., None]
    steps = compute_cell_centers(size)[0, :, 0] + 0.5
    x, y = (regions[..., axis, :] + steps * regions[..., axis + 2, :] for axis in (0, 1))
    taps = compute_bilinear_taps(jnp.array(frame.shape[1::-1]), x[..., None, :], y[..., None])
    fill = jnp.asarray(fill, jnp.float32)
    return sum(((frame[row, col] - fill) * weight[..., None] for row, col, weight in taps), fill)


def crop_on_host(frame: np.ndarray, region: np.ndarray, fill: np.ndarray, out: np.ndarray) -> None:
    """Crops one `region` [4] from `frame` [H, W, 3] into `out` [size, size, 3], both uint8."""
    x, y, width, height = region.tolist()
    size = len(out)
    # OpenCV copies an array that is not contiguous, such as `bgr[..., ::-1]`, so it receives
    # only the slice that the region covers.
    left = min(max(math.floor(x) - 1, 0), frame.shape[1] - 1)
    top = min(max(math.floor(y) - 1, 0), frame.shape[0] - 1)
    right = max(math.ceil(x + width) + 1, left + 1)
    bottom = max(math.ceil(y + height) + 1, top + 1)
    step_x, step_y = width / size, height / size
    # OpenCV's integer coordinates are pixel centers, and ours are pixel corners.
    to_frame = [
        [step_x, 0, x - left + step_x / 2 - 0.5],
        [0, step_y, y - top + step_y / 2 - 0.5],
    ]
    cv2.warpAffine(
        frame[top:bottom, left:right],
        np.array(to_frame),
        (size, size),
        dst=out,
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderValue=fill.tolist(),
    )
