"""Converts arrays with PyTorch's flat names and axis order to Flax variables."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from flax import traverse_util

from siamjax.errors import InputError

# Pairs of a PyTorch module name pattern and a Flax path template. The first match is used.
Renames = Sequence[tuple[str, str]]

SIAMVIT: Renames = (
    (r"blocks\.(\d+)\.(?:attn\.|mlp\.)?(\w+)", r"backbone/block\1/\2"),
    (r"(patch_embed|norm)", r"backbone/\1"),
    (r"head\.(\w+)\.(\d)", r"head/\1\2"),
    (r"(position|role)\.(\w+)", r"\2_\1"),
)

STATISTICS = {"running_mean": "mean", "running_var": "var"}


def transpose_to_flax(weight: np.ndarray) -> np.ndarray:
    """Transposes `weight` [O, I, ...] to [..., I, O]. A vector is unchanged."""
    return weight.transpose(*range(2, weight.ndim), *range(min(weight.ndim, 2))[::-1])


def convert_to_flax(arrays: Mapping[str, np.ndarray], renames: Renames) -> dict[str, Any]:
    """Returns float32 Flax variables. Every key of `arrays` must match one of `renames`."""
    flat = {}
    for key, array in arrays.items():
        module, _, leaf = key.rpartition(".")
        if leaf not in ("weight", "bias", *STATISTICS):
            module, leaf = key, ""
        path = next((m.expand(new) for old, new in renames if (m := re.fullmatch(old, module))), "")
        if not path:
            raise InputError(
                f"The weight {key!r} matches no layer; expected a supported architecture."
            )
        if leaf == "weight":
            leaf = "kernel" if array.ndim > 1 else "scale"
            array = transpose_to_flax(array)
        collection = "batch_stats" if leaf in STATISTICS else "params"
        name = f"{collection}/{path}/{STATISTICS.get(leaf, leaf)}".rstrip("/")
        flat[name] = np.ascontiguousarray(array, np.float32)
    return traverse_util.unflatten_dict(flat, sep="/")
