import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

from siamjax import InputError
from siamjax.nn import MatchingActor, Policy, TwoStreamActor
from siamjax.nn.policy import compute_margin_map, resize_response


def init_shapes(network, *inputs):
    return jax.eval_shape(network.init, jax.random.key(0), *inputs)


def test_policy_parameter_count_matches_paper():
    variables = init_shapes(Policy(), jnp.zeros((17, 17)))
    assert sum(leaf.size for leaf in jax.tree.leaves(variables)) == 78_443


def test_policy_rejects_unknown_state():
    with pytest.raises(InputError, match="did you mean 'margin'"):
        init_shapes(Policy("margins"), jnp.zeros((17, 17)))


@pytest.mark.parametrize("cells", [10, 17, 33])
def test_resize_response_aligns_corners(cells):
    response = np.random.default_rng(cells).normal(size=(cells, cells)).astype(np.float32)
    expected = ndimage.zoom(response, 33 / cells, order=1, mode="nearest")
    np.testing.assert_allclose(resize_response(response), expected, atol=1e-5)


def test_margin_map_matches_formula():
    response = np.random.default_rng(0).normal(size=(5, 7)).astype(np.float32)
    response[1, 4] = 9
    margins = np.asarray(jax.jit(compute_margin_map)(response, 0.3))
    assert margins[1, 4] == 0
    for row, column in [(0, 0), (1, 5), (4, 1)]:
        falloff = 1 - math.exp(-0.3 * ((row - 1) ** 2 + (column - 4) ** 2) / 2)
        assert margins[row, column] == pytest.approx((9 - response[row, column]) / falloff, 1e-5)
    assert np.isfinite(jax.jit(jax.grad(lambda h: compute_margin_map(h).sum()))(response)).all()


def test_apply_action_scales_by_box_size():
    box, action = jnp.array([10.0, 20, 40, 80]), jnp.array([0.5, -0.25, 1])
    np.testing.assert_allclose(
        TwoStreamActor().apply_action(box, action), [29, -2, 42, 84], atol=1e-4
    )
    np.testing.assert_allclose(TwoStreamActor().get_region(box), [-50, -100, 160, 320])


@pytest.mark.parametrize("actor", [MatchingActor(), TwoStreamActor()])
def test_expert_action_inverts_apply_action(actor):
    rng = np.random.default_rng(0)
    boxes, actions = jnp.asarray(rng.uniform(10, 90, (50, 4))), rng.uniform(-1, 1, (50, 3))
    recovered = jax.jit(
        lambda: actor.compute_expert_action(boxes, actor.apply_action(boxes, actions))
    )()
    np.testing.assert_allclose(recovered, actions, atol=1e-4)


def test_two_stream_layers_match_paper():
    crop = jnp.zeros((107, 107, 3))
    actor = init_shapes(TwoStreamActor(), crop, crop)["params"]
    critic = init_shapes(TwoStreamActor().make_critic(), crop, crop, jnp.zeros(3))["params"]
    assert actor["trunk"]["stream"]["kernel"].shape == (4608, 512)
    assert actor["trunk"]["hidden"]["kernel"].shape == (1024, 512)
    assert critic["out"]["kernel"].shape == (515, 1)
