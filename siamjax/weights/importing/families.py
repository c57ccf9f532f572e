"""The configuration of each importable tracker, with its authors' published settings."""

import dataclasses

from siamjax import nn
from siamjax.geometry.framing import Framing, WholePixelFraming
from siamjax.models import MultiLevel, Network, Siamese, SiamMask
from siamjax.tracking import BoxRegression, MaskRegression, ScalePyramid, TrackerConfig
from siamjax.weights.importing import layouts


@dataclasses.dataclass(frozen=True)
class Family:
    """The information that a checkpoint does not contain.

    Attributes:
      config: the tracker.
      layouts: the layer naming schemes of its checkpoints.
      license: the terms of its authors' own files.
      unused: the prefixes of keys that its own program never reads while tracking.
    """

    config: TrackerConfig
    layouts: tuple[layouts.Layout, ...]
    license: str
    unused: tuple[str, ...] = ()


# None of these programs limits a target's aspect ratio, so no box may reach this value.
_MAX_ASPECT = 1e6
_PYSOT_LICENSE = "CC BY-SA 3.0"


def _make_decoder(penalty: float, window_influence: float, size_rate: float) -> BoxRegression:
    return BoxRegression(window_influence, size_rate, min_size=10.0, change_penalty=penalty)


def _make_config(
    network: Network, decoder: BoxRegression, search_size: int = 255, shift: float = -0.5
) -> TrackerConfig:
    framing = WholePixelFraming(127, search_size, max_aspect=_MAX_ASPECT, template_shift=shift)
    return TrackerConfig(network, framing, decoder)


def _make_alexnet(scale: int = 1) -> nn.AlexNet:
    widths = tuple(scale * width for width in nn.AlexNet.widths)
    return nn.AlexNet(widths, groups=1, final_norm=True, epsilon=1e-5)


def _make_siamrpnpp(backbone: nn.Backbone, decoder: BoxRegression, weighted: bool) -> Family:
    network = MultiLevel(backbone, nn.DepthwiseCorrelation(), nn.AnchorHead(levels=3), levels=3)
    layout = layouts.map_resnet() if backbone is _RESNET else layouts.map_mobilenet_v2()
    layout |= layouts.map_multi_rpn(weighted)
    return Family(_make_config(network, decoder), (layout,), _PYSOT_LICENSE)


def _make_siamban(decoder: BoxRegression) -> Family:
    network = MultiLevel(_RESNET, nn.DepthwiseCorrelation(), nn.PointHead(levels=3), levels=3)
    layout = layouts.map_resnet() | layouts.map_siamban()
    return Family(_make_config(network, decoder), (layout,), "Apache-2.0, for the code")


def _make_dasiamrpn(scale: int, decoder: BoxRegression) -> Family:
    matcher = nn.UpChannelCorrelation(width=256 * scale)
    network = Siamese(_make_alexnet(scale), matcher, nn.AnchorHead(width=0))
    config = _make_config(network, decoder, search_size=271, shift=0.0)
    return Family(config, (layouts.map_dasiamrpn(),), "MIT, for the code")


def _make_nanotrack(version: int, decoder: BoxRegression) -> Family:
    is_v3 = version == 3
    # v2's map has an even side, and its points start a whole number of cells from the center.
    head = nn.PointHead(nn.SeparableTower(linear=is_v3), stride=16, offset=0.0 if is_v3 else -8.0)
    network = Siamese(nn.MobileNetV3(8 + is_v3), nn.NanoCorrelation(depthwise=is_v3), head)
    config = _make_config(network, decoder)
    return Family(config, (layouts.map_nanotrack(version),), "Apache-2.0", ("neck.downsample.",))


_RESNET = nn.PysotResNet()
_SIAMFC = Siamese(nn.AlexNet(), nn.PlainCorrelation(), nn.ScoreHead())
_SIAMRPN = Siamese(_make_alexnet(), nn.DepthwiseCorrelation(), nn.AnchorHead())
_SIAMMASK = SiamMask(nn.PysotResNet((3, 4, 6)), nn.DepthwiseCorrelation(maps=3), nn.AnchorHead())
_MASK_DECODER = MaskRegression(0.41, 0.32, min_size=10.0, change_penalty=0.1, mask_threshold=0.15)

FAMILIES: dict[str, Family] = {
    "siamfc-pytorch": Family(
        TrackerConfig(_SIAMFC, Framing(max_aspect=_MAX_ASPECT), ScalePyramid()),
        (layouts.map_siamfc(),),
        "MIT, for the code",
    ),
    "pysot-alexnet": Family(
        _make_config(_SIAMRPN, _make_decoder(0.16, 0.40, 0.30), 287),
        (layouts.map_pysot_alexnet("backbone.features"), layouts.map_pysot_alexnet(None)),
        _PYSOT_LICENSE,
    ),
    "pysot-resnet50": _make_siamrpnpp(_RESNET, _make_decoder(0.05, 0.42, 0.38), weighted=True),
    "pysot-resnet50-otb": _make_siamrpnpp(_RESNET, _make_decoder(0.24, 0.5, 0.25), weighted=False),
    "pysot-mobilenetv2": _make_siamrpnpp(nn.MobileNetV2(), _make_decoder(0.04, 0.4, 0.5), False),
    "pysot-siammask": Family(
        _make_config(_SIAMMASK, _MASK_DECODER),
        (layouts.map_resnet() | layouts.map_siammask(),),
        _PYSOT_LICENSE,
        unused=("mask_head.head.",),  # The coarse mask, which the refined one replaces.
    ),
    "siamban": _make_siamban(_make_decoder(0.085136, 0.463253, 0.444182)),
    "siamban-otb": _make_siamban(_make_decoder(0.020531, 0.385073, 0.473077)),
    "dasiamrpn-big": _make_dasiamrpn(2, _make_decoder(0.055, 0.42, 0.295)),
    "dasiamrpn-vot": _make_dasiamrpn(1, _make_decoder(0.04, 0.44, 0.45)),
    "dasiamrpn-otb": _make_dasiamrpn(1, _make_decoder(0.22, 0.40, 0.30)),
    "nanotrack-v2": _make_nanotrack(2, _make_decoder(0.150, 0.490, 0.385)),
    "nanotrack-v3": _make_nanotrack(3, _make_decoder(0.138, 0.455, 0.348)),
}
