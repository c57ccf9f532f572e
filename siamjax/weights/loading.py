"""Loads a model name or directory as a `Tracker`."""

import hashlib
import json
from pathlib import Path
from typing import Any

import jax

from siamjax import registry
from siamjax.nn import precision as precisions
from siamjax.nn.layers import prepare_for_inference
from siamjax.tracking import Tracker, TrackerConfig
from siamjax.weights import manifest, store


def load(model: str | Path = manifest.DEFAULT_MODEL, precision: str = "auto") -> Tracker:
    """Loads a shipped model by name, or a directory written by `siamjax train` or `import`.

    >>> tracker = siamjax.load("siamvit-tiny")

    Args:
      model: the name or the directory; `siamjax models` lists the names.
      precision: "float32", "bfloat16", or "auto" for bfloat16 only where it is faster.

    Raises:
      InputError: for an unknown name or a damaged directory; never random weights.
    """
    model_directory = manifest.find_model_directory(model)
    return assemble_tracker(model_directory.name, *store.read(model_directory), precision)


def assemble_tracker(
    name: str, config: TrackerConfig, weights: Any, precision: str = "auto"
) -> Tracker:
    """Builds a tracker from `config` and its float32 Flax variables, keyed by network."""
    dtype = precisions.resolve_dtype(precision)
    params = {key: prepare_for_inference(jax.device_get(x), dtype) for key, x in weights.items()}
    return Tracker(name, config, jax.device_put(params))


def compute_fingerprint(tracker: Tracker) -> str:
    """Returns a short hash of a tracker's configuration, weights and precision."""
    identity = [registry.serialize_config(tracker.config), store.compute_digest(tracker.params)]
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]
