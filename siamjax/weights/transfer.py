"""Initializes a network from the weights of a similar one."""

from typing import Any

import jax
import numpy as np
from flax import traverse_util

from siamjax.errors import InputError


def transfer_weights(variables: Any, source: Any, source_name: str) -> Any:
    """Returns `variables` with each array replaced by the one at the same path in `source`.

    Layers present in only one tree, such as a new head or extra blocks, are skipped, and a grid of
    position embeddings is resized. `source_name` identifies `source` in errors.
    """
    target_arrays = traverse_util.flatten_dict(variables, sep="/")
    source_arrays = traverse_util.flatten_dict(source, sep="/")
    common_paths = sorted(target_arrays.keys() & source_arrays.keys())
    if not common_paths:
        raise InputError(
            f"{source_name!r} shares no layer with this network; expected the same family."
        )
    for path in common_paths:
        value, shape = source_arrays[path], target_arrays[path].shape
        if path.endswith("_position") and value.shape != shape and value.shape[-1] == shape[-1]:
            value = np.asarray(jax.image.resize(value, shape, "cubic"))
        if value.shape != shape:
            raise InputError(
                f"{path} of {source_name!r} has shape {value.shape}; expected {shape}."
            )
        target_arrays[path] = value
    return traverse_util.unflatten_dict(target_arrays, sep="/")
