"""The SiamViT recipes. Network sizes, decoders and wrappers are those of the shipped models."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from flax import traverse_util

from siamjax import registry
from siamjax.data.sampling.pairs import PairSampling
from siamjax.data.sampling.shards import PoolConfig
from siamjax.errors import InputError
from siamjax.models import SiamViT
from siamjax.tracking import (
    CascadeSearch,
    LearnedUpdate,
    PreLocate,
    RefineBox,
    SelectAction,
    SkipInference,
    TrackerConfig,
    UpdateDynamicTemplate,
    UpdateTemplate,
)
from siamjax.tracking.pipeline import Wrapper
from siamjax.training.forward import has_dynamic_template
from siamjax.training.learners.supervised import Supervised
from siamjax.training.losses.dense import OverlapLoss
from siamjax.training.losses.masks import has_mask_head
from siamjax.training.optimizer import Optimizer
from siamjax.weights import manifest
from siamjax.weights.adapters import DINOV2_BASE

_ADAPTER_RANK = 32
_MASK_HEAD = {"mask_cells": 7, "mask_zoom": 1.0}  # Pairs have unzoomed search crops.
# The fields of a recipe that are derived from a model's manifest.
_MODEL_FIELDS = "tracker", "adapter_rank", "center_fraction", "distill_masks"


def _read_tracker(model: str) -> TrackerConfig:
    """Returns the configuration of the SiamViT `model`, without wrappers that have weights."""
    directory = manifest.find_model_directory(model)
    tracker = registry.deserialize_config(manifest.read_manifest(directory).get("tracker"))
    if not (isinstance(tracker, TrackerConfig) and isinstance(tracker.network, SiamViT)):
        raise InputError(f"init={model!r} is not a SiamViT; expected its own family's recipe.")
    return tracker.without(SelectAction, PreLocate, LearnedUpdate, RefineBox)


def _replace_fields(tracker: TrackerConfig, **parts: dict[str, Any]) -> TrackerConfig:
    """Returns `tracker` with new field values in the named parts of its network."""
    network = tracker.network
    changed = {part: getattr(network, part).clone(**fields) for part, fields in parts.items()}
    return replace(tracker, network=network.clone(**changed))


def _make_v1_tracker(model: str, trim_after: int) -> TrackerConfig:
    """Returns the tracker of `model` with one template and no mask head."""
    tracker = _replace_fields(
        _read_tracker(model).without(UpdateDynamicTemplate),
        backbone={"trim_after": trim_after, "reweight_border": True},
        head={"mask_cells": 0, "mask_zoom": 1.0},
    )
    return replace(tracker, network=tracker.network.clone(dynamic_template=False))


def _make_v2_tracker(model: str, drop_path: float = 0.0) -> TrackerConfig:
    """Returns the tracker of `model` with a dynamic template and a mask head."""
    tracker = _replace_fields(
        _read_tracker(model),
        backbone={"drop_path": drop_path, "trim_after": 0, "reweight_border": False},
        head=_MASK_HEAD,
    )
    if has_dynamic_template(tracker.network):
        return tracker
    wrappers: list[Wrapper] = []
    for wrapper in tracker.without(UpdateTemplate).wrappers:
        if isinstance(wrapper, SkipInference):
            wrappers.append(UpdateDynamicTemplate())
        elif isinstance(wrapper, CascadeSearch):
            wrapper = replace(wrapper, recent_score_scale=1.0, use_recent_template=False)
        wrappers.append(wrapper)
    network = tracker.network.clone(dynamic_template=True)
    framing = replace(tracker.framing, min_target_size=20.0)
    return replace(tracker, network=network, framing=framing, wrappers=tuple(wrappers))


_SMALL_V1 = Supervised(
    tracker=_make_v1_tracker("siamvit-small", trim_after=0),
    loss=OverlapLoss(),
    optimizer=Optimizer(learning_rate=1.2e-4, layer_decay=0.85, head_rate=4.0),
    pretrained="facebook/dinov2-small",
    steps=5_500,
    batch=128,
)

_TINY_V1 = Supervised(
    tracker=_make_v1_tracker("siamvit-tiny", trim_after=2),
    loss=OverlapLoss(),
    optimizer=Optimizer(learning_rate=7e-4),
    pretrained="timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k",
    teacher="siamvit-small",
    steps=12_500,
    batch=256,
)

_NANO_V1 = replace(
    _TINY_V1,
    tracker=_make_v1_tracker("siamvit-nano", trim_after=1),
    init="siamvit-tiny",
    optimizer=Optimizer(learning_rate=1e-3),
    steps=9_000,
)

_PAIRS = PairSampling(
    scale=0.23,
    negatives=0.06,
    occlusion=0.0,
    grayscale=0.1,
    invert=0.0,
    rotation=0.15,
    extra_context=0.12,
    low_resolution=0.11,
    low_contrast=0.12,
    thermal=0.09,
    channel_swap=0.15,
)


def _get_center_fraction(tracker: TrackerConfig) -> float:
    """Returns the center window that `tracker` uses without a token-count correction, or 0."""
    fractions = (each.center_fraction for each in tracker.wrappers if type(each) is CascadeSearch)
    return 0.0 if tracker.network.backbone.reweight_border else next(fractions, 0.0)


def _make_v2_recipe(v1: Supervised, tracker: TrackerConfig, **changes: Any) -> Supervised:
    changes |= {"tracker": tracker, "center_fraction": _get_center_fraction(tracker)}
    return replace(v1, pairs=_PAIRS, steps=12_000, batch=128, **changes)


def _make_fine_tuning(v1: Supervised, model: str) -> Supervised:
    """Returns a recipe that adapts `model` to a few clips, with the optimizer of `v1`."""
    tracker = _read_tracker(model)
    has_adapters = "backbone" in manifest.read_manifest(manifest.find_model_directory(model))
    # Real video needs less augmentation, and a low learning rate limits forgetting.
    return replace(
        v1,
        tracker=tracker,
        init=model,
        teacher="",
        pairs=PairSampling(collage=False, invert=0.0),
        optimizer=replace(v1.optimizer, learning_rate=v1.optimizer.learning_rate / 8),
        pool=PoolConfig(megapixels=8, refill_every=512),
        steps=150,
        batch=16,
        adapter_rank=_ADAPTER_RANK * has_adapters,
        center_fraction=_get_center_fraction(tracker),
        distill_masks=has_mask_head(tracker.network),
    )


def _make_mask_recipe(model: str) -> Supervised:
    """Returns a recipe that trains only a mask head for `model`, whose boxes stay the same."""
    tracker = _replace_fields(_read_tracker(model), backbone={"drop_path": 0.0}, head=_MASK_HEAD)
    roles = "target", "context", *["dynamic"] * has_dynamic_template(tracker.network)
    frozen = ["backbone", "template_position", "search_position", *(f"{x}_role" for x in roles)]
    frozen += [f"head/{tower}{index}" for tower in ("score", "box") for index in range(3)]
    return Supervised(
        tracker=tracker,
        loss=OverlapLoss(),
        # A mask is predicted around the tracked box, so the target is near the center.
        pairs=replace(_PAIRS, shift=0.1, scale=0.15, negatives=0.0),
        optimizer=Optimizer(learning_rate=2e-3),
        init=model,
        freeze=tuple(frozen),
        steps=1_000,
        batch=32,
    )


# The recipes that extend a model, as functions of its name or directory.
_EXTENSIONS: dict[str, Callable[[str], Supervised]] = {
    "fine-tune-small": functools.partial(_make_fine_tuning, _SMALL_V1),
    "fine-tune-tiny": functools.partial(_make_fine_tuning, _TINY_V1),
    "mask-head": _make_mask_recipe,
}

_SMALL_TRACKER = _make_v2_tracker("siamvit-small", drop_path=0.08)

SIAMVIT = {
    "siamvit-base": _make_v2_recipe(
        _SMALL_V1,
        _replace_fields(
            _SMALL_TRACKER.without(CascadeSearch),
            backbone={"width": 768, "heads": 12, "drop_path": 0.1},
            head={"width": 384},
        ),
        optimizer=Optimizer(learning_rate=1e-4, head_rate=6.0),
        pretrained=DINOV2_BASE.repository,
        adapter_rank=_ADAPTER_RANK,
    ),
    "siamvit-small": _make_v2_recipe(
        _SMALL_V1,
        _SMALL_TRACKER,
        optimizer=Optimizer(learning_rate=1.4e-4, layer_decay=0.87, head_rate=4.0),
    ),
    "siamvit-tiny": _make_v2_recipe(
        _TINY_V1,
        _make_v2_tracker("siamvit-tiny"),
        optimizer=Optimizer(learning_rate=5e-4, head_rate=2.0),
    ),
    "siamvit-nano": _make_v2_recipe(
        _NANO_V1, _make_v2_tracker("siamvit-nano"), optimizer=Optimizer(learning_rate=6e-4)
    ),
    "siamvit-small-v1": _SMALL_V1,
    "siamvit-tiny-v1": _TINY_V1,
    "siamvit-nano-v1": _NANO_V1,
    "fine-tune-small": _make_fine_tuning(_SMALL_V1, "siamvit-small"),
    "fine-tune-tiny": _make_fine_tuning(_TINY_V1, "siamvit-tiny"),
    "mask-head": _make_mask_recipe("siamvit-small"),
}


def adapt_recipe(name: str, init: str, stored: Any) -> Supervised | None:
    """Returns the variant of the recipe `name` for a starting model or a resumed run, if any.

    A fine-tuning keeps the tracker of its starting model. A resumed run keeps its own tracker and
    generation, because a release may replace the shipped model from which both were taken.

    Args:
      name: any recipe's name.
      init: the value of `--init`, or "".
      stored: the recipe in the work directory, or None.
    """
    if name not in SIAMVIT:
        return None
    variants = [SIAMVIT[each] for each in (name, f"{name}-v1") if each in SIAMVIT]
    if name in _EXTENSIONS and init:
        variants = [_EXTENSIONS[name](init)]
    if not (isinstance(stored, Supervised) and isinstance(stored.tracker.network, SiamViT)):
        return variants[0]
    kept = {field: getattr(stored, field) for field in _MODEL_FIELDS}
    recipes = (replace(recipe, **kept) for recipe in variants)
    # The run's flags are not stored, so its generation is the one that differs in fewer fields.
    return min(recipes, key=lambda recipe: _count_differences(recipe, stored))


def _count_differences(*recipes: Supervised) -> int:
    first, second = (traverse_util.flatten_dict(registry.serialize_config(x)) for x in recipes)
    return sum(value != second.get(path) for path, value in first.items())
