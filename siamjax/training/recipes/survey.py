"""Recipes for the survey's other trackers. None has shipped weights.

Each has its paper's parts, with this project's pair sampling and optimizer.
"""

from dataclasses import replace
from typing import Any

from siamjax import nn
from siamjax.data.sampling.pairs import PairSampling
from siamjax.geometry.framing import Framing
from siamjax.models import MultiLevel, Network, Siamese, SiamMask
from siamjax.tracking import (
    BoxRegression,
    FreezeStaticBox,
    MaskRegression,
    RerankDistractors,
    ScalePyramid,
    SearchTiles,
    TrackerConfig,
    UpdateTemplate,
)
from siamjax.training.base import Recipe
from siamjax.training.learners.refiner import Refiner
from siamjax.training.learners.supervised import Supervised
from siamjax.training.learners.update_learning import UpdateLearning
from siamjax.training.losses.cycle_consistency import ForwardBackwardLoss
from siamjax.training.losses.dense import LogisticLoss, MaskLoss, TripletLoss
from siamjax.training.optimizer import Optimizer
from siamjax.training.recipes.parts import BACKBONES, HEADS, MATCHERS, Backbone, Head

# Padding leaks position, so targets are shifted widely to prevent a center bias.
_SHIFTED = PairSampling(shift=0.25, scale=0.14)
_CENTERED = PairSampling(shift=0.0, scale=0.04, negatives=0.0)


def _make_recipe(
    network: Network, head: Head, framing: Framing, pretrained: str = "", **changes: Any
) -> Supervised:
    fine_tuning = Optimizer(learning_rate=2e-4, head_rate=5.0)
    recipe = Supervised(
        tracker=TrackerConfig(network, framing, head.decoder, (FreezeStaticBox(),)),
        loss=head.loss,
        pairs=_SHIFTED,
        optimizer=fine_tuning if pretrained else Optimizer(),
        pretrained=pretrained,
        steps=20_000,
        batch=32,
    )
    return replace(recipe, **changes)


def _make_multi_level(
    base: Backbone,
    matcher: str,
    head: str,
    framing: Framing | None = None,
    stride: int = 8,
    **neck: Any,
) -> Supervised:
    module = HEADS[head].module.clone(stride=stride)
    network = MultiLevel(base.module, MATCHERS[matcher], module, **neck)
    return _make_recipe(network, HEADS[head], framing or Framing(), base.pretrained)


def _make_three_level(base: Backbone, matcher: str, head: str) -> Supervised:
    """Returns a recipe with one head for each of three feature levels."""
    recipe = _make_multi_level(base, matcher, head, levels=3)
    return _replace_network(recipe, head=HEADS[head].module.clone(levels=3))


def _replace_network(recipe: Supervised, **parts: Any) -> Supervised:
    return _replace_tracker(recipe, network=recipe.tracker.network.clone(**parts))


def _replace_tracker(recipe: Supervised, **changes: Any) -> Supervised:
    return replace(recipe, tracker=replace(recipe.tracker, **changes))


def _truncate_backbone(name: str, stride: int) -> Backbone:
    base = BACKBONES[name]
    return base._replace(module=base.module.clone(blocks=base.module.blocks[:3], max_stride=stride))


def _make_score_recipe(
    network: Network, loss: Any, decoder: ScalePyramid, framing: Framing
) -> Supervised:
    return _make_recipe(network, Head(None, loss, decoder), framing, pairs=_CENTERED)


def _make_siamfc(backbone: nn.Backbone, loss: LogisticLoss, scale: float) -> Supervised:
    network = Siamese(backbone, nn.PlainCorrelation(), nn.ScoreHead(scale, calibrate=True))
    return _make_score_recipe(network, loss, ScalePyramid(score_midpoint=0.0), Framing())


def _add_template_update(recipe: Supervised, rate: float) -> Supervised:
    return _replace_tracker(recipe, wrappers=(UpdateTemplate(rate, 0.0, 1.0), FreezeStaticBox()))


_RESNET50, _ALEXNET = BACKBONES["resnet50"], BACKBONES["alexnet"]

_CFNET = _make_score_recipe(
    Siamese(nn.ShallowNet(), nn.CorrelationFilter(), nn.ScoreHead(100.0, True, stride=4)),
    LogisticLoss(),
    ScalePyramid(
        0.2625, 0.52, scale_step=1.0575, scale_penalty=0.978, score_midpoint=0.0, upsampling=8
    ),
    Framing(255, 255, margin=2.0),
)

_UDT = _make_score_recipe(
    Siamese(
        nn.ShallowNet((32, 32), (3, 3), pooled=False),
        nn.CorrelationFilter(regularization=1e-3, spread=4.17, trim=0),
        nn.ScoreHead(20.0, stride=1),
    ),
    ForwardBackwardLoss(),
    ScalePyramid(0.0, 1.0, 0.3, scale_step=1.0275, scale_penalty=0.9925, upsampling=2),
    Framing(125, 125, "area", max_aspect=1.0, margin=1.5),
)

_DASIAMRPN = _make_recipe(
    Siamese(_ALEXNET.module, nn.UpChannelCorrelation(), nn.AnchorHead()),
    HEADS["rpn"]._replace(decoder=BoxRegression(0.42, 0.295, 0.8, change_penalty=0.055)),
    Framing(127, 271),
    pairs=replace(_SHIFTED, shift=0.16, negatives=0.25),
)

_SIAMMASK = _make_recipe(
    SiamMask(
        _truncate_backbone("resnet50", 8).module, nn.DepthwiseCorrelation(maps=3), nn.AnchorHead()
    ),
    Head(None, MaskLoss(), MaskRegression(0.41, 0.32, change_penalty=0.1)),
    Framing(),
    _RESNET50.pretrained,
)

_NANOTRACK = _make_recipe(
    Siamese(nn.MobileNetV3(), nn.NanoCorrelation(), HEADS["nanotrack"].module.clone(stride=16)),
    HEADS["nanotrack"],
    Framing(),
)

_TRANST = _make_multi_level(
    _truncate_backbone("resnet50", 8), "cross-attention", "token", Framing(128, 256, "area"), trim=0
)
_STARK = _make_multi_level(
    _truncate_backbone("resnet50", 16),
    "encoder-decoder",
    "corner",
    Framing(128, 320, "area"),
    16,
    trim=0,
)
_REFINER = _make_multi_level(
    _truncate_backbone("resnet34", 16), "pixelwise", "corner", Framing(256, 256, "area", 1.0), 16
)

SURVEY: dict[str, Recipe] = {
    "siamfc-triplet": _make_siamfc(nn.AlexNet(), TripletLoss(), 1e-3),
    "siamdw": _make_siamfc(nn.CIResNet(), LogisticLoss(), 1e-4),
    "cfnet": _add_template_update(_CFNET, 0.005),
    "udt": replace(
        _add_template_update(_UDT, 0.01),
        pairs=replace(_CENTERED, max_gap=10, shift=0.1, warp=0.0, collage=False, parts=0.0),
    ),
    "dasiamrpn": _replace_tracker(
        _DASIAMRPN,
        wrappers=(RerankDistractors(), SearchTiles(0.8, 0.8, 0.8, 0.95), FreezeStaticBox()),
    ),
    "siamrpn++": _make_three_level(_RESNET50, "depthwise", "rpn"),
    "siamrpn++-mobile": _make_three_level(BACKBONES["mobilenet-v2"], "depthwise", "rpn"),
    # `FreezeStaticBox` would keep a static target's initial mask, which is its box.
    "siammask": _replace_tracker(_SIAMMASK, wrappers=()),
    "siamban": _make_three_level(_RESNET50, "depthwise", "siamban"),
    "siamban-acm": _make_three_level(_RESNET50, "acm", "siamban"),
    "siamcar": _replace_network(
        _make_multi_level(_RESNET50, "depthwise", "siamcar", levels=3),
        matcher=nn.DepthwiseCorrelation(maps=1),
    ),
    "siamfc++": replace(
        _make_multi_level(_ALEXNET, "depthwise", "siamfc++", Framing(127, 303), trim=0),
        pairs=replace(_SHIFTED, shift=0.2),
    ),
    "ocean": _make_multi_level(_truncate_backbone("resnet50", 8), "depthwise", "ocean"),
    "siamgat": _make_multi_level(
        _truncate_backbone("resnet50", 8), "graph-attention", "siamcar", trim=0
    ),
    "transt": _TRANST,
    "stark": replace(_STARK, pairs=PairSampling()),
    "nanotrack": _NANOTRACK,
    "alpha-refine": replace(
        Refiner(**vars(_REFINER)), pairs=PairSampling(shift=0.1, scale=0.15, negatives=0.0)
    ),
    "updatenet": UpdateLearning(),
    "mix": _make_multi_level(BACKBONES["resnet18"], "depthwise", "siamban"),
}
