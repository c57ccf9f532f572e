import flax.linen
import jax
import numpy as np
import pytest
from scipy import ndimage
from scipy.special import expit, softmax

from siamjax import nn
from siamjax.nn.matchers.transformers import make_sine_positions

sample_normal = np.random.default_rng(0).standard_normal
MAP = (5, 5, 16)


class MatcherRunner(flax.linen.Module):
    """Applies a matcher to template and search features."""

    matcher: nn.Matcher

    def __call__(self, template, search):
        size = jax.numpy.full((*template.shape[:-3], 2), 1 / 3)
        return self.matcher(self.matcher.embed(template, size=size), search)


# Each module, with the shapes of one sample's arguments.
MODULES = {
    "alexnet": (nn.AlexNet((4, 8, 8, 8, 8)), [(87, 95, 3)]),
    "resnet": (nn.ResNet((1, 1), max_stride=4), [(16, 20, 3)]),
    "vit": (nn.ViT(4, 8, 2, 2, layer_scale=True), [(8, 8, 3), (2, 2, 8)]),
    "non-local": (nn.NonLocal(), [MAP]),
    "se": (nn.SqueezeExcite(4), [MAP]),
    "score-head": (nn.ScoreHead(calibrate=True), [[(5, 5, 1)]]),
    "anchor-head": (nn.AnchorHead(width=8), [[MAP, MAP]]),
    "token-head": (nn.TokenHead(), [[MAP]]),
    "point-head": (nn.PointHead(nn.ConvTower(4, 1, 3, group_norm=True), "overlap", 8, 2), [[MAP]]),
    "corner-head": (nn.CornerHead(8, 1), [[MAP]]),
    "graph-attention": (MatcherRunner(nn.GraphAttention(8)), [(3, 3, 16), MAP]),
    "acm": (MatcherRunner(nn.AsymmetricConvolution(8, 3)), [(3, 3, 16), MAP]),
    "cross-attention": (MatcherRunner(nn.CrossAttention(1, 2, 8)), [(3, 3, 16), MAP]),
    "encoder-decoder": (MatcherRunner(nn.EncoderDecoder(1, 2, 8)), [(3, 3, 16), MAP]),
}


def make_batch(shapes):
    if isinstance(shapes, list):
        return tuple(map(make_batch, shapes))
    return sample_normal((3, *shapes), np.float32)


def make_random_variables(module, *arguments):
    shapes = jax.eval_shape(module.init, jax.random.key(0), *arguments)
    variables = jax.tree.map(lambda leaf: 0.1 * sample_normal(leaf.shape, np.float32), shapes)
    return variables | {"batch_stats": jax.tree.map(np.exp, variables.get("batch_stats", {}))}


@pytest.mark.parametrize("name", MODULES)
def test_module_supports_jit_vmap_and_grad(name):
    module, shapes = MODULES[name]
    arguments = make_batch(shapes)
    variables = make_random_variables(module, *arguments)

    def get_first_output(variables, *arguments):
        return jax.tree.leaves(module.apply(variables, *arguments))[0]

    @jax.jit
    def apply_transformations(variables, arguments):
        mapped = jax.vmap(lambda sample: get_first_output(variables, *sample))(arguments)
        gradients = jax.grad(lambda v: (get_first_output(v, *arguments) ** 2).sum())(variables)
        return get_first_output(variables, *arguments), mapped, gradients["params"]

    batched, mapped, gradients = apply_transformations(variables, arguments)
    np.testing.assert_allclose(mapped, batched, rtol=1e-3, atol=1e-4)
    assert 0 < sum(np.abs(gradient).sum() for gradient in jax.tree.leaves(gradients)) < np.inf


def apply_dense(layer, x):
    return x @ layer["kernel"] + layer["bias"]


def test_non_local_matches_formula():
    x = sample_normal((3, 4, 8), np.float32)
    variables = make_random_variables(nn.NonLocal(), x)
    layers, cells = variables["params"], x.reshape(12, 8)
    weights = softmax(
        apply_dense(layers["theta"], cells) @ apply_dense(layers["phi"], cells).T / 2, axis=1
    )
    expected = cells + apply_dense(layers["out"], weights @ apply_dense(layers["g"], cells))
    np.testing.assert_allclose(
        nn.NonLocal().apply(variables, x).reshape(12, 8), expected, atol=1e-5
    )


def test_squeeze_excite_matches_formula():
    x, block = sample_normal((3, 4, 8), np.float32), nn.SqueezeExcite(2)
    variables = make_random_variables(block, x)
    layers = variables["params"]
    gate = expit(apply_dense(layers["fc2"], apply_dense(layers["fc1"], x.mean((0, 1))).clip(0)))
    np.testing.assert_allclose(block.apply(variables, x), 2 * gate * x, atol=1e-5)


def test_pixelwise_correlation_orders_channels_row_major():
    z, x = sample_normal((2, 3, 4), np.float32), sample_normal((5, 6, 4), np.float32)
    actual = nn.pixelwise_correlation(z, x)
    assert actual.shape == (5, 6, 6)
    np.testing.assert_allclose(actual[4, 1, 1 * 3 + 2], z[1, 2] @ x[4, 1], atol=1e-5)


def test_correlation_filter_matches_ridge_regression():
    z, matcher = sample_normal((5, 5, 2)), nn.CorrelationFilter(0.1, spread=1.0, trim=0)
    hann = np.hanning(7)[1:-1]
    windowed, shifts = z * np.outer(hann, hann)[..., None], list(np.ndindex(5, 5))
    samples = np.array([np.roll(windowed, (-i, -j), (0, 1)).ravel() for i, j in shifts])
    labels = [np.exp(-(min(i, 5 - i) ** 2 + min(j, 5 - j) ** 2) / 2) for i, j in shifts]
    expected = np.linalg.solve(samples.T @ samples + 0.1 * 25 * np.eye(50), samples.T @ labels)
    solved = matcher.embed(z)
    np.testing.assert_allclose(solved.ravel(), expected, atol=1e-5)

    x = sample_normal((8, 8, 2))
    (response,) = matcher(solved, x)
    np.testing.assert_allclose(response[3, 1, 0], x[3:8, 1:6].ravel() @ expected, atol=1e-5)


def test_graph_attention_ignores_template_context():
    z, x, full = sample_normal((3, 3, 16)), sample_normal(MAP), MODULES["graph-attention"][0]
    variables, run = make_random_variables(full, z, x), jax.jit(full.apply)
    changed_context, changed_target = sample_normal(z.shape), z.copy()
    changed_context[1, 1], changed_target[1, 1] = z[1, 1], 5.0
    np.testing.assert_allclose(run(variables, changed_context, x), run(variables, z, x), atol=1e-5)
    assert np.abs(run(variables, changed_target, x)[0] - run(variables, z, x)[0]).max() > 1e-4


def test_make_sine_positions_encodes_row_then_column():
    row, column = 2 * np.pi * 2 / 5, 2 * np.pi * 4 / 5
    expected = [f(u / step) for u in (row, column) for step in (1, 100) for f in (np.sin, np.cos)]
    np.testing.assert_allclose(make_sine_positions(5, 8)[1 * 5 + 3], expected, atol=1e-6)


def test_point_head_samples_overlap_logits_in_box():
    x, head = sample_normal((7, 7, 4), np.float32), nn.PointHead(nn.ConvTower(depth=0), "overlap")
    variables = make_random_variables(head, (x,))
    variables["params"]["gains"][:], variables["params"]["box_out0"]["bias"][:] = 1, (2, 3, 2.5, 1)
    actual = jax.jit(head.apply)(variables, (x,))
    point_logits, (left, top, w, h) = (
        apply_dense(variables["params"]["second_out0"], x),
        actual.boxes[3, 4, 0],
    )
    points = [(top + h * i / 6, left + w * j / 6) for i in (1, 3, 5) for j in (1, 3, 5)]
    cells = np.array(points)[..., None] / 8 + 3
    expected = sum(
        ndimage.map_coordinates(point_logits[..., k], cells[k], order=1) for k in range(9)
    )
    np.testing.assert_allclose(actual.details.second[3, 4], expected, atol=1e-4)


def test_corner_head_locates_heatmap_peaks():
    head, x = nn.CornerHead(depth=0, stride=16), np.zeros((5, 5, 2), np.float32)
    x[1, 0, 0] = x[4, 2, 1] = 1
    variables = make_random_variables(head, (x,))
    for name, kernel in ("near_out", [[50], [0]]), ("far_out", [[0], [50]]):
        variables["params"][name]["kernel"][:] = kernel
    np.testing.assert_allclose(head.apply(variables, (x,)).boxes.ravel(), [-32, -16, 32, 48], 1e-5)


def test_ciresnet_is_translation_equivariant():
    backbone, image = (
        nn.CIResNet((1, 2), width=4),
        100 + 50 * sample_normal((95, 95, 3), np.float32),
    )
    variables, run = make_random_variables(backbone, image), jax.jit(backbone.apply)
    variables = jax.tree.map(lambda leaf: 4 * leaf, variables)
    full, shifted = run(variables, image), run(variables, image[8:, 16:])
    np.testing.assert_allclose(shifted, full[1:, 2:], atol=1e-4)
    assert shifted.std((0, 1)).max() > 1e-2
