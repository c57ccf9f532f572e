"""Tests of masks on request, with a network whose coarse mask is the crop's red area."""

import dataclasses

import cv2
import flax.linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from siamjax import InputError
from siamjax.geometry.framing import Framing
from siamjax.models import Network
from siamjax.nn import Prediction, TokenHead
from siamjax.tracking import BoxRegression, Tracker, TrackerConfig, segment_target
from siamjax.tracking.ops.color_model import apply_color_model
from siamjax.tracking.ops.guided_filter import apply_guided_filter
from siamjax.tracking.runtime.segmentation import capture_snapshot

RED, GRAY = (230, 20, 20), (90, 90, 90)


class RednessNetwork(Network):
    """Keeps a box of aspect ratio 4 / 3 unchanged, and scores high if its center is red."""

    head: TokenHead

    def embed(self, template, target_size, train=False):
        return target_size

    def match(self, embedding, search, train=False):
        redness = (search[..., :1].astype(jnp.float32) - 90) / 140
        coverage = flax.linen.avg_pool(redness, (4, 4), (4, 4))[..., 0].clip(0.01, 0.99)
        mask = jnp.log(coverage / (1 - coverage))
        box = 32 / 12**0.5 * jnp.array([-2, -1.5, 4, 3])
        return Prediction(mask[16, 16].reshape(1, 1, 1), box.reshape(1, 1, 1, 4), search, mask)


TRACKER = Tracker(
    "redness",
    TrackerConfig(
        RednessNetwork(TokenHead(16, mask_cells=4)),
        Framing(64, 128, "area"),
        BoxRegression(window_margin=1),
    ),
    {"network": {}},
)


def draw_triangles(size, *boxes):
    """Returns a frame with a red, asymmetric triangle in each box, and each triangle's mask."""
    masks = []
    for x, y, w, h in boxes:
        corners = np.int32([[x, y + h - 1], [x + w - 1, y + h * 0.8], [x + w * 0.3, y]])
        masks.append(cv2.fillPoly(np.zeros(size[::-1], np.uint8), [corners], 1) > 0)
    frame = np.full((*size[::-1], 3), GRAY, np.uint8)
    frame[np.any(masks, axis=0)] = RED
    return frame, masks


def compute_iou(first, second):
    return (first & second).sum() / (first | second).sum()


@pytest.mark.parametrize(
    ("size", "box"),
    [
        ((320, 200), (100, 60, 80, 60)),
        ((320, 200), (-20, 150, 80, 60)),
        ((320, 200), (200, 30, 24, 18)),
        ((3840, 2160), (900, 500, 1600, 1200)),
    ],
    ids=["inside", "corner", "small", "4K"],
)
def test_masks_follow_image_edges(size, box):
    frame, (expected,) = draw_triangles(size, box)
    stream = TRACKER.stream()
    stream.add(frame, box)
    first_mask = stream.masks()[0]
    stream.update(frame)
    for mask in first_mask, stream.masks()[0]:
        assert mask.dtype == bool
        # The network's mask has 9x7 cells in the box.
        assert compute_iou(mask, expected) > 0.95


def test_segment_target_accounts_for_mask_zoom():
    box = (100, 60, 80, 60)
    frame, (expected,) = draw_triangles((320, 200), box)
    network = RednessNetwork(TokenHead(16, mask_cells=4, mask_zoom=1.7))
    tracker = dataclasses.replace(
        TRACKER, config=dataclasses.replace(TRACKER.config, network=network)
    )
    mask = segment_target(tracker, tracker.init(tracker.params, frame, box), frame)
    assert compute_iou(mask, expected) > 0.95


def test_masks_exclude_identical_neighbor():
    boxes = [(60, 60, 80, 60), (144, 60, 80, 60)]
    frame, expected = draw_triangles((320, 200), *boxes)
    stream = TRACKER.stream()
    stream.remove(stream.add(frame, (0, 0, 40, 30)))
    ids = stream.add(frame, boxes)
    masks = stream.masks()
    assert list(masks) == ids
    for target, own, other in zip(ids, expected, expected[::-1], strict=True):
        assert compute_iou(masks[target], own) > 0.95
        assert (masks[target] & other).sum() < 0.02 * other.sum()


def test_masks_are_empty_for_invisible_target():
    frame, _ = draw_triangles((320, 200), (100, 60, 80, 60))
    stream = TRACKER.stream()
    stream.add(frame, (100, 60, 80, 60))
    frame[80:100, 130:150] = GRAY
    assert not stream.update(frame[:180]).visible[0]
    np.testing.assert_array_equal(stream.masks()[0], np.zeros((180, 320), bool))


def test_masks_ignore_later_writes_to_frame_and_equal_segment_target():
    box = (100, 60, 80, 60)
    frame, _ = draw_triangles((320, 200), box)
    state = TRACKER.init(TRACKER.params, frame, box)
    expected = segment_target(TRACKER, TRACKER.step(TRACKER.params, state, frame)[0], frame)
    stream = TRACKER.stream()
    stream.add(np.zeros_like(frame) + frame.mean((0, 1)).round().astype(np.uint8), box)
    stream.update(frame)
    frame[:] = 0
    assert expected.any()
    np.testing.assert_array_equal(stream.masks()[0], expected)


def test_masks_compile_only_on_first_request(caplog):
    # No other test has compiled this configuration.
    config = dataclasses.replace(TRACKER.config, framing=Framing(64, 128, "area", max_aspect=4))
    stream = dataclasses.replace(TRACKER, config=config).stream()
    with jax.log_compiles():
        for size in (320, 200), (500, 400):
            frame, _ = draw_triangles(size, (100, 60, 80, 60))
            stream.add(frame, (100, 60, size[0] / 4, 60))
            stream.update(frame)
            assert "predict_mask" not in caplog.text
            caplog.clear()
            stream.masks()
            assert "predict_mask" in caplog.text if size == (320, 200) else caplog.text == ""
            caplog.clear()


def test_masks_have_frame_shape_for_any_box():
    rng, stream = np.random.default_rng(0), TRACKER.stream()
    for _ in range(40):
        size = rng.integers(1, 900, 2)
        box_size = np.exp(rng.uniform(0, np.log(10 * size.max()), 2))
        box = [*rng.uniform(0.5 - box_size, size - 0.5), *box_size]
        target = stream.add(rng.integers(0, 256, (*size[::-1], 3), np.uint8), box)
        assert stream.masks()[target].shape == (size[1], size[0])
        stream.remove(target)


def test_capture_snapshot_is_bounded_for_large_box():
    frame, box = np.zeros((2160, 3840, 3), np.uint8), np.float32([0, 0, 3840, 2160])
    assert sum(patch.pixels.nbytes for patch in capture_snapshot(TRACKER, frame, box)) < 1e6


def test_segment_target_rejects_model_without_masks(pixel_tracker):
    with pytest.raises(InputError, match="'pixels' gives no masks"):
        segment_target(pixel_tracker, None, None)


def test_apply_color_model_resolves_uncertain_pixels_only_by_distinct_colors():
    pixels = np.uint8([[RED] * 50, [GRAY] * 50])
    probabilities = np.float32([[0.9] * 49 + [0.4], [0.1] * 49 + [0.6]])
    assert (apply_color_model(pixels, probabilities) > 0.5).tolist() == [[True] * 50, [False] * 50]
    unchanged = apply_color_model(np.zeros_like(pixels), probabilities)
    np.testing.assert_allclose(unchanged, probabilities, atol=1e-3)


def test_apply_guided_filter_matches_ridge_regression():
    rng = np.random.default_rng(0)
    guide, values = rng.integers(0, 256, (7, 9, 3), np.uint8), rng.random((7, 9), np.float32)
    inputs = np.dstack([guide / 255, np.ones((7, 9))])

    def fit_window(row, column):
        window = np.s_[row - 1 : row + 2, column - 1 : column + 2]
        rows = np.vstack([inputs[window].reshape(9, 4), (9 * 0.01) ** 0.5 * np.eye(4)[:3]])
        return np.linalg.lstsq(rows, np.append(values[window], [0, 0, 0]))[0]

    model = np.mean([fit_window(row, column) for row in (2, 3, 4) for column in (4, 5, 6)], axis=0)
    actual = apply_guided_filter(guide, values, 1, 0.01)[3, 5]
    assert actual == pytest.approx(inputs[3, 5] @ model, abs=1e-4)
