"""Tests of pretrained backbones. The slow comparisons need torch, timm and transformers."""

import json

import jax
import numpy as np
import pytest
from safetensors.numpy import save_file

from siamjax import InputError, nn
from siamjax.nn.layers import IMAGENET_MEAN, IMAGENET_STD
from siamjax.weights.pretrained import read_backbone


def make_image(side):
    coarse = np.random.default_rng(0).uniform(0, 255, (14, 14, 3))
    return np.asarray(jax.image.resize(coarse, (side, side, 3), "linear"))


def convert_to_tensor(pixels, mean, std):
    torch = pytest.importorskip("torch")
    torch.set_grad_enabled(False)
    return torch.tensor((pixels - mean) / std, dtype=torch.float32).permute(2, 0, 1)[None]


def get_backbone_variables(variables):
    return {collection: tree["backbone"] for collection, tree in variables.items()}


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual.ravel() - expected.numpy().ravel()) / np.linalg.norm(expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "backbone"),
    [
        ("timm/resnet18.a1_in1k", nn.ResNet()),
        ("timm/resnet50.a1_in1k", nn.ResNet((3, 4, 6, 3), bottleneck=True)),
    ],
)
def test_read_backbone_matches_timm_resnet(name, backbone):
    reference = pytest.importorskip("timm").create_model(f"hf-hub:{name}", pretrained=True).eval()
    expected = reference.forward_features(
        convert_to_tensor(make_image(127), IMAGENET_MEAN, IMAGENET_STD)
    )
    actual = jax.jit(backbone.apply)(get_backbone_variables(read_backbone(name)), make_image(127))
    assert compute_relative_error(actual, expected.permute(0, 2, 3, 1)) < 1e-4


def compute_vit_features(name, network, pixels):
    variables = read_backbone(name)
    position = variables["params"]["search_position"]
    return jax.jit(network.apply)(get_backbone_variables(variables), pixels, position)[0]


# nn.ViT has no class token and the tanh form of GELU, so the originals are run that way too.
@pytest.mark.slow
def test_read_backbone_matches_timm_vit():
    name = "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k"
    reference = (
        pytest.importorskip("timm")
        .create_model(f"hf-hub:{name}", pretrained=True, act_layer="gelu_tanh")
        .eval()
    )
    tokens = (
        reference.patch_embed(convert_to_tensor(make_image(224), 127.5, 127.5))
        + reference.pos_embed[:, 1:]
    )
    expected = reference.norm(reference.blocks(tokens))
    assert (
        compute_relative_error(compute_vit_features(name, nn.ViT(), make_image(224)), expected)
        < 1e-4
    )


@pytest.mark.slow
def test_read_backbone_matches_dinov2():
    name = "facebook/dinov2-small"
    reference = (
        pytest.importorskip("transformers")
        .AutoModel.from_pretrained(name, hidden_act="gelu_pytorch_tanh")
        .eval()
    )
    tokens = reference.embeddings(convert_to_tensor(make_image(518), IMAGENET_MEAN, IMAGENET_STD))[
        :, 1:
    ]
    expected = reference.layernorm(reference.encoder(tokens).last_hidden_state)
    backbone = nn.ViT(14, 384, 12, 6, layer_scale=True)
    assert (
        compute_relative_error(compute_vit_features(name, backbone, make_image(518)), expected)
        < 1e-4
    )


@pytest.mark.parametrize(
    ("layer_scale_key", "position_key", "prefix_count", "register_key", "patch_key"),
    [
        (
            "encoder.layer.0.layer_scale2.lambda1",
            "embeddings.position_embeddings",
            1,
            "embeddings.register_tokens",
            "embeddings.patch_embeddings.projection",
        ),
        ("blocks.0.ls2.gamma", "pos_embed", 0, "reg_token", "patch_embed.proj"),
    ],
    ids=["transformers", "timm"],
)
def test_read_backbone_accepts_dinov2_with_registers(
    tmp_path, layer_scale_key, position_key, prefix_count, register_key, patch_key
):
    positions = np.arange((prefix_count + 9) * 2, dtype=np.float32).reshape(1, -1, 2)
    arrays = {
        layer_scale_key: np.float32([3, 5]),
        position_key: positions,
        register_key: np.ones((1, 4, 2), np.float32),
        f"{patch_key}.weight": np.ones((2, 3, 4, 4), np.float32),
        f"{patch_key}.bias": np.ones(2, np.float32),
    }
    save_file(arrays, tmp_path / "model.safetensors")
    config = {"pretrained_cfg": {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    params = read_backbone(str(tmp_path))["params"]
    assert set(params["backbone"]) == {"patch_embed", "block0"}
    np.testing.assert_array_equal(params["backbone"]["block0"]["scale2"], [3, 5])
    np.testing.assert_array_equal(params["search_position"][1, 2], positions[0, prefix_count + 5])


def test_read_backbone_rejects_missing_or_damaged_weights(tmp_path):
    with pytest.raises(InputError, match=r"Cannot get model\.safetensors"):
        read_backbone(str(tmp_path))
    (tmp_path / "model.safetensors").write_bytes(b"not weights")
    with pytest.raises(InputError, match="damaged"):
        read_backbone(str(tmp_path))
