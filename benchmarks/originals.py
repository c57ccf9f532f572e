"""Builds the original PyTorch trackers of the importable families from source checkouts."""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from absl import flags

CHECKOUTS = {
    name: flags.DEFINE_string(name, "", f"A checkout of {source}.")
    for name, source in {
        "siamfc_pytorch": "huanglianghua/siamfc-pytorch",
        "pysot": "STVIR/pysot",
        "siamban": "hqucv/siamban",
        "dasiamrpn": "foolwood/DaSiamRPN",
        "nanotrack": "HonglinChu/SiamTrackers/NanoTrack",
    }.items()
}


class Original(NamedTuple):
    """A network and its tracker. Frames and crops use the original program's channel order.

    Attributes:
      model: the `torch.nn.Module` whose state a checkpoint holds.
      predict: its raw outputs by name, for a template and a search crop, each [1, 3, H, W].
      start: takes a frame and a 0-based `xywh` box, and returns a function from frame to box.
    """

    model: Any
    predict: Callable[..., dict[str, Any]]
    start: Callable[..., Callable[[np.ndarray], Any]]


def build_siamfc(checkout):
    sys.path.append(checkout)
    tracker = importlib.import_module("siamfc").TrackerSiamFC()

    def start(frame, box):
        tracker.init(frame, np.add(box, (1, 1, 0, 0)))
        return lambda frame: tracker.update(frame) - (1, 1, 0, 0)

    return Original(tracker.net.eval(), lambda z, x: {"response": tracker.net(z, x)}, start)


def build_pysot(checkout, package, config):
    """Builds a tracker of pysot or of its forks SiamBAN and NanoTrack, named by `package`."""
    import torch

    sys.path.append(checkout)
    cfg = importlib.import_module(f"{package}.core.config").cfg
    if package == "nanotrack":  # Its source selects the version with a hard-coded import.
        head = importlib.import_module(f"nanotrack.models.head.ban_{Path(config).stem[-2:]}")
        importlib.import_module("nanotrack.models.head").BANS["DepthwiseBAN"] = head.DepthwiseBAN
    # `cfg` is global, so each model's settings are restored before each of its calls.
    defaults = cfg.clone()
    cfg.merge_from_file(f"{checkout}/{config}")
    cfg.CUDA = torch.cuda.is_available()
    model = importlib.import_module(f"{package}.models.model_builder").ModelBuilder()
    settings, model = cfg.clone(), model.eval().to("cuda" if cfg.CUDA else "cpu")
    cfg.update(defaults.clone())
    build_tracker = importlib.import_module(f"{package}.tracker.tracker_builder").build_tracker

    def bind_settings(function):
        def call(*arguments):
            cfg.update(settings)
            result = function(*arguments)
            cfg.update(defaults)
            return result

        return call

    def start(frame, box):
        tracker = build_tracker(model)
        tracker.init(frame, box)
        # Disables mask pasting: it requires NumPy 1, and `Stream.update` does not paste either.
        tracker._crop_back = tracker._mask_post_processing = lambda mask, *_: mask[:1, :4]
        return bind_settings(lambda frame: tracker.track(frame)["bbox"])

    predict = bind_settings(lambda z, x: model.template(z) or model.track(x))
    return Original(model, predict, bind_settings(start))


def build_dasiamrpn(checkout, variant):
    import torch

    sys.path.append(f"{checkout}/code")
    model = getattr(importlib.import_module("net"), variant)().eval()
    run = importlib.import_module("run_SiamRPN")
    if not torch.cuda.is_available():
        torch.Tensor.cuda = lambda tensor: tensor

    def predict(z, x):
        model.temple(z)
        return dict(zip(("loc", "cls"), model(x), strict=True))

    def start(frame, box):
        size = np.array(box[2:], float)
        state = run.SiamRPN_init(frame, box[:2] + size / 2, size, model)
        state["p"].anchor[:, :2] += 4  # Reproduces Python 2's integer division.

        def update(frame):
            run.SiamRPN_track(state, frame)
            return np.r_[state["target_pos"] - state["target_sz"] / 2, state["target_sz"]]

        return update

    return Original(model, predict, start)


def _describe_experiment(package, name):
    return package, build_pysot, package, f"experiments/{name}/config.yaml"


# Maps "FAMILY" or "FAMILY VARIANT" to the checkout flag, the builder and its arguments.
_BUILDERS = {
    "siamfc-pytorch": ("siamfc_pytorch", build_siamfc),
    "pysot-alexnet": _describe_experiment("pysot", "siamrpn_alex_dwxcorr"),
    "pysot-alexnet retrained": _describe_experiment("pysot", "siamrpn_alex_dwxcorr_16gpu"),
    "pysot-resnet50": _describe_experiment("pysot", "siamrpn_r50_l234_dwxcorr"),
    "pysot-resnet50-otb": _describe_experiment("pysot", "siamrpn_r50_l234_dwxcorr_otb"),
    "pysot-mobilenetv2": _describe_experiment("pysot", "siamrpn_mobilev2_l234_dwxcorr"),
    "pysot-siammask": _describe_experiment("pysot", "siammask_r50_l3"),
    "siamban": _describe_experiment("siamban", "siamban_r50_l234"),
    "siamban-otb": _describe_experiment("siamban", "siamban_r50_l234_otb"),
    "dasiamrpn-big": ("dasiamrpn", build_dasiamrpn, "SiamRPNBIG"),
    "dasiamrpn-vot": ("dasiamrpn", build_dasiamrpn, "SiamRPNvot"),
    "dasiamrpn-otb": ("dasiamrpn", build_dasiamrpn, "SiamRPNotb"),
    "nanotrack-v2": ("nanotrack", build_pysot, "nanotrack", "models/config/configv2.yaml"),
    "nanotrack-v3": ("nanotrack", build_pysot, "nanotrack", "models/config/configv3.yaml"),
}


def list_available():
    """Returns the names that `build_original` accepts with the checkouts in the flags."""
    return [name for name, (checkout, *_) in _BUILDERS.items() if CHECKOUTS[checkout].value]


def build_original(name):
    """Returns an `Original` with untrained weights."""
    import torch

    torch.set_grad_enabled(False)
    checkout, builder, *arguments = _BUILDERS[name]
    return builder(CHECKOUTS[checkout].value, *arguments)
