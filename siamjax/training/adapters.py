"""Creates low-rank adapters in the format of `siamjax.weights.adapters`."""

from typing import Any

import numpy as np
from flax import traverse_util

from siamjax.errors import InputError


def is_adapter(path: str) -> bool:
    """Returns whether the parameter at `path` is a factor of an adapter."""
    return path.endswith(("/lora_a", "/lora_b"))


def add_adapters(
    params: dict[str, Any], rank: int, seed: int
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns `params` with adapters in place of the backbone's dense kernels, and those kernels.

    Both are keyed by path. One factor starts at zero, so the network's output is unchanged.
    """
    kernels = {
        path: value
        for path, value in params.items()
        if path.startswith("backbone/") and path.endswith("/kernel") and value.ndim == 2
    }
    if not kernels:
        raise InputError(f"adapter_rank={rank}; expected 0 for a backbone without dense layers.")
    rng = np.random.default_rng(seed)
    params = {path: value for path, value in params.items() if path not in kernels}
    for path in sorted(kernels):
        layer, (inputs, outputs) = path.removesuffix("/kernel"), kernels[path].shape
        params[f"{layer}/lora_a"] = rng.normal(0, inputs**-0.5, (inputs, rank)).astype(np.float32)
        params[f"{layer}/lora_b"] = np.zeros((rank, outputs), np.float32)
    return params, kernels


def count_parameters(weights: Any) -> int:
    """Returns the number of values in `weights` after its adapters are merged."""
    arrays = traverse_util.flatten_dict(weights, sep="/")
    layers = [path.removesuffix("/lora_a") for path in arrays if path.endswith("/lora_a")]
    merged_count = sum(len(arrays[f"{x}/lora_a"]) * arrays[f"{x}/lora_b"].shape[1] for x in layers)
    return merged_count + sum(value.size for path, value in arrays.items() if not is_adapter(path))
