"""Flax Linen parts. Each takes any leading axes and works alone under `jit`, `vmap` and `grad`."""

from siamjax.nn.actor_critic import Actor, MatchingActor, TwoStreamActor
from siamjax.nn.attention import NonLocal, SqueezeExcite, attend
from siamjax.nn.backbones.alexnet import AlexNet, ShallowNet
from siamjax.nn.backbones.mobilenet import MobileNetV2, MobileNetV3
from siamjax.nn.backbones.resnet import CIResNet, PysotResNet, ResNet
from siamjax.nn.backbones.vit import ViT
from siamjax.nn.heads.anchor_free import CornerHead, PointHead
from siamjax.nn.heads.dense import AnchorHead, Prediction, ScoreHead, TokenHead
from siamjax.nn.heads.masks import MaskDecoder
from siamjax.nn.heads.towers import ConvTower, SeparableTower
from siamjax.nn.layers import Backbone, Conv, ConvNorm, Dense
from siamjax.nn.matchers.correlation import (
    AsymmetricConvolution,
    AttendedCorrelation,
    DepthwiseCorrelation,
    Matcher,
    PixelwiseCorrelation,
    PlainCorrelation,
    UpChannelCorrelation,
)
from siamjax.nn.matchers.correlation_filter import CorrelationFilter
from siamjax.nn.matchers.nanotrack import NanoCorrelation
from siamjax.nn.matchers.transformers import CrossAttention, EncoderDecoder, GraphAttention
from siamjax.nn.ops.correlation import (
    correlation,
    depthwise_correlation,
    pixelwise_correlation,
    up_channel_correlation,
)
from siamjax.nn.policy import Policy
from siamjax.nn.precision import cast_kernels
from siamjax.nn.updatenet import UpdateNet

__all__ = [
    "Actor",
    "AlexNet",
    "AnchorHead",
    "AsymmetricConvolution",
    "AttendedCorrelation",
    "Backbone",
    "CIResNet",
    "Conv",
    "ConvNorm",
    "ConvTower",
    "CornerHead",
    "CorrelationFilter",
    "CrossAttention",
    "Dense",
    "DepthwiseCorrelation",
    "EncoderDecoder",
    "GraphAttention",
    "MaskDecoder",
    "Matcher",
    "MatchingActor",
    "MobileNetV2",
    "MobileNetV3",
    "NanoCorrelation",
    "NonLocal",
    "PixelwiseCorrelation",
    "PlainCorrelation",
    "PointHead",
    "Policy",
    "Prediction",
    "PysotResNet",
    "ResNet",
    "ScoreHead",
    "SeparableTower",
    "ShallowNet",
    "SqueezeExcite",
    "TokenHead",
    "TwoStreamActor",
    "UpChannelCorrelation",
    "UpdateNet",
    "ViT",
    "attend",
    "cast_kernels",
    "correlation",
    "depthwise_correlation",
    "pixelwise_correlation",
    "up_channel_correlation",
]
