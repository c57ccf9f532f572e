"""The named recipes. A flag can override any of their fields."""

from dataclasses import replace
from typing import Any

from siamjax import nn
from siamjax.data.sampling.pairs import PairSampling
from siamjax.geometry.framing import Framing
from siamjax.models import Siamese
from siamjax.tracking import (
    BoxRegression,
    FreezeStaticBox,
    ScalePyramid,
    TrackerConfig,
)
from siamjax.training.base import Recipe
from siamjax.training.learners.supervised import Supervised
from siamjax.training.losses.dense import AnchorLoss, LogisticLoss
from siamjax.training.optimizer import Optimizer
from siamjax.training.recipes.reinforcement import REINFORCEMENT
from siamjax.training.recipes.siamvit import SIAMVIT
from siamjax.training.recipes.survey import SURVEY


def _replace_network(config: TrackerConfig, **parts: Any) -> TrackerConfig:
    return replace(config, network=config.network.clone(**parts))


_SIAMFC = Supervised(
    tracker=TrackerConfig(
        Siamese(nn.AlexNet(), nn.PlainCorrelation(), nn.ScoreHead()),
        Framing(),
        ScalePyramid(),
        (FreezeStaticBox(),),
    ),
    loss=LogisticLoss(),
    # The network has no padding, so it cannot learn a center bias.
    pairs=PairSampling(shift=0.0, scale=0.04, negatives=0.0),
    steps=9_400,
    batch=64,
)

_FUSED = _replace_network(
    _SIAMFC.tracker, matcher=nn.AttendedCorrelation(), head=nn.ScoreHead(calibrate=True)
)

_ATTENTION = replace(
    _SIAMFC,
    # The attended response alone scored best, and its peaks are lower.
    tracker=replace(_FUSED, decoder=ScalePyramid(visible_threshold=0.3, last_branch=1.0)),
    init="siamfc",
    freeze=("backbone",),
    steps=1_000,
)

_SIAMRPN = Supervised(
    tracker=TrackerConfig(
        Siamese(
            nn.AlexNet(groups=1, final_norm=True, epsilon=1e-5),
            nn.DepthwiseCorrelation(),
            nn.AnchorHead(),
        ),
        Framing(127, 287),
        BoxRegression(),
        (FreezeStaticBox(),),
    ),
    loss=AnchorLoss(),
    pairs=PairSampling(shift=0.16, scale=0.14, negatives=0.12),
    optimizer=Optimizer(learning_rate=1.5e-3),
    steps=13_000,
    batch=64,
)

# The papers train on real video alone, with minimal augmentation.
_PLAIN_PAIRS = PairSampling(
    shift=0.016, scale=0.03, negatives=0.0, warp=0.0, collage=False, parts=0.0, photometric=False
)
_SGD = Optimizer("sgd", 1e-2, "geometric", final_rate=1e-3, weight_decay=5e-4, clip=1e3)
# Fifty epochs of one pair from each of GOT-10k's 9,335 videos.
_SIAMFC_PAPER = replace(_SIAMFC, pairs=_PLAIN_PAIRS, optimizer=_SGD, steps=58_350, batch=8)


RECIPES: dict[str, Recipe] = {
    "siamfc": replace(
        _SIAMFC, tracker=replace(_SIAMFC.tracker, decoder=ScalePyramid(scale_cells=3))
    ),
    "siamfc-paper": _SIAMFC_PAPER,
    "siamfc-attention": _ATTENTION,
    "siamfc-attention-paper": replace(_SIAMFC_PAPER, tracker=_FUSED),
    "siamrpn": _SIAMRPN,
    "siamrpn-paper": replace(
        _SIAMRPN,
        tracker=replace(
            _replace_network(_SIAMRPN.tracker, matcher=nn.UpChannelCorrelation()),
            framing=Framing(127, 271),
            decoder=BoxRegression(0.42, 0.295, change_penalty=0.055),
        ),
        pairs=replace(_PLAIN_PAIRS, shift=0.05, scale=0.1),
        optimizer=replace(_SGD, final_rate=1e-4, clip=10.0),
        steps=200_000,
        batch=32,
    ),
    "siamrpn-resnet18": replace(
        _SIAMRPN,
        tracker=replace(
            _replace_network(
                _SIAMRPN.tracker,
                backbone=nn.ResNet((2, 2, 2), max_stride=8),
                matcher=nn.DepthwiseCorrelation(trim=4),
            ),
            framing=Framing(),
        ),
        # Padding leaks position, so targets are shifted widely to prevent a center bias.
        pairs=replace(_SIAMRPN.pairs, shift=0.25),
        optimizer=Optimizer(learning_rate=2e-4, head_rate=5.0),
        pretrained="timm/resnet18.a1_in1k",
    ),
    **REINFORCEMENT,
    **SIAMVIT,
    **SURVEY,
}
