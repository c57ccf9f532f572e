import jax
import numpy as np
from scipy import ndimage

from siamjax.geometry.crops import crop, crop_on_host

FRAME = np.random.default_rng(0).integers(0, 256, (45, 71, 3), np.uint8)
FILL = np.array([10.0, 120, 240])


def sample_regions(count):
    """Returns regions of all sizes: inside the frame, across its edges and outside it."""
    rng = np.random.default_rng(1)
    corners, sizes = rng.uniform(-60, 90, (count, 2)), np.exp(rng.uniform(0, 5.5, (count, 2)))
    return np.hstack([corners, sizes]).astype(np.float32)


def test_crop_equals_slice_for_integer_region():
    np.testing.assert_allclose(
        crop(FRAME, [30, 5, 16, 16], 16, FILL), FRAME[5:21, 30:46], atol=0.01
    )


def test_crop_matches_scipy():
    steps = (np.arange(20) + 0.5) / 20
    for x, y, w, h in sample_regions(30):
        points = np.meshgrid(y + steps * h - 0.5, x + steps * w - 0.5, indexing="ij")
        expected = [
            ndimage.map_coordinates(plane, points, float, 1, "grid-constant", fill)
            for plane, fill in zip(FRAME.transpose(2, 0, 1), FILL, strict=True)
        ]
        np.testing.assert_allclose(
            crop(FRAME, [x, y, w, h], 20, FILL), np.dstack(expected), atol=0.02
        )


def test_crop_on_host_matches_crop():
    regions = sample_regions(300)
    on_device = jax.jit(crop, static_argnums=2)(FRAME, regions, 33, FILL)
    on_host = np.zeros(on_device.shape, np.uint8)
    noncontiguous = FRAME[..., ::-1].copy()[..., ::-1]
    for region, out in zip(regions, on_host, strict=True):
        crop_on_host(noncontiguous, region, FILL, out)
    assert np.abs(on_host - on_device).max() < 0.6
