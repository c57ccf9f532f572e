"""The backbones, matchers and heads that `--backbone`, `--matcher` and `--head` choose from."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from siamjax import nn, registry
from siamjax.errors import InputError
from siamjax.geometry.framing import Framing
from siamjax.models import MultiLevel, Network, Siamese, SiamMask
from siamjax.tracking import BoxRegression, Decoder, ScalePyramid
from siamjax.training.base import Recipe
from siamjax.training.learners.supervised import Supervised
from siamjax.training.losses.dense import AnchorLoss, CornerLoss, LogisticLoss, Loss, OverlapLoss
from siamjax.training.losses.points import PointLoss
from siamjax.training.shape_check import compute_stage_sizes, compute_stage_strides


class Backbone(NamedTuple):
    """A backbone, its Hugging Face weights, and whether its convolutions are padded."""

    module: nn.Backbone
    pretrained: str = ""
    padded: bool = True


class Head(NamedTuple):
    """A head, with its loss and decoder."""

    module: Any
    loss: Loss
    decoder: Decoder


BACKBONES = {
    "alexnet": Backbone(nn.AlexNet(groups=1, final_norm=True, epsilon=1e-5), padded=False),
    "ciresnet22": Backbone(nn.CIResNet(), padded=False),
    "mobilenet-v2": Backbone(nn.MobileNetV2()),
    "mobilenet-v3": Backbone(nn.MobileNetV3()),
    "resnet18": Backbone(nn.ResNet(max_stride=8), "timm/resnet18.a1_in1k"),
    "resnet34": Backbone(nn.ResNet((3, 4, 6, 3), max_stride=8), "timm/resnet34.a1_in1k"),
    "resnet50": Backbone(nn.ResNet((3, 4, 6, 3), True, max_stride=8), "timm/resnet50.a1_in1k"),
    "shallow": Backbone(nn.ShallowNet(), padded=False),
}

MATCHERS = {
    "plain": nn.PlainCorrelation(),
    "attended": nn.AttendedCorrelation(),
    "filter": nn.CorrelationFilter(regularization=1.0, spread=1.0, trim=0),
    "up-channel": nn.UpChannelCorrelation(),
    "depthwise": nn.DepthwiseCorrelation(),
    "pixelwise": nn.PixelwiseCorrelation(),
    "nanotrack": nn.NanoCorrelation(),
    "acm": nn.AsymmetricConvolution(),
    "graph-attention": nn.GraphAttention(),
    "cross-attention": nn.CrossAttention(),
    "encoder-decoder": nn.EncoderDecoder(),
}

_BOXES = PointLoss(elliptic=False, logarithmic=True, box_weight=3.0)

# A product of scores or a predicted IoU is lower than a class probability, as is its threshold.
HEADS = {
    "score": Head(nn.ScoreHead(calibrate=True), LogisticLoss(), ScalePyramid(score_midpoint=0.0)),
    "rpn": Head(nn.AnchorHead(), AnchorLoss(), BoxRegression(0.42, 0.38, change_penalty=0.05)),
    "siamban": Head(nn.PointHead(), PointLoss(), BoxRegression(0.46, 0.44, change_penalty=0.085)),
    "siamcar": Head(
        nn.PointHead(nn.ConvTower(depth=4, size=3, group_norm=True), "centredness"),
        dataclasses.replace(_BOXES, positive_within=0.2, negative_beyond=0.2, fit_within=0.2),
        BoxRegression(0.35, 0.5, 0.3, change_penalty=0.06),
    ),
    "siamfc++": Head(
        nn.PointHead(nn.ConvTower(depth=3, size=3, padded=False), "centredness"),
        dataclasses.replace(_BOXES, positive_within=0.5, fit_within=0.5, focal=True),
        BoxRegression(0.21, 0.58, 0.25, change_penalty=0.08),
    ),
    "ocean": Head(
        nn.PointHead(nn.ConvTower(depth=4, size=3), "overlap"),
        dataclasses.replace(_BOXES, negative_beyond=0.25, fit_within=0.5, box_weight=1.0),
        BoxRegression(0.32, 0.73, change_penalty=0.021),
    ),
    "nanotrack": Head(
        nn.PointHead(nn.SeparableTower()),
        PointLoss(),
        BoxRegression(0.455, 0.348, change_penalty=0.138),
    ),
    "token": Head(
        nn.TokenHead(),
        OverlapLoss(),
        BoxRegression(0.45, 1.0, 0.2, change_penalty=0.0, window_margin=1),
    ),
    "corner": Head(
        nn.CornerHead(),
        CornerLoss(),
        BoxRegression(0.0, 1.0, 0.2, change_penalty=0.0, size_power=0.0),
    ),
}


def replace_parts(recipe: Recipe, backbone: str = "", matcher: str = "", head: str = "") -> Recipe:
    """Returns `recipe` with the named parts and matching strides, levels, loss and decoder.

    A name is a key of this module's tables or a kind passed to `siamjax.registry.register`. A
    registered head keeps the recipe's loss and decoder.
    """
    if not (backbone or matcher or head):
        return recipe
    if not isinstance(recipe, Supervised):
        raise InputError("This recipe extends a trained model; expected one with parts to replace.")
    config, changes = recipe.tracker, dict[str, Any](init="")
    network, decoder = config.network, config.decoder
    if (backbone or matcher) and not isinstance(network, Siamese):
        raise InputError("A SiamViT matches inside its backbone; expected only --head to change.")
    if head and isinstance(network, SiamMask):
        raise InputError("SiamMask's loss needs its anchors; expected another recipe for --head.")

    if backbone:
        base = BACKBONES.get(backbone) or Backbone(_make_part("backbone", backbone, BACKBONES))
        network = network.clone(backbone=base.module)
        changes |= {"pretrained": base.pretrained, "freeze": recipe.freeze * bool(base.pretrained)}
        if isinstance(network, MultiLevel):
            cells = compute_stage_sizes(base.module, config.framing.template_size)[-1]
            network = network.clone(trim=base.padded * (cells + 1) // 4)
    if matcher:
        network = network.clone(
            matcher=MATCHERS.get(matcher) or _make_part("matcher", matcher, MATCHERS)
        )
    if isinstance(decoder, ScalePyramid):
        decoder = dataclasses.replace(decoder, scale_cells=0)  # Other parts may need the full crop.
    module = network.head
    if head:
        chosen = HEADS.get(head) or Head(_make_part("head", head, HEADS), recipe.loss, decoder)
        module, changes["loss"], decoder = chosen

    network = network.clone(head=_adapt_head(module, network, config.framing))
    config = dataclasses.replace(config, network=network, decoder=decoder)
    return dataclasses.replace(recipe, tracker=config, **changes)


def _adapt_head(head: Any, network: Network, framing: Framing) -> Any:
    """Returns `head` with the fields that depend on the rest of the network."""
    is_siamese = isinstance(network, Siamese)
    stride = compute_stage_strides(network.backbone)[-1] if is_siamese else network.stride
    derived: dict[str, float] = {
        "stride": stride,
        "levels": getattr(network, "levels", 1),
        "reach": framing.search_size,
        # A target is about half as wide as its template.
        "anchor_cells": round(framing.template_size / 2 / framing.margin / stride),
    }
    if isinstance(head, nn.ScoreHead):
        # A filter peaks near 1, and a plain correlation in the thousands.
        filtered = isinstance(getattr(network, "matcher", None), nn.CorrelationFilter)
        derived["scale"] = 10.0 if filtered else 1e-3
    settings = registry.get_field_names(head)
    return head.clone(**{key: value for key, value in derived.items() if key in settings})


def _make_part(role: str, name: str, table: Mapping[str, Any]) -> Any:
    """Returns the user-registered part `name` with its default fields."""
    if name not in registry.list_external_kinds():
        registry.require_known(role, name, table)
    return registry.deserialize_config({"kind": name})
