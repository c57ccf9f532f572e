"""Compares networks with plain NumPy forward passes, on seeded random weights and crops.

The convolutional references read PyTorch's keys and axis order, so they also cover the importer.
"""

import jax
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit, softmax

from siamjax import nn
from siamjax.models import SiamViT
from siamjax.weights.importing import converter
from siamjax.weights.importing.families import FAMILIES


def make_crops(*sizes):
    rng = np.random.default_rng(1)
    return [rng.uniform(0, 255, (size, size, 3)).astype(np.float32) for size in sizes]


def make_state_dict(family):
    rng, state_dict = np.random.default_rng(0), {}
    for key, shape, _ in converter.make_plans(family)[0].values():
        if len(shape) > 1:
            state_dict[key] = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        elif key.endswith(("weight", "running_var")):
            state_dict[key] = rng.uniform(0.5, 1.5, shape)
        else:
            state_dict[key] = rng.normal(0, 0.1, shape)
    return state_dict


def predict_imported(family, state_dict, template, search):
    variables = converter.convert_arrays(state_dict, family)
    return jax.jit(FAMILIES[family].config.network.apply)(variables, template, np.ones(2), search)


def convolve(state_dict, name, x, stride=1):
    """Applies `torch.nn.Conv2d` to `x` [C, H, W]."""
    kernel = state_dict[f"{name}.weight"]
    windows = sliding_window_view(x, kernel.shape[2:], (1, 2))[:, ::stride, ::stride]
    group_count = len(x) // kernel.shape[1]
    groups = zip(np.split(kernel, group_count), np.split(windows, group_count), strict=True)
    y = np.concatenate([np.tensordot(k, w, ((1, 2, 3), (0, 3, 4))) for k, w in groups])
    return y + np.reshape(state_dict.get(f"{name}.bias", 0), (-1, 1, 1))


def convolve_and_normalize(state_dict, name, index, x, stride=1, epsilon=1e-5):
    y = convolve(state_dict, f"{name}.{index}", x, stride)
    scale, bias, mean, variance = (
        state_dict[f"{name}.{index + 1}.{key}"][:, None, None]
        for key in ("weight", "bias", "running_mean", "running_var")
    )
    return (y - mean) / np.sqrt(variance + epsilon) * scale + bias


def apply_alexnet_stem(state_dict, layers, x, epsilon):
    """Applies AlexNet's first four layers."""
    for number, (name, index) in enumerate(layers):
        x = convolve_and_normalize(state_dict, name, index, x, 1 if number else 2, epsilon).clip(0)
        if number < 2:
            x = sliding_window_view(x, (3, 3), (1, 2))[:, ::2, ::2].max((3, 4))
    return x


def correlate_channels(template, search):
    windows = sliding_window_view(search, template.shape[1:], (1, 2))
    return np.einsum("cyxij,cij->cyx", windows, template)


def assert_close(actual, expected):
    """The tolerance is relative to the variation, so a constant output cannot pass."""
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-3 * expected.std())


def test_siamfc_matches_numpy():
    state_dict, crops = make_state_dict("siamfc-pytorch"), make_crops(103, 135)

    def extract_features(crop):
        layers = [(f"backbone.conv{number}", 0) for number in range(1, 5)]
        x = apply_alexnet_stem(state_dict, layers, crop.transpose(2, 0, 1), 1e-6)
        return convolve(state_dict, "backbone.conv5.0", x)

    expected = 1e-3 * correlate_channels(*map(extract_features, crops)).sum(0)
    assert_close(predict_imported("siamfc-pytorch", state_dict, *crops).logits[..., 0], expected)


def test_siamrpn_matches_numpy():
    state_dict, crops = make_state_dict("pysot-alexnet"), make_crops(111, 127)
    state_dict["backbone.features.0.weight"] /= 255  # Keeps the box offsets in a realistic range.
    state_dict["rpn_head.loc.head.3.weight"] /= 10

    def extract_features(crop):
        layers = [("backbone.features", index) for index in (0, 4, 8, 11)]
        x = apply_alexnet_stem(state_dict, layers, crop[..., ::-1].transpose(2, 0, 1), 1e-5)
        return convolve_and_normalize(state_dict, "backbone.features", 14, x)

    template, search = map(extract_features, crops)

    def apply_branch(name):
        x = correlate_channels(
            convolve_and_normalize(state_dict, f"{name}.conv_kernel", 0, template).clip(0),
            convolve_and_normalize(state_dict, f"{name}.conv_search", 0, search).clip(0),
        )
        x = convolve_and_normalize(state_dict, f"{name}.head", 0, x).clip(0)
        x = convolve(state_dict, f"{name}.head.3", x)
        return x.reshape(-1, 5, 3, 3).transpose(0, 2, 3, 1)

    background, foreground = apply_branch("rpn_head.cls")
    dx, dy, dw, dh = apply_branch("rpn_head.loc")
    # pysot's anchors for stride 8, scale 8 and ratios 0.33, 0.5, 1, 2 and 3.
    anchor_w, anchor_h = np.array([[104, 88, 64, 40, 32], [32, 40, 64, 80, 96]])
    y, x = np.mgrid[-8:9:8, -8:9:8][..., None]
    w, h = anchor_w * np.exp(dw), anchor_h * np.exp(dh)
    boxes = np.stack([x + dx * anchor_w - w / 2, y + dy * anchor_h - h / 2, w, h], axis=-1)

    actual = predict_imported("pysot-alexnet", state_dict, *crops)
    assert_close(actual.logits, foreground - background)
    np.testing.assert_allclose(actual.boxes, boxes, rtol=0, atol=1e-2)


def apply_dense(layer, x):
    return x @ layer["kernel"] + layer["bias"]


def apply_layer_norm(layer, x):
    x = x - x.mean(-1, keepdims=True)
    return x / np.sqrt(x.var(-1, keepdims=True) + 1e-6) * layer["scale"] + layer["bias"]


def embed_patches(layer, crop):
    crop = (crop / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    starts = range(0, len(crop), 4)
    patches = [crop[y : y + 4, x : x + 4].ravel() for y in starts for x in starts]
    return apply_dense(layer, np.array(patches))


def apply_masked_block(block, x, mask):
    """Applies a two-head transformer block in which token i attends to j if `mask[i, j]`."""
    qkv = apply_dense(block["qkv"], apply_layer_norm(block["norm1"], x)).reshape(-1, 3, 2, 4)
    heads = [
        softmax(np.where(mask, q @ k.T / 2, -np.inf), axis=1) @ v
        for q, k, v in qkv.transpose(2, 1, 0, 3)
    ]
    x = x + block["scale1"] * apply_dense(block["proj"], np.hstack(heads))
    y = apply_dense(block["fc1"], apply_layer_norm(block["norm2"], x))
    y = y / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3)))
    return x + block["scale2"] * apply_dense(block["fc2"], y)


def sample_variables(network):
    rng, inputs = np.random.default_rng(0), (np.ones((12, 12, 3)), np.ones(2), np.ones((20, 20, 3)))
    shapes = jax.eval_shape(network.init, jax.random.key(0), *inputs)
    return jax.tree.map(lambda leaf: np.float32(rng.normal(0, 0.6, leaf.shape)), shapes)


def predict_siamvit(params, templates, search):
    """Returns the towers' outputs by name. `templates` has (crop, coverage [3, 3], role) triples.

    It has no key-value cache: it masks attention in one joint token sequence.
    """
    backbone, cell_count, groups = params["backbone"], len(search) // 4, []
    for crop, coverage, role in templates:
        coverage = coverage.reshape(9, 1)
        role = role + coverage * params["target_role"] + (1 - coverage) * params["context_role"]
        position = params["template_position"].reshape(9, 8)
        groups.append(embed_patches(backbone["patch_embed"], crop) + position + role)
    center = slice((5 - cell_count) // 2, (5 + cell_count) // 2)
    position = params["search_position"][center, center].reshape(-1, 8)
    groups.append(embed_patches(backbone["patch_embed"], search) + position)

    group_indices = np.repeat(range(len(groups)), [len(group) for group in groups])
    is_search = group_indices == len(templates)
    tokens, mask = np.vstack(groups), (group_indices[:, None] == group_indices) | is_search[:, None]
    for name in "block0", "block1":
        tokens = apply_masked_block(backbone[name], tokens, mask)

    def apply_tower(name):
        x = apply_layer_norm(backbone["norm"], tokens[is_search]).reshape(cell_count, -1, 8)
        for index in range(2):
            x = apply_dense(params["head"][f"{name}{index}"], x).clip(0)
        return apply_dense(params["head"][f"{name}2"], x)

    return {name[:-1]: apply_tower(name[:-1]) for name in params["head"] if name.endswith("2")}


def assert_scores_and_boxes_close(actual, towers):
    assert_close(actual.logits, towers["score"])
    left, top, right, bottom = np.moveaxis(20 * expit(towers["box"]), -1, 0)
    y, x = 4 * (np.indices(left.shape) - len(left) // 2)
    boxes = np.stack([x - left, y - top, left + right, top + bottom], axis=-1)
    np.testing.assert_allclose(actual.boxes[:, :, 0], boxes, rtol=0, atol=1e-3)


WIDE_SIZE, WIDE_COVERAGE = np.float32([2 / 3, 1 / 3]), np.outer([0, 1, 0], [0.5, 1, 0.5])


def test_siamvit_matches_numpy():
    network = SiamViT(nn.ViT(4, 8, 2, 2, layer_scale=True), nn.TokenHead(4, 20), 3, 5)
    (template, search), variables = make_crops(12, 20), sample_variables(network)
    expected = predict_siamvit(variables["params"], [(template, WIDE_COVERAGE, 0)], search)
    actual = jax.jit(network.apply)(variables, template, WIDE_SIZE, search)
    assert_scores_and_boxes_close(actual, expected)


@pytest.mark.parametrize(
    ("method", "search_size"),
    [("embed", 20), ("embed_templates", 20), ("update_embedding", 20), ("update_embedding", 12)],
)
def test_siamvit_with_dynamic_template_and_mask_matches_numpy(method, search_size):
    backbone = nn.ViT(4, 8, 2, 2, layer_scale=True, reweight_border=False)
    network = SiamViT(backbone, nn.TokenHead(4, 20, 12, 2), 3, 5, dynamic_template=True)
    initial, dynamic, search = make_crops(12, 12, search_size)
    variables, tall_size = sample_variables(network), WIDE_SIZE[::-1]

    def predict(network):
        embedding = network.embed(initial, WIDE_SIZE)
        if method == "embed_templates":
            embedding = network.embed_templates(initial, WIDE_SIZE, dynamic, tall_size)
        elif method == "update_embedding":
            embedding = network.update_embedding(embedding, dynamic, tall_size)
        return network.match(embedding, search)

    second = (initial, WIDE_COVERAGE) if method == "embed" else (dynamic, WIDE_COVERAGE.T)
    templates = [(initial, WIDE_COVERAGE, 0), (*second, variables["params"]["dynamic_role"])]
    expected = predict_siamvit(variables["params"], templates, search)
    actual = jax.jit(lambda variables: network.apply(variables, method=predict))(variables)
    assert_scores_and_boxes_close(actual, expected)
    mask = np.block([[cell.reshape(2, 2) for cell in row] for row in expected["mask"]])
    assert_close(actual.details, mask)
