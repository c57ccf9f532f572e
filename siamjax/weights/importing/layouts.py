"""Maps Flax module paths to the layer names of other programs' checkpoints.

A layout maps the path of one of our modules to its PyTorch name, or to a `Finder` where more than
the order of axes differs. It may list modules that a smaller network lacks.
"""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from siamjax.weights.torch_names import STATISTICS, transpose_to_flax

Shape = tuple[int, ...]


class Source(NamedTuple):
    """A Flax array is `convert` of the checkpoint's array `key`, which must have `shape`."""

    key: str
    shape: Shape
    convert: Callable[[np.ndarray], np.ndarray]


# Takes the name and shape of one of a module's arrays. It may return a constant array.
Finder = Callable[[str, Shape], Source | np.ndarray]
Layout = dict[str, str | Finder]

_LEAVES = {"kernel": "weight", "scale": "weight"} | {v: k for k, v in STATISTICS.items()}
_TASKS = {"score": "cls", "box": "loc"}


def locate_source(layout: Layout, path: tuple[str, ...], shape: Shape) -> Source | np.ndarray:
    """Returns the source of the array with `shape` at `path`, which omits the collection."""
    location = layout.get("/".join(path)) or layout["/".join(path[:-1])]
    finder = functools.partial(_locate_layer, location) if isinstance(location, str) else location
    return finder(path[-1], shape)


def _locate_layer(name: str, leaf: str, shape: Shape, window: Shape = (1, 1)) -> Source:
    """Locates a norm or convolution. A Flax matrix corresponds to a kernel of size `window`."""
    torch_shape = (shape[-1], shape[-2], *(shape[:-2] or window)) if len(shape) > 1 else shape
    key = f"{name}.{_LEAVES.get(leaf, leaf)}"
    return Source(key, torch_shape, lambda x: transpose_to_flax(x).reshape(shape))


def _make_linear_finder(name: str) -> Finder:
    return functools.partial(_locate_layer, name, window=())


def _make_bgr_finder(name: str) -> Finder:
    """Locates a first convolution, and reverses its input channels from BGR to RGB."""

    def find(leaf: str, shape: Shape) -> Source:
        source = _locate_layer(name, leaf, shape)
        if leaf != "kernel":
            return source
        return source._replace(convert=lambda x: source.convert(x[:, ::-1]))

    return find


def _make_vector_finder(key: str) -> Finder:
    return lambda leaf, shape: Source(key, shape, np.asarray)


def _make_ones(leaf: str, shape: Shape) -> np.ndarray:
    return np.ones(shape)


def _make_identity(leaf: str, shape: Shape) -> np.ndarray:
    return np.eye(shape[-1]).reshape(shape) if leaf == "kernel" else np.zeros(shape)


def _locate_expansion(leaf: str, shape: Shape) -> Source:
    """A transposed convolution of one cell is a dense layer, with each bias used 15x15 times."""
    width = shape[-1] // 15**2
    if leaf == "bias":
        return Source("refine_head.deconv.bias", (width,), lambda x: np.tile(x, 15**2))
    key, torch_shape = "refine_head.deconv.weight", (shape[0], width, 15, 15)
    return Source(key, torch_shape, lambda x: np.moveaxis(x, 1, -1).reshape(shape))


def _map_conv_norm(flax_path: str, torch_name: str, index: int = 0, bgr: bool = False) -> Layout:
    """A `ConvNorm`, which is children `index` and `index + 1` of a sequence."""
    conv, norm = f"{torch_name}.{index}", f"{torch_name}.{index + 1}"
    return {f"{flax_path}/conv": _make_bgr_finder(conv) if bgr else conv, f"{flax_path}/norm": norm}


def map_siamfc() -> Layout:
    layout: Layout = {"backbone/layer5": "backbone.conv5.0"}
    for number in range(1, 5):
        layout |= _map_conv_norm(f"backbone/layer{number}", f"backbone.conv{number}")
    return layout


def map_alexnet(sequence: str | None) -> Layout:
    """Maps one `sequence`, or for None one sequence per layer, as pysot's training saves it."""
    layout: Layout = {}
    for number, index in enumerate((0, 4, 8, 11, 14), start=1):
        torch_name = (sequence, index) if sequence else (f"backbone.layer{number}", 0)
        layout |= _map_conv_norm(f"backbone/layer{number}", *torch_name, bgr=number == 1)
    return layout


def map_resnet() -> Layout:
    layout: Layout = {
        "backbone/stem/conv": _make_bgr_finder("backbone.conv1"),
        "backbone/stem/norm": "backbone.bn1",
    }
    for stage, index in itertools.product(range(1, 5), range(6)):
        flax_path, torch_name = f"backbone/stage{stage}_{index}", f"backbone.layer{stage}.{index}"
        layout |= _map_conv_norm(f"{flax_path}/shortcut", f"{torch_name}.downsample")
        for number in (1, 2, 3):
            layout[f"{flax_path}/layer{number}/conv"] = f"{torch_name}.conv{number}"
            layout[f"{flax_path}/layer{number}/norm"] = f"{torch_name}.bn{number}"
    return layout


def _map_inverted_residual(flax_path: str, torch_name: str, **indices: int) -> Layout:
    layout: Layout = {}
    for name, index in indices.items():
        if name == "gate":
            layout[f"{flax_path}/gate/fc1"] = _make_linear_finder(f"{torch_name}.conv.{index}.fc.0")
            layout[f"{flax_path}/gate/fc2"] = _make_linear_finder(f"{torch_name}.conv.{index}.fc.2")
        else:
            layout |= _map_conv_norm(f"{flax_path}/{name}", f"{torch_name}.conv", index)
    return layout


def map_mobilenet_v2() -> Layout:
    layout = _map_conv_norm("backbone/stem", "backbone.layer0", bgr=True)
    for group, index in itertools.product(range(1, 8), range(4)):
        names = f"backbone/stage{group}_{index}", f"backbone.layer{group}.{index}"
        layout |= _map_inverted_residual(*names, expand=0, filter=3, project=6)
    return layout


def map_mobilenet_v3() -> Layout:
    layout = _map_conv_norm("backbone/stem", "backbone.features.0", bgr=True)
    for number in range(1, 10):
        first = {"filter": 0, "gate": 3, "project": 4}
        indices = first if number == 1 else {"expand": 0, "filter": 3, "gate": 5, "project": 7}
        flax_path, torch_name = f"backbone/block{number}", f"backbone.features.{number}"
        layout |= _map_inverted_residual(flax_path, torch_name, **indices)
    return layout


def _map_correlations(matcher: str, *blocks: str) -> Layout:
    """A `DepthwiseCorrelation`, each of whose maps is one of pysot's `blocks`."""
    layout: Layout = {}
    for index, block in enumerate(blocks):
        layout |= _map_conv_norm(f"{matcher}/template_{index}", f"{block}.conv_kernel")
        layout |= _map_conv_norm(f"{matcher}/search_{index}", f"{block}.conv_search")
    return layout


def _map_anchor_level(prefix: str, level: int = 0) -> Layout:
    layout: Layout = {}
    for task, branch in _TASKS.items():
        flax_path, torch_name = f"head/{task}{level or ''}", f"{prefix}.{branch}.head"
        layout |= _map_conv_norm(f"{flax_path}_hidden", torch_name)
        layout[f"{flax_path}_out"] = f"{torch_name}.3"
    return layout


def _map_three_levels(head: str, block: str, weighted: bool) -> Layout:
    """The necks, the matchers and the levels' weights, which SiamRPN++ and SiamBAN share."""
    layout: Layout = {}
    for task, branch in _TASKS.items():
        finder = _make_vector_finder(f"{head}.{branch}_weight") if weighted else _make_ones
        layout[f"head/{task}_weights"] = finder
    for level in range(3):
        prefix = f"{head}.{block}{level + 2}"
        layout |= _map_conv_norm(f"necks_{level}", f"neck.downsample{level + 2}.downsample")
        layout |= _map_correlations(f"matchers_{level}", f"{prefix}.cls", f"{prefix}.loc")
    return layout


def map_pysot_alexnet(sequence: str | None) -> Layout:
    layout = _map_correlations("matcher", "rpn_head.cls", "rpn_head.loc")
    return map_alexnet(sequence) | layout | _map_anchor_level("rpn_head")


def map_multi_rpn(weighted: bool) -> Layout:
    layout = _map_three_levels("rpn_head", "rpn", weighted)
    for level in range(3):
        layout |= _map_anchor_level(f"rpn_head.rpn{level + 2}", level)
    return layout


def map_siammask() -> Layout:
    layout = _map_conv_norm("necks_0", "neck.downsample.downsample") | _map_anchor_level("rpn_head")
    layout |= _map_correlations("matchers_0", "rpn_head.cls", "mask_head", "rpn_head.loc")
    layout["masks/expand"] = _locate_expansion
    for step, layer in itertools.product(range(3), range(2)):
        layout[f"masks/own{step}_{layer}"] = f"refine_head.h{2 - step}.{2 * layer}"
        layout[f"masks/skip{step}_{layer}"] = f"refine_head.v{2 - step}.{2 * layer}"
        layout[f"masks/merge{step}"] = f"refine_head.post{step}"
    return layout


def map_siamban() -> Layout:
    layout = _map_three_levels("head", "box", weighted=True)
    layout["head/gains"] = _make_vector_finder("head.loc_scale")
    for level, (task, branch) in itertools.product(range(3), _TASKS.items()):
        torch_name = f"head.box{level + 2}.{branch}.head"
        layout |= _map_conv_norm(f"head/{task}_tower{level}/layer0", torch_name)
        layout[f"head/{task}_out{level}"] = f"{torch_name}.3"
    return layout


def map_dasiamrpn() -> Layout:
    return map_alexnet("featureExtract") | {
        "matcher/template_0": "conv_cls1",
        "matcher/search_0": "conv_cls2",
        "matcher/template_1": "conv_r1",
        "matcher/search_1": "conv_r2",
        "head/score_out": _make_identity,
        "head/box_out": "regress_adjust",
    }


def map_nanotrack(version: int) -> Layout:
    layout = map_mobilenet_v3() | {
        "head/gains": _make_ones,
        "head/score_out0": "ban_head.cls_pred.0" if version == 2 else "ban_head.cls_logits.0",
        "head/box_out0": "ban_head.bbox_pred.0",
    }
    for task, branch, tower in [("score", "cls", "cls"), ("box", "reg", "bbox")]:
        flax_path, pixelwise = f"matcher/{task}", f"ban_head.corr_pw_{branch}"
        for kind, suffix in ("pixelwise", "pw"), ("depthwise", "dw"):
            torch_name = f"ban_head.corr_{suffix}_{branch}"
            layout |= _map_conv_norm(f"{flax_path}_{kind}_template", f"{torch_name}.conv_kernel")
            layout |= _map_conv_norm(f"{flax_path}_{kind}_search", f"{torch_name}.conv_search")
        layout |= {f"{flax_path}_gate/{fc}": f"{pixelwise}.CA_layer.{fc}" for fc in ("fc1", "fc2")}
        layout |= _map_conv_norm(f"{flax_path}_filter", f"{pixelwise}.conv")
        layout |= _map_conv_norm(f"{flax_path}_project", f"{pixelwise}.conv", 3)
        layout[f"{flax_path}_merge"] = f"ban_head.down_{branch}.0"
        for unit in range(6):
            first, second = (f"head/{task}_tower0/{name}{unit}" for name in ("filter", "project"))
            if version == 2:
                layout[first] = f"ban_head.{tower}_pw_tower.{4 * unit}"
                layout |= _map_conv_norm(second, f"ban_head.{tower}_pw_tower", 4 * unit + 1)
            else:
                layout |= _map_conv_norm(first, f"ban_head.{tower}_tower", 5 * unit)
                layout |= _map_conv_norm(second, f"ban_head.{tower}_tower", 5 * unit + 3)
    return layout
