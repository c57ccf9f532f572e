"""Helpers that several learners use."""

from collections.abc import Callable
from typing import Any

import jax
from flax import traverse_util

from siamjax.errors import InputError
from siamjax.tracking import TrackerConfig
from siamjax.weights import manifest, store


def read_base_model(name: str, wrapper: type) -> tuple[TrackerConfig, Any]:
    """Returns the configuration and weights of a model that must not have `wrapper` yet."""
    config, weights = store.read(manifest.find_model_directory(name))
    if any(isinstance(item, wrapper) for item in config.wrappers):
        raise InputError(f"base={name!r} has {wrapper.__name__}; expected a model without it.")
    return config, weights


def run_on_host[T](function: Callable[[], T]) -> T:
    """Compiles and runs an initializer on the CPU, which is faster than on an accelerator."""
    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        return jax.device_get(jax.jit(function)())


def to_variables(params: dict[str, jax.Array]) -> Any:
    """Converts parameters keyed by path, the format of `Optimizer`, to Flax variables."""
    return {"params": traverse_util.unflatten_dict(params, sep="/")}


def flatten_params(variables: Any) -> dict[str, Any]:
    """The inverse of `to_variables`."""
    return traverse_util.flatten_dict(variables["params"], sep="/")
