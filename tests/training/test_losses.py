import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from siamjax.data.sampling.pairs import Pair
from siamjax.geometry.grids import make_anchors
from siamjax.nn import Prediction
from siamjax.training.optimizer import Optimizer
from siamjax.training.recipes.catalog import RECIPES

LN2 = np.log(2)


def compute_loss(recipe, logits, boxes, truth, present=True):
    recipe = RECIPES[recipe]
    side = recipe.tracker.framing.search_size
    pair = Pair(None, None, jnp.zeros((1, side, side, 3)), jnp.array([truth]), jnp.array([present]))
    prediction = Prediction(jnp.array([logits]), jnp.array([boxes]), None)
    return tuple(map(float, recipe.loss(recipe.tracker.network, prediction, pair)))


def test_logistic_loss_label_follows_target():
    rows, columns = np.indices((17, 17))
    near = np.abs(rows - 7) + np.abs(columns - 11) <= 2  # 24 pixels right and 8 up.
    logits = np.where(near, 0.0, -50.0)[..., None]
    assert near.sum() == 13
    assert compute_loss("siamfc", logits, 0, [14.0, -18, 20, 20]) == pytest.approx((LN2 / 2, 1))


def test_anchor_loss_matches_closed_form():
    truth = [-32.0, -32, 64, 64]
    # Every box is 1.5 times too wide, and every logit is 0.
    boxes = np.broadcast_to([-48.0, -32, 96, 64], make_anchors(17, 8, (1,) * 5).shape)
    actual = compute_loss("siamrpn", np.zeros((17, 17, 5)), boxes, truth)
    assert actual == pytest.approx((LN2 + 1.2 * np.log(1.5), 2 / 3), rel=1e-4)


def test_overlap_loss_matches_closed_form():
    truth, half = [-16.0, -16, 32, 32], np.broadcast_to([-16.0, -16, 16, 32], (10, 10, 1, 4))
    # Four cells are positive. IoU and GIoU are 1/2, and one side is 16 of 160 pixels off.
    actual = compute_loss("siamvit-tiny", np.zeros((10, 10, 1)), half, truth)
    assert actual == pytest.approx((100 * LN2 / 4 + 2 * 0.5 + 0.1, 0.5), rel=1e-4)
    absent = compute_loss("siamvit-tiny", np.full((10, 10, 1), -50.0), half, truth, present=False)
    assert absent == pytest.approx((0, 0), abs=1e-6)


def test_schedule_matches_closed_form():
    trapezoid = Optimizer(learning_rate=2.0).make_schedule(100)
    assert [trapezoid(step) for step in (6, 30, 65, 100)] == pytest.approx([2, 2, 1.01, 0.02])
    assert Optimizer(learning_rate=1.0, schedule="geometric").make_schedule(100)(
        50
    ) == pytest.approx(0.1)


def test_optimizer_scales_rate_by_layer():
    paths = ["backbone/patch_embed/bias", *(f"backbone/block{i}/fc1/bias" for i in range(3))]
    params = {path: jnp.zeros(1) for path in [*paths, "head/box0/bias"]}
    settings = Optimizer("sgd", 1.0, "geometric", clip=100.0, layer_decay=0.5, head_rate=4.0)
    optimizer = settings.build(params, 10)
    updates, _ = optimizer.update(optax.tree.ones_like(params), optimizer.init(params), params)
    assert [-float(updates[path][0]) for path in params] == [0.25, 0.25, 0.5, 1, 4]


def test_triplet_loss_averages_all_pairs():
    logits, rows = np.random.default_rng(0).normal(size=(17, 17, 1)), np.abs(np.arange(17) - 8)
    near = rows[:, None] + rows <= 2
    expected = np.log1p(np.exp(logits[~near] - logits[near].T)).mean()
    loss, _ = compute_loss("siamfc-triplet", logits, np.zeros((17, 17, 1, 4)), [-20.0, -30, 40, 60])
    assert loss == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("siamban", LN2 + (1 - 0.5)),
        ("siamcar", 2 * LN2 - 3 * np.log(0.501)),
        # The box covers 3 x 5 of the 49 cells; the focal weight at probability 0.5 is 1/4.
        ("siamfc++", (15 * 0.25 + 34 * 0.75) / 15 * LN2 / 4 + LN2 - 3 * np.log(0.501)),
        ("ocean", 2 * LN2 - np.log(0.501)),
    ],
)
def test_point_loss_matches_closed_form(name, expected):
    recipe, logits = RECIPES[name], jnp.zeros((1, 7, 7, 1))
    pair = Pair(None, None, None, jnp.array([[-12.0, -20, 24, 40]]), jnp.array([True]))
    boxes = jnp.broadcast_to(jnp.array([-12.0, -20, 24, 20]), (1, 7, 7, 1, 4))
    loss_function = jax.jit(lambda *arguments: recipe.loss(recipe.tracker.network, *arguments))
    actual = loss_function(Prediction(logits, boxes, None, (logits, logits)), pair)
    assert tuple(map(float, actual)) == pytest.approx((expected, 0.5), rel=1e-4)
