import numpy as np
import pytest

from siamjax.data.regions import Code, Mask
from siamjax.evaluation.pixel_overlap import compute_pixel_overlap
from siamjax.geometry.boxes import iou

FRAME = np.array([0, 0, 20, 10.0])


def count_covered_pixels(region, mode="vot"):
    """Returns the number of pixels that a region covers in a 20x10 frame."""
    frame_area = 21 * 11 if mode == "pysot" else 200
    return round(frame_area * compute_pixel_overlap(region, FRAME, (20, 10), mode))


@pytest.mark.parametrize(
    ("region", "vot", "pysot"),
    [
        ([2, 1, 4, 3], 12, 20),
        ([18, -1, 9, 3], 4, 9),
        ([2, 1, -4, 3], 0, 0),
        ([2, 1, 6, 1, 6, 4, 2, 4], 20, 20),
        ([4, 0, 6, 2, 4, 4, 2, 2], 13, 11),  # pysot drops a diamond's two tips.
        ([0, 0, 6, 0, 6, 4, 4, 4, 4, 2, 2, 2, 2, 4, 0, 4], 33, 33),  # An arch.
        ([30, 1, 36, 1, 36, 4, 30, 4], 0, 0),
    ],
)
def test_pixel_overlap_matches_manual_counts(region, vot, pysot):
    region = np.array(region, float)
    assert (count_covered_pixels(region), count_covered_pixels(region, "pysot")) == (vot, pysot)


def test_pixel_overlap_handles_masks_and_codes():
    mask = Mask((2, 1, 3, 2), np.array([1, 4, 1]))  # 011 over 110
    assert compute_pixel_overlap(np.array([3, 1, 2, 1.0]), mask, None) == 2 / 4
    assert compute_pixel_overlap(mask, mask, (3, 9)) == 1
    assert compute_pixel_overlap(Code.STARTED, mask, None) == 0


def test_pixel_overlap_equals_iou_for_integer_boxes():
    for a, b in np.random.default_rng(0).integers(1, 20, (200, 2, 4)).astype(float):
        assert compute_pixel_overlap(a, b, (50, 40)) == pytest.approx(iou(a, b))
