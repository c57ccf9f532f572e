"""Pretrained backbones from Hugging Face or a directory: DINOv2, and timm's ViTs and ResNets."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy

from siamjax.errors import InputError
from siamjax.nn.layers import IMAGENET_MEAN, IMAGENET_STD
from siamjax.weights.hub import fetch_file
from siamjax.weights.torch_names import SIAMVIT, Renames, convert_to_flax

WEIGHTS_FILE = "model.safetensors"
_UNUSED = re.compile(r"(head|fc)\..*|.*((cls|mask|reg)_token|register_tokens|num_batches_tracked)")

_DINOV2_TO_TIMM = {
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "embeddings.position_embeddings": "pos_embed",
    "encoder.layer": "blocks",
    "attention.output.dense": "attn.proj",
    "layer_scale1.lambda1": "ls1.gamma",
    "layer_scale2.lambda1": "ls2.gamma",
    "layernorm": "norm",
}

_RESNET: Renames = (
    (r"conv1", "backbone/stem/conv"),
    (r"bn1", "backbone/stem/norm"),
    (r"layer(\d)\.(\d+)\.conv(\d)", r"backbone/stage\1_\2/layer\3/conv"),
    (r"layer(\d)\.(\d+)\.bn(\d)", r"backbone/stage\1_\2/layer\3/norm"),
    (r"layer(\d)\.(\d+)\.downsample\.0", r"backbone/stage\1_\2/shortcut/conv"),
    (r"layer(\d)\.(\d+)\.downsample\.1", r"backbone/stage\1_\2/shortcut/norm"),
)


def read_backbone(source: str, revision: str | None = None) -> dict[str, Any]:
    """Returns Flax variables with a network's "backbone", and a ViT's position embeddings.

    `ViT` has only patch tokens, so class and register tokens are dropped.

    Args:
      source: a Hugging Face name such as "facebook/dinov2-small", or a directory with that
        repository's `model.safetensors` and `config.json`.
      revision: the repository's commit hash; None for the latest.
    """
    try:
        arrays = safetensors.numpy.load_file(fetch_file(source, WEIGHTS_FILE, revision))
    except safetensors.SafetensorError as error:
        raise InputError(f"The {WEIGHTS_FILE} of {source!r} is damaged: {error}.") from None
    arrays = {key: value for key, value in arrays.items() if not _UNUSED.fullmatch(key)}
    if "conv1.weight" in arrays:
        return convert_to_flax(arrays, _RESNET)
    if "embeddings.position_embeddings" in arrays:
        return _convert_vit(_rename_dinov2_to_timm(arrays), IMAGENET_MEAN, IMAGENET_STD)
    if "pos_embed" in arrays:
        return _convert_vit(arrays, *_read_timm_normalization(source, revision))
    raise InputError(f"{source!r} has unknown weights; expected DINOv2, or a timm ViT or ResNet.")


def _read_timm_normalization(source: str, revision: str | None) -> tuple[np.ndarray, np.ndarray]:
    config = json.loads(fetch_file(source, "config.json", revision).read_bytes())["pretrained_cfg"]
    return 255 * np.array(config["mean"]), 255 * np.array(config["std"])


def _rename_dinov2_to_timm(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    renamed = {}
    for key, value in arrays.items():
        if re.search(r"\.(key|value)\.", key):
            continue
        if ".query." in key:
            parts = [arrays[key.replace("query", part)] for part in ("query", "key", "value")]
            key, value = key.replace("attention.attention.query", "attn.qkv"), np.concatenate(parts)
        for dinov2_name, timm_name in _DINOV2_TO_TIMM.items():
            key = key.replace(dinov2_name, timm_name)
        renamed[key] = value
    return renamed


def _convert_vit(
    arrays: Mapping[str, np.ndarray], mean: np.ndarray, std: np.ndarray
) -> dict[str, Any]:
    """Converts a ViT with timm's names, trained on images normalized by `mean` and `std`."""
    arrays = {re.sub(r"ls(\d)\.gamma", r"scale\1", key): value for key, value in arrays.items()}
    kernel = arrays.pop("patch_embed.proj.weight").transpose(0, 2, 3, 1)
    # Our ViT normalizes by ImageNet's statistics, so the difference is folded into its first layer.
    offset = (kernel * (IMAGENET_MEAN - mean) / std).sum((1, 2, 3))
    arrays["patch_embed.weight"] = (kernel * IMAGENET_STD / std).reshape(len(kernel), -1)
    arrays["patch_embed.bias"] = arrays.pop("patch_embed.proj.bias") + offset
    positions = arrays.pop("pos_embed")[0]
    side = math.isqrt(len(positions))
    # Rows before the patch grid, if any, belong to class and register tokens.
    grid = positions[-(side**2) :].reshape(side, side, -1)
    return convert_to_flax({**arrays, "position.template": grid, "position.search": grid}, SIAMVIT)
