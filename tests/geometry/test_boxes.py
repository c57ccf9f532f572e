import jax
import jax.numpy as jnp
import numpy as np
import pytest

from siamjax.geometry import boxes, grids
from siamjax.geometry.framing import Framing


@pytest.mark.parametrize("array", [np.array, jnp.array])
def test_box_conversions_match_known_values(array):
    box = array([10.0, 20.0, 4.0, 8.0])
    assert boxes.xywh_to_cxcywh(box).tolist() == [12, 24, 4, 8]
    assert boxes.xywh_to_xyxy(box).tolist() == [10, 20, 14, 28]
    assert type(boxes.xywh_to_xyxy(box)) is type(box)


def test_box_conversions_round_trip():
    box = np.random.default_rng(0).uniform(1, 99, (3, 5, 4))
    np.testing.assert_allclose(boxes.cxcywh_to_xywh(boxes.xywh_to_cxcywh(box)), box)
    np.testing.assert_allclose(boxes.xyxy_to_xywh(boxes.xywh_to_xyxy(box)), box)


def test_iou_and_giou_match_pixel_counts():
    for a, b in np.random.default_rng(0).integers(1, 12, (200, 2, 4)):
        masks = np.zeros((2, 24, 24), bool)
        for mask, (x, y, w, h) in zip(masks, (a, b), strict=True):
            mask[y : y + h, x : x + w] = True
        union = masks.any(0)
        hull = np.prod([np.ptp(index) + 1 for index in union.nonzero()])
        expected = masks.all(0).sum() / union.sum()
        assert boxes.iou(a, b) == pytest.approx(expected)
        assert boxes.giou(a, b) == pytest.approx(expected - 1 + union.sum() / hull)


def test_giou_has_gradient_for_disjoint_boxes():
    gradient = jax.grad(boxes.giou)(jnp.array([0.0, 0, 2, 2]), jnp.array([10.0, 0, 2, 2]))
    assert gradient[0] > 0


def test_framing_computes_known_regions():
    box = jnp.array([100.0, 50, 40, 10])
    # (40 + 25) * (10 + 25) = 2275
    np.testing.assert_allclose(Framing().compute_template_region(box)[2:], 2275**0.5, rtol=1e-6)
    np.testing.assert_allclose(
        Framing(80, 160, "area").compute_search_region(box), [80, 15, 80, 80]
    )


def test_framing_limits_aspect_ratio():
    size = jnp.array([500.0, 10])
    width, height = size / Framing(80, 160, "area", max_aspect=5).compute_template_extent(size)
    assert width / height == pytest.approx(5)
    assert width * height == pytest.approx(1 / 4)


def test_make_anchors_matches_siamrpn():
    anchors = boxes.xywh_to_cxcywh(grids.make_anchors(17, 8, (0.33, 0.5, 1, 2, 3)))
    assert anchors[0, 0, :, 2:].tolist() == [[104, 32], [88, 40], [64, 64], [40, 80], [32, 96]]
    np.testing.assert_allclose(anchors[0, 10, 2, :2], [16, -64], atol=1e-4)
