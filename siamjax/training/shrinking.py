"""Reduced networks, with which a recipe runs in seconds."""

from typing import Any

import flax.linen as linen

from siamjax import nn
from siamjax.models import MultiLevel, Network
from siamjax.registry import get_field_names

_BACKBONES: dict[type, dict[str, Any]] = {
    nn.AlexNet: {"widths": (8, 16, 16, 16, 32)},
    nn.CIResNet: {"blocks": (3, 4), "width": 4},
    nn.MobileNetV2: {"multiplier": 0.25},
    nn.MobileNetV3: {"depth": 4},
    nn.ResNet: {"blocks": (1, 1)},
    nn.ShallowNet: {"widths": (16, 16)},
    nn.ViT: {"depth": 2},
}


def shrink_network(network: Network) -> Network:
    """Returns `network` with a small backbone; a `MultiLevel` network is narrowed throughout."""
    backbone = network.backbone
    changes = _BACKBONES.get(type(backbone), {})
    if not isinstance(network, MultiLevel):
        return network.clone(backbone=backbone.clone(**changes))
    if isinstance(backbone, nn.ResNet):  # `levels` indexes the stages, so all are kept.
        changes = {"blocks": (1,) * len(backbone.blocks), "width": 8, "bottleneck": False}
    return reduce_width(network, 32, 1).clone(backbone=backbone.clone(**changes))


def reduce_width(part: Any, width: int, depth: int) -> Any:
    """Limits `part` and its submodules, except a backbone, to `width` channels and `depth`."""
    limits = {"width": width, "hidden": 2 * width, "depth": depth}
    changes = {}
    for key in get_field_names(part):
        value = getattr(part, key)
        if isinstance(value, linen.Module) and key != "backbone":
            changes[key] = reduce_width(value, width, depth)
        elif key in limits:
            changes[key] = min(value, limits[key])
        elif key == "widths":
            changes[key] = tuple(min(each, width) for each in value)
    return part.clone(**changes)
