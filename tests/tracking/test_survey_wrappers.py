"""Masks, box refinement, learned updates and distractors, on networks with known outputs."""

import dataclasses

import cv2
import flax.linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from siamjax import registry
from siamjax.cli.main import main
from siamjax.geometry.framing import Framing
from siamjax.models import Network
from siamjax.nn import Prediction, UpdateNet
from siamjax.tracking import (
    BoxRegression,
    LearnedUpdate,
    MaskRegression,
    RefineBox,
    RerankDistractors,
    Tracker,
    TrackerConfig,
)
from siamjax.weights import store

POINTS = 8 * (np.stack(np.mgrid[:17, :17][::-1], axis=-1) - 8.0)


@registry.register("test-bright")
class BrightnessNetwork(Network):
    """Detects and segments any bright area as a 64-pixel square. Its embedding is a color."""

    stride = 8

    def embed(self, template, target_size, train=False):
        return template[59:68, 59:68].mean((0, 1))

    def match(self, embedding, search, train=False):
        brightness = search.max(-1) / 255
        sums = flax.linen.avg_pool(brightness[32:223, 32:223, None], (63, 63), (8, 8))
        logits = 10 * sums[..., 0] - 8
        boxes = np.concatenate([POINTS - 32, np.full_like(POINTS, 64)], axis=-1)
        return Prediction(logits[..., None], jnp.asarray(boxes)[:, :, None], logits, brightness)

    def segment(self, prediction, cell):
        column, row = 8 * cell[0]
        return 10 * jax.lax.dynamic_slice(prediction.details, (0, row, column), (1, 127, 127)) - 5


class ConstantBoxNetwork(Network):
    """Always predicts the box from (-8, -16) to (12, 16) of its crop."""

    def embed(self, template, target_size, train=False):
        return target_size

    def match(self, embedding, search, train=False):
        boxes = jnp.array([[0.0, 0, 9, 9], [-8, -16, 20, 32]])
        return Prediction(jnp.array([[[0.0, 1]]]), boxes[None, None], search)


def draw_squares(*squares):
    frame = np.zeros((260, 400, 3), np.uint8)
    for x, y, color in squares:
        frame[y : y + 64, x : x + 64] = color
    return frame


def make_tracker(*wrappers, **params):
    config = TrackerConfig(BrightnessNetwork(), Framing(), BoxRegression(0.01, 0.0), wrappers)
    return Tracker("bright", config, {"network": {}} | params)


def test_refine_box_reports_box_without_moving_search_box():
    tracker = make_tracker(RefineBox(ConstantBoxNetwork(), Framing(64, 64, "area")), refiner={})
    state = tracker.init(tracker.params, draw_squares((100, 90, 255)), [100, 90, 64, 64])
    state, result = tracker.step(tracker.params, state, draw_squares((116, 82, 255)))
    np.testing.assert_allclose(state.search_box, [116, 82, 64, 64], atol=0.3)
    np.testing.assert_allclose(result.box, [148 - 16, 114 - 32, 40, 64], atol=0.3)


def test_rerank_distractors_rejects_nearer_distractor(run_tracker):
    red, green = (255, 0, 0), (0, 255, 0)
    frames = [draw_squares((160, 90, red)), draw_squares((96, 90, red), (176, 90, green))]
    plain_boxes = run_tracker(make_tracker(), frames, [160, 90, 64, 64])[0]
    reranked_boxes = run_tracker(make_tracker(RerankDistractors()), frames, [160, 90, 64, 64])[0]
    np.testing.assert_allclose(
        [plain_boxes[0, :2], reranked_boxes[0, :2]], [[176, 90], [96, 90]], atol=1
    )


def test_learned_update_adds_correction_to_initial_embedding():
    # These weights add the latest embedding's blue channel to the red one.
    layers = {"Dense_0": np.eye(9)[:, 8:], "Dense_1": np.eye(3)[:1]}
    weights = {k: {"kernel": v, "bias": np.zeros(v.shape[1])} for k, v in layers.items()}
    tracker = make_tracker(LearnedUpdate(UpdateNet(1)), updater={"params": weights})
    state = tracker.init(tracker.params, draw_squares((100, 90, (0, 255, 10))), [100, 90, 64, 64])
    state, _ = tracker.step(tracker.params, state, draw_squares((100, 90, (0, 255, 70))))
    np.testing.assert_allclose(state.template_embedding, [70, 255, 10])


@pytest.fixture
def track_command(tmp_path):
    (tmp_path / "clip").mkdir()
    for index, corner in enumerate([(100, 90), (121, 80)]):
        cv2.imwrite(str(tmp_path / "clip" / f"{index}.png"), draw_squares((*corner, 255)))
    return ["track", str(tmp_path / "clip"), "--box=100,90,64,64", f"--masks={tmp_path / 'masks'}"]


def test_track_writes_masks_at_object_position(track_command, tmp_path, capsys):
    config = dataclasses.replace(make_tracker().config, decoder=MaskRegression(0.01, 0.0))
    store.save(tmp_path / "model", config, {"network": {"params": {"unused": np.ones(1)}}})
    command = [*track_command, f"--model={tmp_path / 'model'}"]
    assert main(command) == 0
    for name, corner in ("000000.png", (100, 90)), ("000001.png", (121, 80)):
        mask = cv2.imread(str(tmp_path / "masks" / "0" / name))
        assert (mask != draw_squares((*corner, 255))).any(-1).sum() < 10
    assert main(command) == 2
    assert "expected a new or empty" in capsys.readouterr().err


def test_track_rejects_masks_without_mask_model_before_writing(track_command, tmp_path, capsys):
    assert main([*track_command, "--model=siamvit-nano", f"--out={tmp_path / 'rows.csv'}"]) == 2
    assert "gives no masks" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["clip"]
